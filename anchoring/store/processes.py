"""Telling whether the process behind a file still runs.

A process on this machine can be asked directly. One on another machine that shares the folder cannot, so it
touches its files regularly (`heartbeat`), and counts as gone when they stop changing.
"""

import os
import socket
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path


def is_running(pid: int) -> bool:
    """Whether this machine has a process with this id."""
    try:
        with suppress(PermissionError):  # it exists, and is another user's
            os.kill(pid, 0)
    except (OSError, OverflowError):
        return False
    return True


def touched_within(path: Path, seconds: float) -> bool:
    try:
        return time.time() - path.stat().st_mtime < seconds
    except OSError:
        return False


def machine_id() -> str:
    """Equal for processes that can see each other's ids. Containers may share a host name, but not those."""
    namespace = Path("/proc/self/ns/pid")
    place = f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else ''}"
    return f"{zlib.crc32(place.encode()):08x}"


@contextmanager
def heartbeat(paths: Sequence[Path], seconds: float) -> Iterator[None]:
    """Touch the files now and then every `seconds`, in a thread, until the block ends."""
    ended = threading.Event()

    def beat() -> None:
        while not ended.is_set():
            for path in paths:
                with suppress(OSError):
                    os.utime(path)
            ended.wait(seconds)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
