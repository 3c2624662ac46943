"""Packing sequences into one run of tokens, with no padding and no token computed twice.

Sequences that begin alike, and are edited alike up to there, share those tokens. Each distinct token
has a slot, and attention finds a sequence's keys by their slots.

Shape letters, here and in the rest of `lm`:
    N tokens computed   S slots (past and new)   R reads      L lanes
    B rows of a block   Q queries of a row       T keys of a row
    H key-value heads   G query heads to each    D head size  W model width
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from anchoring.errors import UserError
from anchoring.lm.engine.batch_sizes import BLOCK_PAIRS, BLOCK_QUERIES, LONG_ROW_TOKENS

_BLOCK_FILL = 0.7
"""A block's shortest row has at least this share of the queries of its longest."""


def upload(values: Tensor, device: torch.device) -> Tensor:
    """`values` on `device`. From the host, the copy does not wait for the device's earlier work."""
    return values.to(device, non_blocking=values.device.type == "cpu")


@dataclass(frozen=True)
class Row:
    """One sequence of tokens, with where to read it and which attention edges an edit acts on.

    Positions count from 0. `Row((5, 8, 13, 21), read=(3,), keys=(1,))` is read at its last token, and a
    `Knockout` stops tokens 2 and 3 from attending to token 1.

    Args:
        ids: the token ids.
        read: the positions whose activations or logits are wanted. Tokens after the last are not run.
        keys: the positions that the edges lead to, such as the anchor tokens.
        queries: the positions that the edges come from. None means all that come after a key, generated
            tokens included. A token's attention to itself is never an edge.
    """

    ids: tuple[int, ...]
    read: tuple[int, ...]
    keys: tuple[int, ...] = ()
    queries: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        for name in ("ids", "read", "keys", *(() if self.queries is None else ("queries",))):
            try:
                values = tuple(map(operator.index, getattr(self, name)))
            except TypeError as error:
                raise UserError(f"A row's `{name}` is a sequence of whole numbers, such as (3,).") from error
            if values and min(values) < 0:
                raise UserError(f"A row's `{name}` holds {min(values)}: count from 0, not from the end.")
            object.__setattr__(self, name, values)
        if not self.read or max(self.read) >= len(self.ids):
            raise UserError(
                f"A row of {len(self.ids)} tokens cannot be read at {self.read}: give positions inside it."
            )

    @property
    def reads_after_a_key(self) -> bool:
        """Whether a cut of the attention to `keys` can change what is read first."""
        return any(key < self.read[0] for key in self.keys)

    @property
    def needed(self) -> tuple[int, ...]:
        """The tokens that are run: all up to the last read position."""
        return self.ids[: max(self.read) + 1]


@dataclass(frozen=True)
class Tokens:
    """What each of the N tokens of a pass is. The tensors are on the device of the values they come with."""

    ids: Tensor  # N
    positions: Tensor  # N: within the token's row
    rows: Tensor  # N: indices into `all_rows`
    all_rows: Sequence[Row]
    """The rows as the caller gave them, however they were then split into batches."""
    places: Sequence[tuple[int, int]]
    """`rows` and `positions` as pairs of numbers, which can be read without waiting for the device."""

    def where(self, test: Callable[[Row, int], bool]) -> Tensor:
        """A mask, N × 1, of the tokens for which `test(row, position)` is true."""
        mask = torch.tensor([bool(test(self.all_rows[row], position)) for row, position in self.places])
        return upload(mask[:, None], self.rows.device)


@dataclass(frozen=True)
class Block:
    """Rows with about as many new tokens each, whose attention is computed together."""

    rows: Tensor  # B: indices into the caller's rows
    queries: Tensor  # B Q: indices into the N tokens
    positions: Tensor  # B Q: 0 for padding
    slots: Tensor  # B T: the key at each position
    edges: Tensor  # B Q T: the edges that an edit acts on

    def on(self, device: torch.device) -> "Block":
        return Block(**{name: upload(tensor, device) for name, tensor in vars(self).items()})


