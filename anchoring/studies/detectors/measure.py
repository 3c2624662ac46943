"""Comparing hallucination detectors on the same held-out examples, and saving them for use."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from anchoring.config import Config
from anchoring.detection import validation
from anchoring.detection.evidence import gather
from anchoring.detection.methods import Method
from anchoring.detection.saved import describe_job, save_detectors
from anchoring.detection.training import Parameters, Training
from anchoring.errors import NotApplicable, UserError
from anchoring.job import StudyRequest
from anchoring.pipeline.probed import Findings, ProbedJob
from anchoring.plugins import find_detector
from anchoring.probes.tuning import platt
from anchoring.report.stats import aucs
from anchoring.studies.detectors import chosen_detectors


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    config = request.config
    probed, left_out = probed.first(request.options.limit)
    trainings, folds = training_sets(probed, config), probed.folds
    tables, skipped, summaries = [], {}, {}
    questions = [one.question.text for one in probed.examples]
    saved: dict[str, Parameters] = {}
    methods = {one.name: one.load_method(config) for one in chosen_detectors(config)}
    for name in probed.workspace.track("detectors", list(methods), "detector"):
        try:
            fitted = fit(name, probed, trainings, config)
        except NotApplicable as reason:
            skipped[name] = str(reason)
            continue
        scores, p_correct = calibrate(name, methods[name], fitted, trainings)
        held_out = (folds, torch.arange(len(folds)))
        columns = {"score": scores[held_out].numpy(), "p_correct": p_correct[held_out].numpy()}
        tables.append(pd.DataFrame({"id": probed.ids(range(len(folds))), "detector": name} | columns))
        saved[name] = fitted[-1] | validation.held_out_answers(p_correct[held_out], probed.labels, questions)
        auc = aucs.auc("auc", columns["score"], probed.labels)
        summaries[name] = validation.summarise(auc, probed.labels, [config.dataset.title], config.grader)

    description = describe_job(config, probed.folder, probed.examples)
    save_detectors(probed.folder.study_files(request.name), saved, description, summaries)
    details: dict[str, Any] = {
        "passes": {name: methods[name].passes for name in saved},
        "not_applicable": skipped,
    }
    details["sampled"] = {
        name: {"samples": own.samples, "tokens": trainings[0].evidence.samples(own).tokens.mean().item()}
        for name in saved
        if (own := methods[name].sampling)
    }
    return Findings(pd.concat(tables, ignore_index=True), left_out, details)


def training_sets(probed: ProbedJob, config: Config) -> list[Training]:
    """One for each fold, without that fold; and last all the examples, for the detectors that are saved."""
    evidence = gather(probed.workspace, probed.examples, probed.clean, probed.contrast(config.knockout.mode))
    by_fold = probed.probes.tensors["inner_auc"]
    device = probed.workspace.checkpoint.device
    return [
        Training(
            evidence, probed.labels, probed.folds, probed.folds != fold, layer_auc, config.probe.c, device
        )
        for fold, layer_auc in enumerate([*by_fold, by_fold.mean(dim=0)])
    ]


def calibrate(
    name: str, method: Method, fitted: Sequence[Parameters], trainings: Sequence[Training]
) -> tuple[Tensor, Tensor]:
    """Add each set's calibration to its parameters. Returns scores and probabilities, sets × examples."""
    scores, probabilities = [], []
    for parameters, training in zip(fitted, trainings, strict=True):
        score = method.score(parameters, training.evidence, training.folds)
        if not isinstance(score, Tensor) or score.shape != training.folds.shape or not score.isfinite().all():
            raise UserError(f"The detector {name} must give a tensor with one finite score for each example.")
        score = score.double()
        slope, intercept = parameters["calibration"] = platt(
            score[training.among], training.labels[training.among]
        )
        scores.append(score)
        probabilities.append((slope * score + intercept).sigmoid())
    return torch.stack(scores), torch.stack(probabilities)


def fit(name: str, probed: ProbedJob, trainings: list[Training], config: Config) -> list[Parameters]:
    """A detector's parameters for each training set, from the cache if it has them."""
    detector = find_detector(name)
    key = [name, detector.identity(config), config.knockout.mode]
    return detector.load_method(config).fit_all(probed, trainings, key)
