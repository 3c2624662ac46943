"""Time and memory of one long passage, on a few layers of the model's real shape with random weights."""

import copy
import weakref
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM

from anchoring.lm.engine.decoder import Decoder
from anchoring.lm.engine.edits import Knockout
from anchoring.lm.engine.layout import Row
from anchoring.lm.loading.checkpoint import adopt
from benchmarks import peers
from benchmarks.workload import Workload

_LAYERS = 2
_TOKENS = 8000
_QUESTION = 30
"""The tokens after the passage: the question and its answer."""


def lines(work: Workload) -> Iterator[tuple[str, str]]:
    decoder = _few_layers(work)
    model, cut = decoder.model, Knockout(range(_LAYERS), paired=work.checkpoint.dtype != "float32")
    question = _rows(_TOKENS, range(_TOKENS - _QUESTION, _TOKENS - _QUESTION + 5))
    passage = _rows(_TOKENS, range(1, _TOKENS - _QUESTION))
    uncut = [replace(row, keys=()) for row in question]

    def seconds(rows: list[Row], edit: Knockout | None) -> float:
        return work.clock.timed(partial(decoder.read, rows, "mlp", edit))[0]

    def ours() -> list[float]:
        clean = seconds(uncut, None)
        return [clean + seconds(rows, cut) for rows in (question, passage)]

    with peers.stock(model):
        plain = partial(peers.run, peers.plain(model), model, uncut, 1, cut=False)
        theirs, expected = work.clock.timed(plain, repeats=2)
    work.agree("transformers", expected, decoder.read(uncut, "mlp")[0])
    shipped = ours()
    with peers.stock(model, stock_attention=False):
        same_kernel = ours()
    for name, first, second in zip(("question", "whole passage"), shipped, same_kernel, strict=True):
        yield (
            f"A clean pass and a cut of the {name} at {_TOKENS:,} tokens, in {_LAYERS} layers",
            f"{first / (2 * theirs):.2f}× ({second / (2 * theirs):.2f}×) the time of two uncut passes of "
            f"transformers, of {theirs:.1f} s each",
        )

    peaks = {}
    for length in (_TOKENS // 4, _TOKENS // 2, _TOKENS):
        with _PeakMemory() as memory:
            decoder.read(_rows(length, range(length - _QUESTION, length - _QUESTION + 5)), "mlp", cut)
        peaks[length] = memory.peak
    with peers.stock(model), _PeakMemory() as memory:
        plain()
    each = ", ".join(f"{peak / 1e6:.0f} MB at {length:,} tokens" for length, peak in peaks.items())
    yield "The tensors of a cut pass, at their peak", f"{each}; transformers {memory.peak / 1e6:.0f} MB"


def _few_layers(work: Workload) -> Decoder:
    config = copy.deepcopy(work.model.config)
    config.num_hidden_layers, config._attn_implementation = _LAYERS, "eager"
    torch.manual_seed(0)
    with work.checkpoint.device:
        return adopt(AutoModelForCausalLM.from_config(config, dtype=work.checkpoint.dtype))


def _rows(length: int, keys: range) -> list[Row]:
    """A long row, and a tiny one. Alone, the long one would be a prefix that both passes share."""
    ids = torch.randint(10, 200, (length - 1,), generator=torch.Generator().manual_seed(0)).tolist()
    return [Row((1, *ids), (length - 1,), tuple(keys)), Row((1, 2), (1,))]


class _PeakMemory(TorchDispatchMode):
    """Counts the bytes of the tensors made inside, while they live. It cannot see kernels' scratch space."""

    def __init__(self) -> None:
        super().__init__()
        self.peak = 0
        self._live: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        given = {one.untyped_storage().data_ptr() for one in args if isinstance(one, Tensor)}
        for one in result if isinstance(result, tuple | list) else [result]:
            if isinstance(one, Tensor) and one.untyped_storage().data_ptr() not in given:
                self._live[one.untyped_storage()] = one.untyped_storage().nbytes()
        self.peak = max(self.peak, sum(self._live.values()))
        return result
