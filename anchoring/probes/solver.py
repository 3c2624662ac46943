"""Many L2-regularised logistic regressions on one matrix, solved together by Newton's method.

Shape letters, here and in the rest of `probes`:
    E examples   W features   M models fitted together   F folds
"""

import torch
from torch import Tensor

_TOLERANCE = 1e-3
"""A model has converged when a Newton step moves no training logit by more than this."""
_NEWTON_STEPS = 100
_CG_STEPS = 60
_RANK = 48


class Solver:
    """Fits models that each have their own examples, standardised features and balanced class weights.

    The objective is scikit-learn's: ½‖w‖² + C Σ weight · log-loss, with a free intercept.
    """

    def __init__(self, features: Tensor, labels: Tensor, train: Tensor) -> None:
        """`features` is E W; `labels` is E or M E; `train` is M E, true where a model may learn."""
        # The features are standardised once. A model's own mean is absorbed by its intercept, and its own
        # variance by its penalty, so the optimum depends on its training examples alone.
        self.mean, spread = features.mean(dim=0), features.std(dim=0, correction=0)
        varies = spread > 1e-5 * self.mean.abs()  # below that it is rounding noise
        self.scale = torch.where(varies, 1 / spread, 0.0)
        self.design = torch.ones(len(features), features.shape[1] + 1, device=features.device)  # E W+1
        torch.sub(features, self.mean, out=self.design[:, :-1]).mul_(self.scale)

        share = train / train.sum(dim=1, keepdim=True)
        variance = share @ self.design.square() - (share @ self.design).square()
        self.penalty = torch.where(variance > 1e-5, variance, 1.0)
        self.penalty[:, -1] = 0
        self.labels = labels.float().expand_as(train)
        self.weights = balanced_weights(self.labels, train)
        self.axes, self.strength = _leading_axes(self.design)

    def solve(self, c: Tensor, start: Tensor | None = None, models: slice = slice(None)) -> Tensor:
        """Coefficients (M W+1) of `models` at the inverse strengths `c` (M), from a nearby solution if given."""
        penalty, labels, weights = (
            self.penalty[models],
            self.labels[models],
            self.weights[models] * c[:, None],
        )
        theta = torch.zeros_like(penalty) if start is None else start.clone()
        logits = self.logits(theta)
        going = torch.ones_like(c[:, None], dtype=torch.bool)
        for _ in range(_NEWTON_STEPS):
            p = logits.sigmoid()
            gradient = ((weights * (p - labels)) @ self.design + penalty * theta) * going
            step = self._newton_step(gradient, weights * p * (1 - p), penalty)
            change = self.logits(step)
            length = _step_length(logits, change, labels, weights, penalty * step, theta, step)
            theta += length * step
            logits += length * change
            going &= (change * (weights > 0)).abs().amax(dim=1, keepdim=True) > _TOLERANCE
            if not going.any():
                return theta
        raise ArithmeticError(f"A probe did not converge with C={c.max():g}; a smaller probe.c is easier.")

    def logits(self, theta: Tensor) -> Tensor:
        """M E: every model's logit for every example."""
        return theta @ self.design.T

    def on_raw_features(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """The same models as a weight (M W) and a bias (M) on the features as they were given."""
        weight = theta[:, :-1] * self.scale
        return weight, (theta[:, -1] - weight.double() @ self.mean.double()).float()

    def _newton_step(self, gradient: Tensor, curvature: Tensor, penalty: Tensor) -> Tensor:
        """Conjugate gradients, preconditioned along the few axes that hold most of the variance."""
        mean_curvature = curvature.mean(dim=1, keepdim=True)
        shrink = (1 + mean_curvature * self.strength[-1]) / (1 + mean_curvature * self.strength) - 1
        intercept = (1 + mean_curvature * self.strength[-1]) / (mean_curvature * len(self.design) + 1e-12)

        def precondition(vector: Tensor) -> Tensor:
            result = torch.addmm(vector, (vector @ self.axes) * shrink, self.axes.T)
            result[:, -1:] *= intercept
            return result

        step, residual = torch.zeros_like(gradient), -gradient
        direction = precondition(residual)
        size = _dot(residual, direction)
        enough = 0.01 * size
        for _ in range(_CG_STEPS):
            going = size > enough
            if not going.any():
                break
            bent = torch.addmm(penalty * direction, self.logits(direction) * curvature, self.design)
            length = torch.where(going, size / _dot(direction, bent), 0.0)
            step.addcmul_(length, direction)
            residual.addcmul_(length, bent, value=-1)
            better = precondition(residual)
            size, previous = _dot(residual, better), size
            direction = better.addcmul_(torch.where(going, size / previous, 0.0), direction)
        return step


def balanced_weights(labels: Tensor, among: Tensor) -> Tensor:
    """Weights that give each class half the total of the examples `among`, and the others none."""
    total, positive = among.sum(dim=-1, keepdim=True), (labels * among).sum(dim=-1, keepdim=True)
    return among * total / (2 * torch.where(labels > 0, positive, total - positive).clamp(min=1))


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(dim=1, keepdim=True)


def _step_length(
    logits: Tensor, change: Tensor, labels: Tensor, weights: Tensor, pull: Tensor, theta: Tensor, step: Tensor
) -> Tensor:
    """Halve each step until it does not overshoot. Slopes, unlike losses, can be compared in float32."""

    def slope(length: Tensor) -> Tensor:
        error = torch.addcmul(logits, length, change).sigmoid() - labels
        return _dot(weights * error, change) + _dot(pull, theta + length * step)

    length = torch.ones_like(logits[:, :1])
    allowed = -0.25 * slope(0 * length)
    for _ in range(20):
        too_far = slope(length) > allowed.abs()
        if not too_far.any():
            break
        length = torch.where(too_far, length / 2, length)
    return length


def _leading_axes(design: Tensor) -> tuple[Tensor, Tensor]:
    """Estimates of the features' principal axes (W+1, rank) and their sums of squares, largest first."""
    features = design[:, :-1]
    rank = min(_RANK, *features.shape)
    axes = torch.randn(features.shape[1], rank, generator=torch.Generator().manual_seed(0)).to(design)
    for _ in range(2):
        axes = torch.linalg.qr(features.T @ (features @ axes)).Q
    projected = (features @ axes).double()
    strength, rotation = torch.linalg.eigh(projected.T @ projected)
    axes = torch.nn.functional.pad(axes @ rotation.flip(1).to(axes), (0, 0, 0, 1))
    return axes, strength.flip(0).clamp(min=0).to(axes)
