"""Whether a detector holds on other questions: fitted on one data set, or on all others, it scores the rest.

`run` is each job's half, which saves activations. `across` is the step that spans the jobs, with no model.
"""

from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd
import torch
from torch import Tensor

from anchoring.detection import portable, validation
from anchoring.detection.saved import OF_QUESTIONS, PORTABLE, describe_job, save_detectors
from anchoring.detection.training import flatten
from anchoring.errors import UserError
from anchoring.job import StudyRequest
from anchoring.lm.engine import torch_settings
from anchoring.pipeline.probed import Findings, ProbedJob
from anchoring.probes.tuning import Linear, Parameters, platt
from anchoring.store.groups import JobGroup, Parts
from anchoring.store.jobs import refits_part
from anchoring.studies.transfer import OTHERS
from anchoring.studies.transfer.pooling import (
    SavedSet,
    best_layer,
    examples_table,
    fit_pooled,
    save_for_pooling,
    saved_halves,
)


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    probed, left_out = probed.first(request.options.limit)
    if probed.half is not None:
        return Findings(examples_table(probed))
    details = save_for_pooling(probed, request.name, request.options.layers)
    card = describe_job(request.config, probed.folder, probed.examples)
    return Findings(examples_table(probed), left_out, details | {"card": card})


def across(group: JobGroup) -> dict[str, Parts]:
    """The comparison on all the examples, and again on each half-sample that every job has."""
    torch_settings.apply()
    whole = _Comparison([SavedSet(member) for member in group.members])
    shared = set.intersection(*(set(saved_halves(member)) for member in group.members))
    halves = {half: _Comparison([SavedSet(one, half) for one in group.members]) for half in sorted(shared)}
    _save(group, whole, halves)
    parts, by_half = whole.tables(), {half: one.tables() for half, one in halves.items()}
    for job, own in parts.items():
        for part in list(own) if halves else ():
            refitted = (tables[job][part].assign(half=half) for half, tables in by_half.items())
            own[refits_part(part)] = pd.concat(refitted)
    return dict(parts)


class _Comparison:
    """The fits that score each set: on each other data set, and on all the others."""

    def __init__(self, sets: list[SavedSet]) -> None:
        # Of several jobs on one data set, the largest is fitted on, and all are scored.
        self.largest = {one.label: one for one in sorted(sets, key=lambda one: one.job_size)}
        if OTHERS in self.largest:
            raise UserError(
                f"transfer.csv uses {OTHERS!r} for all other data sets: choose another dataset.name."
            )
        every = tuple(sorted(self.largest))
        trainings = {}
        for one in sets:
            others = tuple(label for label in every if label != one.label)
            trainings[one] = {label: (label,) for label in others} | {OTHERS: others}
        wanted = dict.fromkeys([every, *(labels for own in trainings.values() for labels in own.values())])
        fits = {labels: _Fit([self.largest[label] for label in labels]) for labels in wanted}
        for layer in sets[0].details["layers"]:  # one layer's activations are in memory at a time
            activations = {one: one.activations(layer) for one in sets}
            for fit in fits.values():
                fit.add(layer, activations)
        self.on_all = fits[every]
        self.fits = {
            one: {train: fits[labels] for train, labels in own.items()} for one, own in trainings.items()
        }

    def tables(self) -> dict[str, dict[str, pd.DataFrame]]:
        return {one.member.name: _tables(one, fits) for one, fits in self.fits.items()}

    def unseen(self, detector: str) -> pd.DataFrame:
        """Each data set's scores from the fit on all the others. A `new` question is in none of them."""
        frames = []
        for number, one in enumerate(self.largest.values()):
            fit = self.fits[one][OTHERS]
            columns = {"score": fit.scores(one)[detector].numpy(), "correct": one.labels.numpy()}
            rows = pd.DataFrame(columns | {"question": one.questions, "dataset": number})
            frames.append(rows.assign(new=fit.is_new(one).numpy()))
        return pd.concat(frames, ignore_index=True)


