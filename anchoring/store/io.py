"""Writing files so that a reader sees all of one or none of it, and telling a damaged file from a sound one.

The SHA-256 of a saved result `x` is kept beside it in `.x.sha256`, in the format of `sha256sum`. Each file
has its own, so that processes which save different results never write to the same record.
"""

import errno
import hashlib
import io
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchoring.errors import UserError
from anchoring.store.processes import is_running, machine_id, touched_within

if TYPE_CHECKING:
    import pandas as pd


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def checksum_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def has_checksum(path: Path) -> bool:
    return checksum_path(path).exists()


def matches(path: Path, data: bytes) -> bool | None:
    """Whether `data` is what was saved at `path`; None if no checksum was recorded."""
    try:
        return checksum_path(path).read_bytes()[:64] == sha256(data).encode()
    except FileNotFoundError:
        return None


def _fault(path: Path, data: bytes) -> str | None:
    """What is wrong with `data` as the content of `path`, or None.

    Without a checksum, this can tell only whether the file is complete.
    """
    match = matches(path, data)
    if match is None:
        return None if _is_whole(path.suffix, data) else "it is cut short or damaged"
    return None if match else "it is damaged: it does not match its checksum"


def _is_whole(suffix: str, data: bytes) -> bool:
    try:
        if suffix == ".parquet":
            return len(data) > 12 and data[:4] == data[-4:] == b"PAR1"
        if suffix == ".safetensors":
            start = 8 + int.from_bytes(data[:8], "little")
            tensors = [one for name, one in json.loads(data[8:start]).items() if name != "__metadata__"]
            return len(data) == start + max((one["data_offsets"][1] for one in tensors), default=0)
        if suffix == ".json":
            json.loads(data)
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
    return True


_NAME = re.compile(r"\.(?:(?P<machine>[0-9a-f]{8})-(?P<pid>\d{1,9})-)?[0-9a-f]{32}\.partial")
_ABANDONED_AFTER_S = 24 * 3600


def clear_stale(folder: Path) -> None:
    """Remove the partial files under `folder` whose writer has ended.

    A process on another machine cannot be asked, so its file stays until it has been untouched for a day.
    """
    for path in folder.rglob(".*.partial"):
        if name := _NAME.fullmatch(path.name):
            if name["machine"] == machine_id():
                in_use = is_running(int(name["pid"]))
            else:
                in_use = touched_within(path, _ABANDONED_AFTER_S)
            if not in_use:
                with suppress(OSError):  # it was just renamed, or is another user's
                    path.unlink()


@dataclass
class _Verified:
    """The files that were found sound inside `read_once`, and the content of the latest ones."""

    paths: set[Path] = field(default_factory=set)
    contents: dict[Path, bytes] = field(default_factory=dict)
    size: int = 0

    def add(self, path: Path, data: bytes) -> None:
        self.paths.add(path)
        self.contents[path] = data
        self.size += len(data)
        while self.size > _MOST_BYTES_HELD:
            self.size -= len(self.contents.pop(next(iter(self.contents))))

    def forget(self, path: Path) -> None:
        self.paths.discard(path)
        self.size -= len(self.contents.pop(path, b""))


_MOST_BYTES_HELD = 128 * 2**20
_verified: ContextVar[_Verified | None] = ContextVar("verified", default=None)


@contextmanager
def read_once() -> Iterator[None]:
    """Inside this block, read and hash each sound file once. It can also decorate a function.

    Another process's later change to such a file is not seen, so do not wait or poll inside the block.
    """
    token = _verified.set(_verified.get() or _Verified())
    try:
        yield
    finally:
        _verified.reset(token)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a unique name beside `path` that says which process writes it, and then rename it to `path`."""
    partial = path.with_name(f".{machine_id()}-{os.getpid()}-{uuid.uuid4().hex}.partial")
    if verified := _verified.get():
        verified.forget(path)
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
    """Write a result with its checksum, against which `read_bytes` verifies it.

    The checksum goes first, so that an interruption cannot leave a result without one.
    """
    write_bytes(checksum_path(path), f"{sha256(data)}  {path.name}\n".encode())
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
    verified = _verified.get()
    if verified and path in verified.contents:
        return verified.contents[path]
    try:
        data = path.read_bytes()
        problem = _fault(path, data)
    except OSError as error:
        raise unreadable(path, error.strerror or error) from error
    if problem:
        raise unreadable(path, problem)
    if verified:
        verified.add(path, data)
    return data


def damage(path: Path) -> str | None:
    """Why the file cannot be read, with the remedy; None if it is sound."""
    if (verified := _verified.get()) and path in verified.paths:
        return None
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
    if path.exists() and not has_checksum(path):
        remedy = f"delete it and {remedy}"
    return UserError(f"Cannot read {path} ({' '.join(str(cause).split())}). Restore it, or {remedy}.")
