"""The keys and values of the rows that are being generated, stored so that attention reads them in place."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from anchoring.lm.layout import upload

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
