"""The one forward primitive: run these rows, with these edges edited, and return this site.

The model's own `forward` does the work. Attention comes from `attention.attend`, and hooks read the sites.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import accumulate, pairwise
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from anchoring.config import Site
from anchoring.errors import UserError
from anchoring.lm import attention
from anchoring.lm.architecture import context_length, find_layers, find_site, input_device
from anchoring.lm.edits import Edit
from anchoring.lm.layout import Layout, Row, common_length, new_tokens, pack
from anchoring.lm.past import Past
from anchoring.lm.weights.memory import GRADIENT_COST, default_batch_tokens

logger = logging.getLogger(__name__)


class _DeepEnough(Exception):
    """Ends a pass after the last layer that is read."""


class Decoder:
    """A causal language model that has been handed over to the packed attention."""

    def __init__(self, model: PreTrainedModel, batch_tokens: int | None = None) -> None:
        self.model = model.eval().requires_grad_(False)
        self.model.set_attn_implementation(attention.NAME)
        self.layers = find_layers(model)
        self.context = context_length(model.config)
        self.device = input_device(model)
        self.batch_tokens = batch_tokens or default_batch_tokens(gpu=self.device.type == "cuda")
        # Host memory is plentiful, and small batches are slow on a CPU.
        self.gradient_cost = GRADIENT_COST if self.device.type == "cuda" else 2
        self._prefix: tuple[tuple[int, ...], Past] = ((), Past())

    def read(self, rows: Sequence[Row], site: Site, edit: Edit | None = None) -> Tensor:
        """The site at each row's one read position in every layer, on the CPU: lanes, rows, layers, W."""
        past = self.prefix(rows)

        def run(batch: list[int]) -> Tensor:
            return self.activations([rows[index] for index in batch], site, edit, past).cpu().transpose(0, 1)

        return torch.stack(self.map(rows, run, cost=edit.lanes if edit else 1), dim=1)

    def activations(
        self,
        rows: Sequence[Row],
        site: Site,
        edit: Edit | None = None,
        past: Past | None = None,
        depth: int | None = None,
    ) -> Tensor:
        """One pass through the first `depth` layers, open to gradients: lanes, R, layers, W."""
        edit, past = edit or Edit(), past or Past()
        state = attention.Pass(
            pack(rows, past.nodes, past.size, private=edit.private), edit, past, keep=False
        )
        found: list[Tensor] = []
        reads = state.layout.reads.to(self.device)

        def record(module: nn.Module, inputs: Any, output: Any) -> None:
            output = output[0] if isinstance(output, tuple) else output
            output = output.reshape(edit.lanes, -1, output.shape[-1])
            found.append(edit.output(state.layer, output[:, reads.to(output.device)]))

        with ExitStack() as hooks:
            for layer in self.layers[:depth]:
                hooks.enter_context(find_site(self.model, layer, site).register_forward_hook(record))
            self._run_layers(state, depth)
        return finite(torch.stack([layer.to(self.device) for layer in found], dim=2))

    def logits(self, layout: Layout, past: Past, *, keep: bool = False) -> Tensor:
        """One pass through the whole model: R, vocabulary, in float32."""
        logits = self.forward(attention.Pass(layout, Edit(), past, keep))
        if keep:
            past.size += len(layout.tokens)
        return finite(logits.float())

    def remember(self, sequences: Sequence[Sequence[int]], past: Past, depth: int | None = None) -> Past:
        """`past` with the keys and values of `sequences` added, for later passes to start from."""
        past = past.fork()
        layout = pack([Row(tuple(ids), (len(ids) - 1,)) for ids in sequences], past.nodes, past.size)
        self._run_layers(attention.Pass(layout, Edit(), past, keep=True), depth)
        past.nodes = layout.nodes | past.nodes
        past.size += len(layout.tokens)
        return past

    def prefix(self, rows: Sequence[Row]) -> Past:
        """The past of the tokens that all `rows` begin with. It is kept for the next call."""
        ids = [row.ids[: min(row.read)] for row in rows]
        shared = min(ids)[: common_length(min(ids), max(ids))]
        if shared != self._prefix[0]:
            self._prefix = shared, self.remember([shared], Past()) if shared else Past()
        return self._prefix[1]

    def map(self, rows: Sequence[Row], run: Callable[[list[int]], Any], cost: int = 1) -> list[Any]:
        """Call `run` on batches of row indices, and return its items in the rows' order.

        A batch has about `batch_tokens / cost` new tokens. Running out of memory halves it for good.
        """
        left = sorted(range(len(rows)), key=lambda index: (rows[index].ids, rows[index].keys))
        sizes = [1, *(new_tokens(rows[b], rows[a]) for a, b in pairwise(left))]
        results: dict[int, Any] = {}
        while left:
            even_share = sum(sizes) / ceil(sum(sizes) * cost / self.batch_tokens)
            count = min(len(left), 1 + sum(total < even_share for total in accumulate(sizes)))
            try:
                results.update(zip(left[:count], run(left[:count]), strict=True))
            except RuntimeError as error:
                self._shrink(error, count, sum(sizes[:count]) * cost)
            else:
                left, sizes = left[count:], sizes[count:]
        return [results[index] for index in range(len(rows))]

    def forward(self, state: attention.Pass) -> Tensor:
        layout = state.layout
        if self.context and layout.paths.shape[1] > self.context:
            raise UserError(
                f"A sequence of {layout.paths.shape[1]} tokens is past the model's context of "
                f"{self.context}: shorten the questions or prompt.max_new_tokens."
            )
        with self._entering_layers(state):
            output = self.model(
                input_ids=layout.tokens.to(self.device).expand(state.edit.lanes, -1),
                position_ids=layout.positions.to(self.device)[None],
                use_cache=False,
                logits_to_keep=layout.reads.tolist(),  # accelerate would move a tensor to the first GPU
                anchoring=state,
            )
        return output.logits[0]

    def _run_layers(self, state: attention.Pass, depth: int | None) -> None:
        def stop(*_: Any) -> None:
            raise _DeepEnough

        with self.layers[:depth][-1].register_forward_hook(stop), suppress(_DeepEnough):
            self.forward(state)

    @contextmanager
    def _entering_layers(self, state: attention.Pass) -> Iterator[None]:
        def enter(module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            state.layer += 1
            return state.edit.enter(state.layer, inputs[0]), *inputs[1:]

        with ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_pre_hook(enter))
            yield

    def _shrink(self, error: RuntimeError, rows: int, tokens: int) -> None:
        if not isinstance(error, torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
            raise error
        if rows == 1:
            raise UserError(
                "One example does not fit in memory: raise model.gpus or model.mem_gb."
            ) from error
        self.batch_tokens = max(min(self.batch_tokens, tokens) // 2, 1)
        logger.warning("Out of memory; going on with batch_tokens=%d.", self.batch_tokens)


def finite(values: Tensor) -> Tensor:
    if not torch.stack(values.detach().aminmax()).isfinite().all():
        raise UserError(
            "The model gave non-finite activations: use model.dtype=bfloat16 or float32, "
            "and if it is one of those already, check the checkpoint's weights."
        )
    return values
