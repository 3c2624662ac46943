"""Each job's state: from its result files, then from SLURM or its process, then from its status.json."""

import logging
import os
import socket
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anchoring.errors import UserError
from anchoring.store.io import read_json, read_once, write_json
from anchoring.store.jobs import JobFolder
from anchoring.store.processes import heartbeat, is_running, touched_within
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.console import table
from anchoring.sweep.slurm.commands import Entry, setup_failure, snapshot

log = logging.getLogger(__name__)

OUT_OF_TIME = "Reached its time limit: raise model.timeout_min and run the same command."
_RESUME = "the same command resumes it"
_ENDINGS = {
    "CANCELLED": f"Cancelled: {_RESUME}.",
    "TIMEOUT": OUT_OF_TIME,
    "OUT_OF_MEMORY": "Ran out of host memory: raise model.mem_gb and run the same command.",
}
_STATUS_TYPES = {
    "reason": str,
    "stage": str,
    "host": str,
    "slurm_id": str,
    "pid": int,
    "done": int,
    "total": int,
}


@dataclass(frozen=True)
class JobState:
    name: str
    state: str
    """`queued`, `running`, `done` or `failed`."""
    detail: str = ""
    log: Path | None = None


def slurm_log(sweep: SweepFolder, id: str) -> Path:
    return sweep.path / "slurm" / f"{id}_0_log.out"


@read_once()
def job_states(
    sweep: SweepFolder, entries: dict[str, Entry] | None, *, verify: bool = True
) -> list[JobState]:
    """The state of each job that was asked of the sweep.

    Args:
        entries: SLURM's view, or None if it could not be asked.
        verify: Whether to check saved results against their checksums. Polling does not, and reads none.
    """
    manifest = sweep.read()
    ids = manifest.get("slurm", {}).get("jobs", {})
    return [
        _state(sweep, name, asked, ids.get(name), entries, verify) for name, asked in manifest["jobs"].items()
    ]


def ask_slurm(sweep: SweepFolder) -> dict[str, Entry] | None:
    if "slurm" not in sweep.read():
        return {}
    try:
        return snapshot(sweep)
    except UserError as error:
        log.warning("%s Going by the saved files alone.", error)
        return None


def describe(sweep: SweepFolder, entries: dict[str, Entry] | None) -> str:
    manifest, states = sweep.read(), job_states(sweep, entries)
    rows = []
    for job in states:
        settings = manifest["jobs"][job.name]["settings"]
        detail = f"{job.detail} (log: {job.log})" if job.log else job.detail
        model, dataset = (str(settings.get(key, "?")) for key in ("model", "dataset"))
        rows.append((model, dataset, job.name.rpartition("-")[2], job.state, detail))
    lines = [table([("model", "dataset", "job", "state", ""), *sorted(rows)]), tally(states)]
    reducer = manifest.get("slurm", {}).get("reducer")
    if entries and reducer in entries:
        state = entries[reducer].state.lower()
        if state == "failed" and (reason := setup_failure(sweep.path / "slurm", reducer)):
            state += f". {reason}"
        lines.append(f"Reducer: {state} (log: {slurm_log(sweep, reducer)})")
    if sweep.report.exists():
        lines.append(f"Report: {sweep.report}")
    return "\n".join(lines)


def tally(states: list[JobState]) -> str:
    counts = Counter(job.state for job in states)
    return ", ".join(f"{counts[s]} {s}" for s in ("done", "running", "queued", "failed") if counts[s])


def _state(
    sweep: SweepFolder,
    name: str,
    asked: dict[str, Any],
    id: str | None,
    entries: dict[str, Entry] | None,
    verify: bool,
) -> JobState:
    folder = sweep.job(name)
    if not sweep.jobs.is_dir():
        raise UserError(f"{sweep.path} has no jobs/ folder, as after an export: there is no status to show.")
    status = read_status(folder)
    # A job with all of its files is queued again only to replace a damaged one.
    may_be_done = verify or status["state"] not in ("queued", "running")
    if may_be_done and folder.has(asked["cells"], asked["studies"], verify=verify):
        return JobState(name, "done")
    waits = bool(id and entries and id in entries and entries[id].active)
    if "pid" not in status and id and entries is not None and (waits or status["state"] != "done"):
        return _slurm_state(sweep, name, status, id, entries)
    if status["state"] == "failed":
        hint = "" if asked["cells"] else f" To withdraw the job, delete {folder.path}."
        return JobState(name, "failed", status["reason"] + hint, folder.log if folder.log.exists() else None)
    if status["state"] == "done":
        missing = "Some results that were asked of it are missing: ask for them again."
        return JobState(name, "failed", " ".join(folder.damage() if verify else []) or missing)
    if id and "pid" not in status and (reason := setup_failure(sweep.path / "slurm", id)):
        return JobState(name, "failed", reason, slurm_log(sweep, id))
    if "pid" in status and not is_alive(folder, status):
        started = status["state"] == "running"
        return JobState(name, "failed", f"Its process is gone: {_RESUME}.", folder.log if started else None)
    return JobState(name, status["state"], _progress(status))


