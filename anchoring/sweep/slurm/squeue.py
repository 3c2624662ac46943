"""Asking SLURM about a sweep's jobs.

submitit's own view is wrong while a job waits to run again, and without `sacct`, so this uses `squeue`.
Jobs are found by a name made from the sweep's path: ids are reused, and a copied folder has the same ones.
"""

import subprocess
from dataclasses import dataclass

from anchoring.errors import UserError
from anchoring.naming import digest
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.slurm.environment import for_queries

_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "TIMEOUT",
}
_TIMEOUT_S = 60


@dataclass(frozen=True)
class Entry:
    state: str
    reason: str = ""
    """Why a pending job waits."""

    @property
    def active(self) -> bool:
        return self.state not in _ENDED


def slurm_name(sweep: SweepFolder) -> str:
    return f"anchoring-{digest(str(sweep.path.resolve()))[:10]}"


def snapshot(sweep: SweepFolder) -> dict[str, Entry]:
    """The sweep's jobs by id, with those that ended recently enough for SLURM to list them."""
    options = ["--all", "--noheader", "--array", "--states=all", "--format=%i|%T|%r"]
    lines = call("squeue", f"--name={slurm_name(sweep)}", *options).splitlines()
    rows = (line.strip().split("|", 2) for line in lines if line.count("|") >= 2)
    return {id: Entry(state, "" if reason == "None" else reason) for id, state, reason in rows}


def active_ids(entries: dict[str, Entry]) -> list[str]:
    return [id for id, entry in entries.items() if entry.active]


def arrays_of(ids: list[str]) -> list[str]:
    return list(dict.fromkeys(id.split("_")[0] for id in ids))


def call(*command: str, env: dict[str, str] | None = None) -> str:
    env = for_queries() if env is None else env
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=_TIMEOUT_S, env=env, check=False
        )
    except FileNotFoundError:
        raise UserError(f"There is no {command[0]} command here: run this on a SLURM login node.") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"{command[0]} gave no answer in {_TIMEOUT_S} s: try again later.") from None
    if result.returncode:
        raise UserError(f"{command[0]} failed: {' '.join(result.stderr.split()).rstrip('.')}.")
    return result.stdout
