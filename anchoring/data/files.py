"""Reading a local file into a table, in the forms that people save."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from anchoring.data.formats.delimited import read_delimited
from anchoring.data.formats.records import read_json
from anchoring.data.formats.workbook import read_workbook
from anchoring.data.table import Rate, Record, Table, check_rows
from anchoring.errors import UserError

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".txt", ".xlsx")
MAX_FILE_MB = 500

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "cp1252"]


def form_of(path: Path) -> str:
    """The suffix that says what the file holds, such as ".csv" for birds.CSV.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_file(path: Path) -> None:
    """Refuse what can be refused without reading the file."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise UserError(f"{path} {problem}: give the path of one file of questions.")
    if form_of(path) not in SUFFIXES:
        raise UserError(
            f"{path} is not a known kind of file: save it as one of {', '.join(SUFFIXES)}, "
            "with .gz after that if it is gzipped."
        )
    _check_size(path, path.stat().st_size)
    if not os.access(path, os.R_OK):
        raise UserError(f"{path} cannot be read: check its permissions.")


def read_table(path: Path, rate: Rate, encoding: str | None = None, sheet: str | None = None) -> Table:
    """Read a file of any form."""
    check_file(path)
    form, origin = form_of(path), str(path)
    if sheet and form != ".xlsx":
        raise UserError(f"dataset.sheet applies to .xlsx files, and {path} is not one: leave it unset.")
    if encoding and form in (".parquet", ".xlsx"):
        raise UserError(f"dataset.encoding applies to text files, and {path} is not one: leave it unset.")
    if form == ".parquet":
        return read_parquet(io.BytesIO(_read_bytes(path)) if _is_gzipped(path) else path, origin)
    if form == ".xlsx":
        return read_workbook(_read_bytes(path), origin, rate, sheet, lambda size: _check_size(path, size))
    text, used = read_text(path, encoding)
    reader = read_json if form in (".json", ".jsonl", ".ndjson") else read_delimited
    return replace(reader(text, origin, rate), encoding=used)


def read_text(path: Path, encoding: str | None = None) -> tuple[str, str | None]:
    """The file's text with newlines as line endings, and its encoding unless that is UTF-8."""
    from charset_normalizer import from_bytes

    # All the bytes must decode, but only the first are rated: a model's garbled answer further down
    # says nothing about the encoding.
    matches = from_bytes(
        _read_bytes(path),
        cp_isolation=[codecs.lookup(encoding).name.removesuffix("-sig")] if encoding else _ENCODINGS,
        steps=1,
        chunk_size=32,
        threshold=1.0,
        preemptive_behaviour=False,
    )
    # Valid UTF-8 that starts with symbols, such as "£5 in €?", can be rated below its misreading.
    misreading = "cp1252" if any(one.encoding == "utf_8" for one in matches) else None
    match = next((one for one in matches if one.encoding != misreading), None)
    if match is None:
        raise UserError(
            f"{path} is not text in {encoding or 'Unicode or Windows-1252'}: name its encoding with "
            "dataset.encoding=NAME (such as cp1250 or shift_jis), or save it as UTF-8."
        )
    text = str(match).rstrip("\x1a")
    # Where lines end in a plain newline, a carriage return within a cell is part of its text.
    if "\r" in text.partition("\n")[0]:
        text = io.StringIO(text, newline=None).read()
    return text, None if match.encoding == "utf_8" else codecs.lookup(match.encoding).name


def read_parquet(source: Path | io.BytesIO, origin: str) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def read(columns: Sequence[str]) -> Iterator[Record]:
        try:
            with pq.ParquetFile(source) as file:
                check_rows(file.metadata.num_rows, origin)
                rows = (row for batch in file.iter_batches(columns=columns) for row in batch.to_pylist())
                yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{origin} is a damaged Parquet file ({error}): save it again.") from None

    try:
        return Table(origin, pq.read_schema(source).names, read)
    except (pa.ArrowException, OSError):
        raise UserError(f"{origin} is not a Parquet file, or is cut short: save it again.") from None


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _read_bytes(path: Path) -> bytes:
    if not _is_gzipped(path):
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            data = file.read(MAX_FILE_MB * 10**6 + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(
            f"{path} is not gzipped, or is damaged ({error}): fetch it again, or take .gz off its name if "
            "it has been unpacked already."
        ) from None
    _check_size(path, len(data))
    return data


def _check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_MB * 10**6:
        raise UserError(f"{path} is larger than {MAX_FILE_MB} MB, unpacked: keep fewer rows or columns.")
