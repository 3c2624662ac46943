"""Edits that multiply attention weights by factors that a gradient can reach."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import get_args

import torch
from torch import Tensor

from anchoring.config import Mode
from anchoring.errors import UserError
from anchoring.lm.edits.base import Edit, ModelShape, first_query
from anchoring.lm.layout import Block, Row, upload


@dataclass
class Reweight(Edit):
    """Multiplies the weights of each row's edges by `scale[row, layer]`, which may require a gradient."""

    scale: Tensor

    first_position = first_query

    def check(self, rows: Sequence[Row], model: ModelShape) -> None:
        _check_factors("scale", self.scale, rows, model)

    def weights(self, layer: int, weights: Tensor, block: Block) -> Tensor:
        scale = upload(self.scale, weights.device).to(weights)[block.rows, layer, None, None, None]
        return weights * torch.where(block.edges[:, :, None], scale, 1.0)


@dataclass
class HeadGates(Edit):
    """Multiplies the weights of each row's edges by `gates[row, layer, query head]`.

    The gates may require a gradient. A gate of 1 changes nothing, and 0 is that head's knockout. With
    `mode="renormalize"`, each query's weights are then scaled to sum to 1 again.
    """

    gates: Tensor
    mode: Mode = "zero"

    first_position = first_query

    def check(self, rows: Sequence[Row], model: ModelShape) -> None:
        if self.mode not in get_args(Mode):
            raise UserError(f"The gates' mode is zero or renormalize, not {self.mode!r}.")
        _check_factors("gates", self.gates, rows, model, model.heads)

    def scores(self, layer: int, scores: Tensor, block: Block) -> Tensor:
        return scores + self._factors(layer, scores, block).log() if self.mode == "renormalize" else scores

    def weights(self, layer: int, weights: Tensor, block: Block) -> Tensor:
        return weights * self._factors(layer, weights, block) if self.mode == "zero" else weights

    def _factors(self, layer: int, values: Tensor, block: Block) -> Tensor:
        gates = upload(self.gates[:, layer], values.device).to(values)[block.rows]
        gates = gates.unflatten(1, (values.shape[1], -1))  # B H G
        return torch.where(block.edges[:, :, None], gates.transpose(0, 1)[:, :, None, :, None], 1.0)


def _check_factors(name: str, factors: Tensor, rows: Sequence[Row], model: ModelShape, *heads: int) -> None:
    """Factors need an entry for each row, each layer that is run and, if given, each head."""
    shapes = [(len(rows), layers, *heads) for layers in range(model.depth, model.layers + 1)]
    if factors.shape not in shapes:
        axes = "rows × layers" + " × heads" * len(heads)
        raise UserError(f"`{name}` has shape {tuple(factors.shape)}: give it {axes}, here {shapes[0]}.")


@dataclass
class Saliency(Edit):
    """Lets a gradient reach the attention weights A, to give |A · ∂loss/∂A| on the rows' edges."""

    gates: list[tuple[Block, Tensor]] = field(default_factory=list)

    first_position = first_query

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
