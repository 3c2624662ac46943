"""Excel workbooks: the sheet that has a question column, with each cell as the sheet shows it."""

import io
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from anchoring.data.formats.number_formats import Moment, show_moment, show_number, shows_whole_date
from anchoring.data.table import (
    MAX_ROWS,
    MAX_TITLE_LINES,
    Rate,
    Record,
    Shown,
    Table,
    Unreadable,
    check_distinct,
    header_rank,
)
from anchoring.errors import UserError

_SYSTEM_FORMATS = {"mm-dd-yy": "m/d/yyyy", "m/d/yy h:mm": "m/d/yyyy h:mm"}
"""openpyxl's names for the two formats that follow the computer's region, and how they show in the US."""


def read_workbook(
    data: bytes, origin: str, rate: Rate, sheet: str | None, check_size: Callable[[int], None]
) -> Table:
    sheets = _load(data, origin, sheet, check_size)
    headers = {name: _find_header(rows, rate) for name, rows in sheets.items()}
    with_questions = [name for name, (_, header) in headers.items() if rate(header)]
    if len(with_questions) > 1:
        raise UserError(
            f"{origin} has questions in the sheets {', '.join(map(repr, with_questions))}: "
            "choose one with dataset.sheet=NAME, or save it as a file of its own."
        )
    name = with_questions[0] if with_questions else max(sheets, key=lambda name: len(sheets[name]))
    top, header = headers[name]
    origin = f"{origin}, sheet {name!r}"

    def read(columns: Sequence[str]) -> Iterator[Record]:
        check_distinct(header, columns, f"{origin}, row {top + 1}")
        for number, cells in enumerate(sheets[name][top + 1 :], top + 2):
            yield f"row {number}", dict(zip(header, cells, strict=False))

    return Table(origin, [column for column in header if column], read, is_sheet=True)


def _load(
    data: bytes, origin: str, sheet: str | None, check_size: Callable[[int], None]
) -> dict[str, list[list[Any]]]:
    """The rows of the sheet that is named, or else of every visible one."""
    import openpyxl

    try:
        check_size(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no cells
            values, formulas = (
                openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=data_only)
                for data_only in (True, False)
            )
            sheets = {
                one.title: _rows(one, formulas[one.title])
                for one in values.worksheets
                if (one.title.casefold() == sheet.casefold() if sheet else one.sheet_state == "visible")
            }
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever its ZIP and XML readers raise
        raise UserError(
            f"{origin} is not an Excel workbook, or is damaged or has a password ({error}): "
            "save it again as .xlsx or CSV."
        ) from None
    if not sheets:
        raise UserError(
            f"{origin} has no {f'sheet {sheet!r}' if sheet else 'visible sheet'}: "
            f"set dataset.sheet to one of {', '.join(map(repr, values.sheetnames))}."
        )
    return sheets


def _rows(values: Any, formulas: Any) -> list[list[Any]]:
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # some programs declare a wrong size, which would cut rows off
    rows = (list(map(_value, *pair)) for pair in zip(values.rows, formulas.rows, strict=True))
    filled = ((number, row) for number, row in enumerate(rows) if any(cell is not None for cell in row))
    by_number = dict(islice(filled, MAX_ROWS + MAX_TITLE_LINES + 1))
    return [by_number.get(number, []) for number in range(max(by_number, default=-1) + 1)]


def _value(cell: Any, formula: Any) -> Any:
    value = cell.value
    if cell.data_type == "e":
        return Unreadable(f"holds the spreadsheet's error {value}; correct or empty the cell")
    if value is None and formula.data_type == "f" and cell.data_type == "n":
        return Unreadable("holds a formula that was never calculated; open the file and save it again")
    if isinstance(value, str):
        return _unescape(value)
    if value is None or isinstance(value, bool):
        return value
    code = _SYSTEM_FORMATS.get(cell.number_format, cell.number_format)
    if isinstance(value, Moment) and code != "General":
        return Shown(show_moment(value, code), value if shows_whole_date(code) else None)
    value = float(f"{value:.15g}") if isinstance(value, float) else value  # Excel keeps 15 digits
    text = None if code == "General" else show_number(value, code)
    return value if text is None else Shown(text, value)


def _unescape(text: str) -> str:
    """A workbook saves a carriage return as `_x000D_`, and shows it as a line break."""
    from openpyxl.utils.escape import unescape

    return io.StringIO(unescape(text), newline=None).read()


def _find_header(rows: list[list[Any]], rate: Rate) -> tuple[int, list[str]]:
    """The index and cells of the first row that ranks highest."""
    candidates = [
        (index, ["" if cell is None else str(cell).strip() for cell in row])
        for index, row in enumerate(rows[:MAX_TITLE_LINES])
    ]
    return max(candidates, key=lambda c: header_rank(c[1], rate), default=(0, []))
