"""Causal attention over a packed layout, registered with transformers. Shape letters are in `layout`.

Short rows go in blocks, whose weights are written out in float32 for the edit to change. A long row goes
through fused attention, and only its edited queries are written out, so memory grows linearly with length.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface

from anchoring.lm.engine.batch_sizes import BLOCK_QUERIES
from anchoring.lm.engine.edits import Edit
from anchoring.lm.engine.layout import Block, Layout, LongRow, Past, Row, Tokens, upload

NAME = "anchoring"

_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""Not cuDNN, which builds a plan for each new shape: generation has a new one at almost every step."""
_WINDOW_QUERIES = 512
"""Under a sliding window, fused attention needs a mask, which is made for this many queries at a time."""


@dataclass(frozen=True)
class Scoring:
    """How one layer turns the products of queries and keys into weights."""

    scale: float
    window: int | None
    softcap: float | None
    sinks: Tensor | None
    """For each query head, the score of one more key, whose weight goes nowhere, as in gpt-oss."""

    @property
    def can_fuse(self) -> bool:
        return not self.softcap and self.sinks is None

    def scores(self, products: Tensor, bias: Tensor) -> Tensor:
        if self.softcap:
            return torch.add(bias, torch.tanh(products * (self.scale / self.softcap)), alpha=self.softcap)
        return torch.add(bias, products, alpha=self.scale)

    def softmax(self, scores: Tensor) -> Tensor:  # L H B Q G T
        if self.sinks is None:
            return scores.softmax(dim=-1)
        sinks = self.sinks.view(scores.shape[1], 1, 1, -1, 1)
        return scores.softmax(dim=-1) * torch.sigmoid(scores.logsumexp(dim=-1, keepdim=True) - sinks)


@dataclass(frozen=True)
class Call:
    """What a layer gave to `attend`."""

    layer: int
    heads: int
    key_heads: int
    token_bytes: int
    """The size of one token's keys and values."""
    window: int | None
    ignored: frozenset[str]
    """The names of the other tensors that came, such as a mask of the layer's own."""


@dataclass(frozen=True)
class _Gather:
    """A block on one device, with indices into tensors whose rows are (token, key-value head)."""

    block: Block
    queries: Tensor  # H·B·Q
    keys: Tensor  # H·B·(T − shared)
    shared: int
    """This many leading keys are the same for every row, and are never copied."""
    bias: Tensor  # B Q 1 T


@dataclass(frozen=True)
class _Plan:
    """A layout's blocks and long rows on one device."""

    gathers: list[_Gather]
    long_rows: list[LongRow]
    back: Tensor
    """Puts their outputs, laid end to end, back in the order of the tokens."""


@dataclass
class Pass:
    """One forward pass's state. It reaches `attend` as a keyword argument of the model."""

    layout: Layout
    edit: Edit
    past: Past
    keep: bool
    """Whether the new keys and values are added to `past`."""
    rows: Sequence[Row] = ()
    """The caller's rows, which the layout's row numbers refer to."""
    layer: int = -1
    calls: list[Call] = field(default_factory=list)
    _plans: dict[Any, _Plan] = field(default_factory=dict)
    _tokens: dict[torch.device, Tokens] = field(default_factory=dict)

    def tokens(self, device: torch.device) -> Tokens:
        """The pass's tokens, as `Edit.write` gets them."""
        if device not in self._tokens:
            parts = self.layout.tokens, self.layout.positions, self.layout.rows
            ids, positions, rows = (upload(part, device) for part in parts)
            places = list(zip(self.layout.rows.tolist(), self.layout.positions.tolist(), strict=True))
            self._tokens[device] = Tokens(ids, positions, rows, self.rows, places)
        return self._tokens[device]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        """The current layer's attention, from L H·G N D queries and L H N D keys and values to L N H·G D."""
        (lanes, heads, count, _), dtype = key.shape, query.dtype
        plan = self._plan(query.device, heads, scoring.window)
        group = query.shape[1] // heads
        query = query.transpose(1, 2).reshape(lanes, count * heads, -1)  # L N·H G·D
        key = self.join("key", key.transpose(1, 2), group)  # L S H D
        value = self.join("value", value.transpose(1, 2), group)
        outputs = [_attend_block(query, key, value, gather, self, scoring) for gather in plan.gathers]
        outputs += [_attend_long(query, key, value, row, self, scoring) for row in plan.long_rows]
        output = torch.cat(outputs, dim=1).index_select(1, plan.back)  # L N·H G·D
        return output.view(lanes, count, -1, value.shape[-1]).to(dtype)

    def join(self, name: str, new: Tensor, group: int) -> Tensor:
        """The current layer's keys or values for every slot. `group` query heads read each of their heads."""
        return self.past.join((self.layer, name), new, keep=self.keep)

    def weigh(self, scores: Tensor, block: Block, scoring: Scoring) -> Tensor:
        """Attention weights under the edit, which may overwrite the `scores`: L H B Q G T."""
        scores = self.edit.scores(self.layer, scores, block)
        return self.edit.weights(self.layer, scoring.softmax(scores), block)

    def _plan(self, device: torch.device, heads: int, window: int | None) -> _Plan:
        if (device, heads, window) not in self._plans:
            blocks, long_rows = self.layout.blocks, self.layout.long_rows
            sizes = [block.queries.numel() for block in blocks]
            sizes += [row.tokens.stop - row.tokens.start for row in long_rows]
            places = torch.arange(heads * sum(sizes)).split([heads * size for size in sizes])
            by_query = torch.cat([place.view(heads, -1).T for place in places])
            self._plans[device, heads, window] = _Plan(
                [_gather(block, device, heads, window) for block in blocks],
                [row.on(device) for row in long_rows],
                upload(by_query[self.layout.order].flatten(), device),
            )
        return self._plans[device, heads, window]


