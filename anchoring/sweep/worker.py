"""Running one job in this process, with its log and its status file."""

import logging
import socket
import sys
import time
import traceback
from contextlib import suppress
from typing import Any

from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.lm.loading import in_memory
from anchoring.progress import Progress
from anchoring.store.io import write_json
from anchoring.store.jobs import JobFolder
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.console import logging_to
from anchoring.sweep.imports import without_gc
from anchoring.sweep.processes import this_process

log = logging.getLogger(__name__)

INTERRUPTED = "Interrupted: the same command resumes it."
_STATUS_EVERY_S = 2


def write_status(folder: JobFolder, state: str, **details: Any) -> None:
    """Write the job's status file. A failure, as on a full disk, is ignored: it would hide the cause."""
    with suppress(UserError):
        write_json(folder.status, {"state": state, **details})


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
            in_memory.drop()  # it may be in any state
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
