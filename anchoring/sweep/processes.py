"""Telling whether a job belongs to a live process, on this machine or on another that shares the folder."""

import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from anchoring.store.jobs import JobFolder

_HEARTBEAT_S = 30
_SILENT_S = 600
"""A process that has not touched a status file for this long is gone. It allows for clocks that differ."""


def this_process() -> dict[str, Any]:
    """The host and process id, by which others tell a live local job from a killed one."""
    return {"host": socket.gethostname(), "pid": os.getpid()}


def is_alive(folder: JobFolder, status: dict[str, Any]) -> bool:
    """Whether the process that `status` names still runs. The heartbeat also shows up a reused id."""
    try:
        if status["host"] == socket.gethostname():
            with suppress(PermissionError):  # another user's
                os.kill(status["pid"], 0)
        return time.time() - folder.status.stat().st_mtime < _SILENT_S
    except (OSError, OverflowError):
        return False


def other_process(folder: JobFolder, status: dict[str, Any]) -> str | None:
    """The live process, other than this one, that runs the job or is going to."""
    if status["state"] not in ("queued", "running") or "pid" not in status:
        return None
    if this_process().items() <= status.items() or not is_alive(folder, status):
        return None
    return f"process {status['pid']} on {status['host']}"


@contextmanager
def heartbeat(folders: Sequence[JobFolder]) -> Iterator[None]:
    """Keep the status files of this process's jobs fresh, also while a long step reports no progress."""
    stop = threading.Event()

    def beat() -> None:
        while not stop.wait(_HEARTBEAT_S):
            for folder in folders:
                with suppress(OSError):
                    os.utime(folder.status)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
