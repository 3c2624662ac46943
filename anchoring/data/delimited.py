"""CSV and TSV, with any usual delimiter and a title above the header."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from anchoring.data.table import Row, Table
from anchoring.errors import UserError

_MAX_TITLE_LINES = 50

Rate = Callable[[list[str]], int]
"""How much a line's cells look like the header."""


def read_delimited(text: str, origin: str, rate: Rate) -> Table:
    lines = io.StringIO(text).readlines()
    top, delimiter, header = _find_header(lines, rate)
    while header and not header[-1]:
        header.pop()

    def read(columns: Sequence[str]) -> Iterator[Row]:
        if twice := [name for name, count in Counter(header).items() if count > 1 and name in columns]:
            raise UserError(f"{origin}, line {top + 1}: two columns are called {twice[0]!r}; rename one.")
        for line, cells in _split(lines, top + 1, delimiter, origin):
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UserError(
                    f"{origin}, line {line}: {len(cells)} cells under {len(header)} headers; "
                    f"put double quotes around a cell that contains {delimiter!r}."
                )
            yield f"line {line}", dict(zip(header, cells, strict=False))

    return Table(origin, header, read, delimiter)


def _find_header(lines: list[str], rate: Rate) -> tuple[int, str, list[str]]:
    """The index, delimiter and cells of the first line that rates highest; several cells beat one."""
    candidates = [
        (index, delimiter, [cell.strip() for cell in cells])
        for index, line in enumerate(lines[:_MAX_TITLE_LINES])
        for delimiter in "\t,;|"  # a tab first, so that commas in a file of one column are text
        for cells in csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
    ]
    return max(candidates, key=lambda c: (rate(c[2]), min(sum(map(bool, c[2])), 2)), default=(0, ",", []))


def _split(lines: list[str], start: int, delimiter: str, origin: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line number and its cells."""
    body = lines[start:]
    quoting: Literal[0, 3] = csv.QUOTE_NONE if delimiter == "\t" and _is_unquoted(body) else csv.QUOTE_MINIMAL
    reader = csv.reader(body, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{origin}, line {line}: a quoted cell does not end properly ({error}); "
            'close the quote, and write a quote inside a cell as "".'
        ) from None


def _is_unquoted(lines: list[str]) -> bool:
    """Whether cells were simply joined: their quotes pair up, and one goes on past its closing quote."""
    cells = [cell.strip() for line in lines for cell in line.split("\t") if cell.lstrip().startswith('"')]
    paired = all(cell.count('"') % 2 == 0 and '""' not in cell for cell in cells)
    return paired and any(not cell.endswith('"') for cell in cells)
