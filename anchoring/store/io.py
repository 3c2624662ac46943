"""Writing files so that a reader sees all of one or none of it, without file locks, and reading them back."""

import errno
import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchoring.errors import UserError
from anchoring.store import checksums
from anchoring.store.partials import partial_path

if TYPE_CHECKING:
    import pandas as pd


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a unique name beside `path`, and rename it to `path` once it is written."""
    partial = partial_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cause = (
            "the disk is full or over quota. Free some space"
            if full
            else f"{error.strerror or error}. Fix that"
        )
        raise UserError(
            f"Cannot write {path}: {cause}, or choose another place (output_dir, cache_dir or HF_HOME), "
            "and run the same command again."
        ) from error


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_checked(path: Path, data: bytes) -> None:
    """Write a result with its checksum, which every reader here then holds it to.

    The checksum goes first, so that an interruption cannot leave a result without one.
    """
    write_bytes(checksums.checksum_path(path), checksums.checksum_line(path, data))
    write_bytes(path, data)


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode()


def write_json(path: Path, value: Any, *, checked: bool = False) -> None:
    """`checked` is for results. It does not suit a file that is read while it is rewritten."""
    (write_checked if checked else write_bytes)(path, json_bytes(value))


def write_table(path: Path, table: "pd.DataFrame") -> None:
    write_checked(path, table.to_parquet(index=False, compression="zstd"))


def read_bytes(path: Path) -> bytes:
    """The file's content. Raises `UserError` if it is missing or damaged."""
    try:
        data = path.read_bytes()
        fault = checksums.fault(path, data)
    except OSError as error:
        raise unreadable(path, error.strerror or error) from error
    if fault:
        raise unreadable(path, fault)
    return data


def damage(path: Path) -> str | None:
    """Why the file cannot be read, with the remedy; None if it is sound."""
    try:
        read_bytes(path)
    except UserError as error:
        return str(error)
    return None


def read_json(path: Path) -> Any:
    data = read_bytes(path)
    try:
        return json.loads(data)
    except ValueError as error:
        raise unreadable(path, error) from error


def read_table(path: Path, columns: list[str] | None = None) -> "pd.DataFrame":
    import pandas as pd  # `status` and `--dry-run` start too fast to import it

    data = read_bytes(path)
    try:
        return pd.read_parquet(io.BytesIO(data), columns=columns)
    except Exception as error:  # pyarrow and pandas raise errors of many kinds for a damaged file
        raise unreadable(path, error) from error


def unreadable(path: Path, cause: object) -> UserError:
    remedy = "run the sweep's command again"
    if not checksums.has_checksum(path):
        remedy = f"delete it and {remedy}" if path.exists() else remedy
    return UserError(f"Cannot read {path} ({' '.join(str(cause).split())}). Restore it, or {remedy}.")
