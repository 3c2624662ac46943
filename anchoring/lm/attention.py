"""Causal attention over a packed layout, registered with transformers. Shape letters are in `layout`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from anchoring.lm.edits import Edit
from anchoring.lm.layout import Block, Layout, Row, Tokens
from anchoring.lm.past import Past

NAME = "anchoring"


@dataclass(frozen=True)
class _Gather:
    """A block on one device, with indices into tensors whose rows are (token, key-value head)."""

    block: Block
    queries: Tensor  # H·B·Q
    keys: Tensor  # H·B·(T − shared)
    shared: int
    """This many leading keys are the same for every row, and are never copied."""
    bias: Tensor  # B Q 1 T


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
    attended: list[tuple[int, int | None]] = field(default_factory=list)
    """The layer and the sliding window of each call to `attend`."""
    _plans: dict[Any, tuple[list[_Gather], Tensor]] = field(default_factory=dict)
    _tokens: dict[torch.device, Tokens] = field(default_factory=dict)

    def tokens(self, device: torch.device) -> Tokens:
        """The pass's tokens, as `Edit.write` gets them."""
        if device not in self._tokens:
            parts = self.layout.tokens, self.layout.positions, self.layout.rows
            ids, positions, rows = (part.to(device) for part in parts)
            self._tokens[device] = Tokens(ids, positions, rows, self.rows)
        return self._tokens[device]

    def plan(self, device: torch.device, heads: int, window: int | None) -> tuple[list[_Gather], Tensor]:
        """How to gather each block, and how to put the blocks' outputs back in token order."""
        if (device, heads, window) not in self._plans:
            gathers = [_gather(block, device, heads, window) for block in self.layout.blocks]
            sizes = [block.queries.numel() for block in self.layout.blocks]
            places = torch.arange(heads * sum(sizes)).split([heads * size for size in sizes])
            by_query = torch.cat([place.view(heads, -1).T for place in places])
            self._plans[device, heads, window] = gathers, by_query[self.layout.order].flatten().to(device)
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
    **_: Any,
) -> tuple[Tensor, None]:
    """The attention function that each layer calls. The layout, not a mask, says what each token sees."""
    state = anchoring
    state.attended.append((state.layer, sliding_window))
    (lanes, heads, count, size), dtype = key.shape, query.dtype
    scale = size**-0.5 if scaling is None else scaling
    gathers, back = state.plan(query.device, heads, sliding_window)

    query = query.transpose(1, 2).reshape(lanes, count * heads, -1)  # L N·H G·D
    key = state.past.join((state.layer, "key"), key.transpose(1, 2), keep=state.keep)  # L S H D
    value = state.past.join((state.layer, "value"), value.transpose(1, 2), keep=state.keep)
    outputs = [_attend_block(query, key, value, gather, state, scale, softcap) for gather in gathers]
    output = torch.cat(outputs, dim=1).index_select(1, back)  # L N·H G·D
    return output.view(lanes, count, -1, value.shape[-1]).to(dtype), None


def _attend_block(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    gather: _Gather,
    state: Pass,
    scale: float,
    softcap: float | None,
) -> Tensor:
    block, shared = gather.block, gather.shared
    (lanes, _, heads, size), (rows, queries, length) = key.shape, block.edges.shape
    precise = torch.promote_types(query.dtype, torch.float32)

    def split(store: Tensor) -> tuple[Tensor, Tensor]:  # L S H D -> L H shared D, L H B T−shared D
        own = store.flatten(1, 2).index_select(1, gather.keys)
        own = own.view(lanes, heads, rows, length - shared, store.shape[-1])
        return store[:, :shared].transpose(1, 2).to(precise), own.to(precise)

    query = (
        query.index_select(1, gather.queries).view(lanes, heads, rows, -1, size).to(precise)
    )  # L H B Q·G D
    shared_keys, own_keys = split(key)
    on_shared = (query.flatten(2, 3) @ shared_keys.mT).unflatten(2, query.shape[2:4])
    scores = torch.cat([on_shared, query @ own_keys.mT], dim=-1).unflatten(3, (queries, -1))  # L H B Q G T
    if softcap:
        scores, scale = torch.tanh(scores * (scale / softcap)), softcap
    scores = state.edit.scores(state.layer, torch.add(gather.bias, scores, alpha=scale), block)
    weights = state.edit.weights(state.layer, scores.softmax(dim=-1), block).flatten(3, 4)  # L H B Q·G T

    shared_values, own_values = split(value)
    output = (weights[..., shared:] @ own_values).flatten(2, 3)
    output += weights.flatten(2, 3)[..., :shared] @ shared_values
    return output.view(lanes, heads * rows * queries, -1)


def _gather(block: Block, device: torch.device, heads: int, window: int | None) -> _Gather:
    at = torch.arange(block.slots.shape[1])
    shared = int((block.slots == at).all(dim=0).cumprod(dim=0).sum())
    distance = block.positions[:, :, None, None] - at
    hidden = (distance < 0) | (distance >= (window or len(at)))
    bias = torch.zeros(hidden.shape).masked_fill_(hidden, -torch.inf)

    def by_head(indices: Tensor) -> Tensor:
        return (indices.flatten() * heads + torch.arange(heads)[:, None]).flatten().to(device)

    moved = Block(**{name: tensor.to(device) for name, tensor in vars(block).items()})
    return _Gather(moved, by_head(block.queries), by_head(block.slots[:, shared:]), shared, bias.to(device))


AttentionInterface.register(NAME, attend)
