"""Forward passes and generation against their peers. Outputs are checked equal before a ratio is given."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from anchoring.lm.engine.edits import Knockout
from anchoring.lm.engine.layout import Row
from anchoring.pipeline.answers import complete
from benchmarks import peers
from benchmarks.workload import Workload

Line = tuple[str, str]
_PEERS = {
    "transformers": peers.plain,
    "nnsight": peers.with_nnsight,
    "transformer_lens": peers.with_transformer_lens,
}


def clean_and_cut(work: Workload, rows: Sequence[Row]) -> Tensor:
    """What a job runs for one cut: the clean pass, then the cut one (beside a clean lane below float32)."""
    decoder, size = work.checkpoint.decoder, 256
    cut = Knockout(range(len(decoder.layers)), "renormalize", paired=work.checkpoint.dtype != "float32")
    passes = [([replace(row, keys=()) for row in rows], None), (rows, cut)]
    return torch.stack(
        [
            torch.cat(
                [
                    decoder.read(pass_rows[at : at + size], "mlp", edit)[-1]
                    for at in range(0, len(pass_rows), size)
                ]
            )
            for pass_rows, edit in passes
        ]
    )


def against_peers(work: Workload) -> Iterator[Line]:
    cases = {"Clean and cut passes": work.rows, "The same with no shared prefix": work.without_prefix()}
    ours = {name: _ours(work, partial(clean_and_cut, work, rows)) for name, rows in cases.items()}
    seconds: dict[str, dict[str, float]] = {name: {} for name in cases}
    for peer, build in _PEERS.items():
        if not find_spec(peer):
            yield peer, "not installed"
            continue
        with peers.stock(work.model):
            one_pass = build(work.model if peer == "transformers" else copy.deepcopy(work.model))
            for name, rows in cases.items():
                both = partial(_both, one_pass, work.model)
                seconds[name][peer], result = _at_best_batch_size(work, both, rows)
                work.agree(peer, result, ours[name][2])
        del one_pass, both
    for name, (shipped, same_kernel, _) in ours.items():
        each = {"anchoring": shipped} | seconds[name]
        yield f"{name}, against the fastest peer", _ratios(min(seconds[name].values()), shipped, same_kernel)
        yield (
            "… ms an example",
            ", ".join(f"{who} {1000 * s / len(work.rows):.1f}" for who, s in each.items()),
        )


def against_a_pass_per_layer(work: Workload) -> Iterator[Line]:
    rows, depth = work.rows[:32], len(work.checkpoint.decoder.layers)
    shipped, same_kernel, expected = _ours(work, partial(clean_and_cut, work, rows))

    def loop() -> Tensor:
        clean = peers.run(peers.plain(work.model), work.model, rows, 32, cut=False)
        cut = [
            peers.run(peers.plain(work.model, k + 1), work.model, rows, 32, cut=True)[:, k]
            for k in range(depth)
        ]
        return torch.stack([clean, torch.stack(cut, dim=1)])

    with peers.stock(work.model):
        seconds, result = work.clock.timed(loop)
    work.agree("a pass per layer", result, expected)
    yield (
        "Against a pass per layer that stops at its layer (32 examples)",
        _ratios(seconds, shipped, same_kernel),
    )


def arithmetic(work: Workload) -> Iterator[Line]:
    """The layers' matrix products on the tokens that are computed, against those products run bare."""
    layers = work.checkpoint.decoder.layers
    linears = [module for module in layers[0].modules() if isinstance(module, nn.Linear)]
    per_token = 2 * sum(module.weight.numel() for module in linears)

    def share() -> str:
        counts: list[int] = []
        with layers[0].register_forward_pre_hook(
            lambda _, inputs: counts.append(inputs[0].shape[:2].numel())
        ):
            seconds, _ = work.clock.timed(partial(clean_and_cut, work, work.rows), repeats=2)
        achieved = sum(counts) / 2 * per_token * len(layers) / seconds
        size = work.checkpoint.decoder.batch_tokens
        inputs = [torch.randn(size, module.in_features).to(module.weight) for module in linears]
        bare, _ = work.clock.timed(
            lambda: [module(x).shape for module, x in zip(linears, inputs, strict=True)], repeats=20
        )
        rate = size * per_token / bare
        return f"{achieved / rate:.0%} ({achieved / 1e9:.0f} of {rate / 1e9:.0f} GFLOP/s)"

    with peers.stock(work.model, stock_attention=False):
        default = share()
    yield "Arithmetic, against torch's default matrix product", default
    yield "Arithmetic as shipped, against the matrix product that it uses", share()


def generation(work: Workload) -> Iterator[Line]:
    checkpoint, prompter = work.checkpoint, work.prompter
    shipped, same_kernel, completions = _ours(work, partial(complete, checkpoint, prompter, work.prompts))
    word = checkpoint.tokenizer.encode("a", add_special_tokens=False)  # a blank line ends no answer
    ends = [
        *checkpoint.end_tokens,
        *(id for id in range(len(checkpoint.tokenizer)) if prompter.ends([*word, id])),
    ]
    theirs = partial(peers.generate, work.model, max_new_tokens=prompter.config.max_new_tokens, ends=ends)
    with peers.stock(work.model):
        seconds, results = _at_best_batch_size(work, theirs, work.prompts)
    same = sum(ours.ids == ids for ours, ids in zip(completions, results, strict=True))
    if checkpoint.dtype == "float32" and same < len(results):  # below float32, rounding settles near-ties
        raise AssertionError(f"only {same} of {len(results)} answers equal those of `generate`")
    yield (
        f"Generation, against `generate` ({same} of {len(results)} equal)",
        _ratios(seconds, shipped, same_kernel),
    )


def window(work: Workload, width: int = 5) -> Iterator[Line]:
    decoder = work.checkpoint.decoder
    layers = range(len(decoder.layers))
    one, _ = work.clock.timed(lambda: decoder.read(work.rows, "mlp", Knockout(layers)))
    seconds, _ = work.clock.timed(lambda: decoder.read(work.rows, "mlp", Knockout(layers, window=width)))
    yield f"`layers=window` of width {width}, with its clean lane", f"{seconds / one:.1f} passes"


def _both(one_pass: peers.Pass, model: Any, rows: Sequence[Row], batch_size: int) -> Tensor:
    return torch.stack([peers.run(one_pass, model, rows, batch_size, cut=cut) for cut in (False, True)])


def _ours(work: Workload, run: Callable[[], Any]) -> tuple[float, float, Any]:
    """Seconds as shipped, seconds with the peers' matrix product, and the result."""
    shipped, result = work.clock.timed(run, repeats=2)
    with peers.stock(work.model, stock_attention=False):
        return shipped, work.clock.timed(run)[0], result


def _at_best_batch_size(work: Workload, run: Callable[..., Any], items: Sequence[Any]) -> tuple[float, Any]:
    run(items[:4], 4)
    sizes = (64, 256) if work.checkpoint.device.type == "cuda" else (16, 32)
    return min((work.clock.timed(partial(run, items, size)) for size in sizes), key=lambda pair: pair[0])


def _ratios(peer: float, shipped: float, same_kernel: float) -> str:
    return f"{peer / shipped:.1f}× ({peer / same_kernel:.2f}× with the peers' matrix product)"
