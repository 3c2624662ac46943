"""Robustness: its table, its sentence, and the figure and LaTeX table that a sweep shares with it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit

from anchoring.errors import NotApplicable
from anchoring.report.plots.view import View
from anchoring.report.section import Chart, Section
from anchoring.report.sentences import Sentence, lines, where
from anchoring.report.stats import aucs, intervals
from anchoring.report.stats.change import delta_p, flipped
from anchoring.report.stats.intervals import ENDS, INTERVALS, POINTS_ONLY
from anchoring.report.tables.catalogue import IDS, Tables
from anchoring.report.tables.refits import widen
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result
from anchoring.studies.robustness import OWN, forest
from anchoring.studies.robustness.forest import MEASURES, name_of

TABLE = "robustness"
_COUNTS = ["n", "labels_changed", "tokens_changed"]


def tabulate(job: SavedJob, result: Result) -> dict[str, pd.DataFrame]:
    """The half-samples' estimates come too, for `finish`. Each choice has halves of its own."""
    notes = pd.DataFrame(result.note["details"]["choices"])
    whole = notes[["choice", "value"]].merge(pd.DataFrame({"measure": list(MEASURES)}), how="cross")
    whole = whole.merge(_estimates(result.read()), how="left").merge(notes, how="left")
    token = POINTS_ONLY.set(True)
    try:
        halves = [_estimates(rows).assign(half=half) for half, rows in result.read("halves").groupby("half")]
    finally:
        POINTS_ONLY.reset(token)
    return {TABLE: pd.concat([whole.assign(half=-1), *halves], ignore_index=True)}


def _estimates(rows: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {"choice": choice, "value": value, "measure": measure} | estimate
        for (choice, value), own in rows.groupby(["choice", "value"], sort=False)
        for measure, estimate in _measures(own).items()
    )


