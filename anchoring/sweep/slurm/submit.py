"""A sweep on SLURM: an array for each class of resources, then a reducer."""

import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from anchoring.config import LauncherConfig
from anchoring.config.launcher import SbatchOptions
from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.lm.weights import hub
from anchoring.plugins import search_path
from anchoring.sweep.checks import shared_problems
from anchoring.sweep.console import complain, count
from anchoring.sweep.local import run_locally
from anchoring.sweep.plan import Plan, models
from anchoring.sweep.record import register, result_names
from anchoring.sweep.slurm.control import follow
from anchoring.sweep.slurm.options import as_flags, given, job_options, reducer_options
from anchoring.sweep.slurm.resources import fit_problems
from anchoring.sweep.slurm.squeue import Entry, active_ids, arrays_of, call, slurm_name, snapshot
from anchoring.sweep.worker import write_status

_ROOT = Path(__file__).parents[3]
_MAX_ARRAY = 1000  # SLURM's default MaxArraySize is 1001


@dataclass
class Array:
    options: SbatchOptions
    launcher: LauncherConfig
    jobs: list[Job] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    """Active runs of these same jobs, which were asked for less."""


def problems_before_queueing(plan: Plan) -> list[str]:
    problems = plan.problems + shared_problems(plan)
    problems += [problem for task in plan.pending for problem in fit_problems(task)]
    try:
        search_path(module for point in plan.grid.points for module in point.plugins)
    except UserError as error:
        problems.append(str(error))
    if set(str(plan.sweep.path)) & set("%\\\n"):
        problems.append(f"SLURM cannot log to {plan.sweep.path}: use a path without % or a backslash.")
    if not (shutil.which("sbatch") and shutil.which("srun")):
        problems.append("There is no sbatch command here: run this on a login node, or use launcher=local.")
    return list(dict.fromkeys(problems))


def already_queued(plan: Plan, entries: dict[str, Entry]) -> dict[str, str]:
    """The SLURM id of each job that is in the queue with all that the plan asks of it."""
    record = _record(plan)
    queued = {}
    for job in (task.job for task in plan.pending):
        entry = entries.get(id := record["jobs"].get(job.name, ""))
        # One that is completing may be on its way out.
        if entry and entry.active and entry.state != "COMPLETING":  # noqa: SIM102
            if set(result_names(job)) <= set(record["asked"][job.name]):
                queued[job.name] = id
    return queued


def plan_arrays(plan: Plan, entries: dict[str, Entry]) -> list[Array]:
    ids, queued = _record(plan)["jobs"], already_queued(plan, entries)
    arrays: list[Array] = []
    for job in (task.job for task in plan.pending if task.job.name not in queued):
        after = [ids[job.name]] if ids.get(job.name) in active_ids(entries) else []
        kind = (job_options(job.config), job.config.launcher, bool(after))
        same = (a for a in arrays if (a.options, a.launcher, bool(a.after)) == kind)
        array = next((a for a in same if len(a.jobs) < _MAX_ARRAY), None)
        if array is None:
            arrays.append(array := Array(*kind[:2]))
        array.jobs.append(job)
        array.after += after
    return arrays


def submit(plan: Plan) -> int:
    if not plan.pending:
        print("Every job is done, so nothing is queued.")
        return run_locally(plan)
    if problems := problems_before_queueing(plan):
        for problem in problems:
            complain(problem)
        return 1
    sweep, entries = plan.sweep, snapshot(plan.sweep)
    arrays, reducer = plan_arrays(plan, entries), reducer_options(plan.config.launcher)
    for options in [*(array.options for array in arrays), reducer]:
        _try_out(options)
    if queued := already_queued(plan, entries):
        print(f"{count(len(queued), 'job')} already in the queue: {', '.join(queued.values())}")
    _queue(plan, arrays, entries)
    if plan.config.launcher.wait:
        return follow(sweep)
    print(f"Follow it with: anchoring status {shlex.quote(str(sweep.path))}")
    return 0


def _record(plan: Plan) -> dict[str, Any]:
    saved = plan.sweep.read().get("slurm", {}) if plan.sweep.manifest.is_file() else {}
    return {"jobs": {}, "asked": {}, "reducer": None} | saved


