"""Reading a local file into a table, in the forms that people save."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from anchoring.errors import UserError

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".txt")
MAX_FILE_MB = 500
MAX_ROWS = 1_000_000
_MAX_TITLE_LINES = 50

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


def check_file(path: Path) -> None:
    """Refuse what can be refused without reading the file."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise UserError(f"{path} {problem}: give the path of one file of questions.")
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path} is not a known kind of file: save it as one of {', '.join(SUFFIXES)}.")
    if path.stat().st_size > MAX_FILE_MB * 10**6:
        raise UserError(f"{path} is larger than {MAX_FILE_MB} MB: keep fewer rows or columns.")


def read_table(path: Path, is_question: Callable[[str], bool]) -> Table:
    """Read a file of any form. Its header is the first line with a cell that `is_question` accepts."""
    check_file(path)
    if path.suffix.lower() == ".parquet":
        return read_parquet(path, str(path))
    text = read_text(path)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return _read_json(text, str(path))
    return _read_delimited(text, str(path), is_question)


def read_text(path: Path) -> str:
    """The file's text, with every line ending as a newline."""
    data = path.read_bytes()
    for encoding in (json.detect_encoding(data), "cp1252"):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            # Text that is partly Unicode is damaged, and would be garbled as Windows-1252.
            if not data.decode(encoding, "ignore").isascii():
                break
        else:
            return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    raise UserError(f"{path}, line {line}: the text's encoding is mixed or unknown; save the file as UTF-8.")


def read_parquet(path: Path, origin: str) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def read(columns: Sequence[str]) -> Iterator[Row]:
        try:
            with pq.ParquetFile(path) as file:
                check_rows(file.metadata.num_rows, origin)
                rows = (row for batch in file.iter_batches(columns=columns) for row in batch.to_pylist())
                yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{origin} is a damaged Parquet file ({error}): save it again.") from None

    try:
        return Table(origin, pq.read_schema(path).names, read)
    except (pa.ArrowException, OSError):
        raise UserError(f"{origin} is not a Parquet file, or is cut short: save it again.") from None


def check_rows(count: int, origin: str) -> None:
    if count > MAX_ROWS:
        raise UserError(f"{origin} has more than {MAX_ROWS:,} rows: keep a part of them in a smaller file.")


def _read_json(text: str, origin: str) -> Table:
    """JSON Lines, a list of objects, an object that holds such a list, or an object of columns."""
    values = list(_json_values(text, origin))
    if len(values) == 1 and (records := _records(values[0][1])) is not None:
        values = [(f"record {number}", record) for number, record in enumerate(records, 1)]
    for place, value in values:
        if not isinstance(value, dict):
            raise UserError(f'{origin}, {place}: expected an object, such as {{"question": …, "answer": …}}.')
    columns = list(dict.fromkeys(key for _, value in values for key in value))
    return Table(origin, columns, lambda _: iter(values))


def _json_values(text: str, origin: str) -> Iterator[tuple[str, Any]]:
    # Numbers stay as they are written, so that 1.50 is the same answer here as in a CSV file.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
    visible = re.compile(r"[^\s\ufeff]")
    start, stop, line = 0, 0, 1
    while found := visible.search(text, stop):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, stop = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            since = f", in the value that starts on line {line}" if error.lineno != line else ""
            raise UserError(f"{origin}, line {error.lineno}: not valid JSON ({error.msg}{since}).") from None
        except RecursionError:
            raise UserError(f"{origin}, line {line}: the JSON is nested too deeply to be read.") from None
        yield f"line {line}", value


def _records(value: Any) -> list[Any] | None:
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    held = [part for part in value.values() if isinstance(part, list) and part and isinstance(part[0], dict)]
    if len(held) == 1:
        return held[0]
    if all(isinstance(part, dict) for part in value.values()):  # pandas' default form
        index = dict.fromkeys(key for part in value.values() for key in part)
        return [{name: part.get(key) for name, part in value.items()} for key in index]
    if all(isinstance(part, list) for part in value.values()) and len(set(map(len, value.values()))) == 1:
        return [dict(zip(value, cells, strict=True)) for cells in zip(*value.values(), strict=True)]
    return None


def _read_delimited(text: str, origin: str, is_question: Callable[[str], bool]) -> Table:
    lines = io.StringIO(text).readlines()
    top, delimiter, header = _find_header(lines, is_question)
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


def _find_header(lines: list[str], is_question: Callable[[str], bool]) -> tuple[int, str, list[str]]:
    """The header's index, its delimiter and its cells; without one, those of the first widest line."""
    candidates = [
        (index, delimiter, [cell.strip() for cell in cells])
        for index, line in enumerate(lines[:_MAX_TITLE_LINES])
        for delimiter in "\t,;|"
        for cells in csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
    ]
    headers = [candidate for candidate in candidates if any(map(is_question, candidate[2]))]
    # A title may be the one word "Questions", so a line of several names comes first.
    wide = [header for header in headers if sum(map(bool, header[2])) > 1]
    filled = [candidate for candidate in candidates if sum(map(bool, candidate[2])) > 1]
    return next(iter(wide or headers or filled or candidates), (0, ",", []))


def _split(lines: list[str], start: int, delimiter: str, origin: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line number and its cells."""
    reader = csv.reader(islice(lines, start, None), delimiter=delimiter, skipinitialspace=True, strict=True)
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