def _measures(rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """As in `jobs.csv`, `pathways.csv` and `control.csv`."""
    clean, cut = expit(rows[["exact_clean", "exact_cut"]].to_numpy().T)
    flips, change = flipped(clean, cut), delta_p(clean, cut)
    random = 100 * (expit(rows["random_cut"]) - expit(rows["random_clean"])).to_numpy()
    found = {
        "auc": aucs.auc("estimate", rows["exact_clean"], rows["correct"]),
        "share": intervals.percent("estimate", flips),
        "delta_p_q": intervals.mean("estimate", change, flips),
        "delta_p_a": intervals.mean("estimate", change, ~flips),
        "excess": intervals.mean("estimate", change - random, clean > 0.5),
    }
    return {measure: {key: float(x) for key, x in one.items()} for measure, one in found.items()}


def finish(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Widen each choice's intervals by its own half-samples."""
    widened = []
    for _, rows in tables[TABLE].drop(columns=INTERVALS).groupby(["choice", "value"], sort=False):
        whole, *halves = (own.drop(columns="half") for _, own in rows.groupby("half"))
        widened.append(widen(whole, list(zip(halves[::2], halves[1::2], strict=True))))
    table = pd.concat(widened, ignore_index=True)
    least, most = np.array([MEASURES[measure].limits for measure in table["measure"]]).T
    for end in ENDS[1:]:
        table["estimate" + end] = table["estimate" + end].clip(least, most)
    table[_COUNTS] = table[_COUNTS].astype(int) if table["reason"].eq("").all() else table[_COUNTS]
    return {TABLE: table}


_FINDINGS = {
    "auc": ("the probe beats chance", lambda rows: rows["estimate_low"] > 50),
    "share": (
        "at least 5% of the examples take each pathway",
        lambda rows: (rows["estimate_low"] > 5) & (rows["estimate_high"] < 95),
    ),
    "delta_p_a": (
        "A-Anchored ΔP is within ±10",
        lambda rows: (rows["estimate_low"] > -10) & (rows["estimate_high"] < 10),
    ),
    "excess": ("the exact cut does more than a random one", lambda rows: rows["estimate_high"] < 0),
}
"""By measure: a finding, and the rows whose intervals show it. A flip makes Q-Anchored ΔP negative."""


def _tried(tables: Tables) -> pd.DataFrame:
    """The rows that could be run, each with whether it `shows` its measure's finding."""
    rows = tables.frames[TABLE]
    rows = rows[rows["reason"].fillna("").eq("")].assign(shows=False)
    for measure, (_, shows) in _FINDINGS.items():
        rows["shows"] |= rows["measure"].eq(measure) & shows(rows)
    return rows


def findings(tables: Tables) -> Iterator[str]:
    if TABLE not in tables or (rows := _tried(tables))["choice"].eq(OWN).all():
        return
    held = []
    for measure, (text, _) in _FINDINGS.items():
        own = rows[rows["measure"] == measure]
        if len(always := own[own.groupby(IDS)["shows"].transform("all")]):
            held.append(text + where(always, rows, tables))
    yield f"Under every choice that was tried, {'; '.join(held) or 'no finding is shown to hold'}."

    keys = [*IDS, "measure"]
    rows = rows.merge(rows.loc[rows["choice"] == OWN, [*keys, "estimate"]], on=keys, suffixes=("", "_own"))
    moves = (rows["estimate"] - rows["estimate_own"]).abs().groupby([rows.choice, rows.value, rows.measure])
    if (means := moves.mean()).max() > 0:
        choice, value, measure = means.idxmax()
        average = " on average" if len(rows[IDS].drop_duplicates()) > 1 else ""
        yield (
            f"The choice that moves them most is {name_of(choice, value)}: {MEASURES[measure].label} "
            f"changes by {means.max():.1f} points{average}."
        )


def doubts(tables: Tables) -> Iterator[Sentence]:
    """Each finding that a job shows as it was run, and not under some other choice."""
    if TABLE not in tables:
        return
    rows = _tried(tables)
    for measure, (text, _) in _FINDINGS.items():
        own = rows[rows["measure"] == measure]
        as_run = (own["shows"] & own["choice"].eq(OWN)).groupby([own["job"], own["result"]]).transform("any")
        if len(lost := own[as_run & ~own["shows"]]):
            names = list(map(name_of, lost["choice"], lost["value"]))
            yield Sentence(
                f"That {text} is no longer shown with {' or '.join(dict.fromkeys(names))}"
                f"{where(lost, rows, tables)}.",
                lines(lost, names, tables),
            )


def _sweep_figure(view: View) -> Figure:
    if (rows := forest.of_sweep(view)) is None:
        raise NotApplicable("these results do not differ in exactly one setting, seeds aside.")
    return forest.draw(view, rows)


SECTION = Section(
    title="Robustness",
    text=(
        "The main estimates under other choices, one at a time, with each fold at its best layer. Each row "
        "is the job that setting that key would give. The excess is the exact cut's ΔP less the random "
        "cut's, among the answers that the probe calls right."
    ),
    tables=(TABLE,),
    tabulate=tabulate,
    finish=finish,
    charts=(
        Chart(
            "robustness",
            "Each row changes one choice. Beside it is how many labels that changed, or how many examples "
            "are read at another token. The dotted lines are the job as it was run.",
            TABLE,
            lambda view: forest.draw(view, forest.of_study(view)),
        ),
        Chart(
            "sweep",
            "The main estimates for each value of the swept setting, with each fold at its best layer.",
            "pathways",
            _sweep_figure,
            wanted=lambda view: forest.of_sweep(view) is not None,
            splits=False,
        ),
    ),
    shown={TABLE: "Each choice's estimates. The counts compare its examples with the job's own."},
    latex={
        TABLE: lambda view: forest.latex_table(view, TABLE, forest.of_study(view)),
        "jobs": lambda view: forest.latex_table(view, "sweep", forest.of_sweep(view)),
    },
    findings=findings,
    doubts=doubts,
    headers={
        "choice": "Choice",
        "estimate": "Estimate",
        "labels_changed": "Labels changed",
        "tokens_changed": "Read tokens changed",
    },
    labels={"measure": {name: measure.label for name, measure in MEASURES.items()}},
)
