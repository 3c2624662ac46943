"""`health.csv` as the page shows it: a row for each job."""

import math
from typing import Any

from anchoring.report.page.grids import Grid
from anchoring.report.tables.catalogue import Tables
from anchoring.store.health import MEASURES, shorten


def health_grid(tables: Tables) -> Grid:
    measured = [row for row in tables.frames["health"].to_dict("records") if row["measure"] in MEASURES]
    cells = {(row["job"], row["measure"]): _cell(row) for row in measured}
    jobs, measures = (list(dict.fromkeys(key[part] for key in cells)) for part in (0, 1))
    rows = [
        [tables.title(tables.jobs[job]), *(cells.get((job, name), "–") for name in measures)] for job in jobs
    ]
    return Grid(["Job", *(MEASURES[name].title for name in measures)], rows)


def _cell(row: dict[Any, Any]) -> str:
    if math.isnan(row["share"]):
        return "–"
    response = f" “{shorten(row['label'])}”" if row["label"] else ""
    return f"{'⚠ ' if row['warning'] else ''}{row['share']:.1f}%{response}"
