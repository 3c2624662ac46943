"""The KV cache of the sequences being generated, and the prefill and decode passes that fill it.

Sequences of similar length share a bucket: one padded tensor of keys, and one of values, for each layer.
A sequence's cache row is its index along the first axis of those tensors. Shape letters are in `layout`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from anchoring.lm.engine.attention import Pass, Scoring, causal_bias, fused_attention
from anchoring.lm.engine.edits import Edit
from anchoring.lm.engine.layout import Block, Layout, Past, Row, upload

_FILL = 0.7
"""A bucket's shortest row has at least this share of the tokens of its longest."""


@dataclass
class Bucket:
    """The KV cache of rows that started together and have similar lengths, so that little is padding.

    The prefix that all rows share is not stored here. The cache rows in use come first.
    """

    rows: list[int]
    """For each cache row, the index of its prompt."""
    lengths: list[int]
    """How many tokens each of them has stored."""
    capacity: int
    """How many tokens a cache row can hold."""
    stores: dict[tuple[int, str], Tensor] = field(default_factory=dict)
    """By layer and "key" or "value": cache rows H (spare + capacity) D, on that layer's device.

    Attention writes what it takes from the shared prefix into the leading, spare places.
    """

    def fill(self, at: tuple[int, str], cache_rows: Tensor, values: Tensor, spare: int) -> None:
        """Store the prompts' keys or values (B H T D) in these `cache_rows`."""
        _, heads, length, size = values.shape
        if at not in self.stores:  # zeros, because a masked NaN would still spoil the softmax
            self.stores[at] = values.new_zeros(len(self.rows), heads, spare + self.capacity, size)
        self.stores[at][cache_rows, :, spare : spare + length] = values

    def remove(self, finished: Collection[int]) -> None:
        """Drop the `finished` rows, and move the last of the others into their cache rows."""
        staying = [cache_row for cache_row, row in enumerate(self.rows) if row not in finished]
        count = len(staying)
        free = [cache_row for cache_row in range(count) if self.rows[cache_row] in finished]
        moving = staying[count - len(free) :]
        if free:
            unused = self.capacity - max(self.lengths[cache_row] for cache_row in moving)
            devices = {store.device for store in self.stores.values()}
            cache_rows = {device: upload(torch.tensor([free, moving]), device) for device in devices}
            for store in self.stores.values():
                used, (to, source) = store[:, :, : store.shape[2] - unused], cache_rows[store.device]
                used.index_copy_(0, to, used.index_select(0, source))
        for to_row, from_row in zip(free, moving, strict=True):
            self.rows[to_row], self.lengths[to_row] = self.rows[from_row], self.lengths[from_row]
        del self.rows[count:], self.lengths[count:]

    def resize(self, capacity: int) -> None:
        """Free the unused cache rows, and grow the others to `capacity` tokens."""
        count, unused = len(self.rows), self.capacity - max(self.lengths)
        for at, store in self.stores.items():
            cache_rows, heads, places, size = store.shape
            if (cache_rows, self.capacity) != (count, capacity):
                self.stores[at] = store.new_zeros(count, heads, places - self.capacity + capacity, size)
                self.stores[at][:, :, : places - unused] = store[:count, :, : places - unused]
        self.capacity = capacity


def form_buckets(rows: Sequence[int], lengths: Sequence[int], shared: int, new_tokens: int) -> list[Bucket]:
    """Empty buckets for `rows`, with room for their prompts after the `shared` prefix, and for `new_tokens`.

    `lengths` has the length of every prompt, by its index.
    """
    buckets: list[Bucket] = []
    shortest, later = float("inf"), new_tokens // 4  # rows grow alike, so their lengths come to differ less
    for row in sorted(rows, key=lambda row: -lengths[row]):
        if lengths[row] + later < shortest:
            shortest = _FILL * (lengths[row] + later)
            buckets.append(Bucket([], [], lengths[row] - shared + new_tokens))
        buckets[-1].rows.append(row)
        buckets[-1].lengths.append(lengths[row] - shared)
    return buckets


