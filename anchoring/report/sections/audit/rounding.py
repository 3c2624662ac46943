"""The error from running below float32, from the examples that the audit ran again in float32."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from anchoring.errors import NotApplicable
from anchoring.report.stats import intervals
from anchoring.report.stats.change import delta_p, flipped
from anchoring.report.stats.estimates import Estimate
from anchoring.report.tables import study_rows
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result

MEASURES = (
    *("float32_verdicts", "float32_pathways"),
    *("float32_effect", "float32_error", "float32_bias"),
    *("float32_late_effect", "float32_late_error", "float32_late_bias"),
)
_COLUMNS = (
    "p_clean",
    "p_cut",
    "p_late_clean",
    "p_late",
    "p_clean_float32",
    "p_cut_float32",
    "p_late_float32",
)


def measure(job: SavedJob, study: Result, name: str) -> list[tuple[str, int, Estimate]]:
    """Each of `MEASURES` with its number of examples and its estimate, in columns called `name`."""
    if "float32" not in study.note["parts"]:
        raise NotApplicable(study.note["details"].get("no_float32", "this audit was saved without it"))
    rows = study_rows.read(job, study, *_COLUMNS, part="float32")
    best, late = rows[rows["is_best"]], rows[rows["is_late"]]
    exact_pathway = flipped(best["p_clean_float32"], best["p_cut_float32"])
    estimates = [
        intervals.percent(name, flipped(best["p_clean"], best["p_clean_float32"])),
        intervals.percent(name, flipped(best["p_clean"], best["p_cut"]) != exact_pathway),
        *_changes(name, best, "p_clean", "p_cut"),
        *_changes(name, late, "p_late_clean", "p_late"),
    ]
    return [(measure, len(best), value) for measure, value in zip(MEASURES, estimates, strict=True)]


def _changes(name: str, rows: pd.DataFrame, clean: str, cut: str) -> Iterator[Estimate]:
    """In points: the mean size of ΔP in float32, the mean size of its error, and the error of its mean.

    An example's layers are averaged first, since they are not independent.
    """
    exact = delta_p(rows["p_clean_float32"], rows[f"{cut}_float32"])
    error = delta_p(rows[clean], rows[cut]) - exact
    for values, least in ((abs(exact), 0), (abs(error), 0), (error, -np.inf)):
        found = intervals.mean(name, pd.Series(values, rows.index).groupby(level=0).mean())
        yield {column: np.maximum(value, least) for column, value in found.items()}
