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
from anchoring.detection.training import Evidence, Parameters, Training
from anchoring.errors import NotApplicable, UserError
from anchoring.job import StudyRequest
from anchoring.pipeline.probed import Findings, ProbedJob
from anchoring.pipeline.refits import run_on_halves
from anchoring.plugins import find_detector
from anchoring.probes.tuning import platt
from anchoring.report.stats.intervals import FIXED, INTERVALS
from anchoring.store.jobs import refits_part
from anchoring.studies.detectors import chosen_detectors


def run(job: ProbedJob, request: StudyRequest) -> Findings:
    if job.half is not None:
        return run_on_half(job, request)
    config = request.config
    probed, left_out = job.first(request.options.limit)
    evidence = _shared_evidence(job, request)
    methods = {one.name: one.load_method(config) for one in chosen_detectors(config)}
    table, saved, skipped = cross_validate(list(methods), probed, evidence, config)

    parts = run_on_halves(lambda half: run_on_half(half, request), job)
    refits = parts.get(refits_part(), table.head(0).assign(half=0))
    correct = dict(zip(probed.ids(range(len(probed.examples))), probed.labels.tolist(), strict=True))
    questions = [one.question.text for one in probed.examples]
    summaries, fixed = {}, []
    for name, parameters in saved.items():
        rows, refitted = (
            own[own["detector"] == name].assign(correct=lambda rows: rows["id"].map(correct))
            for own in (table, refits)
        )
        halves = dict(list(refitted.groupby("half")))
        summaries[name] = validation.summarise(rows, halves, [config.dataset.title], config.grader)
        p_correct = torch.tensor(rows["p_correct"].to_numpy())
        parameters |= validation.held_out_answers(p_correct, probed.labels, questions)
        if summaries[name][INTERVALS] == FIXED:
            fixed.append(name)

    description = describe_job(config, probed.folder, probed.examples)
    save_detectors(probed.folder.study_files(request.name), saved, description, summaries)
    details: dict[str, Any] = {
        "passes": {name: methods[name].passes for name in saved},
        "not_applicable": skipped,
        "not_refitted": fixed,
    }
    details["sampled"] = {
        name: {"samples": own.samples, "tokens": evidence.samples(own).tokens.mean().item()}
        for name in saved
        if (own := methods[name].sampling)
    }
    return Findings(table, left_out, details)


def run_on_half(half: ProbedJob, request: StudyRequest) -> Findings:
    """A half-sample's scores. They are kept, since the saved validation needs them before the runner asks."""

    def compare(whole: ProbedJob) -> Findings:
        config, probed = request.config, half.first(request.options.limit)[0]
        names = [one.name for one in chosen_detectors(config) if one.load_method(config).refitted]
        return Findings(cross_validate(names, probed, _shared_evidence(half, request), config)[0])

    return half.once(f"{request.name}, half {half.half}", compare)


def _shared_evidence(job: ProbedJob, request: StudyRequest) -> Evidence:
    limit = request.options.limit
    return job.once(request.name, lambda whole: evidence_of(whole.first(limit)[0], request.config))


def evidence_of(probed: ProbedJob, config: Config) -> Evidence:
    return gather(probed.workspace, probed.examples, probed.clean, probed.contrast(config.knockout.mode))


def cross_validate(
    names: list[str], probed: ProbedJob, evidence: Evidence, config: Config
) -> tuple[pd.DataFrame, dict[str, Parameters], dict[str, str]]:
    """These detectors' held-out scores, their parameters from all examples, and why any did not apply."""
    trainings, count = training_sets(probed, evidence, config), len(probed.examples)
    held_out = (probed.folds, torch.arange(count))
    tables, parameters, skipped = [], {}, {}
    label = "detectors" if probed.half is None else f"detectors, half-sample {probed.half + 1}"
    for name in probed.workspace.track(label, names, "detector"):
        try:
            fitted = fit(name, probed, trainings, config)
        except NotApplicable as reason:
            skipped[name] = str(reason)
            continue
        scores, p_correct = calibrate(name, find_detector(name).load_method(config), fitted, trainings)
        columns = {"score": scores[held_out].numpy(), "p_correct": p_correct[held_out].numpy()}
        tables.append(pd.DataFrame({"id": probed.ids(range(count)), "detector": name} | columns))
        parameters[name] = fitted[-1]
    return pd.concat(tables, ignore_index=True), parameters, skipped


def training_sets(probed: ProbedJob, evidence: Evidence, config: Config) -> list[Training]:
    """One for each fold, without that fold; and last all the examples, for the detectors that are saved."""
    by_fold = probed.probes.tensors["inner_auc"]
    device, c, kind = probed.workspace.checkpoint.device, config.probe.c, config.probe.kind
    return [
        Training(evidence, probed.labels, probed.folds, probed.training(fold), auc, c, device, kind)
        for fold, auc in enumerate([*by_fold, by_fold.mean(dim=0)])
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