def attend(
    module: nn.Module,
    query: Tensor,  # L H·G N D
    key: Tensor,  # L H N D
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    anchoring: Pass,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """The attention function that each layer calls. The layout, not a mask, says what each token sees."""
    window, key_heads = sliding_window or None, key.shape[1]
    others["attention_mask"] = attention_mask
    ignored = frozenset(name for name, given in others.items() if isinstance(given, Tensor))
    token_bytes = key_heads * (key.shape[-1] + value.shape[-1]) * key.element_size()
    anchoring.calls.append(Call(anchoring.layer, query.shape[1], key_heads, token_bytes, window, ignored))
    scale = key.shape[-1] ** -0.5 if scaling is None else scaling
    return anchoring.attend(query, key, value, Scoring(scale, window, softcap, s_aux)), None


def fused_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float, *, causal: bool = False
) -> Tensor:
    """torch's `scaled_dot_product_attention`, on the back ends that we choose."""
    with sdpa_kernel(_BACKENDS):
        return functional.scaled_dot_product_attention(query, key, value, bias, is_causal=causal, scale=scale)


def causal_bias(positions: Tensor, length: int, window: int | None) -> Tensor:
    """B Q 1 T: 0 where a query at these `positions` (B Q) sees the key at that position, and else -∞."""
    keys, positions = torch.arange(length, device=positions.device), positions[:, :, None, None]
    hidden = (keys > positions) | (keys <= positions - window) if window else keys > positions
    return torch.zeros(hidden.shape, device=hidden.device).masked_fill_(hidden, -torch.inf)


def _attend_block(
    query: Tensor, key: Tensor, value: Tensor, gather: _Gather, state: Pass, scoring: Scoring
) -> Tensor:
    block, shared = gather.block, gather.shared
    (lanes, _, heads, size), (rows, queries, length) = key.shape, block.edges.shape
    precise = torch.promote_types(query.dtype, torch.float32)

    def split(store: Tensor) -> tuple[Tensor, Tensor]:  # L S H D -> L H shared D, L H B T−shared D
        unshared = store.flatten(1, 2).index_select(1, gather.keys)
        unshared = unshared.view(lanes, heads, rows, length - shared, store.shape[-1])
        return store[:, :shared].transpose(1, 2).to(precise), unshared.to(precise)

    query = (
        query.index_select(1, gather.queries).view(lanes, heads, rows, -1, size).to(precise)
    )  # L H B Q·G D
    shared_keys, unshared_keys = split(key)
    on_shared = (query.flatten(2, 3) @ shared_keys.mT).unflatten(2, query.shape[2:4])
    products = torch.cat([on_shared, query @ unshared_keys.mT], dim=-1).unflatten(3, (queries, -1))
    weights = state.weigh(scoring.scores(products, gather.bias), block, scoring).flatten(3, 4)  # L H B Q·G T

    shared_values, unshared_values = split(value)
    output = (weights[..., shared:] @ unshared_values).flatten(2, 3)
    output += weights.flatten(2, 3)[..., :shared] @ shared_values
    return output.view(lanes, heads * rows * queries, -1)


