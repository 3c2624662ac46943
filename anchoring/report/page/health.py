"""`health.csv` as the page shows it: a row for each job, and its warnings in words."""

import math
from typing import Any

from anchoring.report.tables.catalogue import Tables
from anchoring.store.health import MEASURES, shorten, warning


def health_table(tables: Tables) -> dict[str, Any] | None:
    """None for an export that was made before jobs reported their health."""
    cells = {(row["job"], row["measure"]): _cell(row) for row in _rows(tables) if row["measure"] in MEASURES}
    jobs, measures = (list(dict.fromkeys(key[part] for key in cells)) for part in (0, 1))
    rows = [
        [tables.title(tables.jobs[job]), *(cells.get((job, name), "–") for name in measures)] for job in jobs
    ]
    return {"columns": ["job", *(MEASURES[name].title for name in measures)], "rows": rows} if rows else None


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
