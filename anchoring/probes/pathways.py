"""What can be learned about the reference pathway from clean and cut activations."""

from collections.abc import Callable

import torch
from torch import Tensor

from anchoring.errors import NotApplicable
from anchoring.probes.calibration import fit_calibrated
from anchoring.probes.crossfit import Probes
from anchoring.probes.tuning import Linear, can_fit, fit_linear

Layers = Callable[[int], Tensor]
"""Gives a layer's activations, E W."""


def flips(clean_logits: Tensor, cut_logits: Tensor) -> Tensor:
    """True for Q-Anchored."""
    return (clean_logits > 0) != (cut_logits > 0)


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
    clean: Layers, cut: Layers, probes: Probes, folds: Tensor, device: torch.device
) -> Tensor:
    """Held-out P(Q-Anchored). A fold's gate learns from pathways that were found without that fold."""

    def predict(fold: int, layer: int) -> Tensor:
        features, probe = clean(layer), probes[layer]
        q_anchored = flips(
            probe.nested_logits(features, folds)[fold], probe.nested_logits(cut(layer), folds)[fold]
        )
        return fit_gate(features.to(device), q_anchored, folds, folds != fold).logits(features)

    return _held_out(probes, folds, predict)


def refit_on_cut(cut: Layers, probes: Probes, labels: Tensor, folds: Tensor, device: torch.device) -> Tensor:
    """Held-out P(correct) from a probe fitted on cut activations: is the information gone, or only moved?"""

    def predict(fold: int, layer: int) -> Tensor:
        features = cut(layer)
        return fit_linear(features.to(device), labels, folds, folds != fold).logits(features)

    return _held_out(probes, folds, predict)


def at_best_layers(activations: Layers, probes: Probes, folds: Tensor) -> Tensor:
    """Held-out P(correct) from each fold's probe at its best layer."""
    return _held_out(probes, folds, lambda fold, layer: probes[layer].logits(activations(layer), folds))


def _held_out(probes: Probes, folds: Tensor, predict: Callable[[int, int], Tensor]) -> Tensor:
    logits = torch.stack([predict(fold, layer) for fold, layer in enumerate(probes.best_layer.tolist())])
    return logits[folds, torch.arange(len(folds))].sigmoid()
