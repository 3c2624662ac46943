"""Keys and values that later passes attend to."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import torch
from torch import Tensor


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