def _try_out(options: SbatchOptions) -> None:
    """SLURM itself checks the partition, account, QOS and resources, and queues nothing."""
    try:
        call("sbatch", "--test-only", "--nodes=1", *as_flags(options), "--wrap=true")
    except UserError as error:
        raise UserError(
            f"SLURM would refuse {' '.join(as_flags(options))}, so nothing was queued: check the launcher "
            f"keys and the model's resources. {error}"
        ) from None


def _queue(plan: Plan, arrays: list[Array], entries: dict[str, Entry]) -> None:
    """Queue all of it or, after a refusal or Ctrl-C, none."""
    from anchoring.sweep.slurm.remote import RemoteJob, RemoteReducer

    sweep, record, launcher = plan.sweep, _record(plan), plan.config.launcher
    jobs, old_reducer = [task.job for task in plan.tasks], record["reducer"]
    waiting = [id for id in active_ids(entries) if id != old_reducer or entries[id].state != "PENDING"]
    offline = all(hub.on_disk(*model) for task in plan.pending for model in models(task.job))
    register(plan, jobs)
    new, lines = [], []
    try:
        for array in arrays:
            for job in array.jobs if not array.after else []:
                write_status(sweep.job(job.name), "queued")
            calls = [RemoteJob.freeze(job) for job in array.jobs]
            ids = _sbatch(plan, array.launcher, array.options, calls, array.after, offline=offline)
            new += ids
            for job, id in zip(array.jobs, ids, strict=True):
                record["jobs"][job.name], record["asked"][job.name] = id, result_names(job)
            lines.append(f"Queued {count(len(ids), 'job')} as {arrays_of(ids)[0]}: {describe_array(array)}")
        reducer = [RemoteReducer.freeze(plan.grid.points)]
        new += _sbatch(plan, launcher, reducer_options(launcher), reducer, arrays_of(waiting + new))
        sweep.register([], [], slurm=record | {"reducer": new[-1]})
    except BaseException:
        if new:
            call("scancel", *reversed(arrays_of(new)))
        for job in (job for array in arrays if not array.after for job in array.jobs):
            write_status(sweep.job(job.name), "failed", reason="It was not queued: run the command again.")
        raise
    if old_reducer in active_ids(entries) and old_reducer not in waiting:
        call("scancel", old_reducer)
    print("\n".join([*lines, f"Queued the reducer as {new[-1]}, to run when they have ended."]))


def describe_array(array: Array) -> str:
    names = ", ".join(dict.fromkeys(job.config.model.name for job in array.jobs))
    return f"{names} ({' '.join(as_flags(array.options))})"


def _sbatch(
    plan: Plan,
    launcher: LauncherConfig,
    options: SbatchOptions,
    calls: Sequence[Any],
    after: list[str],
    *,
    offline: bool = False,
) -> list[str]:
    import submitit
    from submitit.core.utils import FailedJobError

    setup = ["export HF_HUB_OFFLINE=1"] if offline else []
    if (_ROOT / "launch.py").exists():  # a clone need not be installed
        setup.append(f"export PYTHONPATH={shlex.quote(str(_ROOT))}${{PYTHONPATH:+:$PYTHONPATH}}")
    minutes = int(options["time"] or 0)
    executor = submitit.SlurmExecutor(plan.sweep.path / "slurm", max_num_timeout=launcher.max_requeues)
    executor.update_parameters(
        job_name=slurm_name(plan.sweep),
        time=minutes,
        signal_delay_s=min(90, 10 * minutes),
        dependency=":".join(["afterany", *after]) if after else None,
        array_parallelism=launcher.array_parallelism,
        ntasks_per_node=1,
        wckey=None,
        stderr_to_stdout=True,
        srun_args=as_flags({"cpus-per-task": options["cpus-per-task"]}),  # srun does not always inherit it
        setup=[*setup, *launcher.setup],
        additional_parameters={key.replace("-", "_"): value for key, value in given(options).items()},
    )
    try:
        # From inside an allocation, its variables would otherwise leak into the new jobs.
        with submitit.helpers.clean_env():
            return [job.job_id for job in executor.submit_array(calls)]
    except FailedJobError as error:
        raise UserError(f"sbatch failed, so nothing was queued: {' '.join(str(error).split())}") from None
    except OSError as error:
        raise UserError(
            f"Cannot write to {executor.folder} ({error.strerror}): nothing was queued."
        ) from None
