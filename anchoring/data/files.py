"""Reading a local file into a table, in the forms that people save."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from anchoring.data.delimited import Rate, read_delimited
from anchoring.data.records import read_json
from anchoring.data.table import Row, Table, check_rows
from anchoring.errors import UserError

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".txt")
MAX_FILE_MB = 500


def check_file(path: Path) -> None:
    """Refuse what can be refused without reading the file."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise UserError(f"{path} {problem}: give the path of one file of questions.")
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path} is not a known kind of file: save it as one of {', '.join(SUFFIXES)}.")
    if path.stat().st_size > MAX_FILE_MB * 10**6:
        raise UserError(f"{path} is larger than {MAX_FILE_MB} MB: keep fewer rows or columns.")
    if not os.access(path, os.R_OK):
        raise UserError(f"{path} cannot be read: check its permissions.")


def read_table(path: Path, rate: Rate) -> Table:
    """Read a file of any form."""
    check_file(path)
    if path.suffix.lower() == ".parquet":
        return read_parquet(path, str(path))
    text = read_text(path)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return read_json(text, str(path))
    return read_delimited(text, str(path), rate)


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
