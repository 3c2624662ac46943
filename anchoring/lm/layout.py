"""Packing sequences into one run of tokens, with no padding and no token computed twice.

Sequences that begin alike, and are edited alike up to there, share those tokens. Each distinct token
has a slot, and attention finds a sequence's keys by their slots.

Shape letters, here and in the rest of `lm`:
    N tokens computed   S slots (past and new)   R reads      L lanes
    B rows of a block   Q queries of a row       T keys of a row
    H key-value heads   G query heads to each    D head size  W model width
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

_BLOCK_FILL = 0.7
"""A block's shortest row has at least this share of the queries of its longest."""


@dataclass(frozen=True)
class Row:
    ids: tuple[int, ...]
    read: tuple[int, ...]
    """The positions whose activations or logits are wanted. Tokens after the last are not run."""
    keys: tuple[int, ...] = ()
    """An edit acts on the attention to these positions …"""
    queries: tuple[int, ...] | None = None
    """… from these, or from every later one."""

    @property
    def needed(self) -> tuple[int, ...]:
        return self.ids[: max(self.read) + 1]


@dataclass(frozen=True)
class Block:
    """Rows with about as many new tokens each, whose attention is computed together."""

    rows: Tensor  # B: which of the packed rows
    queries: Tensor  # B Q: indices into the N tokens
    positions: Tensor  # B Q: 0 for padding
    slots: Tensor  # B T: the key at each position
    edges: Tensor  # B Q T: the edges that an edit acts on


@dataclass(frozen=True)
class Layout:
    tokens: Tensor  # N
    positions: Tensor  # N
    blocks: list[Block]
    order: Tensor  # N: each token's place among the blocks' queries, laid end to end
    reads: Tensor  # R: indices into the N tokens, row by row
    paths: Tensor  # rows T: every row's slots, padded with 0
    nodes: dict[Hashable, int] = field(default_factory=dict)
    """The slot of each new token, by all that decides its value."""


def pack(rows: Sequence[Row], known: dict[Hashable, int], start: int, *, private: bool = False) -> Layout:
    """Lay out `rows` after `start` past slots, reusing the `known` ones.

    With `private`, edited tokens are never shared, so that each row can have its own edit or gradient.
    """
    nodes: dict[Hashable, int] = {}
    tokens: list[int] = []
    positions: list[int] = []
    paths = np.zeros((len(rows), max(len(row.needed) for row in rows)), dtype=np.int64)
    first = np.zeros(len(rows) + 1, dtype=np.int64)  # row i computes tokens first[i]:first[i + 1]
    for index, row in enumerate(rows):
        slot, path, first_read = -1, [], min(row.read)
        cut: tuple[int, ...] = ()
        for position, token in enumerate(row.needed):
            edited = cut if row.queries is None or position in row.queries else ()
            node = (slot, token, edited, index if private and edited else None)
            if position < first_read and node in known:
                slot = known[node]
            elif node in nodes:
                slot = nodes[node]
            else:
                slot = nodes[node] = start + len(tokens)
                tokens.append(token)
                positions.append(position)
            path.append(slot)
            if position in row.keys:
                cut += (position,)
        paths[index, : len(path)] = path
        first[index + 1] = len(tokens)

    reads = [paths[index, position] - start for index, row in enumerate(rows) for position in row.read]
    at, slots = torch.tensor(positions), torch.from_numpy(paths)
    blocks, order = _blocks(rows, torch.from_numpy(first), at, slots)
    return Layout(torch.tensor(tokens), at, blocks, order, torch.tensor(reads), slots, nodes)


def pack_next(paths: Tensor, positions: Tensor, tokens: Tensor, start: int) -> Layout:
    """Lay out one more token for each of some rows that have been run: a step of generation."""
    rows = torch.arange(len(tokens))
    paths = torch.nn.functional.pad(paths, (0, 1))[:, : int(positions.max()) + 1]
    paths[rows, positions] = start + rows
    edges = torch.zeros_like(paths, dtype=torch.bool)[:, None]
    block = Block(rows, rows[:, None], positions[:, None], paths, edges)
    return Layout(tokens, positions, [block], rows, rows, paths)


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
) -> tuple[list[Block], Tensor]:
    is_key, is_query = np.zeros(paths.shape, dtype=bool), np.zeros(paths.shape, dtype=bool)
    for index, row in enumerate(rows):
        end = len(row.needed)
        is_key[index, [key for key in row.keys if key < end]] = True
        is_query[index, slice(None) if row.queries is None else [q for q in row.queries if q < end]] = True

    counts = first.diff()
    left = counts.argsort(descending=True, stable=True)[: int((counts > 0).sum())]
    blocks, order, offset = [], torch.empty_like(positions), 0
    while len(left):
        width = int(counts[left[0]])
        size = int((counts[left] >= min(_BLOCK_FILL * width, max(width - 2, 1))).sum())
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
    return blocks, order
