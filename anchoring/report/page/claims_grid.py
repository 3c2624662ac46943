"""`claims.csv` as one grid: a row for each claim and a column for each job."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pandas as pd

from anchoring.report.claims.verdicts import NOT_APPLICABLE, NOT_RUN, NOT_SUPPORTED, SUPPORTED, TOO_FEW
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import JOB, Tables

SIGNS = {SUPPORTED: "✓", NOT_SUPPORTED: "✗", TOO_FEW: "?", NOT_APPLICABLE: "–", NOT_RUN: "·"}
_MOST_LEVEL_HEADINGS = 12


@dataclass(frozen=True)
class ClaimRow:
    claim: str
    cells: list[list[dict[Any, Any]]]
    """For each job, its rows of `claims.csv` with a `title`. A job can have several results of one study."""
    supported: int
    judged: int
    """How many results are supported, not supported, or have too few examples."""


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
    rows, not_run = [], []
    for claim, own in claims.groupby("claim", sort=False):
        verdicts = own["verdict"]
        if verdicts.eq(NOT_RUN).all():
            not_run.append((str(claim), "; ".join(own["reason"].unique())))
            continue
        cells: dict[str, list[dict[Any, Any]]] = {job: [] for job in tables.jobs}
        for row in own.to_dict("records"):
            cells[row["job"]].append(row | {"title": _title(tables, row["job"], row["result"])})
        judged = verdicts.isin([SUPPORTED, NOT_SUPPORTED, TOO_FEW]).sum()
        rows.append(ClaimRow(str(claim), list(cells.values()), verdicts.eq(SUPPORTED).sum(), judged))
    settings = [job.settings for job in tables.jobs.values()]
    models = [(model, len(list(own))) for model, own in groupby(one["model"] for one in settings)]
    others = [key for key in tables.keys(JOB) if key not in ("model", "dataset")]
    jobs = [
        f"{one['dataset']} {facets.describe({k: one.get(k) for k in others})}".strip() for one in settings
    ]
    return ClaimsGrid(models, jobs, rows, not_run)


def _title(tables: Tables, job: str, result: str) -> str:
    """The job, and the settings that tell this result from the study's others."""
    entry = tables.entries[job, result]
    keys = [key for key in tables.keys(entry.kind) if key not in tables.keys(JOB)]
    own = facets.describe({key: entry.settings.get(key) for key in keys})
    return ", ".join(filter(None, [tables.title(tables.jobs[job]), own]))
