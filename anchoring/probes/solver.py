"""Many L2-regularised logistic regressions on one matrix, solved together by Newton's method.

Shape letters, here and in the rest of `probes`:
    E examples   W features   M models fitted together   F folds
"""

from math import log

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from anchoring.errors import UserError

_TOLERANCE = 1e-2
"""A model has converged once a Newton step moves no training logit by more; the next would be far smaller."""
_NEWTON_STEPS = 100
_CG_STEPS = 60
_RANK = 48


class NotFitted(UserError):
    """The solver found no solution at some value of C."""


class Solver:
    """Fits models that each have their own examples, standardised features and balanced class weights.

    The objective is scikit-learn's: ½‖w‖² + C Σ weight · log-loss, with a free intercept.
    """

    def __init__(self, features: Tensor, labels: Tensor, train: Tensor) -> None:
        """`features` is E W; `labels` is E or M E; `train` is M E, true where a model may learn."""
        # The models share one matrix. A model's intercept absorbs its own mean, and its penalty its own
        # variance. Centring on a median keeps float32 exact enough when one example is far from the rest.
        self.centre = features[:: max(len(features) // 32, 1)].median(dim=0).values
        self.design = torch.ones(len(features), features.shape[1] + 1, device=features.device)  # E W+1
        torch.sub(features, self.centre, out=self.design[:, :-1])

        share, centred = train / train.sum(dim=1, keepdim=True), self.design[:, :-1]
        self.mean = share @ centred
        variance = (share @ centred.square() - self.mean.square()).clamp(min=0)
        varies = variance.sqrt() > 1e-5 * (self.centre + self.mean).abs() + 1e-15  # else it is rounding noise
        self.scale = torch.where(varies, variance.rsqrt(), 0.0)
        self.penalty = torch.nn.functional.pad(variance, (0, 1))
        self.labels = labels.float().expand_as(train)
        self.weights = balanced_weights(self.labels, train)
        self.axes, self.strength = _leading_axes(
            (centred - self.mean.mean(dim=0)).mul_(self.scale.amin(dim=0))
        )

    def solve(self, c: Tensor, start: Tensor | None = None, models: slice = slice(None)) -> Tensor:
        """Coefficients (M W+1) of `models` at the inverse strengths `c` (M), from `start` if given."""
        penalty, labels, weights = (
            self.penalty[models],
            self.labels[models],
            self.weights[models] * c[:, None],
        )
        theta = torch.zeros_like(penalty)
        if start is not None:  # a start that never saw an outlier can be far worse than none
            losses = binary_cross_entropy_with_logits(self.logits(start), labels, weights, reduction="none")
            helps = losses.sum(dim=1) + (penalty * start.square()).sum(dim=1) / 2 < weights.sum(dim=1) * log(
                2
            )
            theta[helps] = start[helps]
        logits = self.logits(theta)
        going = torch.ones_like(c[:, None], dtype=torch.bool)
        sizes = torch.zeros_like(c[:, None])
        for _ in range(_NEWTON_STEPS):
            p = logits.sigmoid()
            gradient = ((weights * (p - labels)) @ self.design + penalty * theta) * going
            step, size = self._newton_step(gradient, weights * p * (1 - p), models)
            sizes += size
            change = self.logits(step)
            length = _step_length(logits, change, labels, weights, penalty * step, theta, step)
            theta += length * step
            logits += length * change
            going &= (change * (weights > 0)).abs().amax(dim=1, keepdim=True) > _TOLERANCE
            if not going.any():
                # After an overflow every comparison is false, so the steps stop short of any solution.
                if (sizes.sum() + logits.sum()).isfinite():
                    return theta
                break
        raise NotFitted(f"A probe did not converge with C={c.max():g}: set a smaller probe.c.")

    def logits(self, theta: Tensor) -> Tensor:
        """M E: every model's logit for every example."""
        return theta @ self.design.T

    def on_raw_features(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """The same models as a weight (M W) and a bias (M) on the features as they were given."""
        weight = theta[:, :-1].contiguous()
        return weight, (theta[:, -1] - weight.double() @ self.centre.double()).float()

    def _newton_step(self, gradient: Tensor, curvature: Tensor, models: slice) -> tuple[Tensor, Tensor]:
        """Conjugate gradients, preconditioned by each model's standardisation and the leading axes.

        Returns the step, and the size of the residual that it leaves.
        """
        penalty, mean, scale = self.penalty[models], self.mean[models], self.scale[models]
        typical = curvature.mean(dim=1, keepdim=True)
        shrink = (1 + typical * self.strength[-1]) / (1 + typical * self.strength) - 1
        intercept = (1 + typical * self.strength[-1]) / (typical * len(self.design) + 1e-12)

        def precondition(vector: Tensor) -> Tensor:
            standard = torch.addcmul(vector[:, :-1], mean, vector[:, -1:], value=-1).mul_(scale)
            weight = torch.addmm(standard, (standard @ self.axes) * shrink, self.axes.T).mul_(scale)
            return torch.cat([weight, vector[:, -1:] * intercept - _dot(weight, mean)], dim=1)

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
        return step, size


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


def _leading_axes(features: Tensor) -> tuple[Tensor, Tensor]:
    """Estimates of the principal axes (W, rank) and their sums of squares, largest first."""
    rank = min(_RANK, *features.shape)
    axes = torch.randn(features.shape[1], rank, generator=torch.Generator().manual_seed(0)).to(features)
    for _ in range(2):
        axes = torch.linalg.qr(features.T @ (features @ axes)).Q
    projected = (features @ axes).double()
    strength, rotation = torch.linalg.eigh(projected.T @ projected)
    return axes @ rotation.flip(1).to(axes), strength.flip(0).clamp(min=0).to(axes)
