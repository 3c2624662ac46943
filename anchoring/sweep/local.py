"""A sweep in this process, a job at a time."""

import logging
import shlex
from collections.abc import Callable

from anchoring.job import Job
from anchoring.lm.loading import in_memory
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.across import run_across
from anchoring.sweep.checks import shared_problems
from anchoring.sweep.console import complain
from anchoring.sweep.plan import Plan, by_weights
from anchoring.sweep.processes import heartbeat, other_process, this_process
from anchoring.sweep.record import register
from anchoring.sweep.reduce import reduce
from anchoring.sweep.slurm.squeue import active_ids
from anchoring.sweep.status import ask_slurm, read_status
from anchoring.sweep.worker import INTERRUPTED, execute, write_status

log = logging.getLogger(__name__)


def run_locally(plan: Plan, on_problem: Callable[[str], None] = complain) -> int:
    """Run every job that passed its checks, even if others fail. Returns the exit code."""
    sweep, blocking = plan.sweep, shared_problems(plan)
    any_sound = any(not task.problems for task in plan.tasks)
    if blocking or not any_sound:
        if not blocking and sweep.exists:  # but a mistyped command makes no new folder
            _claim(plan)
        for problem in blocking + plan.problems:
            on_problem(problem)
        return 1
    for problem in plan.problems:
        log.warning("Some jobs will not run. %s", problem)

    pending, taken = _claim(plan)
    failures = _run_each(sweep, by_weights(pending))
    try:
        failures += run_across(sweep)
        if any(sweep.job(name).cuts() for name in sweep.read()["jobs"]):
            reduce([sweep.path], plan.config.plot, plan.config.wandb)
    finally:
        for problem in plan.problems + taken + failures:
            on_problem(problem)
    return 1 if plan.problems or taken or failures else 0


def _claim(plan: Plan) -> tuple[list[Job], list[str]]:
    """Record the launch. Returns the jobs that are now this process's, and a line for each of another's."""
    sweep, pending = plan.sweep, []
    with sweep.launching():
        taken = _taken(plan)
        register(plan, taken)
        for task in plan.pending:
            if not task.problems and task.job.name not in taken:
                write_status(sweep.job(task.job.name), "queued", **this_process())
                pending.append(task.job)
    return pending, [f"{name} is not run here, because {reason}" for name, reason in taken.items()]


def _taken(plan: Plan) -> dict[str, str]:
    """For each unfinished job that SLURM or another process has: which, and what to do about it."""
    sweep, names = plan.sweep, [task.job.name for task in plan.pending]
    ids = sweep.read().get("slurm", {}).get("jobs", {}) if sweep.exists else {}
    active = active_ids(ask_slurm(sweep) or {}) if any(name in ids for name in names) else []
    taken = {}
    for name in names:
        status = read_status(sweep.job(name))
        if id := next((id for id in (ids.get(name), status.get("slurm_id")) if id in active), None):
            cancel = f"anchoring cancel {shlex.quote(str(sweep.path))}"
            taken[name] = f"it is SLURM job {id}: wait for that, or run `{cancel}` first."
        elif process := other_process(sweep.job(name), status):
            taken[name] = f"{process} has it: wait for that, or stop it first."
    return taken


def _run_each(sweep: SweepFolder, jobs: list[Job]) -> list[str]:
    """Returns a line for each job that failed."""
    failures, waiting = [], [sweep.job(job.name) for job in jobs]
    try:
        with heartbeat(list(waiting)), in_memory.keeping():
            for number, job in enumerate(jobs, 1):
                log.info("Job %d of %d: %s", number, len(jobs), job.name)
                folder = waiting.pop(0)
                if reason := execute(job, sweep):
                    failures.append(f"{reason} (log: {folder.log})")
                    if len(jobs) > 1:
                        log.warning("%s failed; the others go on. %s", job.name, reason)
    finally:
        for folder in waiting:  # a notebook's process outlives Ctrl-C, and would seem to have them still
            write_status(folder, "failed", reason=INTERRUPTED, **this_process())
    return failures
