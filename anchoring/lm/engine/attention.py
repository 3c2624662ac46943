"""Causal attention over a packed layout, registered with transformers. Shape letters are in `layout`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from anchoring.lm.engine.edits import Edit
from anchoring.lm.engine.layout import Block, Layout, Past, Row, Tokens, upload

NAME = "anchoring"


@dataclass(frozen=True)
class Scoring:
    """How one layer turns the products of queries and keys into scores."""

    scale: float
    window: int | None
    softcap: float | None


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
            ids, positions, rows = (upload(part, device) for part in parts)
            places = list(zip(self.layout.rows.tolist(), self.layout.positions.tolist(), strict=True))
            self._tokens[device] = Tokens(ids, positions, rows, self.rows, places)
        return self._tokens[device]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        """The current layer's attention, from L H·G N D queries and L H N D keys and values to L N H·G D."""
        (lanes, heads, count, _), dtype = key.shape, query.dtype
        gathers, back = self._plan(query.device, heads, scoring.window)
        group = query.shape[1] // heads
        query = query.transpose(1, 2).reshape(lanes, count * heads, -1)  # L N·H G·D
        key = self.join("key", key.transpose(1, 2), group)  # L S H D
        value = self.join("value", value.transpose(1, 2), group)
        outputs = [_attend_block(query, key, value, gather, self, scoring) for gather in gathers]
        output = torch.cat(outputs, dim=1).index_select(1, back)  # L N·H G·D
        return output.view(lanes, count, -1, value.shape[-1]).to(dtype)

    def join(self, name: str, new: Tensor, group: int) -> Tensor:
        """The current layer's keys or values for every slot. `group` query heads read each of their heads."""
        return self.past.join((self.layer, name), new, keep=self.keep)

    def weigh(self, products: Tensor, bias: Tensor, block: Block, scoring: Scoring) -> Tensor:
        """Attention weights under the edit, from the products of queries and keys: L H B Q G T."""
        scale = scoring.scale
        if scoring.softcap:
            products, scale = torch.tanh(products * (scale / scoring.softcap)), scoring.softcap
        scores = self.edit.scores(self.layer, torch.add(bias, products, alpha=scale), block)
        return self.edit.weights(self.layer, scores.softmax(dim=-1), block)

    def _plan(self, device: torch.device, heads: int, window: int | None) -> tuple[list[_Gather], Tensor]:
        """How to gather each block, and how to put the blocks' outputs back in token order."""
        if (device, heads, window) not in self._plans:
            gathers = [_gather(block, device, heads, window) for block in self.layout.blocks]
            sizes = [block.queries.numel() for block in self.layout.blocks]
            places = torch.arange(heads * sum(sizes)).split([heads * size for size in sizes])
            by_query = torch.cat([place.view(heads, -1).T for place in places])
            self._plans[device, heads, window] = (
                gathers,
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
    **_: Any,
) -> tuple[Tensor, None]:
    """The attention function that each layer calls. The layout, not a mask, says what each token sees."""
    anchoring.attended.append((anchoring.layer, sliding_window))
    scale = key.shape[-1] ** -0.5 if scaling is None else scaling
    return anchoring.attend(query, key, value, Scoring(scale, sliding_window or None, softcap)), None


def causal_bias(positions: Tensor, length: int, window: int | None) -> Tensor:
    """B Q 1 T: 0 where a query at these `positions` (B Q) sees the key at that position, and else -∞."""
    distance = positions[:, :, None, None] - torch.arange(length)
    hidden = (distance < 0) | (distance >= (window or length))
    return torch.zeros(hidden.shape).masked_fill_(hidden, -torch.inf)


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
    scores = torch.cat([on_shared, query @ unshared_keys.mT], dim=-1).unflatten(
        3, (queries, -1)
    )  # L H B Q G T
    weights = state.weigh(scores, gather.bias, block, scoring).flatten(3, 4)  # L H B Q·G T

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


AttentionInterface.register(NAME, attend)
