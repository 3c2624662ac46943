"""A sweep in this process, a job at a time."""

import logging
from collections.abc import Callable

from anchoring.sweep.checks import shared_problems
from anchoring.sweep.console import complain
from anchoring.sweep.plan import Plan
from anchoring.sweep.record import register
from anchoring.sweep.reduce import reduce
from anchoring.sweep.worker import execute, this_process, write_status

log = logging.getLogger(__name__)


def run_locally(plan: Plan, on_problem: Callable[[str], None] = complain) -> int:
    """Run every job that passed its checks, even if others fail. Returns the exit code."""
    sweep, blocking = plan.sweep, shared_problems(plan)
    sound = [task for task in plan.tasks if not task.problems]
    if blocking or not sound:
        for problem in blocking + plan.problems:
            on_problem(problem)
        return 1
    for problem in plan.problems:
        log.warning("Some jobs will not run. %s", problem)

    register(plan, [task.job for task in sound])
    pending = [task.job for task in sound if not task.done]
    for job in pending:
        write_status(sweep.job(job.name), "queued", **this_process())
    failures = []
    for number, job in enumerate(pending, 1):
        log.info("Job %d of %d: %s", number, len(pending), job.name)
        if reason := execute(job, sweep):
            failures.append(f"{reason} (log: {sweep.job(job.name).log})")
            if len(pending) > 1:
                log.warning("%s failed; the others go on. %s", job.name, reason)
    try:
        if any(sweep.job(name).effects() for name in sweep.read()["jobs"]):
            reduce([sweep.path], plan.config.plot, plan.config.wandb)
    finally:
        for problem in plan.problems + failures:
            on_problem(problem)
    return 1 if plan.problems or failures else 0
