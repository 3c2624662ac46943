"""What can be done to attention edges during a pass.

Scores and weights arrive one block at a time, shaped L H B Q G T (see `layout`).
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from anchoring.config import Mode
from anchoring.lm.layout import Block


class Edit:
    """Changes nothing. Subclasses override what they need."""

    private = False
    """Whether rows with the same tokens and edges still need computing apart."""

    @property
    def lanes(self) -> int:
        """How many copies of the batch run side by side."""
        return 1

    def enter(self, layer: int, hidden: Tensor) -> Tensor:
        """The layer's input, L N W."""
        return hidden

    def scores(self, layer: int, scores: Tensor, block: Block) -> Tensor:
        return scores

    def weights(self, layer: int, weights: Tensor, block: Block) -> Tensor:
        return weights

    def output(self, layer: int, activations: Tensor) -> Tensor:
        """The lanes of `activations` (L R W) to return for this layer."""
        return activations


@dataclass
class Knockout(Edit):
    """Cuts the rows' edges in `layers`.

    With `paired`, lane 0 runs uncut through the same kernels, so rounding cannot pass for an effect.

    With a `window`, each layer's output is cut only in the `window` layers that end there. That many lanes
    are cut everywhere, and take turns to restart from lane 0's clean activations; a lane is read just before
    its turn comes again.

    The output's last lane is the cut one.
    """

    layers: range
    mode: Mode = "zero"
    paired: bool = False
    window: int | None = None

    @property
    def lanes(self) -> int:
        return self._has_clean_lane + (self.window or 1)

    def enter(self, layer: int, hidden: Tensor) -> Tensor:
        if self.window:
            hidden = hidden.clone()
            hidden[1 + layer % self.window] = hidden[0]
        return hidden

    def scores(self, layer: int, scores: Tensor, block: Block) -> Tensor:
        if self.mode == "renormalize" and layer in self.layers:
            self._fill(scores, block, -torch.inf)
        return scores

    def weights(self, layer: int, weights: Tensor, block: Block) -> Tensor:
        if self.mode == "zero" and layer in self.layers:
            self._fill(weights, block, 0.0)
        return weights

    def output(self, layer: int, activations: Tensor) -> Tensor:
        return activations[[0, 1 + (layer + 1) % self.window]] if self.window else activations

    @property
    def _has_clean_lane(self) -> bool:
        return self.paired or self.window is not None

    def _fill(self, values: Tensor, block: Block, value: float) -> None:
        values[int(self._has_clean_lane) :].masked_fill_(block.edges[:, :, None], value)


@dataclass
class Reweight(Edit):
    """Multiplies the weights of each row's edges by `scale[row, layer]`, which may require a gradient."""

    scale: Tensor
    private = True

    def weights(self, layer: int, weights: Tensor, block: Block) -> Tensor:
        scale = self.scale.to(weights)[block.rows, layer, None, None, None]
        return weights * torch.where(block.edges[:, :, None], scale, 1.0)


@dataclass
class Saliency(Edit):
    """Lets a gradient reach the attention weights A, to give |A · ∂loss/∂A| on the rows' edges."""

    gates: list[tuple[Block, Tensor]] = field(default_factory=list)
    private = True

    def weights(self, layer: int, weights: Tensor, block: Block) -> Tensor:
        gate = torch.ones_like(weights, requires_grad=True)  # ∂loss/∂gate is A · ∂loss/∂A
        self.gates.append((block, gate))
        return weights * gate

    def by_query(self, loss: Tensor, rows: int, length: int) -> Tensor:
        """Rows × query positions: the mean over heads, summed over the edges' keys and the layers."""
        total = torch.zeros(rows, length, dtype=torch.float64)
        gradients = torch.autograd.grad(loss, [gate for _, gate in self.gates])
        for (block, _), gradient in zip(self.gates, gradients, strict=True):
            on_edges = (gradient[0].abs().mean(dim=(0, 3)) * block.edges).sum(-1)  # B Q
            at = (block.rows[:, None].cpu(), block.positions.cpu())
            total.index_put_(at, on_edges.to(total), accumulate=True)
        return total
