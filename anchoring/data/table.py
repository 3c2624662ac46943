"""What every file form and the hub are read into."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from anchoring.errors import UserError

MAX_ROWS = 1_000_000

Row = tuple[str, dict[str, Any]]
"""Where a row is, such as "line 3", and its cells by column."""


@dataclass(frozen=True)
class Table:
    origin: str
    """The file or data set, for messages."""
    columns: list[str]
    read: Callable[[Sequence[str]], Iterator[Row]]
    """The rows, with at least these columns."""
    delimiter: str | None = None


def check_rows(count: int, origin: str) -> None:
    if count > MAX_ROWS:
        raise UserError(f"{origin} has more than {MAX_ROWS:,} rows: keep a part of them in a smaller file.")
