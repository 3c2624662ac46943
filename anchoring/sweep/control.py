"""Following and cancelling a sweep that is on the cluster."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path

from anchoring.errors import UserError
from anchoring.store.io import read_json, read_once
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.console import complain, count
from anchoring.sweep.slurm.commands import Entry, active_ids, arrays_of, call, snapshot
from anchoring.sweep.status import describe, job_states, read_status, slurm_log, tally, write_status

log = logging.getLogger(__name__)

_CANCEL_WAIT_S = 60
_SLURM_OUTAGE_S = 900


def reducer_note(sweep: SweepFolder, id: str) -> Path:
    """Where a reducer leaves its outcome, which SLURM soon forgets."""
    return sweep.path / "slurm" / f"{id}_outcome.json"


def record_endings(sweep: SweepFolder, entries: dict[str, Entry] | None) -> None:
    """Save the reason for each job that was killed before it could, and delete ended jobs' pickles."""
    on_slurm = sweep.read().get("slurm", {}).get("jobs", {})
    for job in job_states(sweep, entries):
        folder = sweep.job(job.name)
        status = read_status(folder)
        if (
            job.name in on_slurm
            and job.state == "failed"
            and "pid" not in status
            and status.get("reason") != job.detail
        ):
            write_status(folder, "failed", reason=job.detail)
    for id, entry in (entries or {}).items():
        if not entry.active:
            for file in (sweep.path / "slurm").glob(f"{id}_*.pkl"):
                file.unlink(missing_ok=True)


def cancel(sweep: SweepFolder) -> str:
    manifest = sweep.read()
    ids = active_ids(snapshot(sweep)) if "slurm" in manifest else []
    if not ids:
        return f"{sweep.path} has no job in SLURM's queue."
    # The reducer goes first, or the end of the others would start it.
    arrays = sorted(arrays_of(ids), key=lambda id: -int(id))
    call("scancel", *arrays)
    deadline = time.monotonic() + _CANCEL_WAIT_S
    while active_ids(entries := snapshot(sweep)) and time.monotonic() < deadline:
        time.sleep(1)
    record_endings(sweep, entries)
    return f"Cancelled {count(len(ids), 'SLURM job')}. The sweep's command resumes it."


def follow(sweep: SweepFolder) -> int:
    """Wait until SLURM has nothing left of the sweep. Returns the reducer's exit code."""
    print("Following the sweep. Ctrl-C stops watching, and the jobs go on.", flush=True)
    shown = ""
    for entries in watch(sweep):
        if active_ids(entries) and (line := tally(job_states(sweep, entries, verify=False))) != shown:
            print(f"{time.strftime('%H:%M:%S')} {line}", flush=True)
            shown = line
    with read_once():
        record_endings(sweep, entries)
        states = describe(sweep, entries)
    reducer = sweep.read()["slurm"]["reducer"]
    if (output := slurm_log(sweep, reducer)).exists():
        lines = output.read_text(errors="replace").splitlines()
        print("\n".join(line for line in lines if not line.startswith(("submitit ", "srun: "))))
    print(states)
    if not (note := reducer_note(sweep, reducer)).exists():
        complain(f"The reducer did not finish: `anchoring plot {sweep.path}` draws what there is.")
        return 1
    return 0 if read_json(note) == {"exit_code": 0} else 1


def watch(sweep: SweepFolder) -> Iterator[dict[str, Entry]]:
    """Poll SLURM, and yield each view of the sweep's jobs. In the last one, all have ended."""
    start = answered = time.monotonic()
    while True:
        try:
            entries, answered = snapshot(sweep), time.monotonic()
        except UserError as error:  # a busy or restarting controller is no reason to stop
            if time.monotonic() - answered > _SLURM_OUTAGE_S:
                raise
            log.warning("%s Trying again.", error)
            time.sleep(10)
            continue
        yield entries
        if not active_ids(entries):
            return
        time.sleep(min(30, 1 + (time.monotonic() - start) / 60))  # gentler on the controller as time passes