@dataclass(kw_only=True)
class Prefill(Pass):
    """A packed pass over some prompts, which leaves their keys and values in their buckets."""

    batch: Sequence[int]
    buckets: Sequence[Bucket]
    shared: int
    """The length of the prefix that stays in `past`."""
    _cache_rows: dict[torch.device, list[tuple[Bucket, Tensor, Tensor]]] = field(default_factory=dict)

    def join(self, name: str, new: Tensor, group: int) -> Tensor:
        joined = super().join(name, new, group)
        for bucket, cache_rows, slots in self._cache_rows_on(new.device):
            values = joined[0].index_select(0, slots).unflatten(0, (len(cache_rows), -1)).transpose(1, 2)
            bucket.fill((self.layer, name), cache_rows, values, spare=group if self.shared else 0)
        return joined

    def _cache_rows_on(self, device: torch.device) -> list[tuple[Bucket, Tensor, Tensor]]:
        """Each bucket that has rows of this batch, with their cache rows and their slots after the prefix."""
        if device not in self._cache_rows:
            place, found = {row: at for at, row in enumerate(self.batch)}, []
            for bucket in self.buckets:
                if cache_rows := [cache_row for cache_row, row in enumerate(bucket.rows) if row in place]:
                    end = self.shared + max(bucket.lengths[cache_row] for cache_row in cache_rows)
                    slots = self.layout.paths[
                        [place[bucket.rows[cache_row]] for cache_row in cache_rows], self.shared : end
                    ]
                    found.append(
                        (bucket, upload(torch.tensor(cache_rows), device), upload(slots.flatten(), device))
                    )
            self._cache_rows[device] = found
        return self._cache_rows[device]


@dataclass(frozen=True)
class _Part:
    """A bucket's share of a step, on one device."""

    bucket: Bucket
    tokens: slice
    """Its rows among the step's tokens."""
    length: int
    """The most tokens that one of its rows has stored, with the new one."""
    cache_rows: Tensor  # B
    places: Tensor  # B: where each row's new key and value go
    bias: Tensor  # B 1 1 T, over the keys that its kind of attention is given
    block: Block | None
    """For eager attention."""
    spare_of_head: Tensor | None  # G T
    """For fused attention after a shared prefix: which spare place is each query head's."""


