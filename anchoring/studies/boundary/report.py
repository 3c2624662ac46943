"""The knowledge boundary's section: each pathway's accuracy, abstention and popularity."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from anchoring.report.checks import gap_overall, gap_within_verdict, knowledge_claims
from anchoring.report.plots.lines import PERCENT, LayerPlot
from anchoring.report.plots.panels import Panel, PanelRow, note, select
from anchoring.report.plots.view import View
from anchoring.report.section import Chart, Check, Claim, Curve, Find, Section
from anchoring.report.stats import intervals
from anchoring.report.stats.change import flipped
from anchoring.report.tables import groups, saved_job
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    rows = saved_job.read(job, study, "abstained")
    scores = job.scores(mode=saved_job.mode_of(study)).only(rows.index)
    rows = rows.loc[scores.ids].astype({"abstained": bool})
    popularity = groups.popularity_percentile(rows).to_numpy()[:, None]
    curves = {
        pathway: {"n": group.sum(0)}
        | intervals.percent("accuracy", rows[["correct"]], group)
        | intervals.percent("abstained", rows[["abstained"]], group)
        | {"n_popularity": (group & np.isfinite(popularity)).sum(0)}
        | intervals.mean("popularity", popularity, group & np.isfinite(popularity))
        | {"left_out": saved_job.left_out(study)}
        for pathway, group in groups.pathways(flipped(scores.p_clean, scores.p_cut)).items()
    }
    compared = [*groups.knowledge_gaps(rows), groups.gaps("abstained", rows["abstained"], rows)]
    return {"boundary": groups.by_layer(curves), "boundary_gaps": pd.concat(compared)}


def draw(view: View) -> Figure:
    lines = LayerPlot(view, "boundary")
    has_popularity = lines.frame.groupby("dataset")["n_popularity"].transform("sum") > 0

    def popularity(axes: Axes, panel: Panel) -> None:
        lines.draw(axes, panel, lines.frame[has_popularity], "popularity")
        if len(without := select(lines.frame[~has_popularity], panel)["dataset"].unique()):
            note(axes, f"No popularity: {', '.join(without)}")

    rows = [
        lines.row("accuracy", "Answer accuracy (%)", limits=view.plot.accuracy_range or PERCENT),
        lines.row("abstained", "“I don't know” (%)", limits=PERCENT),
        PanelRow("Popularity\n(mean percentile)", popularity, limits=PERCENT),
    ]
    return lines.figure(rows if has_popularity.any() else rows[:2])


def _abstains_less(gap: Callable[..., list[Check]], find: Find) -> list[Check]:
    """A model that hardly ever abstains can show no gap, so it is no evidence against one."""
    row = find("boundary_gaps", measure="abstained", clean_verdict=groups.ALL)
    count = (row["q"] * row["n_q"] + row["a"] * row["n_a"]) / 100
    if count < intervals.MIN_GROUP:
        return [Check(f"Abstentions: {count:.0f}", None, f"fewer than {intervals.MIN_GROUP} abstentions")]
    return gap("boundary_gaps", "abstained", "Abstentions", -1, find)


SECTION = Section(
    title="Knowledge boundary",
    text=(
        "Are Q-Anchored examples those that the model knows? Each question is asked again with leave to say "
        "“I don't know”. Popularity, where the data has it, is a percentile among the study's examples."
    ),
    tables=("boundary", "boundary_gaps"),
    tabulate=tabulate,
    charts=(Chart("boundary", "Examples are grouped by their pathway at each layer.", "boundary", draw),),
    shown={"boundary_gaps": groups.CAPTION},
    curves=(Curve("boundary", "accuracy"), Curve("boundary", "abstained")),
    claims=(
        *knowledge_claims("boundary_gaps"),
        Claim(
            "The model abstains less on Q-Anchored",
            partial(_abstains_less, gap_within_verdict),
            as_stated=partial(_abstains_less, gap_overall),
        ),
    ),
    headers={"abstained": "“I don't know” (%)"},
    ranges=dict.fromkeys(("accuracy", "abstained", "popularity", "q", "a"), intervals.PERCENT),
)
