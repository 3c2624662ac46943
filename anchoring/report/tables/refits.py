"""Intervals that include the fit of the probes.

An interval over examples holds the probes, their strength and their layer fixed, and is several times too
narrow for where another run would centre. So each result is tabulated again on pairs of complementary
half-samples, each with probes of its own. The halves of a pair are independent, and each has about twice the
variance of the whole run. A quarter of their squared difference therefore estimates the whole run's variance.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from anchoring.errors import NotApplicable
from anchoring.report.stats.intervals import FIXED, INTERVALS, POINTS_ONLY, REFITTED, Z, estimates_in
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result, refits_part

Frames = Mapping[str, pd.DataFrame]

_MORE_FOR_THE_FIT = 2 / 3
"""A probe on half of the examples is more strongly regularised, so a cut moves it less, and the variance that
comes from its fit is less than twice the whole run's. Without this allowance, intervals for ΔP held 86% to
89% in simulation. An AUC gets none, since it does not depend on the size of the logits."""

_NOTES = ("reason", "warning", INTERVALS)
"""Columns of text that describe a row's values, and do not say which row it is."""


def with_intervals(
    tabulate: Callable[[SavedJob, Result], Frames], job: SavedJob, result: Result, tables: Frames
) -> dict[str, pd.DataFrame]:
    """`tables`, which `tabulate` made, with wider intervals and a column that says what they include.

    Rows that `tabulate` has itself marked as `FIXED` keep their intervals.
    """
    halves = _tabulate_halves(tabulate, job, result)
    pairs = [(halves[half], halves[half + 1]) for half in halves if half % 2 == 0 and half + 1 in halves]
    return {
        name: widen(table, [(a[name], b[name]) for a, b in pairs if name in a and name in b])
        for name, table in tables.items()
    }


def widen(table: pd.DataFrame, pairs: list[tuple[pd.DataFrame, pd.DataFrame]]) -> pd.DataFrame:
    """Each interval becomes Student's, from the pairs of halves that have the estimate, if that is wider.

    An estimate that no pair has, because its group is too rare, gets no interval.
    """
    if not (names := estimates_in(table)):
        return table
    refitted = np.full(len(table), bool(pairs))
    if INTERVALS in table:
        refitted &= table[INTERVALS].ne(FIXED).to_numpy()
    table = table.assign(**{INTERVALS: np.where(refitted, REFITTED, FIXED)})
    if not pairs:
        return table
    differences = np.array([_values(a, table, names) - _values(b, table, names) for a, b in pairs])
    count = np.isfinite(differences).sum(axis=0)
    with np.errstate(invalid="ignore"):
        variances = np.square(differences).sum(axis=0, where=np.isfinite(differences)) / count / 4
    for name, variance, multiplier in zip(names, variances.T, special.stdtrit(count, 0.975).T, strict=True):
        of_examples = ((table[f"{name}_high"] - table[f"{name}_low"]).to_numpy(float) / (2 * Z)) ** 2
        allowance = np.where(_is_auc(table, name), 0, _MORE_FOR_THE_FIT)
        margin = multiplier * np.sqrt(variance + allowance * (variance - of_examples).clip(min=0))
        centre = table[name].to_numpy(float)
        for end, wider, edge in (
            ("_low", np.minimum, centre - margin),
            ("_high", np.maximum, centre + margin),
        ):
            own = table[name + end].to_numpy(float)
            table[name + end] = np.where(refitted, wider(own, edge), own)
    return table


def _is_auc(table: pd.DataFrame, name: str) -> list[bool]:
    """For each row. A table names an estimate in its heading, or in the column `measure`."""
    return ["auc" in f"{name}_{measure}".split("_") for measure in table.get("measure", [""] * len(table))]


def _values(half: pd.DataFrame, table: pd.DataFrame, names: list[str]) -> np.ndarray:
    """Rows × names: a half's estimates for the rows of `table`, and NaN where it has none."""
    keys = [c for c in table if c == "layer" or (pd.api.types.is_string_dtype(table[c]) and c not in _NOTES)]

    def labels(frame: pd.DataFrame) -> list[tuple[object, ...]]:
        """A row's keys, and how many rows with the same keys come before it."""
        seen: Counter[tuple[object, ...]] = Counter()
        found = []
        for row in map(tuple, frame.reindex(columns=keys).to_numpy()):
            found.append((*row, seen[row]))
            seen[row] += 1
        return found

    place = {label: at for at, label in enumerate(labels(half))}
    values = np.vstack([half.reindex(columns=names).to_numpy(float), np.full(len(names), np.nan)])
    return values[[place.get(label, -1) for label in labels(table)]]


def _tabulate_halves(
    tabulate: Callable[[SavedJob, Result], Frames], job: SavedJob, result: Result
) -> dict[int, Frames]:
    found, token = {}, POINTS_ONLY.set(True)
    try:
        for half, views in half_views(job, result).items():
            with suppress(NotApplicable):
                found[half] = tabulate(*views)
    finally:
        POINTS_ONLY.reset(token)
    return found


def half_views(job: SavedJob, result: Result) -> dict[int, tuple[SavedJob, Result]]:
    """The job and the result as each half-sample has them. Halves 0 and 1 are a pair, then 2 and 3."""
    if refits_part() not in result.note["parts"] or not job.modes:
        return {}
    reference = job.cut(mode=job.modes[0])
    assert reference is not None
    folds = job.refit_rows(reference, "folds")
    halves = sorted(job.refit_rows(result).keys() & folds.keys())
    views = [_HalfJob(job, half, folds[half].set_index("id")) for half in halves]
    return {view.half: (view, view.view_of(result)) for view in views}


class _HalfJob(SavedJob):
    """A half-sample as if it were a job of its own."""

    def __init__(self, whole: SavedJob, half: int, folds: pd.DataFrame) -> None:
        super().__init__(whole.folder)
        self.whole, self.half, self.facts = whole, half, whole.facts
        self.examples = whole.examples.loc[folds.index].assign(fold=folds["fold"])
        self.best_layers = folds.groupby("fold")["best_layer"].first()
        self.cuts = list(map(self.view_of, whole.cuts))

    @cached_property
    def studies(self) -> list[Result]:
        return list(map(self.view_of, self.whole.studies))

    def view_of(self, result: Result) -> Result:
        view = _HalfResult(result.folder, result.name, result, self)
        vars(view)["note"] = result.note  # fills the cached property
        return view


@dataclass(frozen=True)
class _HalfResult(Result):
    whole: Result
    job: _HalfJob

    def read(self, part: str = "", columns: list[str] | None = None) -> pd.DataFrame:
        """The half's rows: under its own probes, or else as the whole job saved them."""
        rows = self.job.whole.refit_rows(self.whole, part).get(self.job.half)
        if rows is None:
            rows = self.whole.read(part)
            if "id" not in rows:  # a summary of the whole job cannot be halved
                raise NotApplicable("this half-sample has no such rows")
            rows = rows[rows["id"].isin(self.job.examples.index)]
        return (rows if columns is None else rows[columns]).reset_index(drop=True)
