"""How a detector is fitted and scores, and the built-in ones. docs/detectors.md has the formulas."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from anchoring.detection import SamplingSettings
from anchoring.detection.training import Evidence, Parameters, Training, linear
from anchoring.pipeline.probed import ProbedJob, fit_probes
from anchoring.probes.tuning import Linear, can_fit, fit_calibrated, fit_linear

_STACKED_LAYERS = 10


class Method(ABC):
    """A detector's fitting and scoring. Subclass it, and register an instance in a `DetectorMethod`."""

    passes = 0
    """Forward passes for each answer, beyond the generation that gives its clean activations."""
    sampling: SamplingSettings | None = None
    """What it passes to `evidence.samples`, if it does, so that their cost can be counted."""
    refitted = True
    """Whether it is fitted again on each half-sample, for its intervals. Unset it for a costly fit."""

    def fit(self, training: Training) -> Parameters:
        """Learn from the examples `training.among`. The returned tensors are saved with the detector."""
        return {}

    @abstractmethod
    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        """One number for each example, higher for answers that it trusts. It is calibrated afterwards.

        For the examples that it was fitted on, `folds` gives each one's fold, and the score should come from
        a model that did not see that fold. For new questions `folds` is None.
        """

    def fit_all(self, job: ProbedJob, trainings: list[Training], key: Any) -> list[Parameters]:
        """`fit` for each training set, cached under `key`. Override it to fit them together."""
        return job.fitted(key, lambda: [self.fit(training) for training in trainings])


class PTrue(Method):
    """The model's own probability that its answer is True."""

    passes = 1

    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        return evidence.p_true().logit(eps=1e-12)


@dataclass
class Logits(Method):
    """The mean or the lowest log-probability of the exact answer tokens."""

    reduce: Callable[[Tensor], Tensor]

    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        return torch.stack([self.reduce(logprobs) for logprobs in evidence.logprobs]).double()


class TunedProbe(Method):
    """A probe of the job's own kind, at the best layer."""

    def fit(self, training: Training) -> Parameters:
        return training.parameters(probe=training.probe)

    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        return linear(parameters, "probe").logits(evidence.clean(int(parameters["layer"])), folds)


class DefaultProbe(TunedProbe):
    """scikit-learn's default logistic regression on raw activations, at the same layer."""

    def fit(self, training: Training) -> Parameters:
        probe = fit_linear(training.features, training.labels, training.folds, training.among, kind="plain")
        return training.parameters(probe=probe)


@dataclass
class Mixture(Method):
    """Mixture-of-Probes: an expert probe for each pathway, weighted by a gate that predicts the pathway."""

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


class ProbeWithLogprobs(Method):
    """A logistic regression on the probe's logit and the log-probabilities. It needs no extra pass."""

    def fit(self, training: Training) -> Parameters:
        parameters = self.fit_probes(training)
        inputs = self.inputs(parameters, training.evidence, training.folds)
        top = fit_linear(inputs, training.labels, training.folds, training.among)
        return parameters | training.parameters(top=top)

    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        return linear(parameters, "top").logits(self.inputs(parameters, evidence, folds), folds)

    def fit_probes(self, training: Training) -> Parameters:
        return PROBE.fit(training)

    def inputs(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None) -> Tensor:
        return torch.column_stack([PROBE.score(parameters, evidence, folds), _confidence(evidence)])


class Stacked(ProbeWithLogprobs):
    """A logistic regression on several layers' probe logits, clean and cut, and on log-probabilities."""

    passes = 1

    def fit_probes(self, training: Training) -> Parameters:
        depth = len(training.layer_auc)
        bands = torch.arange(depth).tensor_split(min(_STACKED_LAYERS, depth))
        layers = [int(band[training.layer_auc[band].argmax()]) for band in bands]
        probes = {str(layer): training.fit(training.evidence.clean(layer)) for layer in layers}
        return training.parameters(**probes) | {"layers": torch.tensor(layers)}

    def inputs(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None) -> Tensor:
        probes = {layer: linear(parameters, str(layer)) for layer in parameters["layers"].tolist()}
        clean, cut = (
            torch.stack([probe.logits(read(layer), folds) for layer, probe in probes.items()], dim=1)
            for read in (evidence.clean, evidence.contrast.cut)
        )
        return torch.cat([clean, cut.mean(dim=1, keepdim=True), _confidence(evidence)], dim=1)


def _confidence(evidence: Evidence) -> Tensor:
    """Each answer's lowest, mean, total and first log-probability, its length, and three probabilities."""
    logs = torch.tensor([[one.min(), one.mean(), one.sum(), one[0], len(one)] for one in evidence.logprobs])
    return torch.cat([logs, logs[:, :3].exp()], dim=1)


@dataclass
class _Sampled(Method):
    """A detector that samples further answers to the question."""

    settings: SamplingSettings

    def __post_init__(self) -> None:
        self.sampling = self.settings


class SelfConsistency(_Sampled):
    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        return evidence.samples(self.settings).agreement


class SemanticEntropy(_Sampled):
    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        return -evidence.samples(self.settings).entropy


class StackedSampled(_Sampled, Stacked):
    def inputs(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None) -> Tensor:
        samples = evidence.samples(self.settings)
        return torch.column_stack(
            [super().inputs(parameters, evidence, folds), samples.agreement, samples.entropy]
        )


class QuestionOnly(TunedProbe):
    """The job's kind of probe at the prompt's last token, with a best layer of its own."""

    def fit_all(self, job: ProbedJob, trainings: list[Training], key: Any) -> list[Parameters]:
        evidence = trainings[0].evidence
        probes = fit_probes(
            job.workspace, evidence.prompt_end(), job.labels, job.folds, "probe questions", job.among
        )
        by_fold = probes.tensors["inner_auc"]
        moved = [
            replace(training, evidence=_before_answer(evidence), layer_auc=layer_auc)
            for training, layer_auc in zip(trainings, [*by_fold, by_fold.mean(dim=0)], strict=True)
        ]
        return super().fit_all(job, moved, key)

    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        return super().score(parameters, _before_answer(evidence), folds)


def _before_answer(evidence: Evidence) -> Evidence:
    return replace(evidence, clean=evidence.prompt_end())


P_TRUE = PTrue()
LOGITS_MEAN, LOGITS_MIN = Logits(torch.mean), Logits(torch.min)
PROBE_DEFAULT, PROBE = DefaultProbe(), TunedProbe()
MOP, MOP_RANDOM_GATE, MOP_VANILLA = Mixture(), Mixture(random_gate=True), Mixture(random_experts=True)
PROBE_LOGPROBS, STACKED, QUESTION_ONLY = ProbeWithLogprobs(), Stacked(), QuestionOnly()


def _fit_expert(features: Tensor, training: Training, among: Tensor) -> Linear:
    """Where a pathway's answers are nearly all right or all wrong, its expert gives their smoothed rate."""
    labels, folds = training.labels, training.folds
    if can_fit(labels, folds, among):
        return fit_calibrated(features, labels, folds, among)
    rate, models = (labels[among].sum() + 1) / (among.sum() + 2), int(folds.max()) + 2
    return Linear(torch.zeros(models, features.shape[1]), rate.logit().repeat(models))
