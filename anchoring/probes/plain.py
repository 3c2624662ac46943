"""The plain probe: scikit-learn's default `LogisticRegression`, for many models at once and on any device.

On raw activations scikit-learn usually stops at its 100 iterations, far from the optimum, and the optimum
reacts differently to a cut. So this follows the same path and stops at the same point: L-BFGS from zero, on
the mean log-loss. Rounding makes any two such paths drift apart, as it does two runs of scikit-learn on the
same rows in another order.

Shape letters: E examples, W features, M models.
"""

from collections import deque

import torch
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import pad, softplus

from anchoring.probes.solver import NotFitted

DEFAULT_C = 1.0
ITERATIONS = 100
_SMALL_GRADIENT = 1e-4
"""scikit-learn's `tol`: a model stops once no part of its gradient is larger."""
_MEMORY = 10
_FLAT_ENOUGH = 0.9
"""A step is taken once the slope along it is at most this share of the slope at its start."""
_ENOUGH_DESCENT = 1e-3
"""It must also lower the objective by this share of what the slope at its start promises."""
_ROUNDING = 1e-6
_LINE_STEPS = 50

Memory = deque[tuple[Tensor, Tensor, Tensor]]
"""Recent steps (M W+1), the changes in the gradient that they made, and 1 / the product of the two (M 1)."""


def fit_plain(
    features: Tensor, labels: Tensor, train: Tensor, c: float | None = None
) -> tuple[Tensor, Tensor]:
    """Each model's weight (M W) and bias (M). `train` is M E, true where a model may learn."""
    c = c or DEFAULT_C
    design = pad(features.float(), (0, 1), value=1.0)
    count = train.sum(dim=1, keepdim=True)
    share, targets = train / count, labels.float()
    penalty = pad(torch.ones_like(design[:1, 1:]), (0, 1)) / (c * count)

    theta, logits = torch.zeros_like(penalty), torch.zeros_like(share)
    gradient = (share * (0.5 - targets)) @ design
    memory: Memory = deque(maxlen=_MEMORY)
    for _ in range(ITERATIONS):
        going = gradient.abs().amax(dim=1, keepdim=True) > _SMALL_GRADIENT
        if not going.any():
            break
        direction = torch.where(going, _direction(gradient, memory), 0.0)
        change, pull = direction @ design.T, penalty * direction
        length = _step_length(logits, change, targets, share, _dot(pull, theta), _dot(pull, direction))
        step = length * direction
        theta += step
        logits += length * change
        gradient, before = (share * (logits.sigmoid() - targets)) @ design + penalty * theta, gradient
        curvature = _dot(step, gradient - before)
        memory.append((step, gradient - before, torch.where(curvature > 0, 1 / curvature, 0.0)))
    if not gradient.isfinite().all():
        raise NotFitted(f"A plain probe overflowed with C={c:g}: set probe.c to null, or probe.kind=tuned.")
    return theta[:, :-1].contiguous(), theta[:, -1].contiguous()


def _direction(gradient: Tensor, memory: Memory) -> Tensor:
    """L-BFGS's two-loop recursion. The first direction has length 1."""
    if not memory:
        return -gradient / gradient.norm(dim=1, keepdim=True)
    direction, amounts = -gradient, []
    for step, bend, inverse in reversed(memory):
        amounts.append(inverse * _dot(step, direction))
        direction.addcmul_(amounts[-1], bend, value=-1)
    _, bend, inverse = memory[-1]
    direction *= torch.where(inverse > 0, 1 / (inverse * _dot(bend, bend)), 1.0)
    for (step, bend, inverse), amount in zip(memory, reversed(amounts), strict=True):
        direction.addcmul_(amount - inverse * _dot(bend, direction), step)
    return direction


def _step_length(
    logits: Tensor, change: Tensor, targets: Tensor, share: Tensor, pull: Tensor, stiffness: Tensor
) -> Tensor:
    """M 1: 1 where that meets Wolfe's conditions, and otherwise a length nearer to the line's lowest point.

    The penalty's slope along the line is `pull` + length · `stiffness`.
    """
    weighted = share * change

    def at(length: Tensor) -> Tensor:
        """3 M 1: the length, the objective there, and its slope."""
        moved = torch.addcmul(logits, length, change)
        loss = _dot(share, softplus(moved) - targets * moved) + length * (pull + length * stiffness / 2)
        slope = _dot(weighted, moved.sigmoid() - targets) + pull + length * stiffness
        return torch.stack([length, loss, slope])

    low = at(torch.zeros_like(pull))
    high, length = torch.full_like(low, torch.inf), torch.ones_like(pull)
    _, first_loss, first_slope = low
    allowed = _FLAT_ENOUGH * first_slope.abs()
    for _ in range(_LINE_STEPS):
        _, loss, slope = point = at(length)
        long = (slope > allowed) | (loss > first_loss + _ENOUGH_DESCENT * length * first_slope + _ROUNDING)
        short = (slope < -allowed) & ~long
        if not (short | long).any():
            break
        low, high = torch.where(short, point, low), torch.where(long, point, high)
        better = torch.where(high[0].isinf(), 5 * length, _lowest_between(low, high))
        length = torch.where(short | long, better, length)
    return length


def _lowest_between(low: Tensor, high: Tensor) -> Tensor:
    """The lowest point of the cubic through two points of `at`, kept clear of both."""
    width = high[0] - low[0]
    excess = 3 * (low[1] - high[1]) / width + low[2] + high[2]
    root = (excess.square() - low[2] * high[2]).sqrt()
    place = (root - low[2] + excess) / (2 * root - low[2] + high[2])
    return low[0] + width * place.nan_to_num(0.5).clamp(0.001, 0.9)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return vecdot(first, second)[:, None]
