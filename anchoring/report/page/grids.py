"""Tables as the report prints them: readers' words, and each estimate with its interval in one cell."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pandas as pd

from anchoring.report import words
from anchoring.report.summary import estimate
from anchoring.report.tables.catalogue import IDS


@dataclass(frozen=True)
class Grid:
    columns: list[str]
    rows: list[list[str]]
    numeric: Collection[int] = ()
    """The columns to align on the right."""


def readable(table: pd.DataFrame, name: str = "", hidden: Collection[str] = ()) -> Grid:
    """The table called `name`, without the `hidden` columns and without those that are empty."""
    estimates = [column for column in table if f"{column}_low" in table and f"{column}_high" in table]
    skipped = {*IDS, *hidden, *(f"{column}_{end}" for column in estimates for end in ("low", "high"))}
    rows = table.to_dict("records")
    cells = {
        column: [
            minus(estimate(row, column)) if column in estimates else _cell(words.value(column, row[column]))
            for row in rows
        ]
        for column in table
        if column not in skipped
    }
    cells = {column: own for column, own in cells.items() if any(own)}
    return Grid(
        [words.header(column, name) for column in cells],
        [list(row) for row in zip(*cells.values(), strict=True)],
        [at for at, column in enumerate(cells) if pd.api.types.is_numeric_dtype(table[column])],
    )


def minus(numbers: str) -> str:
    """With a real minus sign, at which a browser breaks no line."""
    return numbers.replace("-", "−")


def _cell(value: Any) -> str:
    if isinstance(value, float) and not pd.isna(value):
        return minus(f"{value:z.0f}" if value.is_integer() or abs(value) >= 1000 else f"{value:.3g}")
    return "" if pd.isna(value) is True else str(value)
