"""The one forward primitive: run some rows under an edit, and return a site's activations.

The model's own `forward` does the work. Attention comes from `attention.attend`, and hooks read and write
the sites.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from itertools import accumulate, pairwise, takewhile
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from anchoring import progress
from anchoring.config import Site
from anchoring.errors import UserError
from anchoring.lm.engine import attention
from anchoring.lm.engine.architecture import (
    context_length,
    find_layers,
    find_site,
    input_device,
    scales_by_index,
)
from anchoring.lm.engine.batch_sizes import GRADIENT_COST, default_batch_tokens
from anchoring.lm.engine.edits import Edit, ModelShape
from anchoring.lm.engine.layout import Past, Row, common_length, new_tokens, pack, upload

logger = logging.getLogger(__name__)


class _DeepEnough(Exception):
    """Ends a pass after the last layer that is read."""


class _Poison(Edit):
    """Fills a second lane with NaN in every layer but the last, which restarts from the first lane."""

    lanes = 2

    def __init__(self, last: int) -> None:
        self.last = last

    def enter(self, layer: int, hidden: Tensor) -> Tensor:
        return torch.stack([hidden[0], hidden[0] if layer == self.last else hidden[0] * torch.nan])


class Decoder:
    """Runs a causal language model on packed rows, in batches that fit in memory."""

    def __init__(self, model: PreTrainedModel, batch_tokens: int | None = None) -> None:
        self.model = model.eval().requires_grad_(False)
        self.model.set_attn_implementation(attention.NAME)
        self.layers = find_layers(model)
        self.context = context_length(model.config)
        self.device = input_device(model)
        self.batch_tokens = batch_tokens or default_batch_tokens(gpu=self.device.type != "cpu")
        self.generation_tokens: int | None = None
        """The most tokens whose keys and values may be held while generating, if that was planned."""
        # Host memory is plentiful, and small batches are slow on a CPU.
        self.gradient_cost = GRADIENT_COST if self.device.type != "cpu" else 2
        self._prefix: tuple[tuple[int, ...], Past] = ((), Past())
        self._scales_by_index = scales_by_index(model)
        self.calls = self._trial_pass(Edit()).calls
        """What each layer gives to attention: sizes that configs name in many ways, and that may vary."""

    @cached_property
    def weight_bytes(self) -> int:
        return sum(weight.numel() * weight.element_size() for weight in self.model.parameters())

    @cached_property
    def query_group(self) -> int:
        """The most query heads that read one key-value head."""
        return max(call.heads // call.key_heads for call in self.calls)

    @cached_property
    def token_bytes(self) -> int:
        """The size of one token's keys and values in all layers."""
        return sum(call.token_bytes for call in self.calls)

    @cached_property
    def layers_share_state(self) -> bool:
        """Whether the last layer takes more from earlier ones than its input, such as keys and values."""
        outputs: list[Any] = []
        with self.layers[-1].register_forward_hook(lambda _, __, output: outputs.append(output)):
            self._trial_pass(_Poison(len(self.layers) - 1))
        return bool(_first(outputs[0])[1].isnan().any())

    def read(self, rows: Sequence[Row], site: Site | tuple[Site, ...], edit: Edit | None = None) -> Tensor:
        """The activations at `site` in every layer, at each row's one read position.

        Takes any number of rows, and splits them into batches. An edit with values for each row is indexed
        by the rows' order here. Returns lanes × rows × layers × width, on the CPU. Several sites come
        from one pass, side by side along the width.
        """
        if not rows or any(len(row.read) != 1 for row in rows):
            raise UserError("Reading activations needs at least one row, with one read position in each.")
        past = self.prefix(rows)

        def run(batch: list[int]) -> Tensor:
            return self.activations(rows, site, edit, past, batch=batch).cpu().transpose(0, 1)

        return torch.stack(self.map_edited(rows, run, edit or Edit()), dim=1)

    def activations(
        self,
        rows: Sequence[Row],
        site: Site | tuple[Site, ...],
        edit: Edit | None = None,
        past: Past | None = None,
        depth: int | None = None,
        *,
        batch: Sequence[int] | None = None,
    ) -> Tensor:
        """The activations at `site` from one pass, open to gradients: lanes × reads × layers × width.

        Args:
            past: from `prefix` or `remember`. Only tokens that the edit cannot change are taken from it.
            depth: run only this many layers.
            batch: run only the rows with these indices.
        """
        edit = edit or Edit()
        state = self.prepare(rows, edit, past or Past(), batch=batch, depth=depth)
        found: dict[Site, list[Tensor]] = {one: [] for one in ([site] if isinstance(site, str) else site)}
        reads = upload(state.layout.reads, self.device)

        def record(layers: list[Tensor], module: nn.Module, inputs: Any, output: Any) -> None:
            output = _first(output).reshape(edit.lanes, len(state.layout.tokens), -1)
            layers.append(edit.output(state.layer, output[:, reads.to(output.device)]))

        with ExitStack() as hooks:
            for layer in self.layers[:depth]:
                for one, layers in found.items():
                    module = find_site(self.model, layer, one)
                    hooks.enter_context(module.register_forward_hook(partial(record, layers)))
            self._run_layers(state, depth)
        by_layer = zip(*found.values(), strict=True)
        joined = [torch.cat([one.to(self.device) for one in sites], dim=-1) for sites in by_layer]
        return finite(torch.stack(joined, dim=2))

    def prepare(
        self,
        rows: Sequence[Row],
        edit: Edit,
        past: Past,
        *,
        batch: Sequence[int] | None = None,
        depth: int | None = None,
        run_as: Sequence[Row] | None = None,
    ) -> attention.Pass:
        """Check `edit`, and lay out one pass over the `batch` of `rows` (by default, all).

        `run_as` gives a row to run in place of each, such as a prompt with its answer appended. The edit
        still sees `rows`.
        """
        layers, width = len(self.layers), self.model.config.get_text_config().hidden_size
        alike = len({call.heads for call in self.calls}) == 1
        heads = self.calls[0].heads if alike else None
        edit.check(rows, ModelShape(layers, heads, width, depth or layers, lambda: self.layers_share_state))
        batch = range(len(rows)) if batch is None else batch
        layout = pack(
            [(run_as or rows)[index] for index in batch],
            past.nodes,
            past.size,
            edited_from=[edit.first_position(rows[index]) for index in batch],
            private=edit.private,
        )
        return attention.Pass(layout.for_batch(batch), edit, past, keep=False, rows=rows)

    def logits(self, state: attention.Pass) -> Tensor:
        """One pass through the whole model: lanes × reads × vocabulary, in float32."""
        return finite(self._run_model(state).float())

    def remember(self, sequences: Sequence[Sequence[int]], past: Past, depth: int | None = None) -> Past:
        """`past` with the keys and values of `sequences` added, for later passes to start from."""
        past = past.fork()
        layout = pack([Row(tuple(ids), (len(ids) - 1,)) for ids in sequences], past.nodes, past.size)
        with progress.part(0, 0):  # the passes that start from it are the work
            self._run_layers(attention.Pass(layout, Edit(), past, keep=True), depth)
        past.nodes = layout.nodes | past.nodes
        past.size += len(layout.tokens)
        return past

    def prefix(self, rows: Sequence[Row]) -> Past:
        """The past of the tokens that all `rows` begin with. It is cached for the next call."""
        ids = [row.ids[: min(row.read)] for row in rows]
        shared = min(ids)[: common_length(min(ids), max(ids))]
        if shared != self._prefix[0]:
            self._prefix = (), Past()  # frees the last one's memory
            try:
                self._prefix = shared, self.remember([shared], Past()) if shared else Past()
            except RuntimeError as error:
                require_smaller_batch(error, [max(rows, key=lambda row: len(row.needed))])
        return self._prefix[1]

    def map(self, rows: Sequence[Row], run: Callable[[list[int]], Any], cost: int = 1) -> list[Any]:
        """Call `run` on batches of row indices, and return its items in the rows' order.

        A batch has about `batch_tokens / cost` new tokens. Running out of memory halves it for good.
        """
        return self._map(rows, run, cost, [1] * len(rows))

    def map_edited(
        self,
        rows: Sequence[Row],
        run: Callable[[list[int]], Any],
        edit: Edit,
        run_as: Sequence[Row] | None = None,
    ) -> list[Any]:
        """`map`, with batches that allow for the edit's lanes and for the tokens that it keeps apart."""
        return self._map(run_as or rows, run, edit.lanes, _unshared(rows, edit, run_as))

    def batches(self, rows: Sequence[Row], edit: Edit, run_as: Sequence[Row]) -> Iterator[list[int]]:
        """The batches of `map_edited`, for a caller that deals with a lack of memory itself."""
        left, sizes = _sorted_with_sizes(run_as, _unshared(rows, edit, run_as))
        while left:
            count = self._first_batch(sizes, edit.lanes)
            yield left[:count]
            left, sizes = left[count:], sizes[count:]

    def _first_batch(self, sizes: list[int], cost: int) -> int:
        """How many rows the first batch takes, if rows with these numbers of new tokens are split evenly.

        A row that is longer than a batch starts one. The short rows after it, which may share its passage,
        come along.
        """
        most = self.batch_tokens / cost
        sizes = [sizes[0] if sizes[0] <= most else 1, *takewhile(lambda size: size <= most, sizes[1:])]
        even_share = sum(sizes) / ceil(sum(sizes) / most)
        return min(len(sizes), 1 + sum(total < even_share for total in accumulate(sizes)))

    def _map(
        self, rows: Sequence[Row], run: Callable[[list[int]], Any], cost: int, unshared: Sequence[int]
    ) -> list[Any]:
        left, sizes = _sorted_with_sizes(rows, unshared)
        results: dict[int, Any] = {}
        work, ran_out = sum(sizes), False
        while left:
            count = 1 if ran_out else self._first_batch(sizes, cost)
            try:
                with progress.part(1 - sum(sizes) / work, 1 - sum(sizes[count:]) / work):
                    results.update(zip(left[:count], run(left[:count]), strict=True))
            except RuntimeError as error:
                require_smaller_batch(error, [rows[index] for index in left[:count]])
                self._halve_batches(sum(sizes[:count]) * cost)
                # The longest row goes next, alone. If it does not fit, no size of batch will help.
                longest = max(range(len(left)), key=lambda at: len(rows[left[at]].needed))
                left.insert(0, left.pop(longest))
                sizes.insert(0, sizes.pop(longest))
                ran_out = True
            else:
                left, sizes, ran_out = left[count:], sizes[count:], False
        return [results[index] for index in range(len(rows))]

    def _trial_pass(self, edit: Edit) -> attention.Pass:
        """Run two tokens through the model, to learn about it."""
        state = attention.Pass(pack([Row((0, 0), (1,))], {}, 0), edit, Past(), keep=False)
        with progress.part(0, 0):
            self._run_model(state)
        return state

    def _run_model(self, state: attention.Pass) -> Tensor:
        layout = state.layout
        if self.context and layout.length > self.context:
            raise UserError(
                f"A sequence of {layout.length} tokens is past the model's context of "
                f"{self.context}: shorten the questions or prompt.max_new_tokens."
            )
        # A list, as accelerate would move a tensor to the first GPU; or 0 for all, which needs no copy.
        reads = layout.reads.tolist()
        positions = 0 if reads == list(range(len(layout.tokens))) else reads
        with self._editing(state):
            output = self.model(
                input_ids=upload(layout.tokens, self.device).expand(state.edit.lanes, -1),
                position_ids=upload(layout.positions, self.device)[None],
                use_cache=False,
                logits_to_keep=positions,
                anchoring=state,
            )
        return output.logits

    def _run_layers(self, state: attention.Pass, depth: int | None) -> None:
        def stop(*_: Any) -> None:
            raise _DeepEnough

        with self.layers[:depth][-1].register_forward_hook(stop), suppress(_DeepEnough):
            self._run_model(state)

    @contextmanager
    def _editing(self, state: attention.Pass) -> Iterator[None]:
        """Hook the edit's `enter` and `write` into the layers, for one pass."""

        def enter(module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            state.layer += 1
            progress.report(state.layer / len(self.layers))
            return state.edit.enter(state.layer, inputs[0]), *inputs[1:]

        with ExitStack() as hooks:
            for module in self._scales_by_index:
                module.attn_temperature_tuning = False
                hooks.callback(setattr, module, "attn_temperature_tuning", True)
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_pre_hook(enter))
                for site in state.edit.sites:  # prepended, so that a read of the site sees the write
                    module, write = find_site(self.model, layer, site), partial(_write, state, site)
                    hooks.enter_context(module.register_forward_hook(write, prepend=True))
            yield

    def _halve_batches(self, tokens: int) -> None:
        self.batch_tokens = max(min(self.batch_tokens, tokens) // 2, 1)
        logger.warning("Out of memory; going on with batch_tokens=%d.", self.batch_tokens)


def _unshared(rows: Sequence[Row], edit: Edit, run_as: Sequence[Row] | None) -> list[int]:
    """How many tokens of each row the edit keeps apart from all other rows."""
    pairs = zip(rows, run_as or rows, strict=True)
    return [len(ran.needed) - edit.first_position(row) if edit.private else 0 for row, ran in pairs]


def _sorted_with_sizes(rows: Sequence[Row], unshared: Sequence[int]) -> tuple[list[int], list[int]]:
    """Row indices, with those that begin alike together, and about how many tokens each adds to a batch."""
    order = sorted(range(len(rows)), key=lambda index: (rows[index].ids, rows[index].keys))
    return order, [1, *(max(new_tokens(rows[b], rows[a]), unshared[b]) for a, b in pairwise(order))]


def _first(output: Any) -> Tensor:
    """A module's activations, which some return with other values."""
    return output[0] if isinstance(output, tuple) else output


def _write(state: attention.Pass, site: Site, module: nn.Module, inputs: Any, output: Any) -> Any:
    """A forward hook that passes a site's output through the edit."""
    original = _first(output)
    values = original.reshape(state.edit.lanes, -1, original.shape[-1])
    written = state.edit.write(state.layer, site, values, state.tokens(values.device))
    if not isinstance(written, Tensor) or written.shape != values.shape:
        raise UserError(
            f"{type(state.edit).__name__}.write must return a tensor with the shape of its values, "
            f"{tuple(values.shape)}, also at the layers and sites that it leaves alone."
        )
    written = written.to(original.dtype).reshape(original.shape)
    return (written, *output[1:]) if isinstance(output, tuple) else written


def require_smaller_batch(error: RuntimeError, rows: Sequence[Row]) -> None:
    """Return only if `error` is a lack of memory that a batch of fewer than these `rows` might avoid."""
    if not is_out_of_memory(error):
        raise error
    if len(rows) == 1:
        raise UserError(
            f"An example of {len(rows[0].needed):,} tokens does not fit in memory even alone: shorten it, or "
            "raise model.gpus or model.mem_gb."
        ) from error


def is_out_of_memory(error: Exception) -> bool:
    """Whether torch, the host's allocator or one of CUDA's libraries ran out of memory."""
    signs = ("can't allocate memory", "_STATUS_ALLOC_FAILED", "CUDA error: out of memory")
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


def finite(values: Tensor) -> Tensor:
    """Return `values`, or raise a `UserError` if any is NaN or infinite."""
    if not torch.stack(values.detach().aminmax()).isfinite().all():
        raise UserError(
            "The model gave non-finite activations: use model.dtype=bfloat16 or float32, "
            "and if it is one of those already, check the checkpoint's weights."
        )
    return values
