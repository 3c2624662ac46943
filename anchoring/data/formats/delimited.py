"""CSV and TSV, with any usual delimiter and a title above the header.

Python's `csv` splits the rows. The checks here are for mistakes that leave a file valid but shift its cells.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from anchoring.data.table import MAX_TITLE_LINES, Rate, Record, Table, check_distinct, header_rank
from anchoring.errors import UserError

_MAX_HEADER_CHARS = 100_000
_QUOTE_ADVICE = 'close the quote, and write a quote inside a quoted cell as ""'


@dataclass(frozen=True)
class _Record:
    line: int
    """The number of its first line."""
    lines: list[str]
    cells: list[str]


def read_delimited(text: str, origin: str, rate: Rate) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # a passage may pass the default
    lines = io.StringIO(text, newline="").readlines()
    top, delimiter, header = _find_header(lines, rate)
    written_width = len(header)
    while header and not header[-1]:
        header.pop()

    def read(columns: Sequence[str]) -> Iterator[Record]:
        check_distinct(header, columns, f"{origin}, line {top + 1}")
        records = list(_split(lines, top + 1, delimiter, origin))
        filled = [record for record in records if any(map(str.strip, record.cells))]
        layout = _Layout(
            delimiter,
            columns=len(header),
            width=written_width,
            spaced=f"{delimiter} " in lines[top],
            last_is_optional=any(not "".join(one.cells[len(header) - 1 :]).strip() for one in filled),
            question=next((at for at, name in enumerate(header) if rate([name])), 0),
        )
        plain = [record.cells for record in filled if not layout.has_split(record)]
        layout = replace(layout, width=max(written_width, min(map(len, plain), default=0)))
        for record in records:
            if problem := layout.open_quote(record) or layout.shifted_cells(record):
                raise UserError(f"{origin}, line {record.line}: {problem}.")
            yield f"line {record.line}", dict(zip(header, record.cells, strict=False))

    return Table(origin, header, read, delimiter, is_sheet=True)


@dataclass(frozen=True)
class _Layout:
    """What the file's rows are like, to hold one row against."""

    delimiter: str
    columns: int
    width: int
    """The columns, and any empty cells that end the header or every row."""
    spaced: bool
    """Whether a space follows each delimiter. If not, a delimiter with a space after it looks like prose."""
    last_is_optional: bool
    question: int
    """The index of the question's column."""

    def open_quote(self, record: _Record) -> str | None:
        """A quote left open ends at the next one, such as an inch mark, and takes in the rows between."""
        lines = [line for line in record.lines if line.strip()]
        if len(lines) < 2 or any('"' in cell.replace('""', "") for cell in record.cells if "\n" in cell):
            return None
        whole = list(map(self._is_whole_row, lines))
        too_few_cells = len(record.cells) < self.columns and (whole[0] or whole[-1])
        swallowed = [
            f"?{self.delimiter}" in line and not line.rstrip().endswith(self.delimiter)
            for line in lines[1:-1]
        ]
        if (
            too_few_cells
            or sum(swallowed) > len(swallowed) / 2
            or (whole[-1] and sum(whole) >= 2 * len(whole) / 3)
        ):
            last = record.line + len(record.lines) - 1
            return (
                f"a quote opens here and takes in the rows down to line {last}; {_QUOTE_ADVICE}. "
                "If those lines are meant as one cell, save the file as .xlsx or JSON Lines"
            )
        return None

    def _is_whole_row(self, line: str) -> bool:
        if self.columns == 1:  # there are no cells to count
            return "?" in line
        cells = re.split(re.escape(self.delimiter) + ("" if self.spaced else "(?! )"), line)
        return self.columns <= len(cells) <= self.width and bool("".join(cells[1:]).strip())

    def shifted_cells(self, record: _Record) -> str | None:
        """A delimiter in an unquoted cell splits it. An empty last column hides the shift."""
        cells = record.cells
        advice = f"put double quotes around a cell that contains {self.delimiter!r}"
        count = f"{len(cells)} cells under {self.columns} headers"
        if "".join(cells[self.columns :]).strip():
            return f"{count}; {advice}"
        overflows = len(cells) > self.width and cells[self.columns - 1].strip()
        if overflows and (self.last_is_optional or self.has_split(record)):
            return f"{count}; {advice}, or else remove the {self.delimiter!r} that ends the line"
        question, after = [*cells[self.question : self.question + 2], "", ""][:2]
        if question[-1:].isalnum() and after.endswith("?") and self._looks_split(question, after, record):
            return f"the question seems to go on in {after[:40]!r}; {advice}, or around each of the two"
        return None

    def has_split(self, record: _Record) -> bool:
        return any(self._looks_split(*pair, record) for pair in pairwise(record.cells[: self.columns]))

    def _looks_split(self, left: str, right: str, record: _Record) -> bool:
        """Whether two neighbours read as one sentence, or as one number such as 513,275."""
        text = "".join(record.lines)
        if re.search(r"(?<![\d.])\d{1,3}$", left) and re.match(r"\d{3}(?!\d)", right):
            return f"{left}{self.delimiter}{right}" in text
        return bool(left and right) and not self.spaced and f"{left}{self.delimiter} {right}" in text


def _find_header(lines: list[str], rate: Rate) -> tuple[int, str, list[str]]:
    """The index, delimiter and cells of the first line that ranks highest."""
    candidates = [
        (index, delimiter, [cell.strip() for cell in cells])
        for index, line in enumerate(lines[:MAX_TITLE_LINES])
        for delimiter in "\t,;|"  # a tab first, so that commas in a file of one column are text
        for cells in csv.reader([line[:_MAX_HEADER_CHARS]], delimiter=delimiter, skipinitialspace=True)
    ]
    return max(candidates, key=lambda c: header_rank(c[2], rate), default=(0, ",", []))


def _split(lines: list[str], start: int, delimiter: str, origin: str) -> Iterator[_Record]:
    body = lines[start:]
    quoting: Literal[0, 3] = csv.QUOTE_NONE if delimiter == "\t" and _is_unquoted(body) else csv.QUOTE_MINIMAL
    reader = csv.reader(body, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    done = 0
    try:
        for cells in reader:
            yield _Record(start + done + 1, body[done : reader.line_num], cells)
            done = reader.line_num
    except csv.Error as error:
        raise UserError(
            f"{origin}, line {start + done + 1}: a quoted cell does not end properly ({error}); "
            f"{_QUOTE_ADVICE}."
        ) from None


def _is_unquoted(lines: list[str]) -> bool:
    """Whether cells were simply joined: their quotes pair up, and one goes on past its closing quote."""
    cells = [cell.strip() for line in lines for cell in line.split("\t") if cell.lstrip().startswith('"')]
    paired = all(cell.count('"') % 2 == 0 and '""' not in cell for cell in cells)
    return paired and any(not cell.endswith('"') for cell in cells)
