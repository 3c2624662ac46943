"""The KV cache of the sequences being generated, and the prefill and decode passes that fill it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from anchoring.lm.engine.attention import Pass, Scoring, causal_bias
from anchoring.lm.engine.edits import Edit
from anchoring.lm.engine.layout import Block, Layout, Past, Row, upload

_FILL = 0.7
"""A cohort's shortest row has at least this share of the tokens of its longest."""


@dataclass
class Cohort:
    """Rows of about the same length that began together, so that little of their store is padding.

    The prefix that all rows share is not stored here. Each row has a seat, and the seats in use come first.
    """

    rows: list[int]
    """The index among the prompts of the row in each seat."""
    lengths: list[int]
    """How many tokens each of them has stored."""
    capacity: int
    """How many tokens a seat can hold."""
    stores: dict[tuple[int, str], Tensor] = field(default_factory=dict)
    """By layer and "key" or "value": seats H (spare + capacity) D, on that layer's device.

    Attention writes what it takes from the shared prefix into the leading, spare places.
    """

    def fill(self, at: tuple[int, str], seats: Tensor, values: Tensor, spare: int) -> None:
        """Store the prompts' keys or values (B H T D) of the rows in these `seats`."""
        _, heads, length, size = values.shape
        if at not in self.stores:  # zeros, because a masked NaN would still spoil the softmax
            self.stores[at] = values.new_zeros(len(self.rows), heads, spare + self.capacity, size)
        self.stores[at][seats, :, spare : spare + length] = values

    def remove(self, finished: Collection[int]) -> None:
        """Drop the `finished` rows, and move the last of the others into their seats."""
        staying = [seat for seat, row in enumerate(self.rows) if row not in finished]
        count = len(staying)
        free = [seat for seat in range(count) if self.rows[seat] in finished]
        moving = staying[count - len(free) :]
        if free:
            unused = self.capacity - max(self.lengths[seat] for seat in moving)
            devices = {store.device for store in self.stores.values()}
            seats = {device: upload(torch.tensor([free, moving]), device) for device in devices}
            for store in self.stores.values():
                used, (to, source) = store[:, :, : store.shape[2] - unused], seats[store.device]
                used.index_copy_(0, to, used.index_select(0, source))
        for to_seat, from_seat in zip(free, moving, strict=True):
            self.rows[to_seat], self.lengths[to_seat] = self.rows[from_seat], self.lengths[from_seat]
        del self.rows[count:], self.lengths[count:]

    def resize(self, capacity: int) -> None:
        """Give the memory of the empty seats back, and each other seat this `capacity`, which is no less."""
        count, unused = len(self.rows), self.capacity - max(self.lengths)
        for at, store in self.stores.items():
            seats, heads, places, size = store.shape
            if (seats, self.capacity) != (count, capacity):
                self.stores[at] = store.new_zeros(count, heads, places - self.capacity + capacity, size)
                self.stores[at][:, :, : places - unused] = store[:count, :, : places - unused]
        self.capacity = capacity


def form_cohorts(rows: Sequence[int], lengths: Sequence[int], shared: int, new_tokens: int) -> list[Cohort]:
    """Empty cohorts for `rows`, with room for their prompts after the `shared` prefix, and for `new_tokens`.

    `lengths` has the length of every prompt, by its index.
    """
    cohorts: list[Cohort] = []
    shortest, later = float("inf"), new_tokens // 4  # rows grow alike, so their lengths come to differ less
    for row in sorted(rows, key=lambda row: -lengths[row]):
        if lengths[row] + later < shortest:
            shortest = _FILL * (lengths[row] + later)
            cohorts.append(Cohort([], [], lengths[row] - shared + new_tokens))
        cohorts[-1].rows.append(row)
        cohorts[-1].lengths.append(lengths[row] - shared)
    return cohorts


@dataclass(kw_only=True)
class Prefill(Pass):
    """A packed pass over some prompts, which leaves their keys and values in their cohorts."""

    batch: Sequence[int]
    cohorts: Sequence[Cohort]
    shared: int
    """The length of the prefix that stays in `past`."""
    _seats: dict[torch.device, list[tuple[Cohort, Tensor, Tensor]]] = field(default_factory=dict)

    def join(self, name: str, new: Tensor, group: int) -> Tensor:
        joined = super().join(name, new, group)
        for cohort, seats, slots in self._seats_on(new.device):
            values = joined[0].index_select(0, slots).unflatten(0, (len(seats), -1)).transpose(1, 2)
            cohort.fill((self.layer, name), seats, values, spare=group if self.shared else 0)
        return joined

    def _seats_on(self, device: torch.device) -> list[tuple[Cohort, Tensor, Tensor]]:
        """Each cohort that has rows of this batch, with their seats and the slots of their own tokens."""
        if device not in self._seats:
            place, found = {row: at for at, row in enumerate(self.batch)}, []
            for cohort in self.cohorts:
                if seats := [seat for seat, row in enumerate(cohort.rows) if row in place]:
                    end = self.shared + max(cohort.lengths[seat] for seat in seats)
                    slots = self.layout.paths[[place[cohort.rows[seat]] for seat in seats], self.shared : end]
                    found.append(
                        (cohort, upload(torch.tensor(seats), device), upload(slots.flatten(), device))
                    )
            self._seats[device] = found
        return self._seats[device]