@dataclass(frozen=True)
class LongRow:
    """A row with too many new tokens to be in a block, whose attention would take Q × T numbers a head."""

    row: int
    """Its index among the caller's rows."""
    tokens: slice
    """Its new tokens among the N. They are the last of its T positions."""
    slots: Tensor  # T: the key at each position
    is_key: Tensor  # T
    is_query: Tensor  # T

    def on(self, device: torch.device) -> "LongRow":
        tensors = (upload(one, device) for one in (self.slots, self.is_key, self.is_query))
        return LongRow(self.row, self.tokens, *tensors)

    def block(self, start: int, stop: int) -> Block:
        """The block of this row's queries at the positions from `start` to before `stop`."""
        keys = torch.arange(stop, device=self.slots.device)
        positions = keys[None, start:]
        edges = self.is_key[:stop] & self.is_query[start:stop, None] & (keys < positions[..., None])
        queries = positions + (self.tokens.stop - len(self.slots))
        return Block(keys.new_full((1,), self.row), queries, positions, self.slots[None, :stop], edges)


@dataclass(frozen=True)
class Layout:
    """The tokens that one pass computes, and the slots that each of them attends to."""

    tokens: Tensor  # N
    positions: Tensor  # N
    rows: Tensor  # N: the row that each token is computed for
    blocks: list[Block]
    order: Tensor  # N: each token's place among the queries of the blocks and then the long rows
    reads: Tensor  # R: indices into the N tokens, row by row
    paths: Tensor  # rows T: every row's slots, padded with 0
    nodes: dict[Hashable, int] = field(default_factory=dict)
    """The slot of each new token, keyed by the slot before it, its id and how it is edited."""
    long_rows: list[LongRow] = field(default_factory=list)

    @cached_property
    def length(self) -> int:
        """The length of the longest sequence."""
        return int(self.positions.max()) + 1

    def for_batch(self, batch: Sequence[int]) -> "Layout":
        """This layout with row `i` renumbered `batch[i]`, its index among all the caller's rows."""
        numbers = torch.tensor(batch)
        blocks = [replace(block, rows=numbers[block.rows]) for block in self.blocks]
        long_rows = [replace(one, row=batch[one.row]) for one in self.long_rows]
        return replace(self, rows=numbers[self.rows], blocks=blocks, long_rows=long_rows)


def pack(
    rows: Sequence[Row],
    known: dict[Hashable, int],
    start: int,
    *,
    edited_from: Sequence[int] | None = None,
    private: bool = False,
) -> Layout:
    """Lay out `rows` for one pass.

    Args:
        known: the slots of a past, which ran unedited and which the rows reuse where they can.
        start: how many slots that past has.
        edited_from: each row's first position that an edit may change. From there on, a row shares no slot
            with the past or with an unedited token.
        private: share no edited token between rows either, so that each has its own edit or gradient.
    """
    nodes: dict[Hashable, int] = {}
    key_sets: dict[tuple[int, int], int] = {}  # a number for each set of keys: (an earlier set, one key more)
    tokens: list[int] = []
    positions: list[int] = []
    paths = np.zeros((len(rows), max(len(row.needed) for row in rows)), dtype=np.int64)
    first = np.zeros(len(rows) + 1, dtype=np.int64)  # row i computes tokens first[i]:first[i + 1]
    for index, row in enumerate(rows):
        slot, path, first_read = -1, [], min(row.read)
        keys, queries = set(row.keys), set(row.queries or ())
        earlier_keys = 0  # the number of the empty set
        for position, token in enumerate(row.needed):
            edges = earlier_keys if row.queries is None or position in queries else 0
            edited = position >= edited_from[index] if edited_from else bool(edges)
            node = (slot, token, edges, (index if private else "edited") if edited else None)
            if position < first_read and node in known:
                slot = known[node]
            elif node in nodes:
                slot = nodes[node]
            else:
                slot = nodes[node] = start + len(tokens)
                tokens.append(token)
                positions.append(position)
            path.append(slot)
            if position in keys:
                earlier_keys = key_sets.setdefault((earlier_keys, position), len(key_sets) + 1)
        paths[index, : len(path)] = path
        first[index + 1] = len(tokens)

    reads = [paths[index, position] - start for index, row in enumerate(rows) for position in row.read]
    at, slots = torch.tensor(positions), torch.from_numpy(paths)
    blocks, long_rows, order = _blocks(rows, torch.from_numpy(first), at, slots)
    owners = torch.from_numpy(np.repeat(np.arange(len(rows)), np.diff(first)))
    return Layout(
        torch.tensor(tokens), at, owners, blocks, order, torch.tensor(reads), slots, nodes, long_rows
    )


