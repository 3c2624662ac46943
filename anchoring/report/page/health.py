"""`health.csv` as the page shows it: a row for each job, and its warnings in words."""

import math
from typing import Any

from anchoring.report.tables.catalogue import Tables
from anchoring.store.health import MEASURES, shorten, warning


def health_table(tables: Tables) -> dict[str, Any] | None:
    """None for an export that was made before jobs reported their health."""
    cells: dict[str, list[str]] = {}
    for row in _rows(tables):
        cells.setdefault(row["job"], [tables.title(tables.jobs[row["job"]])]).append(_cell(row))
    columns = ["job", *(measure.title for measure in MEASURES.values())]
    return {"columns": columns, "rows": list(cells.values())} if cells else None


def health_warnings(tables: Tables) -> list[str]:
    return [
        f"{tables.title(tables.jobs[row['job']])}: {warning(row)}" for row in _rows(tables) if row["warning"]
    ]


def _rows(tables: Tables) -> list[dict[Any, Any]]:
    return tables.frames["health"].to_dict("records") if "health" in tables else []


def _cell(row: dict[str, Any]) -> str:
    if math.isnan(row["share"]):
        return "–"
    response = f" “{shorten(row['label'])}”" if row["label"] else ""
    return f"{'⚠ ' if row['warning'] else ''}{row['share']:.1f}%{response}"
