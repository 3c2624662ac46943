"""Answer only's section: each reference pathway's ΔP when the question is taken out of the prompt."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from anchoring.report.checks import SMALLEST_GAP, beyond, gap_overall
from anchoring.report.plots.lines import LayerPlot
from anchoring.report.plots.view import View
from anchoring.report.section import Chart, Check, Claim, Curve, Find, Section
from anchoring.report.stats import intervals
from anchoring.report.stats.change import delta_p
from anchoring.report.tables import groups, saved_job
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result

_NEIGHBOURS = 4
"""Examples are matched in sets of this many, in the order of their clean logits."""


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    rows = saved_job.read(job, study, "layer", "p_clean", "p_alone")
    clean, alone = (rows.pivot(columns="layer", values=column) for column in ("p_clean", "p_alone"))
    best = rows[rows["layer"].to_numpy() == job.best_layer_of(rows)]
    curves = {
        pathway: {"n": group.sum()}
        | intervals.mean("delta_p", delta_p(clean, alone), group[:, None])
        | intervals.mean("delta_p_correct", 100 * (alone - clean), group[:, None])
        | {"left_out": saved_job.left_out(study)}
        for pathway, group in groups.pathways(best.loc[clean.index, "flipped"].to_numpy()).items()
    }
    change = pd.Series(delta_p(best["p_clean"], best["p_alone"]))
    gaps = groups.gaps("delta_p", change, best)
    within = gaps["clean_verdict"] == groups.WITHIN
    for column, value in intervals.mean("gap_matched", _matched_gaps(change, best)).items():
        gaps.loc[within, column] = value
    return {"answer_only": groups.by_layer(curves), "answer_only_gaps": gaps}


def _matched_gaps(change: pd.Series, examples: pd.DataFrame) -> np.ndarray:
    """Q − A in each set that has both pathways. A set shares a fold, a clean verdict and nearly a logit.

    Any change to the input shifts each fold's probe in a direction of its own, and flips the examples nearest
    to its boundary. So within one verdict the Q-Anchored move further here even if the probes read noise.
    """
    alike = [examples["fold"].to_numpy(), examples["p_clean"].to_numpy() > 0.5]
    places = examples.groupby(alike)["logit_clean"].rank(method="first").to_numpy() - 1
    means = change.groupby([*alike, places // _NEIGHBOURS, examples["flipped"].to_numpy()]).mean()
    q, a = means.unstack().reindex(columns=[True, False]).to_numpy().T
    return (q - a)[np.isfinite(q - a)]


def _overall(find: Find) -> list[Check]:
    return gap_overall("answer_only_gaps", "delta_p", "ΔP", -1, find)


def _after_matching(find: Find) -> list[Check]:
    row = find("answer_only_gaps", clean_verdict=groups.WITHIN)
    otherwise = "no gap is shown among examples that one probe is equally sure of"
    matched = beyond(
        "Matched on fold and clean logit", row, "gap_matched", otherwise, sign=-1, size=-SMALLEST_GAP
    )
    return [*_overall(find), matched]


def draw(view: View) -> Figure:
    lines, plot = LayerPlot(view, "answer_only"), view.plot
    column, name = plot.delta_column
    return lines.figure([lines.row(column, f"{name} (points)\nquestion removed", limits=plot.delta_range)])


SECTION = Section(
    title="Answer only",
    text="The answer is read again without its question. A verdict that rests on the answer should hold.",
    tables=("answer_only", "answer_only_gaps"),
    tabulate=tabulate,
    charts=(Chart("answer_only", "ΔP without the question, by reference pathway.", "answer_only", draw),),
    shown={
        "answer_only_gaps": f"ΔP at each fold's best layer. {groups.CAPTION} The matched gap compares "
        "examples of one fold with nearly the same clean logit."
    },
    curves=(Curve("answer_only", "delta_p"),),
    claims=(Claim("Removing the question moves Q-Anchored more", _after_matching, as_stated=_overall),),
    ranges={"delta_p": (-100, 50)},
)
