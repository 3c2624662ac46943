"""The knockout's section: each cut's ΔP and accuracy, by layer and pathway."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from anchoring.errors import UserError
from anchoring.report import latex
from anchoring.report.plots.view import View
from anchoring.report.section import Curve, OverSeeds, Section
from anchoring.report.stats import intervals
from anchoring.report.stats.change import delta_p, flipped
from anchoring.report.stats.intervals import MIN_GROUP, PERCENT
from anchoring.report.tables import groups
from anchoring.report.tables.saved_job import PATHWAYS, Q_ANCHORED, UNGROUPED, CutScores, SavedJob
from anchoring.store.jobs import Result
from anchoring.studies.knockout import control, figures, sentences


def tabulate(job: SavedJob, cut: Result) -> dict[str, pd.DataFrame]:
    """A cut of another anchor, or of some heads, is grouped by the cut of the question in every head."""
    scores = CutScores.read(cut)
    tables = _tables(job, cut, scores)
    if len(equal := _equal_cuts(job).intersection(scores.ids)):
        own = _tables(job, cut, scores.only(equal))
        curves = [own[table].assign(grouping=grouping) for grouping, table in figures.TABLES.items()]
        tables["curves_equal"] = pd.concat(curves)[["grouping", *own["curves"]]]
        tables["pathways_equal"] = own["pathways"]
    if cut.note["settings"]["anchor"] == "random":
        tables |= _control(job, cut, scores)
    return tables


def _control(job: SavedJob, cut: Result, random: CutScores) -> dict[str, pd.DataFrame]:
    """Against the question's cut in the same layers and heads."""
    wanted = cut.note["settings"] | {"anchor": "question"}
    for partner in job.cuts:
        if partner.note["settings"] == wanted and not partner.note["not_applicable"]:
            exact = CutScores.read(partner).only(random.ids)
            return control.tabulate(job, exact, random.only(exact.ids))
    return {}


def _equal_cuts(job: SavedJob) -> pd.Index:
    """The examples whose random cut took as many tokens as the exact one. All random cuts cut the same."""
    for cut in job.cuts:
        if cut.note["settings"]["anchor"] == "random" and not cut.note["not_applicable"]:
            with suppress(UserError):  # a damaged cut is reported as missing in its own turn
                rows = cut.read()
                return pd.Index(rows.loc[rows["n_cut"] == rows["n_exact"], "id"].unique())
    return pd.Index([])


def _tables(job: SavedJob, cut: Result, scores: CutScores) -> dict[str, pd.DataFrame]:
    settings = cut.note["settings"]
    where = {"mode": settings["knockout.mode"], "width": settings["layers.width"]}
    question = job.scores("question", settings["layers"], **where)
    scored = job.scored(settings["knockout.mode"])
    scores = scores.only(question.ids).only(scored.index)
    question, examples = question.only(scores.ids), scored.loc[scores.ids]
    correct, reference = examples["correct"].to_numpy(bool), examples["flipped"].to_numpy()

    def by_layer(members: dict[str, Any]) -> pd.DataFrame:
        estimate = partial(_estimates, scores.p_clean, scores.p_cut, correct[:, None])
        return groups.by_layer({name: estimate(group) for name, group in members.items()})

    best = job.at_best_layer(scores)
    says_right = best["p_clean"].to_numpy() > 0.5
    shift = scores.standardised_change[np.arange(len(best)), best["layer"]]
    summary = [
        {"pathway": name}
        | _estimates(best["p_clean"].to_numpy(), best["p_cut"].to_numpy(), correct, group)
        | {column: best.loc[group, column].mean() for column in ("n_cut", "n_exact")}
        | intervals.mean("delta_sd", np.where(says_right, shift, -shift), group)
        | {"n_says_right": (group & says_right).sum(), "left_out": len(scored) - len(best)}
        for name, group in (groups.pathways(reference) | {UNGROUPED: np.ones_like(reference)}).items()
    ]
    return {
        "curves": by_layer(groups.pathways(flipped(question.p_clean, question.p_cut))),
        "curves_reference": by_layer(groups.pathways(reference[:, None])),
        "curves_ungrouped": by_layer({UNGROUPED: True}),
        "pathways": pd.DataFrame(summary),
    }


def _estimates(p_clean: np.ndarray, p_cut: np.ndarray, correct: np.ndarray, group: Any) -> dict[str, Any]:
    group = np.broadcast_to(group, p_clean.shape)
    return {
        "n": group.sum(0),
        **intervals.percent("share", group),
        **intervals.mean("delta_p", delta_p(p_clean, p_cut), group),
        **intervals.percent("accuracy", correct, group),
        **intervals.mean("delta_p_correct", 100 * (p_cut - p_clean), group),
    }


