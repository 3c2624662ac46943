"""Running jobs in this process, one at a time, with their logs and status files. SLURM uses `execute` too."""

import logging
import shlex
import socket
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.lm.loading import in_memory
from anchoring.progress import Progress
from anchoring.store.jobs import JobFolder
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.across import run_across
from anchoring.sweep.checks import shared_problems
from anchoring.sweep.console import complain, logging_to
from anchoring.sweep.imports import without_gc
from anchoring.sweep.plan import Plan, by_weights
from anchoring.sweep.record import register
from anchoring.sweep.reduce import reduce
from anchoring.sweep.slurm.commands import active_ids
from anchoring.sweep.status import (
    ask_slurm,
    keep_alive,
    other_process,
    read_status,
    this_process,
    write_status,
)

log = logging.getLogger(__name__)


def run_locally(plan: Plan, on_problem: Callable[[str], None] = complain) -> int:
    """Run every job that passed its checks, even if others fail. Returns the exit code."""
    sweep, blocking = plan.sweep, shared_problems(plan)
    any_sound = any(not task.problems for task in plan.tasks)
    if blocking or not any_sound:
        if not blocking and sweep.exists:  # but a mistyped command makes no new folder
            _reserve_jobs(plan)
        for problem in blocking + plan.problems:
            on_problem(problem)
        return 1
    for problem in plan.problems:
        log.warning("Some jobs will not run. %s", problem)

    pending, taken = _reserve_jobs(plan)
    failures = _run_each(sweep, by_weights(pending))
    try:
        failures += run_across(sweep)
        if any(sweep.job(name).cuts() for name in sweep.read()["jobs"]):
            reduce([sweep.path], plan.config.plot, plan.config.wandb, [job.name for job in pending])
    finally:
        for problem in plan.problems + taken + failures:
            on_problem(problem)
    return 1 if plan.problems or taken or failures else 0


def _reserve_jobs(plan: Plan) -> tuple[list[Job], list[str]]:
    """Record the launch. Returns the jobs to run here, and a line for each that is running elsewhere."""
    sweep, pending = plan.sweep, []
    with sweep.launching():
        taken = _busy_jobs(plan)
        register(plan, taken)
        for task in plan.pending:
            if not task.problems and task.job.name not in taken:
                write_status(sweep.job(task.job.name), "queued", **this_process())
                pending.append(task.job)
    return pending, [f"{name} is not run here, because {reason}" for name, reason in taken.items()]


def _busy_jobs(plan: Plan) -> dict[str, str]:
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
        with keep_alive(waiting), in_memory.caching_model():
            for number, job in enumerate(jobs, 1):
                log.info("Job %d of %d: %s", number, len(jobs), job.name)
                folder = waiting.pop(0)
                if reason := execute(job, sweep):
                    failures.append(f"{reason} (log: {folder.log})")
                    if len(jobs) > 1:
                        log.warning("%s failed; the others go on. %s", job.name, reason)
    finally:
        for folder in waiting:  # a notebook's process outlives Ctrl-C, so they would still look queued
            write_status(folder, "failed", reason=INTERRUPTED, **this_process())
    return failures


INTERRUPTED = "Interrupted: the same command resumes it."
_STATUS_EVERY_S = 2


def execute(job: Job, sweep: SweepFolder, *, slurm_id: str | None = None) -> str | None:
    """Run the job's unfinished parts. Returns why it failed, or None."""
    folder = sweep.job(job.name)
    owner = {"slurm_id": slurm_id} if slurm_id else this_process()
    reason = None
    with logging_to(_JobLog(folder)):
        try:
            if not folder.is_complete(job):
                _run(job, sweep, _reporter(folder, owner))
        except KeyboardInterrupt:
            write_status(folder, "failed", reason=INTERRUPTED, **owner)
            raise
        except UserError as error:
            reason = str(error)
            log.error("%s", reason, extra={"console": False})
        except Exception as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split())[:500]
            # As text, since a record that holds the traceback keeps the model alive.
            log.error("%s", traceback.format_exc(), extra={"console": False})
            in_memory.clear_cache()  # it may be in any state
    if reason:
        write_status(folder, "failed", reason=reason, **owner)
    else:
        write_status(folder, "done")
    in_memory.free_memory()
    return reason


def _run(job: Job, sweep: SweepFolder, report: Progress) -> None:
    report("start", 0, 0)
    log.info("Running %s on %s", job.name, socket.gethostname(), extra={"console": False})
    with without_gc():
        from anchoring.pipeline.runner import run_job
        from anchoring.report.wandb.tracking import job_run

    with job_run(sweep, job) as track:

        def progress(stage: str, done: int, total: int) -> None:
            report(stage, done, total)
            track(stage, done, total)

        run_job(job, sweep.job(job.name), progress)
        if track.run is not None:
            from anchoring.report.wandb.publish import log_finished_job  # it loads matplotlib

            log_finished_job(track.run, sweep, job)


def _reporter(folder: JobFolder, owner: dict[str, Any]) -> Progress:
    last_stage, last_time = "", 0.0

    def report(stage: str, done: int, total: int) -> None:
        nonlocal last_stage, last_time
        if stage != last_stage or time.monotonic() - last_time >= _STATUS_EVERY_S:
            write_status(folder, "running", stage=stage, done=int(done), total=int(total), **owner)
            last_stage, last_time = stage, time.monotonic()

    return report


class _JobLog(logging.FileHandler):
    def __init__(self, folder: JobFolder) -> None:
        super().__init__(folder.log, encoding="utf-8")
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # the job reports a full disk itself, in one line
            super().handleError(record)