@dataclass(kw_only=True)
class Step(Pass):
    """A pass over one new token for each row of the `buckets`, whose keys and values it adds to them.

    Attention is torch's fused kernel, on the stores without a copy. It is eager, in float32, only where
    the weights must be seen: under an edit of attention, a soft cap, sinks, or a window that hides keys.
    """

    buckets: Sequence[Bucket]
    shared: int
    """The length of the prefix that stays in `past`."""
    _parts: dict[tuple[object, ...], list[_Part]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        buckets: Sequence[Bucket],
        tokens: list[int],
        rows: Sequence[Row],
        edit: Edit,
        past: Past,
        shared: int,
    ) -> "Step":
        """The step that gives `tokens` to the buckets' rows, in their order."""
        owners = torch.tensor([row for bucket in buckets for row in bucket.rows])
        positions = shared + torch.tensor([length for bucket in buckets for length in bucket.lengths])
        each = torch.arange(len(tokens))
        layout = Layout(torch.tensor(tokens), positions, owners, [], each, each, paths=each[:, None])
        return cls(layout, edit, past, keep=False, rows=rows, buckets=buckets, shared=shared)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        key, value = (new[0].transpose(0, 1) for new in (key, value))  # B H D
        query = query[0].transpose(0, 1).unflatten(1, (key.shape[1], -1))  # B H G D
        hides_keys = scoring.window is not None and self.layout.length > scoring.window
        fused = scoring.can_fuse and not (self.edit.changes_attention or hides_keys)
        parts = self._parts_for(query, scoring.window, fused)
        for part in parts:
            for name, new in (("key", key), ("value", value)):
                store = part.bucket.stores[self.layer, name]
                store[part.cache_rows, :, part.places] = new[part.tokens]
        outputs = (self._fused if fused else self._eager)(query, parts, scoring)
        output = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
        return output.flatten(1, 2)[None].to(query.dtype).contiguous()

    def _fused(self, query: Tensor, parts: list[_Part], scoring: Scoring) -> list[Tensor]:
        """The query heads of one key-value head go in as that head's queries, so no key is repeated.

        The shared prefix is read once for all rows. Its result enters the fused kernel as one more value
        for each query head, whose key is 0 and whose bias is the prefix's log-sum-exp: the softmax then
        gives it exactly the weight of all the prefix's keys together.
        """
        if self.shared:
            scores = self._on_prefix(query, "key", transposed=True) * scoring.scale
            total = scores.logsumexp(dim=-1, keepdim=True)  # B H G 1
            from_prefix = self._on_prefix(scores.softmax(dim=-1), "value")
            # Below float32 the bias is rounded. Shifting the other scores by that error cancels it.
            rounded = total.to(query.dtype)
            error = (rounded - total).to(query.dtype)
        outputs = []
        for part in parts:
            (keys, values), bias = self._stored(part), part.bias
            if part.spare_of_head is not None:
                values[:, :, : query.shape[2]] = from_prefix[part.tokens]
                bias = torch.where(part.spare_of_head, rounded[part.tokens], bias + error[part.tokens])
            outputs.append(fused_attention(query[part.tokens], keys, values, bias, scoring.scale))
        return outputs

    def _eager(self, query: Tensor, parts: list[_Part], scoring: Scoring) -> list[Tensor]:
        query, outputs = query.to(torch.promote_types(query.dtype, torch.float32)), []
        for part in parts:
            assert part.block is not None
            keys, values = (store[:, :, -part.length :].to(query.dtype) for store in self._stored(part))
            scores = query[part.tokens] @ keys.mT  # B H G T
            if self.shared:
                scores = torch.cat([self._on_prefix(query[part.tokens], "key", transposed=True), scores], -1)
            scores = scores.transpose(0, 1)[None, :, :, None].contiguous()  # L H B Q G T
            weights = self.weigh(scoring.scores(scores, part.bias), part.block, scoring)
            weights = weights[0, :, :, 0].transpose(0, 1)
            outputs.append(weights[..., self.shared :] @ values)
            if self.shared:
                outputs[-1] += self._on_prefix(weights[..., : self.shared], "value")
        return outputs

    def _on_prefix(self, left: Tensor, name: str, *, transposed: bool = False) -> Tensor:
        """`left` (B H G _) times the shared prefix's keys or values, in at least float32."""
        precise = torch.promote_types(left.dtype, torch.float32)
        store = self.past.stores[self.layer, name][0, : self.shared].to(precise).transpose(0, 1)  # H T D
        by_head = left.transpose(0, 1).to(precise, memory_format=torch.contiguous_format).flatten(1, 2)
        product = by_head @ (store.mT if transposed else store)
        return product.unflatten(1, (len(left), -1)).transpose(0, 1)

    def _stored(self, part: _Part) -> list[Tensor]:
        """The part's keys and its values, with the spare places: B H T D."""
        stores = [part.bucket.stores[self.layer, name] for name in ("key", "value")]
        end = stores[0].shape[2] - part.bucket.capacity + part.length
        return [store[: len(part.cache_rows), :, :end] for store in stores]

    def _parts_for(self, query: Tensor, window: int | None, fused: bool) -> list[_Part]:
        spare = query.shape[2] if self.shared else 0
        kind = query.device, query.dtype, spare, window, fused
        if kind not in self._parts:
            ends = accumulate(len(bucket.rows) for bucket in self.buckets)
            self._parts[kind] = [
                self._part(bucket, slice(end - len(bucket.rows), end), query, spare, window, fused)
                for bucket, end in zip(self.buckets, ends, strict=True)
            ]
        return self._parts[kind]

    def _part(
        self, bucket: Bucket, tokens: slice, query: Tensor, spare: int, window: int | None, fused: bool
    ) -> _Part:
        device, length = query.device, max(bucket.lengths) + 1
        positions = self.layout.positions[tokens, None]
        bias = causal_bias(positions, self.shared + length, window)
        block = spare_of_head = None
        if fused:
            bias = functional.pad(bias[..., self.shared :], (spare, 0), value=-torch.inf).to(query.dtype)
            spare_of_head = (
                upload(torch.eye(spare, spare + length, dtype=torch.bool), device) if spare else None
            )
        else:
            block = self._block(tokens, self.shared + length).on(device)
        cache_rows = upload(torch.arange(len(bucket.rows)), device)
        places = upload(spare + torch.tensor(bucket.lengths), device)
        return _Part(bucket, tokens, length, cache_rows, places, upload(bias, device), block, spare_of_head)

    def _block(self, tokens: slice, length: int) -> Block:
        owners, positions = self.layout.rows[tokens], self.layout.positions[tokens]
        edges = np.zeros((len(owners), 1, length), dtype=bool)
        for at, (owner, position) in enumerate(zip(owners.tolist(), positions.tolist(), strict=True)):
            row = self.rows[owner]
            if row.keys and (row.queries is None or position in row.queries):
                edges[at, 0, [key for key in row.keys if key < position]] = True
        slots = torch.arange(length).repeat(len(owners), 1)
        return Block(
            owners, self.layout.reads[tokens, None], positions[:, None], slots, torch.from_numpy(edges)
        )