def latex_table(view: View) -> latex.Table:
    plot = view.plot
    name = "pathways_equal" if plot.equal_cuts else "pathways"
    delta, symbol = plot.delta_column
    caption = (
        f"The two pathways, with each fold at its best layer. {symbol} is in points, and examples are "
        "grouped by whether cutting the exact question tokens in all layers flips the probe's verdict. "
        f"A dash marks a group of fewer than {MIN_GROUP}, or a cut that was not made."
    )
    if plot.equal_cuts:
        caption += " Only examples whose random cut took as many tokens as the exact one."
    if not view.has(name):
        return latex.Table("pathways", caption, "", [], [])
    table = latex.Table("pathways", caption + latex.method_note(view, name), "", [], [])
    keys = [key for key in view.facets(name) if key != "anchor"]
    frame = view.get(name, ["pathway"])
    cuts = latex.labels(frame, "anchor")
    for column, rows in latex.columns_of(view, frame, keys):
        own = {(row["anchor"], row["pathway"]): row for row in rows}
        if share := own.get(("question", Q_ANCHORED)):
            latex.put(table, ("", "Q-Anchored share (%)"), column, latex.estimate_cell(view, share, "share"))
            for pathway in PATHWAYS:
                accuracy = latex.estimate_cell(view, own["question", pathway], "accuracy")
                latex.put(table, ("", f"Accuracy, {pathway} (%)"), column, accuracy)
        for (anchor, pathway), row in own.items():
            heading = cuts[anchor][:1].upper() + cuts[anchor][1:]
            if pathway == UNGROUPED:
                latex.put(table, (heading, "Mean tokens cut"), column, latex.Cell(latex.number(row["n_cut"])))
            else:
                latex.put(
                    table, (heading, f"{symbol}, {pathway}"), column, latex.estimate_cell(view, row, delta)
                )
    return table


SECTION = Section(
    title="Attention knockout",
    text=(
        "An example is Q-Anchored at a layer if cutting attention to the question's exact tokens flips the "
        "probe's verdict there, and A-Anchored otherwise. Since the flip defines the groups, a ΔP gap "
        "between them is partly built in, and so is their gap to a random cut. The control compares the two "
        "cuts fairly: in pairs, on examples grouped by the probe's verdict before any cut."
    ),
    tables=(
        "control",
        "control_layers",
        "curves",
        "curves_reference",
        "curves_ungrouped",
        "curves_equal",
        "pathways",
        "pathways_equal",
    ),
    tabulate=tabulate,
    charts=figures.CHARTS,
    shown={
        "control": "ΔP under the exact and the random cut, and their paired difference, at each fold's best "
        "layer. SD are standard deviations of the clean logit. Equal cuts take as many tokens.",
        "pathways": "Each fold at its own best layer, by reference pathway. Token counts are means.",
        "pathways_seeds": "The same over several seeds: their mean, standard deviation, lowest and highest, "
        "and the span of all their intervals.",
    },
    curves=(
        *(Curve("control_layers", column, by="clean_verdict") for column in ("excess", "exact", "random")),
        Curve("curves", "delta_p"),
        Curve("curves", "accuracy", {"anchor": "question"}),
    ),
    findings=sentences.findings,
    doubts=sentences.doubts,
    latex={"pathways": latex_table},
    over_seeds={
        "control": OverSeeds(("clean_verdict",), ("exact", "random", "excess")),
        "curves": OverSeeds(("layer", "pathway"), ("delta_p", "share", "accuracy")),
        "pathways": OverSeeds(("pathway",), ("delta_p", "share", "accuracy")),
    },
    opening_charts=(("delta_p_paper",), ("control",), ("delta_p_seeds", "sweep", "delta_p")),
    summary=sentences.summary,
    ranges={"share": PERCENT, "accuracy": PERCENT}
    | dict.fromkeys(("delta_p", "exact", "random"), (-100, 50)),
    headers={
        "exact": "ΔP, exact cut",
        "random": "ΔP, random cut",
        "excess": "Exact − random",
        "exact_sd": "Exact (SD)",
        "random_sd": "Random (SD)",
        "excess_sd": "Exact − random (SD)",
        "n_equal": "Equal cuts",
        "excess_equal": "Exact − random, equal cuts",
        "delta_sd": "Change in the logit (SD)",
        "n_says_right": "Probe says right",
    },
)