@dataclass
class _Fit:
    """The probes that are fitted on some data sets, and their logits on every set, by layer."""

    sets: list[SavedSet]
    probes: dict[int, Linear] = field(default_factory=dict)
    logits: dict[tuple[SavedSet, int], Tensor] = field(default_factory=dict)

    def add(self, layer: int, activations: dict[SavedSet, Tensor]) -> None:
        probe = self.probes[layer] = fit_pooled(self.sets, [activations[one] for one in self.sets], layer)
        self.logits |= {(one, layer): probe.logits(values) for one, values in activations.items()}

    @cached_property
    def portable(self) -> Parameters:
        layers = portable.layers_to_average(list(self.probes), self.sets[0].details["depth"])
        logits = [torch.cat([self.logits[one, layer] for one in self.sets]) for layer in layers]
        lowest = torch.cat([one.lowest for one in self.sets])
        return portable.assemble({layer: self.probes[layer] for layer in layers}, logits, lowest)

    def scores(self, scored: SavedSet) -> dict[str, Tensor]:
        logits = [self.logits[scored, layer] for layer in self.portable["layers"].tolist()]
        return {
            "probe": self.logits[scored, best_layer(self.sets)],
            "logits_min": scored.lowest.double(),
            PORTABLE: portable.combine(self.portable, logits, scored.lowest),
        }

    def is_new(self, scored: SavedSet) -> Tensor:
        """For each of the scored set's examples, whether no training set has its question."""
        return ~torch.tensor(scored.questions.isin(pd.concat(one.seen for one in self.sets)).tolist())


def _tables(scored: SavedSet, fits: dict[str, _Fit]) -> dict[str, pd.DataFrame]:
    scores, layers, trainings = [], [], []
    for train, fit in fits.items():
        new = fit.is_new(scored)
        rows = pd.DataFrame({"id": scored.ids[new.numpy()], "train": train})
        scores += [
            rows.assign(detector=name, score=one[new].numpy()) for name, one in fit.scores(scored).items()
        ]
        layers += [rows.assign(layer=k, score=fit.logits[scored, k][new].float().numpy()) for k in fit.probes]
        trainings.append(
            {
                "train": train,
                "trained_on": " + ".join(one.label for one in fit.sets),
                "n_train": sum(len(one.ids) for one in fit.sets),
                "layer": best_layer(fit.sets),
                "shared": int((~new).sum()),
            }
        )
    return {"scores": pd.concat(scores), "layers": pd.concat(layers), "trainings": pd.DataFrame(trainings)}


def _save(group: JobGroup, whole: _Comparison, halves: dict[int, _Comparison]) -> None:
    """Save the detectors that are fitted on every set. The probe gives a new answer's pathway.

    They are for new kinds of question, so they are calibrated and validated on each set's scores from the
    fit without it.
    """
    fit = whole.on_all
    layer = best_layer(fit.sets)
    probe = flatten({"probe": fit.probes[layer]})
    detectors = {PORTABLE: fit.portable, "probe": probe | {"layer": torch.tensor(layer)}}
    grader, summaries = fit.sets[0].member.folder.read_facts()["settings"]["grader"], {}
    for name, parameters in detectors.items():
        rows = whole.unseen(name)
        scores, labels, datasets, new = (
            torch.tensor(rows[key].to_numpy()) for key in ("score", "correct", "dataset", "new")
        )
        slope, intercept = parameters["calibration"] = platt(scores, labels)
        p_correct, rows = (slope * scores + intercept).sigmoid(), rows.query("new")
        parameters |= validation.held_out_answers(
            p_correct[new], labels[new], list(rows["question"]), datasets[new]
        )
        refitted = {half: one.unseen(name).query("new") for half, one in halves.items()}
        summaries[name] = validation.summarise(rows, refitted, [one.label for one in fit.sets], grader)
    cards = [one.details["card"] for one in fit.sets]
    description = cards[0] | {key: any(card[key] for card in cards) for key in OF_QUESTIONS}
    description |= {"jobs": [one.member.name for one in fit.sets]}
    save_detectors(group.path, detectors, description, summaries)