def _slurm_state(
    sweep: SweepFolder, name: str, status: dict[str, Any], id: str, entries: dict[str, Entry]
) -> JobState:
    # A job that was given more cuts while it ran has a second, later id.
    writer = entries.get(status.get("slurm_id", ""))
    if writer and writer.state == "RUNNING" and status["state"] == "running":
        return JobState(name, "running", _progress(status))
    entry = entries.get(id)
    failed = status["state"] == "failed" and status.get("slurm_id", id) == id
    behind_others = status["state"] == "queued" and status.get("slurm_id") == id
    if entry and entry.active and not (failed and entry.state in ("RUNNING", "COMPLETING")):
        if entry.state == "RUNNING" and behind_others:
            return JobState(name, "queued", f"SLURM job {id} (after other jobs of its model)")
        if entry.state == "RUNNING":
            return JobState(name, "running", "start")
        return JobState(name, "queued", f"SLURM job {id}" + (f" ({entry.reason})" if entry.reason else ""))
    if failed and "slurm_id" in status:
        return JobState(name, "failed", status["reason"], sweep.job(name).log)
    ending = entry.state if entry else "no longer listed"
    reason = _ENDINGS.get(ending, f"SLURM job {id} ended without its results ({ending}): {_RESUME}.")
    if ending not in _ENDINGS:
        reason = setup_failure(sweep.path / "slurm", id) or reason
    if behind_others and ending not in ("CANCELLED", "TIMEOUT"):
        reason = f"SLURM job {id} ended during another job of its model ({ending}): {_RESUME}."
    path = slurm_log(sweep, id)
    return JobState(name, "failed", status["reason"] if failed else reason, path if path.exists() else None)


def write_status(folder: JobFolder, state: str, **details: Any) -> None:
    """Write the job's status file. A failure, as on a full disk, is ignored: it would hide the cause."""
    with suppress(UserError):
        write_json(folder.status, {"state": state, **details})


def read_status(folder: JobFolder) -> dict[str, Any]:
    """The content of the job's status.json. A job whose file is missing or damaged counts as failed."""
    try:
        status = read_json(folder.status)
    except UserError:
        status = None
    if _is_valid_status(status):
        return status
    cause = "Its status.json is damaged" if folder.status.exists() else "Left no status"
    return {"state": "failed", "reason": f"{cause}: {_RESUME}."}


def _is_valid_status(status: Any) -> bool:
    if not isinstance(status, dict) or status.get("state") not in ("queued", "running", "done", "failed"):
        return False
    return (
        all(isinstance(status[key], kind) for key, kind in _STATUS_TYPES.items() if key in status)
        and (status["state"] != "failed" or "reason" in status)
        and ("pid" in status) == ("host" in status)
        and ("done" in status) == ("total" in status)
    )


def _progress(status: dict[str, Any]) -> str:
    fraction = f" {status['done']}/{status['total']}" if status.get("total") else ""
    return status.get("stage", "") + fraction


_HEARTBEAT_S = 30
_SILENT_S = 600
"""A process that has not touched a status file for this long is gone. It allows for clocks that differ."""


def this_process() -> dict[str, Any]:
    """The host and process id, by which others tell a live local job from a killed one."""
    return {"host": socket.gethostname(), "pid": os.getpid()}


def is_alive(folder: JobFolder, status: dict[str, Any]) -> bool:
    """Whether the process that `status` names still runs. The file's age also reveals a reused pid."""
    if status["host"] == socket.gethostname() and not is_running(status["pid"]):
        return False
    return touched_within(folder.status, _SILENT_S)


def other_process(folder: JobFolder, status: dict[str, Any]) -> str | None:
    """The live process, other than this one, that runs the job or is going to."""
    if status["state"] not in ("queued", "running") or "pid" not in status:
        return None
    if this_process().items() <= status.items() or not is_alive(folder, status):
        return None
    return f"process {status['pid']} on {status['host']}"


def keep_alive(folders: Sequence[JobFolder]) -> AbstractContextManager[None]:
    """Touch the status files of this process's jobs, so that a long step does not look like a crash."""
    return heartbeat([folder.status for folder in folders], _HEARTBEAT_S)
