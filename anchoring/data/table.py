"""What every file form and the hub are read into."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from anchoring.errors import UserError

MAX_ROWS = 1_000_000
MAX_TITLE_LINES = 50

Row = tuple[str, dict[str, Any]]
"""Where a row is, such as "line 3", and its cells by column."""

Rate = Callable[[list[str]], int]
"""How much these names look like the header; 0 unless one names the question."""


class Numeral(str):
    """A number with a fraction or an exponent, as the file spells it."""


@dataclass(frozen=True)
class Unreadable:
    """A cell without a value. It stops the run only if its column is used."""

    reason: str


@dataclass(frozen=True)
class Table:
    origin: str
    """The file or data set, for messages."""
    columns: list[str]
    read: Callable[[Sequence[str]], Iterator[Row]]
    """The rows, with at least these columns."""
    delimiter: str | None = None
    is_sheet: bool = False
    """Whether the rows stand under a header, as in a CSV file or a workbook."""
    encoding: str | None = None
    """What a text file was read as, unless that is UTF-8."""
    nesting: tuple[str, ...] = ()
    """The keys of the lists that the rows were found in, outermost first."""


def check_rows(count: int, origin: str) -> None:
    if count > MAX_ROWS:
        raise UserError(f"{origin} has more than {MAX_ROWS:,} rows: keep a part of them in a smaller file.")


def check_distinct(header: list[str], wanted: Sequence[str], place: str) -> None:
    if twice := [name for name in wanted if header.count(name) > 1]:
        raise UserError(f"{place}: two columns are called {twice[0]!r}; rename one.")


def header_rank(cells: list[str], rate: Rate) -> tuple[int, int]:
    """How likely a row is to be the header: by its rating, and then several cells beat one."""
    return rate(cells), min(sum(map(bool, cells)), 2)
