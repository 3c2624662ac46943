"""Tables as the report prints them: readers' words, and each estimate with its interval in one cell."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import Any

import pandas as pd

from anchoring.report import words
from anchoring.report.claims import (
    CONTRADICTED,
    INCONCLUSIVE,
    NOT_APPLICABLE,
    NOT_RUN,
    SUPPORTED,
    by_experiment,
    by_probe,
)
from anchoring.report.sentences import estimate, minus
from anchoring.report.stats.intervals import FIXED, INTERVALS, estimates_in
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import IDS, JOB, Tables
from anchoring.store.health import MEASURES, shorten

_LONG_TEXT = 40


@dataclass(frozen=True)
class Grid:
    columns: list[str]
    rows: list[list[str]]
    numeric: Collection[int] = ()
    """The columns to align on the right."""
    names: int = 1
    """How many of the first columns name a row. They stay in view when the table scrolls."""

    def classes(self, column: int, text: str) -> str:
        """The CSS classes of a cell."""
        kind = "number" if column in self.numeric else "long" if len(text) > _LONG_TEXT else ""
        return f"{kind} name".strip() if column < self.names else kind


def readable(
    table: pd.DataFrame, name: str = "", hidden: Collection[str] = (), settings: Collection[str] = ()
) -> Grid:
    """The table called `name`, without the `hidden` columns and without those that are empty.

    A row is named by its first columns: its `settings`, and any text before the first measurement.
    """
    estimates = estimates_in(table)
    if INTERVALS in table and not table[INTERVALS].eq(FIXED).any():
        table = table.drop(columns=INTERVALS)
    skipped = {*IDS, *hidden, *(f"{column}_{end}" for column in estimates for end in ("low", "high"))}
    labels = {column: words.labels(column, name) for column in table.select_dtypes(["object", "string"])}
    rows = table.replace({column: own for column, own in labels.items() if own}).to_dict("records")
    cells = {
        column: [
            minus(estimate(row | {INTERVALS: ""}, column)) if column in estimates else _cell(row[column])
            for row in rows
        ]
        for column in table
        if column not in skipped
    }
    cells = {column: own for column, own in cells.items() if any(own)}
    numeric = [column for column in cells if pd.api.types.is_numeric_dtype(table[column])]
    names = takewhile(lambda column: column not in numeric or column in (*settings, "layer"), cells)
    return Grid(
        [words.header(column, name) for column in cells],
        [list(row) for row in zip(*cells.values(), strict=True)],
        [at for at, column in enumerate(cells) if column in numeric],
        len(list(names)),
    )


def _cell(value: Any) -> str:
    if isinstance(value, float) and not pd.isna(value):
        return minus(f"{value:z.0f}" if value.is_integer() or abs(value) >= 1000 else f"{value:.3g}")
    return "" if pd.isna(value) is True else str(value)


SIGNS = {SUPPORTED: "✓", CONTRADICTED: "✗", INCONCLUSIVE: "?", NOT_APPLICABLE: "–", NOT_RUN: "·"}
_MOST_LEVEL_HEADINGS = 12


@dataclass(frozen=True)
class ClaimRow:
    claim: str
    cells: list[list[dict[Any, Any]]]
    """For each job, its rows of `claims.csv` with a `title`. A job can have several results of one study."""
    tallies: list[str]
    """For each kind of probe, how many results support it as stated and after our controls."""


@dataclass(frozen=True)
class ClaimsGrid:
    models: list[tuple[str, int]]
    """Each model, and how many columns it spans."""
    jobs: list[str]
    """Each column's heading: the data set, and any other setting that tells the job apart."""
    rows: list[ClaimRow]
    not_run: list[tuple[str, str]]
    """The claims that no job has a result for, each with its reasons. They get no row."""

    @property
    def crowded(self) -> bool:
        return len(self.jobs) > _MOST_LEVEL_HEADINGS


def claims_grid(claims: pd.DataFrame, tables: Tables) -> ClaimsGrid:
    rows, not_run, probes = [], [], by_probe(claims, tables)
    for claim, own in claims.groupby("claim", sort=False):
        if own[["as_stated", "verdict"]].eq(NOT_RUN).all(axis=None):
            not_run.append((str(claim), "; ".join(own["reason"].unique())))
            continue
        cells: dict[str, list[dict[Any, Any]]] = {job: [] for job in tables.jobs}
        for row in own.to_dict("records"):
            cells[row["job"]].append(row | {"title": _title(tables, row["job"], row["result"])})
        rows.append(ClaimRow(str(claim), list(cells.values()), list(_tallies(probes, str(claim)))))
    settings = [job.settings for job in tables.jobs.values()]
    models = [(model, len(list(own))) for model, own in groupby(one["model"] for one in settings)]
    others = [key for key in tables.keys(JOB) if key not in ("model", "dataset")]
    jobs = [
        f"{one['dataset']} {facets.describe({k: one.get(k) for k in others})}".strip() for one in settings
    ]
    return ClaimsGrid(models, jobs, rows, not_run)


def _tallies(probes: dict[str, pd.DataFrame], claim: str) -> Iterator[str]:
    """Of the results that have a verdict. Those that differ only in their seeds count as one."""
    for probe, rows in probes.items():
        merged = by_experiment(rows[rows["claim"] == claim])
        as_stated, supported = merged[["as_stated", "verdict"]].eq(SUPPORTED).sum()
        if judged := merged["verdict"].isin([SUPPORTED, CONTRADICTED, INCONCLUSIVE]).sum():
            yield f"{as_stated} and {supported} of {judged}" + (probe and f" ({probe})")


def _title(tables: Tables, job: str, result: str) -> str:
    """The job, and the settings that tell this result from the study's others."""
    entry = tables.entries[job, result]
    keys = [key for key in tables.keys(entry.kind) if key not in tables.keys(JOB)]
    own = facets.describe({key: entry.settings.get(key) for key in keys})
    return ", ".join(filter(None, [tables.title(tables.jobs[job]), own]))


def health_grid(tables: Tables) -> Grid:
    measured = [row for row in tables.frames["health"].to_dict("records") if row["measure"] in MEASURES]
    cells = {(row["job"], row["measure"]): _health_cell(row) for row in measured}
    jobs, measures = (list(dict.fromkeys(key[part] for key in cells)) for part in (0, 1))
    rows = [
        [tables.title(tables.jobs[job]), *(cells.get((job, name), "–") for name in measures)] for job in jobs
    ]
    return Grid(["Job", *(MEASURES[name].title for name in measures)], rows)


def _health_cell(row: dict[Any, Any]) -> str:
    if math.isnan(row["share"]):
        return "–"
    response = f" “{shorten(row['label'])}”" if row["label"] else ""
    return f"{'⚠ ' if row['warning'] else ''}{row['share']:.1f}%{response}"
