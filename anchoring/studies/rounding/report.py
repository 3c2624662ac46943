"""Rounding's section: how far the job's precision moves ΔP, beside the size of ΔP itself."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from anchoring.report.section import Section
from anchoring.report.sentences import NOTABLE, Sentence, lines, spread, where
from anchoring.report.stats import intervals
from anchoring.report.stats.change import delta_p, flipped
from anchoring.report.stats.intervals import Estimate
from anchoring.report.tables import saved_job
from anchoring.report.tables.catalogue import IDS, Tables
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result

LABELS = {
    "float32_verdicts": "Verdicts that differ in float32 (%)",
    "float32_pathways": "Pathways that differ in float32 (%)",
    "float32_effect": "Size of ΔP in float32",
    "float32_error": "Size of ΔP's rounding error",
    "float32_bias": "Rounding error of the mean ΔP",
    "float32_late_effect": "Size of ΔP in float32, late cut",
    "float32_late_error": "Size of ΔP's rounding error, late cut",
    "float32_late_bias": "Rounding error of the mean ΔP, late cut",
}
_COLUMNS = (
    *("p_clean", "p_cut", "p_late_clean", "p_late"),
    *("p_clean_float32", "p_cut_float32", "p_late_float32"),
)


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    return {"rounding": measures(job, study)}


def measures(job: SavedJob, study: Result, part: str = "") -> pd.DataFrame:
    """A row for each of `LABELS`: its `measure`, `n`, and `value` with an interval."""
    rows = saved_job.read(job, study, *_COLUMNS, part=part)
    best, late = rows[rows["is_best"]], rows[rows["is_late"]]
    exact_pathway = flipped(best["p_clean_float32"], best["p_cut_float32"])
    estimates = [
        intervals.percent("value", flipped(best["p_clean"], best["p_clean_float32"])),
        intervals.percent("value", flipped(best["p_clean"], best["p_cut"]) != exact_pathway),
        *_changes(best, "p_clean", "p_cut"),
        *_changes(late, "p_late_clean", "p_late"),
    ]
    return pd.DataFrame(
        [{"measure": name, "n": len(best)} | value for name, value in zip(LABELS, estimates, strict=True)]
    )


def _changes(rows: pd.DataFrame, clean: str, cut: str) -> Iterator[Estimate]:
    """In points: the mean size of ΔP in float32, the mean size of its error, and the error of its mean.

    An example's layers are averaged first, since they are not independent.
    """
    exact = delta_p(rows["p_clean_float32"], rows[f"{cut}_float32"])
    error = delta_p(rows[clean], rows[cut]) - exact
    for values, least in ((abs(exact), 0), (abs(error), 0), (error, -np.inf)):
        found = intervals.mean("value", pd.Series(values, rows.index).groupby(level=0).mean())
        yield {column: np.maximum(value, least) for column, value in found.items()}


def doubts(tables: Tables) -> Iterator[Sentence]:
    """The late cut stands for small effects, so it counts only in jobs that cut some layers or heads."""
    if "rounding" not in tables:
        return
    values = tables.frames["rounding"].pivot(index=IDS, columns="measure", values="value").reset_index()
    with_partial_cuts = {
        entry.job
        for entry in tables.entries.values()
        if entry.settings.get("layers", "all") != "all" or entry.settings.get("knockout.heads")
    }
    for prefix, cut, jobs in (
        ("float32", "the question's cut", set(values["job"])),
        ("float32_late", "a cut of the late layers", with_partial_cuts),
    ):
        rows = values.assign(error=values[f"{prefix}_error"], effect=values[f"{prefix}_effect"])
        large = rows[rows["job"].isin(jobs) & (100 * rows["error"] > NOTABLE * rows["effect"])]
        if large.empty:
            continue
        each = [f"error {row.error:.2f}, effect {row.effect:.2f}" for row in large.itertuples()]
        yield Sentence(
            f"Rounding is large beside the effect of {cut}{where(large, rows, tables)}: it moves an "
            f"example's ΔP by {spread(large, 'error', decimals=1)} points, where the size of ΔP is "
            f"{spread(large, 'effect', decimals=1)}. Run again with model.dtype=float32.",
            lines(large, each, tables) if len(large) > 1 else [],
        )


SECTION = Section(
    title="Rounding",
    text=(
        "The model ran in 16 bits, so some examples ran again in float32, with the same answers and probes. "
        "Trust only effects that are well above their rounding error."
    ),
    tables=("rounding",),
    tabulate=tabulate,
    shown={"rounding": "Sizes and errors are points of ΔP; the others are percentages of n."},
    labels={"measure": LABELS},
    doubts=doubts,
)