@dataclass(frozen=True)
class _Part:
    """A cohort's share of a step, on one device."""

    cohort: Cohort
    tokens: slice
    """Its rows among the step's tokens."""
    length: int
    """The most tokens that one of its rows has stored, with the new one."""
    seats: Tensor  # B
    places: Tensor  # B: where each row's new key and value go
    bias: Tensor  # B 1 1 T, over the keys that its kind of attention is given
    block: Block | None
    """For attention that is written out."""
    own_spare: Tensor | None  # G T
    """For fused attention after a shared prefix: which spare place is each query head's."""


@dataclass(kw_only=True)
class Step(Pass):
    """A pass over one new token for each row of the `cohorts`, whose keys and values it adds to them.

    Attention is torch's fused kernel, on the stores as they lie. It is written out, in float32, only where
    the weights must be seen: under an edit of attention, a soft cap, or a sliding window that hides keys.
    """

    cohorts: Sequence[Cohort]
    shared: int
    """The length of the prefix that stays in `past`."""
    _parts: dict[tuple[object, ...], list[_Part]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        cohorts: Sequence[Cohort],
        tokens: list[int],
        rows: Sequence[Row],
        edit: Edit,
        past: Past,
        shared: int,
    ) -> "Step":
        """The step that gives `tokens` to the cohorts' rows, in their order."""
        owners = torch.tensor([row for cohort in cohorts for row in cohort.rows])
        positions = shared + torch.tensor([length for cohort in cohorts for length in cohort.lengths])
        each = torch.arange(len(tokens))
        layout = Layout(torch.tensor(tokens), positions, owners, [], each, each, paths=each[:, None])
        return cls(layout, edit, past, keep=False, rows=rows, cohorts=cohorts, shared=shared)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        key, value = (new[0].transpose(0, 1) for new in (key, value))  # B H D
        query = query[0].transpose(0, 1).unflatten(1, (key.shape[1], -1))  # B H G D
        hides_keys = scoring.window is not None and self.layout.length > scoring.window
        fused = not (self.edit.changes_attention or scoring.softcap or hides_keys)
        parts = self._parts_for(query, scoring.window, fused)
        for part in parts:
            for name, new in (("key", key), ("value", value)):
                store = part.cohort.stores[self.layer, name]
                store[part.seats, :, part.places] = new[part.tokens]
        outputs = (self._fused if fused else self._written_out)(query, parts, scoring)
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
            if part.own_spare is not None:
                values[:, :, : query.shape[2]] = from_prefix[part.tokens]
                bias = torch.where(part.own_spare, rounded[part.tokens], bias + error[part.tokens])
            outputs.append(
                functional.scaled_dot_product_attention(
                    query[part.tokens], keys, values, bias, scale=scoring.scale
                )
            )
        return outputs

    def _written_out(self, query: Tensor, parts: list[_Part], scoring: Scoring) -> list[Tensor]:
        query, outputs = query.to(torch.promote_types(query.dtype, torch.float32)), []
        for part in parts:
            assert part.block is not None
            keys, values = (store[:, :, -part.length :].to(query.dtype) for store in self._stored(part))
            scores = query[part.tokens] @ keys.mT  # B H G T
            if self.shared:
                scores = torch.cat([self._on_prefix(query[part.tokens], "key", transposed=True), scores], -1)
            scores = scores.transpose(0, 1)[None, :, :, None].contiguous()  # L H B Q G T
            weights = self.weigh(scores, part.bias, part.block, scoring)[0, :, :, 0].transpose(0, 1)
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
        stores = [part.cohort.stores[self.layer, name] for name in ("key", "value")]
        end = stores[0].shape[2] - part.cohort.capacity + part.length
        return [store[: len(part.seats), :, :end] for store in stores]

    def _parts_for(self, query: Tensor, window: int | None, fused: bool) -> list[_Part]:
        spare = query.shape[2] if self.shared else 0
        kind = query.device, query.dtype, spare, window, fused
        if kind not in self._parts:
            ends = accumulate(len(cohort.rows) for cohort in self.cohorts)
            self._parts[kind] = [
                self._part(cohort, slice(end - len(cohort.rows), end), query, spare, window, fused)
                for cohort, end in zip(self.cohorts, ends, strict=True)
            ]
        return self._parts[kind]

    def _part(
        self, cohort: Cohort, tokens: slice, query: Tensor, spare: int, window: int | None, fused: bool
    ) -> _Part:
        device, length = query.device, max(cohort.lengths) + 1
        positions = self.layout.positions[tokens, None]
        bias = causal_bias(positions, self.shared + length, window)
        block = own_spare = None
        if fused:
            bias = functional.pad(bias[..., self.shared :], (spare, 0), value=-torch.inf).to(query.dtype)
            own_spare = upload(torch.eye(spare, spare + length, dtype=torch.bool), device) if spare else None
        else:
            block = self._block(tokens, self.shared + length).on(device)
        seats = upload(torch.arange(len(cohort.rows)), device)
        places = upload(spare + torch.tensor(cohort.lengths), device)
        return _Part(cohort, tokens, length, seats, places, upload(bias, device), block, own_spare)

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
