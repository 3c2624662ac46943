"""Naming the files that are still being written, and clearing those whose writer was killed."""

import os
import re
import socket
import time
import uuid
import zlib
from contextlib import suppress
from pathlib import Path

_NAME = re.compile(r"\.(?:(?P<machine>[0-9a-f]{8})-(?P<pid>\d{1,9})-)?[0-9a-f]{32}\.partial")
_ABANDONED_AFTER_S = 24 * 3600


def partial_path(path: Path) -> Path:
    """A unique name beside `path` that says which process writes it."""
    return path.with_name(f".{_machine()}-{os.getpid()}-{uuid.uuid4().hex}.partial")


def clear_stale(folder: Path) -> None:
    """Remove the partial files under `folder` whose writer has ended.

    A process on another machine cannot be asked, so its file stays until it has been untouched for a day.
    """
    for path in folder.rglob(".*.partial"):
        if name := _NAME.fullmatch(path.name):
            with suppress(OSError):  # it was just renamed, or is another user's
                if name["machine"] == _machine():
                    stale = not _is_alive(int(name["pid"]))
                else:
                    stale = time.time() - path.stat().st_mtime > _ABANDONED_AFTER_S
                if stale:
                    path.unlink()


def _machine() -> str:
    """Containers can share a host's name and still number their processes apart."""
    namespace = Path("/proc/self/ns/pid")
    place = f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else ''}"
    return f"{zlib.crc32(place.encode()):08x}"


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
