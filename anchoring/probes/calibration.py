"""Turning scores into probabilities."""

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from anchoring.probes.tuning import Linear, fit_linear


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
