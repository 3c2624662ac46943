"""Cutting attention edges, in all heads or in some."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from operator import index
from typing import get_args

import torch
from torch import Tensor

from anchoring.config import Mode
from anchoring.errors import UserError
from anchoring.lm.edits.base import Edit, ModelShape, first_query
from anchoring.lm.layout import Block, Row


@dataclass
class Knockout(Edit):
    """Cuts the attention to each row's `keys`, from its `queries` (by default, from all later tokens).

    Args:
        layers: the layers to cut, such as `range(16)`.
        mode: "zero" sets the weights to 0 after the softmax. "renormalize" masks the scores before it, so
            that the other keys take up the weight.
        paired: also run the batch uncut, as lane 0, through the same kernels. Compare with that lane below
            float32, where rounding could otherwise pass for an effect. The last lane is always the cut one.
        window: read each layer with only the `window` layers that end at it cut. Implies `paired`.
        heads: the (layer, query head) pairs to cut, or None for all. A pair is cut only if its layer is
            also in `layers`.
    """

    layers: range
    mode: Mode = "zero"
    paired: bool = False
    window: int | None = None
    heads: Collection[tuple[int, int]] | None = None

    private = False
    first_position = first_query

    def __post_init__(self) -> None:
        if not isinstance(self.layers, Collection) or isinstance(self.layers, str):
            raise UserError(f"A knockout's layers are a range, such as range(16), not {self.layers!r}.")
        if self.mode not in get_args(Mode):
            raise UserError(f"A knockout's mode is zero or renormalize, not {self.mode!r}.")
        if self.window is not None and self.window < 1:
            raise UserError(f"A knockout's window is at least 1 layer, or None, not {self.window}.")
        if self.heads is not None:
            try:
                self.heads = tuple(sorted({(index(layer), index(head)) for layer, head in self.heads}))
            except (TypeError, ValueError) as error:
                raise UserError(
                    f"A knockout's heads are (layer, head) pairs, such as [(3, 0)], not {self.heads!r}."
                ) from error

    @property
    def lanes(self) -> int:
        return self._has_clean_lane + (self.window or 1)

    @property
    def per_layer(self) -> bool:
        return self.window is not None or type(self).output is not Knockout.output

    def check(self, rows: Sequence[Row], model: ModelShape) -> None:
        for layer, head in self.heads or ():
            if not (0 <= layer < model.layers and 0 <= head < model.heads):
                raise UserError(
                    f"The model has no head {head} in layer {layer}: choose among layers 0 to "
                    f"{model.layers - 1} and heads 0 to {model.heads - 1}."
                )

    def enter(self, layer: int, hidden: Tensor) -> Tensor:
        # A window of w layers uses w lanes that are cut everywhere. They take turns to restart from lane 0's
        # clean activations, and `output` reads each one w layers later, just before it restarts again.
        if self.window:
            hidden = hidden.clone()
            hidden[1 + layer % self.window] = hidden[0]
        return hidden

    def scores(self, layer: int, scores: Tensor, block: Block) -> Tensor:
        if self.mode == "renormalize" and layer in self.layers:
            self._fill(layer, scores, block, -torch.inf)
        return scores

    def weights(self, layer: int, weights: Tensor, block: Block) -> Tensor:
        if self.mode == "zero" and layer in self.layers:
            if weights.requires_grad:  # the softmax needs its own output for the backward pass
                weights = weights.clone()
            self._fill(layer, weights, block, 0.0)
        return weights

    def output(self, layer: int, activations: Tensor) -> Tensor:
        return activations[[0, 1 + (layer + 1) % self.window]] if self.window else activations

    @property
    def _has_clean_lane(self) -> bool:
        return self.paired or self.window is not None

    def _fill(self, layer: int, values: Tensor, block: Block, value: float) -> None:
        cut, edges = values[int(self._has_clean_lane) :], block.edges[:, :, None]
        if self.heads is None:
            cut.masked_fill_(edges, value)
            return
        for head in (head for own, head in self.heads if own == layer):
            shared_head, member = divmod(head, values.shape[4])
            cut[:, shared_head, :, :, member].masked_fill_(block.edges, value)


@dataclass
class AlignedKnockout(Knockout):
    """A knockout whose batches do not depend on the rows' keys.

    Rows share no token from position `start` on, and no cut may begin before it. Two such passes over the
    same tokens run through the same kernels, so one that cuts nothing is the uncut lane of all the others.
    """

    start: int = 0

    private = True

    def first_position(self, row: Row) -> int:
        return self.start

    def fits(self, rows: Sequence[Row]) -> bool:
        """Whether every row's cut begins at `start` or later."""
        return all(key + 1 >= self.start for row in rows for key in row.keys)

    def check(self, rows: Sequence[Row], model: ModelShape) -> None:
        super().check(rows, model)
        if not self.fits(rows):
            raise UserError(f"A row's cut begins before position {self.start}: lower the knockout's start.")
