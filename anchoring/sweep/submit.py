"""A sweep on SLURM: an array for each class of resources, then a reducer."""

import shlex
import shutil
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Any

from anchoring.config import LauncherConfig
from anchoring.config.launcher import SbatchOptions
from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.lm.loading import hub
from anchoring.plugins import search_path
from anchoring.sweep.across import has_work_across
from anchoring.sweep.checks import fit_problems, shared_problems
from anchoring.sweep.console import complain, count
from anchoring.sweep.control import follow
from anchoring.sweep.cost import time_limit
from anchoring.sweep.local import run_locally
from anchoring.sweep.plan import Plan, Task, models, weights_of
from anchoring.sweep.record import register
from anchoring.sweep.slurm.commands import Entry, active_ids, arrays_of, call, sbatch, snapshot, try_out
from anchoring.sweep.slurm.options import as_flags, job_options, reducer_options
from anchoring.sweep.status import other_process, read_status, write_status

_MAX_ARRAY = 1000  # SLURM's default MaxArraySize is 1001


@dataclass
class Array:
    options: SbatchOptions
    launcher: LauncherConfig
    packs: list[list[Job]]
    """The jobs of each task: those that share their passes, or with `launcher.pack` all of a model's."""
    after: list[str]
    """The SLURM ids to wait for: active runs of the same jobs, with fewer cuts or studies."""

    @property
    def jobs(self) -> list[Job]:
        return [job for pack in self.packs for job in pack]

    @property
    def size(self) -> str:
        jobs, tasks = count(len(self.jobs), "job"), count(len(self.packs), "task")
        return f"{jobs} in {tasks}" if self.launcher.pack or len(self.packs) < len(self.jobs) else jobs

    @property
    def kind(self) -> tuple[SbatchOptions, LauncherConfig, bool]:
        """What a job must share to join. Its time limit counts only if the user chose it."""
        return self.options | {"time": self.jobs[0].config.model.timeout_min}, self.launcher, bool(self.after)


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
        status = read_status(plan.sweep.job(job.name))
        if entry and entry.state == "RUNNING" and (status["state"], status.get("slurm_id")) == ("failed", id):
            continue  # its task has gone on to other jobs
        # One that is completing may be on its way out.
        if entry and entry.active and entry.state != "COMPLETING":  # noqa: SIM102
            if set(job.result_names) <= set(record["asked"].get(job.name, [])):
                queued[job.name] = id
    return queued


def running_elsewhere(plan: Plan) -> dict[str, str]:
    """The process of each job that a local launch has taken."""
    folders = {task.job.name: plan.sweep.job(task.job.name) for task in plan.pending}
    processes = {name: other_process(folder, read_status(folder)) for name, folder in folders.items()}
    return {name: process for name, process in processes.items() if process}


def plan_packs(tasks: list[Task], waiting: Collection[str] = ()) -> list[list[Task]]:
    """The jobs of each SLURM task. Those `waiting` for an earlier run of theirs share one with no others."""
    packs: dict[Hashable, list[Task]] = {}
    for task in tasks:
        job, model, launcher = task.job, task.job.config.model, task.job.config.launcher
        resources = model.gpus, model.mem_gb, model.timeout_min, model.offload, repr(launcher)
        shared = weights_of(job) if launcher.pack else job.shared_passes
        packs.setdefault((shared, resources, job.name in waiting), []).append(task)
    return list(packs.values())


def plan_arrays(plan: Plan, entries: dict[str, Entry]) -> list[Array]:
    """Jobs that differ only in their estimated time share an array, which asks for the longest."""
    ids, taken = _record(plan)["jobs"], already_queued(plan, entries) | running_elsewhere(plan)
    arrays: list[Array] = []
    active = {name: id for name, id in ids.items() if id in active_ids(entries)}
    for pack in plan_packs([task for task in plan.pending if task.job.name not in taken], active):
        jobs, minutes = [task.job for task in pack], time_limit(*pack)
        after = list(dict.fromkeys(active[job.name] for job in jobs if job.name in active))
        new = Array(job_options(jobs[0].config, minutes), jobs[0].config.launcher, [jobs], after)
        if array := next((a for a in arrays if a.kind == new.kind and len(a.packs) < _MAX_ARRAY), None):
            array.options["time"] = max(minutes, int(array.options["time"] or 0))
            array.packs.append(jobs)
            array.after = list(dict.fromkeys(array.after + after))
        else:
            arrays.append(new)
    return arrays


def submit(plan: Plan) -> int:
    if not plan.pending and not has_work_across(plan.sweep):  # that work must not run on a login node
        print("Every job is done, so nothing is queued.")
        return run_locally(plan)
    if problems := problems_before_queueing(plan):
        for problem in problems:
            complain(problem)
        return 1
    sweep, launcher = plan.sweep, plan.config.launcher
    for options in [*(array.options for array in plan_arrays(plan, {})), reducer_options(launcher)]:
        try_out(options)
    with sweep.launching():
        entries, elsewhere = snapshot(sweep), running_elsewhere(plan)
        if queued := already_queued(plan, entries):
            ids = ", ".join(dict.fromkeys(queued.values()))
            print(f"{count(len(queued), 'job')} already in the queue: {ids}")
        for name, process in elsewhere.items():
            complain(f"{name} is not queued, because {process} has it: wait for that, or stop it first.")
        if elsewhere and len(elsewhere) == len(plan.pending):
            return 1
        register(plan, elsewhere)
        _queue(plan, plan_arrays(plan, entries), entries)
    if launcher.wait:
        return follow(sweep) or int(bool(elsewhere))
    print(f"Follow it with: anchoring status {shlex.quote(str(sweep.path))}")
    return int(bool(elsewhere))


def _record(plan: Plan) -> dict[str, Any]:
    saved = plan.sweep.read().get("slurm", {}) if plan.sweep.exists else {}
    return {"jobs": {}, "asked": {}, "reducer": None} | saved


def _queue(plan: Plan, arrays: list[Array], entries: dict[str, Entry]) -> None:
    """Queue all of it or, after a refusal or Ctrl-C, none."""
    from anchoring.sweep.remote import RemoteJob, RemoteReducer, RemoteTask

    sweep, launcher, old_reducer = plan.sweep, plan.config.launcher, _record(plan)["reducer"]
    record: dict[str, Any] = {"jobs": {}, "asked": {}}
    waiting = [id for id in active_ids(entries) if id != old_reducer or entries[id].state != "PENDING"]
    offline = all(hub.on_disk(*model) for task in plan.pending for model in models(task.job))
    new, lines = [], []
    try:
        for array in arrays:
            for job in array.jobs if not array.after else []:
                write_status(sweep.job(job.name), "queued")
            calls = [RemoteTask([RemoteJob.freeze(job) for job in pack]) for pack in array.packs]
            ids = sbatch(sweep, array.launcher, array.options, calls, array.after, offline=offline)
            new += ids
            for pack, id in zip(array.packs, ids, strict=True):
                for job in pack:
                    record["jobs"][job.name], record["asked"][job.name] = id, job.result_names
            lines.append(f"Queued {array.size} as {arrays_of(ids)[0]}: {describe_array(array)}")
        reducer = [RemoteReducer.freeze(plan.grid.points)]
        new += sbatch(sweep, launcher, reducer_options(launcher), reducer, arrays_of(waiting + new))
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
