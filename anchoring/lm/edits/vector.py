"""Adding a vector to a site, as in activation steering."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from operator import index
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from anchoring.config import Site
from anchoring.errors import UserError
from anchoring.lm.edits.base import Edit, ModelShape
from anchoring.lm.layout import Row, Tokens, upload

_NAMED_POSITIONS = ("keys", "read", "from_read", "all")


@dataclass
class AddVector(Edit):
    """Adds a vector to one site's output in one layer, at some positions of each row.

    Args:
        site: "attention", "mlp" or "residual".
        layer: the layer, from 0.
        vector: of the model's width, or rows × width for one per row. It may require a gradient.
        positions: where to add it, counted from 0. One of
            "keys": the row's `keys`, such as its anchor tokens, or any positions that you put there;
            "read": the row's `read` positions;
            "from_read": its first `read` position and all later ones, generated tokens included;
            "all": every position, generated tokens included;
            a list of positions, or a slice such as `slice(5, None)`, which is the same for all rows;
            a function from a `Row` to a list of positions or a slice.
        paired: also run the batch unedited, as lane 0; see `Knockout`.
    """

    site: Site
    layer: int
    vector: Tensor
    positions: (
        Literal["keys", "read", "from_read", "all"]
        | Collection[int]
        | slice
        | Callable[[Row], Iterable[int] | slice]
    ) = "read"
    paired: bool = False

    def __post_init__(self) -> None:
        self.vector = torch.as_tensor(self.vector)
        if self.site not in get_args(Site):
            raise UserError(f"A vector is added at mlp, attention or residual, not at {self.site!r}.")
        if isinstance(self.positions, str) and self.positions not in _NAMED_POSITIONS:
            raise UserError(f"No positions are named {self.positions!r}: use {', '.join(_NAMED_POSITIONS)}.")
        if not self.vector.isfinite().all():
            raise UserError("The vector to add holds NaN or infinity: check how it was computed.")

    @property
    def lanes(self) -> int:
        return 1 + self.paired

    @property
    def sites(self) -> Sequence[Site]:
        return (self.site,)

    def first_position(self, row: Row) -> int:
        return next(iter(self._positions(row)), len(row.ids))

    def check(self, rows: Sequence[Row], model: ModelShape) -> None:
        if self.layer not in range(model.layers):
            raise UserError(f"The model has no layer {self.layer}: choose from 0 to {model.layers - 1}.")
        if self.vector.shape not in ((model.width,), (len(rows), model.width)):
            raise UserError(
                f"The vector to add has shape {tuple(self.vector.shape)}: give it shape ({model.width},), "
                f"or ({len(rows)}, {model.width}) for one per row."
            )

    def write(self, layer: int, site: Site, values: Tensor, tokens: Tokens) -> Tensor:
        if (layer, site) != (self.layer, self.site):
            return values
        vector = upload(self.vector, values.device)
        vector = vector[tokens.rows] if vector.ndim == 2 else vector
        chosen = tokens.where(lambda row, position: position in self._positions(row))
        written = torch.where(chosen, (values[-1] + vector).to(values.dtype), values[-1])
        return torch.cat([values[:-1], written[None]])

    def _positions(self, row: Row) -> Sequence[int]:
        """The positions to write to, in order."""
        chosen: Any = self.positions(row) if callable(self.positions) else self.positions
        if isinstance(chosen, str):
            from_read = slice(min(row.read), None)
            chosen = {"keys": row.keys, "read": row.read, "from_read": from_read, "all": slice(None)}[chosen]
        try:
            if isinstance(chosen, slice):
                if min(chosen.start or 0, chosen.stop or 0, chosen.step or 0) >= 0:
                    return range(2**62)[chosen]
            elif min(listed := sorted(map(index, chosen)), default=0) >= 0:
                return listed
        except TypeError:
            pass
        raise UserError(f"Positions are a list or a slice of whole numbers from 0 up, not {chosen!r}.")