def new_tokens(row: Row, previous: Row) -> int:
    """About how many tokens `row` adds to a batch that ends with `previous`."""
    ids = row.needed
    shared = common_length(ids, previous.needed)
    if differing := set(row.keys) ^ set(previous.keys):
        shared = min(shared, min(differing) + 1)
    return max(len(ids) - shared, 1)


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def _blocks(
    rows: Sequence[Row], first: Tensor, positions: Tensor, paths: Tensor
) -> tuple[list[Block], list[LongRow], Tensor]:
    """Group the rows for attention, and give each token's place in the result, as in `Layout.order`."""
    is_key, is_query = np.zeros(paths.shape, dtype=bool), np.zeros(paths.shape, dtype=bool)
    for index, row in enumerate(rows):
        end = len(row.needed)
        is_key[index, [key for key in row.keys if key < end]] = True
        is_query[index, slice(None) if row.queries is None else [q for q in row.queries if q < end]] = True

    counts, lengths = first.diff(), torch.tensor([len(row.needed) for row in rows])
    left = counts.argsort(descending=True, stable=True)[: int((counts > 0).sum())]
    long, left = left[counts[left] > LONG_ROW_TOKENS], left[counts[left] <= LONG_ROW_TOKENS]
    blocks, order, offset = [], torch.empty_like(positions), 0
    while len(left):
        width = int(counts[left[0]])
        size = int((counts[left] >= min(_BLOCK_FILL * width, max(width - 2, 1))).sum())
        size = min(size, max(BLOCK_PAIRS // (max(width, BLOCK_QUERIES) * int(lengths[left[:size]].max())), 1))
        members, left = left[:size], left[size:]
        real = torch.arange(width) < counts[members, None]
        queries = (first[members, None] + torch.arange(width)) * real
        at = positions[queries] * real
        length = int(at.max()) + 1
        edges = (
            torch.from_numpy(is_key)[members, None, :length]
            & torch.from_numpy(is_query)[members].gather(1, at)[..., None]
            & (torch.arange(length) < at[..., None])
        )
        blocks.append(Block(members, queries, at, paths[members, :length], edges))
        order[queries[real]] = offset + real.flatten().nonzero()[:, 0]
        offset += real.numel()

    long_rows = []
    for index in long.tolist():
        tokens, count = slice(int(first[index]), int(first[index + 1])), int(counts[index])
        own = index, slice(len(rows[index].needed))
        masks = torch.from_numpy(is_key[own]), torch.from_numpy(is_query[own])
        long_rows.append(LongRow(index, tokens, paths[own], *masks))
        order[tokens] = offset + torch.arange(count)
        offset += count
    return blocks, long_rows, order


@dataclass
class Past:
    """A key-value cache, with one slot for each distinct token that has been run."""

    size: int = 0
    nodes: dict[Hashable, int] = field(default_factory=dict)
    """The slots that a layout may reuse, as in `Layout.nodes`."""
    stores: dict[tuple[int, str], Tensor] = field(default_factory=dict)
    """By layer and "key" or "value": 1 S H D, on that layer's device."""

    def fork(self) -> "Past":
        """A past that can grow without changing this one."""
        return Past(self.size, dict(self.nodes), dict(self.stores))

    def join(self, at: tuple[int, str], new: Tensor, *, keep: bool) -> Tensor:
        """The past's slots and then the `new` ones (L N H D), which stay for the next pass if `keep`."""
        store = self.stores.get(at, new[:1, :0])
        joined = torch.cat([store[:, : self.size].expand(len(new), -1, -1, -1), new], dim=1)
        if keep:
            self.stores[at] = joined
        return joined
