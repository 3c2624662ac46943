"""Calling SLURM's commands: `squeue` for a sweep's jobs, and `sbatch` with the lines of `launcher.setup`.

submitit's own view is wrong while a job waits to run again, and without `sacct`, so this uses `squeue`.
Jobs are found by a name made from the sweep's path: ids are reused, and a copied folder has the same ones.
"""

import shlex
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anchoring.config import LauncherConfig
from anchoring.config.launcher import SbatchOptions
from anchoring.errors import UserError
from anchoring.naming import digest
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.slurm.options import as_flags, for_queries, for_sbatch, given, using_environment

_ENDED = {
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY"),
    *("BOOT_FAIL", "DEADLINE", "NODE_FAIL", "PREEMPTED", "REVOKED"),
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


_ROOT = Path(__file__).parents[3]


def try_out(options: SbatchOptions) -> None:
    """SLURM itself checks the partition, account, QOS and resources, and queues nothing."""
    flags = ["--test-only", "--nodes=1", "--ntasks-per-node=1", *as_flags(options), "--wrap=true"]
    try:
        call("sbatch", *flags, env=for_sbatch(options))
    except UserError as error:
        raise UserError(
            f"SLURM would refuse {' '.join(as_flags(options))}, so nothing was queued: check the launcher "
            f"keys, the model's resources and any SBATCH_* variables. {error}"
        ) from None


def sbatch(
    sweep: SweepFolder,
    launcher: LauncherConfig,
    options: SbatchOptions,
    calls: Sequence[Any],
    after: Sequence[str] = (),
    *,
    offline: bool = False,
) -> list[str]:
    """Queue `calls` as one array that starts when the jobs `after` have ended. Returns the SLURM ids."""
    import submitit
    from submitit.core.utils import FailedJobError

    setup = ["export HF_HUB_OFFLINE=1"] if offline else []
    if (_ROOT / "launch.py").exists():  # a clone need not be installed
        setup.append(f"export PYTHONPATH={shlex.quote(str(_ROOT))}${{PYTHONPATH:+:$PYTHONPATH}}")
    minutes, logs = int(options["time"] or 0), sweep.path / "slurm"
    executor = submitit.SlurmExecutor(logs, max_num_timeout=launcher.max_requeues)
    executor.update_parameters(
        job_name=slurm_name(sweep),
        time=minutes,
        signal_delay_s=min(90, 10 * minutes),
        dependency=":".join(["afterany", *after]) if after else None,
        array_parallelism=launcher.array_parallelism,
        ntasks_per_node=1,
        wckey=None,
        stderr_to_stdout=True,
        # srun does not always inherit the CPUs, nor what the setup lines export.
        srun_args=as_flags({"cpus-per-task": options["cpus-per-task"], "export": "ALL"}),
        setup=[*setup, *guarded(launcher.setup, logs)],
        additional_parameters={key.replace("-", "_"): value for key, value in given(options).items()},
    )
    try:
        with using_environment(for_sbatch(options)):
            return [job.job_id for job in executor.submit_array(calls)]
    except FailedJobError as error:
        raise UserError(f"sbatch failed, so nothing was queued: {' '.join(str(error).split())}") from None
    except OSError as error:
        raise UserError(
            f"Cannot write to {executor.folder} ({error.strerror}): nothing was queued."
        ) from None


_JOB_ID = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"


def guarded(lines: Sequence[str], logs: Path) -> list[str]:
    """Shell lines that run `lines`. Each is written to a note in `logs` first, which a failure leaves behind.

    `set -e` would not do: the scripts behind `module` and `conda` run commands that fail on purpose.
    """
    if not lines:
        return []
    script = [f"anchoring_note={shlex.quote(str(logs.absolute()))}/{_JOB_ID}_setup.txt"]
    for command in map(shlex.quote, _whole_commands(lines)):
        script += [
            f"printf '%s\\n' {command} > \"$anchoring_note\"",
            f"eval {command}",
            '[ $? = 0 ] || { echo "This line of launcher.setup failed:"; cat "$anchoring_note"; exit 1; }',
        ]
    return [*script, 'rm -f "$anchoring_note"']


def setup_failure(logs: Path, id: str) -> str | None:
    """For a job that has ended: the line at which its setup stopped, with the remedy."""
    try:
        line = " ".join((logs / f"{id}_setup.txt").read_text(errors="replace").split())
    except OSError:
        return None
    return f"The launcher.setup line `{line}` failed: correct it, or end it with `|| true` if it may fail."


def _whole_commands(lines: Sequence[str]) -> Iterator[str]:
    """The lines, with those of one `if` or `for` joined."""
    begun: list[str] = []
    for line in lines:
        begun.append(line)
        text = "\n".join(begun)
        parsed = subprocess.run(["bash", "-n"], input=text.encode(), capture_output=True, check=False)
        if not (parsed.returncode or parsed.stderr or text.endswith("\\")):
            yield text
            begun = []
    if begun:
        yield "\n".join(begun)
