"""Behaviour's section: what a cut does to the model's own output, beside what it does to the probe."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from anchoring.report.plots.dots import DOTS_CAPTION, Dots
from anchoring.report.plots.lines import PERCENT
from anchoring.report.plots.view import View
from anchoring.report.section import Chart, Section
from anchoring.report.stats import aucs, intervals
from anchoring.report.stats.intervals import Estimate, unknown
from anchoring.report.tables import groups, saved_job
from anchoring.report.tables.saved_job import UNGROUPED, SavedJob
from anchoring.store.jobs import Result

_ANSWERS = {"right": "Right\nanswers", "wrong": "Wrong\nanswers"}
_HALVES = {"auc_moved": "Wrong answers that\nthe cut moves more", "auc_unmoved": "Those that it\nmoves less"}
_MEASURES = {
    "logprob_change": "Change in the answer's log-probability",
    "logit_change": "Change in the probe's logit",
    "response_changed": "Responses that change (%)",
    "answer_changed": "Answers that change (%)",
    "same_response": "Commonest response under the cut (%)",
    "accuracy_clean": "Accuracy, clean (%)",
    "accuracy_cut": "Accuracy under the cut (%)",
    "rank_correlation": "Rank correlation of the two changes",
    "auc_moved": "AUC on wrong answers that move more",
    "auc_unmoved": "AUC on wrong answers that move less",
}
_NO_GOLD = "there are no gold answers to grade a new response by"


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    rows = saved_job.read(job, study, "logprob_clean", "logprob_cut", "logit_clean", "logit_cut")
    rows["logprob_change"] = rows["logprob_cut"] - rows["logprob_clean"]
    rows["logit_change"] = rows["logit_cut"] - rows["logit_clean"]
    flips, correct = rows["flipped"].to_numpy(), rows["correct"].to_numpy()
    table = [
        {"pathway": pathway, "answers": answers} | row
        for pathway, in_pathway in ({UNGROUPED: np.ones_like(flips)} | groups.pathways(flips)).items()
        for answers, graded in groups.answers(correct).items()
        for row in _measures(rows[in_pathway & graded])
    ]
    table += [{"pathway": UNGROUPED, "answers": "all"} | row for row in _probe_by_half(rows)]
    frame = pd.DataFrame(table).assign(left_out=saved_job.left_out(study))
    overall = frame[frame["pathway"] == UNGROUPED].drop(columns="pathway")
    return {"behaviour": frame, "behaviour_overall": overall}


def _row(measure: str, n: int, value: Estimate, reason: str = "") -> dict[str, Any]:
    if not reason and np.isnan(value["value"]):
        reason = "too few examples, or no variation among them"
    return {"measure": measure, "n": n} | value | {"reason": reason}


def _measures(rows: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for name in ("logprob_change", "logit_change"):
        yield _row(name, len(rows), intervals.mean("value", rows[name]))
    for name in ("response_changed", "answer_changed"):
        yield _row(name, len(rows), intervals.percent("value", rows[name]))
    # A cut can leave the model with one response for every question, such as its worked example's.
    same = rows["response_cut"].isin(rows["response_cut"].mode()[:1])
    yield _row("same_response", len(rows), intervals.percent("value", same))
    for name in ("clean", "cut"):
        grades = rows[f"correct_{name}"].dropna()
        reason = _NO_GOLD if len(rows) and grades.empty else ""
        yield _row(f"accuracy_{name}", len(grades), intervals.percent("value", grades), reason)
    correlation = intervals.rank_correlation("value", rows["logprob_change"], rows["logit_change"])
    yield _row("rank_correlation", len(rows), correlation)


def _probe_by_half(rows: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """The clean probe's AUC for all right answers against each half of the wrong ones."""
    size, correct = rows["logprob_change"].abs(), rows["correct"]
    moved = size > size[~correct].median()
    for name, half in zip(_HALVES, (moved, ~moved), strict=True):
        own = rows[correct | half]
        value = aucs.auc("value", own["logit_clean"], own["correct"]) if len(own) else unknown("value")
        yield _row(name, len(own), value)


def draw(view: View) -> Figure:
    dots = Dots(view, "behaviour", ["answers", "pathway", "measure"], _ANSWERS)
    frame = dots.frame
    return dots.figure(
        [
            dots.row("value", label, frame[frame["measure"] == measure], **options)
            for measure, label, options in (
                ("logprob_change", "Change in the answer's\nlog-probability", {"line": 0}),
                ("answer_changed", "Answers that\nchange (%)", {"limits": PERCENT}),
                ("accuracy_cut", "Accuracy under\nthe cut (%)", {"limits": PERCENT}),
            )
        ]
    )


def draw_auc(view: View) -> Figure:
    dots = Dots(view, "behaviour_overall", ["measure", "answers"], _HALVES)
    halves = dots.frame[dots.frame["measure"].isin(list(_HALVES))]
    return dots.figure([dots.row("value", "Probe AUC", halves, line=50)])


SECTION = Section(
    title="Behaviour",
    text=(
        "Does the cut change the model, or only the probe? Under each cut, the answer's log-probability is "
        "measured again, and the model answers again."
    ),
    tables=("behaviour", "behaviour_overall"),
    tabulate=tabulate,
    charts=(
        Chart(
            "behaviour",
            f"The model's output under the cut, by reference pathway. {DOTS_CAPTION}",
            "behaviour",
            draw,
        ),
        Chart(
            "behaviour_auc",
            "How well the probe tells right answers from each half of the wrong ones, split by how far the "
            f"cut moves their log-probability. {DOTS_CAPTION}",
            "behaviour_overall",
            draw_auc,
        ),
    ),
    shown={
        "behaviour_overall": "Both pathways together; behaviour.csv has each. Log-probabilities are in "
        "nats. The rank correlation is Spearman's, of the changes in the log-probability and in the logit."
    },
    labels={"measure": _MEASURES},
)
