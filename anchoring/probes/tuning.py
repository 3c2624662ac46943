"""Choosing the L2 strength by log-loss on held-out folds, and calibrating scores into probabilities."""

from dataclasses import dataclass

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from anchoring.config.method import ProbeKind
from anchoring.probes.plain import fit_plain
from anchoring.probes.solver import NotFitted, Solver, balanced_weights

Parameters = dict[str, Tensor]
"""A fitted model's tensors, by name."""

C_GRID = (1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 3.0, 10.0)
_PATIENCE = 2
"""A search up the grid ends once this many strengths in a row have failed to lower the log-loss."""
_SMALLEST_SPREAD = 1e-6
"""Logits that differ by less give probabilities that float32 cannot tell apart."""


def tune(
    solver: Solver,
    model_of: Tensor,
    labels: Tensor,
    folds: Tensor,
    among: Tensor,
    c: float | None,
    *,
    below: float = torch.inf,
) -> tuple[Tensor, Tensor]:
    """Run searches side by side. Search s is judged on `among[s]`, with fold g scored by `model_of[s, g]`.

    Returns each search's strength, and the coefficients of its row of `model_of` at that strength. Only
    strengths `below` that bound are tried, and one that cannot be fitted ends the search.

    Raises:
        NotFitted: if a fixed `c`, or the grid's first strength, cannot be fitted.
    """
    searches, models, device = len(model_of), int(model_of.max()) + 1, folds.device
    targets = labels.float().expand(searches, -1)
    weights = balanced_weights(targets, among)
    best, chosen = torch.full((searches,), torch.inf, device=device), torch.zeros(searches, device=device)
    kept = torch.zeros(*model_of.shape, solver.design.shape[1], device=device)
    failures, theta = torch.zeros(searches, device=device), None
    for value in [value for value in C_GRID if value < below] if c is None else (c,):
        try:
            # A value past float32's range becomes infinite, and then fails as any other that is too large.
            theta = solver.solve(torch.tensor(value).expand(models).to(device), theta, slice(models))
        except NotFitted:
            if theta is None:
                raise
            break
        held_out = solver.logits(theta).gather(0, model_of[:, folds])
        loss = binary_cross_entropy_with_logits(held_out, targets, weights, reduction="none").sum(dim=1)
        better = (loss < best) & (failures < _PATIENCE)
        best[better], chosen[better], kept[better] = loss[better], value, theta[model_of[better]]
        failures = torch.where(better, 0, failures + 1)
        if (failures >= _PATIENCE).all():
            break
    if c is not None:
        _require_fitted(solver, kept, c)
    return chosen, kept


def _require_fitted(solver: Solver, theta: Tensor, c: float) -> None:
    """A model that gives all examples one score would pass for an AUC of 50, though the features vary."""
    if solver.scale.any() and not solver.logits(theta.flatten(0, 1)).std(dim=1).max() > _SMALLEST_SPREAD:
        raise NotFitted(
            f"With C={c:g} a probe gives every example the same score: "
            f"set probe.c between {C_GRID[0]:g} and {C_GRID[-1]:g}, or to null."
        )


@dataclass(frozen=True)
class Linear:
    """A model for each fold, fitted without that fold, and last the model fitted on all its examples."""

    weight: Tensor  # F+1 W
    bias: Tensor  # F+1

    def logits(self, features: Tensor, folds: Tensor | None = None) -> Tensor:
        """E: out-of-fold logits; without `folds`, the last model's, for examples that it has not seen."""
        every = features.double() @ self.weight.double().T + self.bias
        return every[:, -1] if folds is None else every.gather(1, folds[:, None])[:, 0]

    def rescaled(self, slope: Tensor, intercept: Tensor) -> "Linear":
        return Linear((self.weight * slope).float(), (self.bias * slope + intercept).float())


def fit_linear(
    features: Tensor,
    labels: Tensor,
    folds: Tensor,
    among: Tensor,
    c: float | None = None,
    kind: ProbeKind = "tuned",
) -> Linear:
    """A probe of this kind, on the device of `features`. It sees only the examples `among`."""
    models = torch.arange(int(folds.max()) + 2, device=features.device)
    labels, folds = labels[among].to(features.device), folds[among].to(features.device)
    features, train = features[among].float(), folds != models[:, None]
    if kind == "plain":
        return Linear(*(part.cpu() for part in fit_plain(features, labels, train, c)))
    solver = Solver(features, labels, train)
    _, theta = tune(solver, models[None], labels, folds, torch.ones_like(labels)[None], c)
    return Linear(*(part.cpu() for part in solver.on_raw_features(theta[0])))


def can_fit(labels: Tensor, folds: Tensor, among: Tensor) -> bool:
    """Whether both classes remain `among` those examples when any one fold is set aside."""
    return all(len(folds[among & (labels == value)].unique()) >= 2 for value in (False, True))


def platt(scores: Tensor, labels: Tensor) -> Tensor:
    """The slope and intercept that make sigmoid(slope · score + intercept) the probability of the label."""
    mean, spread = scores.mean().item(), scores.std().item() or 1.0
    model = LogisticRegression().fit(((scores - mean) / spread)[:, None].numpy(), labels.numpy())
    slope = model.coef_.item() / spread
    return torch.tensor([slope, model.intercept_.item() - slope * mean], dtype=torch.float64)


def fit_calibrated(features: Tensor, labels: Tensor, folds: Tensor, among: Tensor) -> Linear:
    """A probe whose probabilities follow the classes' real shares, which balancing hides."""
    model = fit_linear(features, labels, folds, among)
    return model.rescaled(*platt(model.logits(features.cpu(), folds)[among], labels[among]))
