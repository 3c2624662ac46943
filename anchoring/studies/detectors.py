"""Comparing hallucination detectors on the same held-out examples, and saving them for use."""

from collections.abc import Sequence
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from anchoring.config import Config
from anchoring.detection import reweighting
from anchoring.detection.detector import save_detectors
from anchoring.detection.evidence import gather
from anchoring.detection.methods import METHODS
from anchoring.detection.training import Parameters, Training
from anchoring.errors import NotApplicable
from anchoring.job import Study
from anchoring.pipeline.probed import Findings, ProbedJob
from anchoring.probes.calibration import platt
from anchoring.store.jobs import JobFolder
from anchoring.studies.knockout import require_answer_is_read


def run(probed: ProbedJob, study: Study, folder: JobFolder) -> Findings:
    config = study.config
    probed, left_out = probed.first(config.detection.limit)
    trainings, folds = training_sets(probed, config), probed.folds
    tables, skipped = [], {}
    saved: dict[str, Parameters] = {}
    # `probe` always runs: gains are measured against it, and it finds a new answer's pathway.
    names = [name for name in METHODS if name in (*config.detectors, "probe")]
    for name in probed.workspace.track("detectors", names, "detector"):
        try:
            fitted = _fit(name, probed, trainings, config)
        except NotApplicable as reason:
            skipped[name] = str(reason)
            continue
        scores, p_correct = calibrate(name, fitted, trainings)
        held_out = (folds, torch.arange(len(folds)))
        columns = {"score": scores[held_out].numpy(), "p_correct": p_correct[held_out].numpy()}
        tables.append(pd.DataFrame({"id": probed.ids(range(len(folds))), "detector": name} | columns))
        saved[name] = fitted[-1]

    save_detectors(folder.detectors(study.name), saved, config, folder, probed.examples)
    details = {"passes": {name: METHODS[name].passes for name in saved}, "not_applicable": skipped}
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
    name: str, fitted: Sequence[Parameters], trainings: Sequence[Training]
) -> tuple[Tensor, Tensor]:
    """Add each set's calibration to its parameters. Returns scores and probabilities, sets × examples."""
    scores, probabilities = [], []
    for parameters, training in zip(fitted, trainings, strict=True):
        score = METHODS[name].score(parameters, training.evidence, training.folds)
        slope, intercept = parameters["calibration"] = platt(
            score[training.among], training.labels[training.among]
        )
        scores.append(score)
        probabilities.append((slope * score + intercept).sigmoid())
    return torch.stack(scores), torch.stack(probabilities)


def _fit(name: str, probed: ProbedJob, trainings: list[Training], config: Config) -> list[Parameters]:
    key = [name, config.knockout.mode]
    if name != "pr":
        return probed.fitted(key, lambda: [METHODS[name].fit(one) for one in trainings])
    require_answer_is_read(probed)
    model, pr = trainings[0].evidence.reweighted, config.pr
    assert isinstance(model, reweighting.Reweighter)
    with probed.workspace.timings.stage("pr"):
        fitted = [reweighting.initial(training) for training in trainings]
        for epoch in range(pr.epochs):
            train = partial(reweighting.train_epoch, model, trainings, fitted, pr, epoch)
            fitted = probed.fitted([*key, repr(pr), epoch], train)
    return fitted
