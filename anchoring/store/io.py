"""Writing files so that a reader sees all of one or none of it, without file locks."""

import errno
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchoring.errors import UserError

if TYPE_CHECKING:
    import pandas as pd


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a unique name beside `path`, and rename it to `path` once it is written."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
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


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_table(path: Path, table: "pd.DataFrame") -> None:
    write_bytes(path, table.to_parquet(index=False, compression="zstd"))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from error


def read_table(path: Path, columns: list[str] | None = None) -> "pd.DataFrame":
    import pandas as pd  # `status` and `--dry-run` start too fast to import it

    try:
        with path.open("rb") as file:  # pyarrow reads some characters of a path as a URI or a pattern
            return pd.read_parquet(file, columns=columns)
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from error


def _unreadable(path: Path, error: Exception) -> UserError:
    return UserError(f"Cannot read {path} ({error}). Restore it, or delete it and run the sweep again.")
