"""The detectors that run only when named: those that sample, and the probe before the answer."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from anchoring.detection import SamplingSettings
from anchoring.detection.methods import Method, Stacked, TunedProbe
from anchoring.detection.training import Evidence, Parameters, Training
from anchoring.pipeline.probed import ProbedJob, fit_probes


@dataclass
class _Sampled(Method):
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
    """The tuned probe at the prompt's last token, with a best layer of its own."""

    def fit_all(self, job: ProbedJob, trainings: list[Training], key: Any) -> list[Parameters]:
        evidence = trainings[0].evidence
        probes = fit_probes(job.workspace, evidence.prompt_end(), job.labels, job.folds, "probe questions")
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


QUESTION_ONLY = QuestionOnly()
