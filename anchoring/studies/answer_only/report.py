"""Answer only's section: each reference pathway's ΔP when the question is taken out of the prompt."""

import pandas as pd
from matplotlib.figure import Figure

from anchoring.report.checks import gap_claim
from anchoring.report.plots.lines import LayerPlot
from anchoring.report.plots.view import View
from anchoring.report.section import Chart, Curve, Section
from anchoring.report.stats import intervals
from anchoring.report.stats.change import delta_p
from anchoring.report.tables import groups, saved_job
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result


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
    return {"answer_only": groups.by_layer(curves), "answer_only_gaps": groups.gaps("delta_p", change, best)}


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
    shown={"answer_only_gaps": f"ΔP at each fold's best layer. {groups.CAPTION}"},
    curves=(Curve("answer_only", "delta_p"),),
    claims=(
        gap_claim("Removing the question moves Q-Anchored more", "answer_only_gaps", "delta_p", "ΔP", -1),
    ),
    ranges={"delta_p": (-100, 50)},
)
