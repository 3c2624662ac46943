"""What can be learned about the reference pathway from clean and cut activations."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from anchoring.config.method import ProbeKind
from anchoring.errors import NotApplicable
from anchoring.probes.crossfit import Probes
from anchoring.probes.tuning import Linear, can_fit, fit_calibrated, fit_linear

Layers = Callable[[int], Tensor]
"""Gives a layer's activations, E W."""
Training = Callable[[int], Tensor]
"""Gives the examples (E, true or false) that a fold's models may learn from."""


@dataclass(frozen=True)
class Contrast:
    """Activations without and with the reference cut, from the same batches where rounding matters."""

    uncut: Layers
    cut: Layers

    def flips(self, probe: Linear, layer: int, folds: Tensor | None = None) -> Tensor:
        """True for Q-Anchored."""
        return (probe.logits(self.uncut(layer), folds) > 0) != (probe.logits(self.cut(layer), folds) > 0)


def fit_gate(features: Tensor, q_anchored: Tensor, folds: Tensor, among: Tensor) -> Linear:
    """The self-awareness probe: the logit of being Q-Anchored, from clean activations."""
    if not can_fit(q_anchored, folds, among):
        count = int(q_anchored[among].sum())
        raise NotApplicable(
            f"one pathway is all but empty ({count} Q-Anchored and {int(among.sum()) - count} A-Anchored "
            "in the training folds)"
        )
    return fit_calibrated(features, q_anchored, folds, among)


def predict_pathway(
    clean: Layers,
    contrast: Contrast,
    probes: Probes,
    labels: Tensor,
    folds: Tensor,
    training: Training,
    device: torch.device,
    kind: ProbeKind = "tuned",
) -> Tensor:
    """Held-out P(Q-Anchored). A fold's gate learns from pathways that were found without that fold."""

    def predict(fold: int, layer: int) -> Tensor:
        features, among = clean(layer).to(device), training(fold)
        inner = fit_linear(features, labels, folds, among, float(probes[layer].c[fold]), kind)
        return fit_gate(features, contrast.flips(inner, layer, folds), folds, among).logits(features.cpu())

    return _held_out(probes, folds, predict)


def refit_on_cut(
    cut: Layers,
    probes: Probes,
    labels: Tensor,
    folds: Tensor,
    training: Training,
    device: torch.device,
    kind: ProbeKind = "tuned",
) -> Tensor:
    """Held-out P(correct) from a probe fitted on cut activations: is the information gone, or only moved?"""

    def predict(fold: int, layer: int) -> Tensor:
        features = cut(layer)
        return fit_linear(features.to(device), labels, folds, training(fold), kind=kind).logits(features)

    return _held_out(probes, folds, predict)


def at_best_layers(activations: Layers, probes: Probes, folds: Tensor) -> Tensor:
    """Held-out P(correct) from each fold's probe at its best layer."""
    return _held_out(probes, folds, lambda fold, layer: probes[layer].logits(activations(layer), folds))


def _held_out(probes: Probes, folds: Tensor, predict: Callable[[int, int], Tensor]) -> Tensor:
    logits = torch.stack([predict(fold, layer) for fold, layer in enumerate(probes.best_layer.tolist())])
    return logits[folds, torch.arange(len(folds))].sigmoid()