def _gather(block: Block, device: torch.device, heads: int, window: int | None) -> _Gather:
    at = torch.arange(block.slots.shape[1])
    shared = int((block.slots == at).all(dim=0).cumprod(dim=0).sum())
    bias = upload(causal_bias(block.positions, len(at), window), device)

    def by_head(indices: Tensor) -> Tensor:
        return upload((indices.flatten() * heads + torch.arange(heads)[:, None]).flatten(), device)

    return _Gather(block.on(device), by_head(block.queries), by_head(block.slots[:, shared:]), shared, bias)


def _attend_long(
    query: Tensor, key: Tensor, value: Tensor, row: LongRow, state: Pass, scoring: Scoring
) -> Tensor:
    """Fused attention for all the row's queries, plus what the edit changes in the last of them.

    The first part's kernels do not depend on the edit, and an edit that changes no weight adds exactly 0.
    Below float32, a cut therefore rounds as its uncut pass does until it changes something.
    """
    _, _, heads, size = key.shape
    query = query.unflatten(1, (-1, heads))[:, row.tokens].transpose(1, 2).unflatten(3, (-1, size))
    key, value = (store.index_select(1, row.slots).transpose(1, 2) for store in (key, value))
    edit, edited = state.edit, 0
    if edit.changes_attention:
        edited = len(row.slots) - edit.first_edited_query(state.rows[row.row])

    def weights(scores: Tensor, block: Block) -> Tensor:
        return state.weigh(scores, block, scoring)

    def change(scores: Tensor, block: Block) -> Tensor:
        unedited = scoring.softmax(scores)  # first, as the edit may overwrite the scores
        return weights(scores, block) - unedited

    fusing_is_wasted = 2 * edited > query.shape[2] and torch.finfo(query.dtype).bits >= 32
    if fusing_is_wasted or not scoring.can_fuse:
        output = _written_out(query, key, value, row, scoring, weights)
    else:
        output = _fused(query, key, value, scoring)
        if edited > 0:
            changes = _written_out(query[:, :, -edited:], key, value, row, scoring, change)
            output = torch.cat([output[:, :, :-edited], output[:, :, -edited:] + changes], dim=2)
    return output.flatten(3).flatten(1, 2)  # L H·Q G·D


def _fused(query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
    """The attention of a row's last queries (L H Q G D) to its keys and values (L H T D): L H Q G D."""
    (_, heads, count, group, size), (length, value_size) = query.shape, value.shape[2:]
    # torch writes attention out unless all three have the same heads and head size. Its causal mask also
    # starts at the first key, so the positions that are not queries get zeros.
    widest = max(size, value_size)
    query = functional.pad(query.transpose(2, 3).flatten(1, 2), (0, widest - size, length - count, 0))
    key = functional.pad(key, (0, widest - size)).repeat_interleave(group, dim=1)
    value = functional.pad(value, (0, widest - value_size)).repeat_interleave(group, dim=1)
    if scoring.window is None or length <= scoring.window:
        output = fused_attention(query, key, value, None, scoring.scale, causal=True)
    else:
        parts = []
        for start in range(length - count, length, _WINDOW_QUERIES):
            first_key, stop = max(start - scoring.window + 1, 0), min(start + _WINDOW_QUERIES, length)
            positions = torch.arange(start - first_key, stop - first_key, device=query.device)
            bias = causal_bias(positions[None], stop - first_key, scoring.window)[0, :, 0].to(query.dtype)
            seen = key[:, :, first_key:stop], value[:, :, first_key:stop]
            parts.append(fused_attention(query[:, :, start:stop], *seen, bias, scoring.scale))
        output = torch.cat(parts, dim=2)
    return output[:, :, -count:, :value_size].unflatten(1, (heads, group)).transpose(2, 3)


def _written_out(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    row: LongRow,
    scoring: Scoring,
    weigh: Callable[[Tensor, Block], Tensor],
) -> Tensor:
    """As `_fused`, with the weights that `weigh` makes of the scores of a few queries at a time."""
    precise = torch.promote_types(query.dtype, torch.float32)
    key, value = (store.to(precise).contiguous() for store in (key, value))
    start, outputs = len(row.slots) - query.shape[2], []
    for part in query.to(precise).split(BLOCK_QUERIES, dim=2):
        stop, shape = start + part.shape[2], part.shape[2:4]
        block = row.block(start, stop)
        products = (part.flatten(2, 3) @ key[:, :, :stop].mT).unflatten(2, (1, *shape))  # L H B Q G T
        weights = weigh(scoring.scores(products, causal_bias(block.positions, stop, scoring.window)), block)
        outputs.append((weights.flatten(2, 4) @ value[:, :, :stop]).unflatten(2, shape))
        start = stop
    return torch.cat(outputs, dim=2)


AttentionInterface.register(NAME, attend)
