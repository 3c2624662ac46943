"""CSV files that a spreadsheet opens without running anything, and that read back as the same text."""

import csv
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchoring.errors import UserError
from anchoring.store.io import write_text

if TYPE_CHECKING:
    import pandas as pd

TEXT_COLUMNS = ("job", "result", "reason", "settings", "best_layers", "label")
"""Read as text even where they look like numbers. A user's words belong in one of these."""

_GUARDED = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    write_text(path, csv_text(table))


def csv_text(table: "pd.DataFrame") -> str:
    table = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(_guard)
    options = {"index": False, "float_format": "%.15g", "lineterminator": "\n"}
    content = table.to_csv(**options)
    if "\r" in content:  # before Python 3.13, only the terminator's characters get a cell quoted
        content = table.to_csv(quoting=csv.QUOTE_ALL, **options)
    return content


def read_csv(path: Path, needed: Collection[str] = ()) -> "pd.DataFrame":
    import pandas as pd  # a dry run reads guarded cells, and starts too fast to import it

    try:
        with path.open(encoding="utf-8", newline="") as file:
            table = pd.read_csv(
                file,
                dtype=dict.fromkeys(TEXT_COLUMNS, str),
                keep_default_na=False,
                na_values=[""],
            )
        if absent := [column for column in needed if column not in table]:
            raise ValueError(f"it has no column {absent[0]}")
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot read {path} ({error}). Restore it, or plot the folder that has jobs/."
        ) from error
    table = table.fillna(dict.fromkeys(TEXT_COLUMNS, ""))
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(_unguard)
    return table


def _guard(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_GUARDED) else cell


def without_guard(cell: Any) -> Any:
    """For a file that people may have edited: an apostrophe goes only where it could be a guard."""
    return cell[1:] if isinstance(cell, str) and cell[:1] == "'" and cell[1:].startswith(_GUARDED) else cell


def _unguard(cell: Any) -> Any:
    return cell.removeprefix("'") if isinstance(cell, str) else cell
