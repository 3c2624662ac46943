"""Hallucination detectors. docs/detectors.md has the formulas.

`fit` gives a detector's parameters. `score` is higher for answers that it trusts: out-of-fold when given the
training examples' folds, and otherwise from the models fitted on all of them.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from anchoring.detection.training import Evidence, Parameters, Training, linear
from anchoring.probes.calibration import fit_calibrated
from anchoring.probes.tuning import Linear, can_fit, fit_linear

_STACKED_LAYERS = 10


class Method(ABC):
    passes = 0
    """Forward passes for each answer, beyond the generation that gives its clean activations."""

    def fit(self, training: Training) -> Parameters:
        return {}

    @abstractmethod
    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor: ...


class PTrue(Method):
    passes = 1

    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        return evidence.p_true().logit(eps=1e-12)


@dataclass
class Logits(Method):
    reduce: Callable[[Tensor], Tensor]

    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        return torch.stack([self.reduce(logprobs) for logprobs in evidence.logprobs]).double()


class TunedProbe(Method):
    def fit(self, training: Training) -> Parameters:
        return training.parameters(probe=training.probe)

    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        return linear(parameters, "probe").logits(evidence.clean(int(parameters["layer"])), folds)


class DefaultProbe(TunedProbe):
    def fit(self, training: Training) -> Parameters:
        features, labels = training.features.cpu().numpy(), training.labels.numpy()
        subsets = [training.among & (training.folds != fold) for fold in range(int(training.folds.max()) + 2)]
        with warnings.catch_warnings():
            warnings.simplefilter(
                "ignore", ConvergenceWarning
            )  # stopping at 100 steps is part of the baseline
            models = [
                LogisticRegression().fit(features[rows.numpy()], labels[rows.numpy()]) for rows in subsets
            ]
        weight = torch.tensor(np.concatenate([model.coef_ for model in models])).float()
        bias = torch.tensor(np.concatenate([model.intercept_ for model in models])).float()
        return training.parameters(probe=Linear(weight, bias))


@dataclass
class Mixture(Method):
    random_gate: bool = False
    random_experts: bool = False

    def fit(self, training: Training) -> Parameters:
        gate, features = training.gate, training.features
        side = training.evidence.coins if self.random_experts else training.q_anchored
        q, a = (_fit_expert(features, training, training.among & rows) for rows in (side, ~side))
        return training.parameters(gate=gate, q=q, a=a)

    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        features = evidence.clean(int(parameters["layer"]))
        gate, q, a = (
            linear(parameters, name).logits(features, folds).sigmoid() for name in ("gate", "q", "a")
        )
        gate = evidence.coins.double() if self.random_gate else gate
        return (gate * q + (1 - gate) * a).logit(eps=1e-12)


class Reweighting(Method):
    """Its parameters are learned through the model, by `detection.reweighting`."""

    passes = 1

    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        gate = linear(parameters, "gate").logits(evidence.clean(int(parameters["layer"])), folds).sigmoid()
        return linear(parameters, "probe").logits(
            evidence.reweighted(scales(gate, parameters["alpha"])), folds
        )


class Stacked(Method):
    passes = 1

    def fit(self, training: Training) -> Parameters:
        bands = torch.arange(len(training.layer_auc)).tensor_split(
            min(_STACKED_LAYERS, len(training.layer_auc))
        )
        layers = [int(band[training.layer_auc[band].argmax()]) for band in bands]
        probes = {str(layer): training.fit(training.evidence.clean(layer)) for layer in layers}
        parameters = training.parameters(**probes) | {"layers": torch.tensor(layers)}
        inputs = self._inputs(parameters, training.evidence, training.folds)
        return parameters | training.parameters(
            top=fit_linear(inputs, training.labels, training.folds, training.among)
        )

    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        return linear(parameters, "top").logits(self._inputs(parameters, evidence, folds), folds)

    def _inputs(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None) -> Tensor:
        probes = {layer: linear(parameters, str(layer)) for layer in parameters["layers"].tolist()}
        clean = torch.stack(
            [probe.logits(evidence.clean(layer), folds) for layer, probe in probes.items()], dim=1
        )
        cut = torch.stack(
            [probe.logits(evidence.contrast.cut(layer), folds) for layer, probe in probes.items()], dim=1
        )
        confidence = torch.tensor(
            [[one.min(), one.mean(), one.sum(), one[0], len(one)] for one in evidence.logprobs]
        )
        return torch.cat([clean, cut.mean(dim=1, keepdim=True), confidence, confidence[:, :3].exp()], dim=1)


METHODS: dict[str, Method] = {
    "p_true": PTrue(),
    "logits_mean": Logits(torch.mean),
    "logits_min": Logits(torch.min),
    "probe_default": DefaultProbe(),
    "probe": TunedProbe(),
    "mop": Mixture(),
    "mop_random_gate": Mixture(random_gate=True),
    "mop_vanilla": Mixture(random_experts=True),
    "pr": Reweighting(),
    "stacked": Stacked(),
}


def scales(gate: Tensor, alpha: Tensor) -> Tensor:
    """E layers: 1 + g·α_Q − (1 − g)·α_A, from `gate` (E) and `alpha` (2, layers)."""
    return 1 + gate[:, None] * alpha[0] - (1 - gate[:, None]) * alpha[1]


def _fit_expert(features: Tensor, training: Training, among: Tensor) -> Linear:
    """Where a pathway's answers are nearly all right or all wrong, its expert gives their smoothed rate."""
    labels, folds = training.labels, training.folds
    if can_fit(labels, folds, among):
        return fit_calibrated(features, labels, folds, among)
    rate, models = (labels[among].sum() + 1) / (among.sum() + 2), int(folds.max()) + 2
    return Linear(torch.zeros(models, features.shape[1]), rate.logit().repeat(models))
