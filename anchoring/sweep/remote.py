"""What runs on a compute node. Each callable holds its settings as JSON, frozen at submission."""

import json
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NoReturn

import submitit

from anchoring.config import Config, parse
from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.store.files import write_json
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.console import complain, logging_to_console
from anchoring.sweep.control import reducer_note, settle
from anchoring.sweep.reduce import reduce
from anchoring.sweep.resources import on_gpu
from anchoring.sweep.status import ask_slurm
from anchoring.sweep.worker import execute


class _Resumable:
    """submitit requeues a callable that has `checkpoint`. The cache holds the progress, so none is saved.

    Each ends in `sys.exit`: SLURM then records the real outcome, and submitit pickles no result.
    """

    def __call__(self) -> NoReturn:
        raise NotImplementedError

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        return submitit.helpers.DelayedSubmission(self)


@dataclass(frozen=True)
class RemoteJob(_Resumable):
    frozen: str

    @classmethod
    def freeze(cls, job: Job) -> "RemoteJob":
        if on_gpu(job.config):  # so that it fails if it finds none, rather than crawl on a CPU
            job = replace(job, points=tuple(replace(point, device="cuda") for point in job.points))
        return cls(json.dumps(asdict(job)))

    def __call__(self) -> NoReturn:
        job = parse(Job, json.loads(self.frozen))
        with logging_to_console():
            reason = execute(job, SweepFolder(job.config.folder), slurm_id=submitit.JobEnvironment().job_id)
        if reason:
            complain(reason)
        sys.exit(1 if reason else 0)


@dataclass(frozen=True)
class RemoteReducer(_Resumable):
    frozen: str
    jobs: tuple[str, ...]
    """The jobs of this launch. Those that an earlier one left unfinished do not fail it."""

    @classmethod
    def freeze(cls, config: Config, jobs: list[Job]) -> "RemoteReducer":
        return cls(json.dumps(asdict(config)), tuple(json.dumps(asdict(job)) for job in jobs))

    def __call__(self) -> NoReturn:
        config = parse(Config, json.loads(self.frozen))
        jobs = [parse(Job, json.loads(job)) for job in self.jobs]
        sweep = SweepFolder(config.folder)
        with logging_to_console():
            settle(sweep, ask_slurm(sweep))
            problems = [f"{job.name} did not finish." for job in jobs if not _complete(sweep, job)]
            try:
                reduce([sweep.path], config.plot, config.wandb)
            except UserError as error:
                problems.append(str(error))
        for problem in problems:
            complain(problem)
        _finish_reducer(sweep, failed=bool(problems))


def _complete(sweep: SweepFolder, job: Job) -> bool:
    return sweep.job(job.name).is_complete(job)


def _finish_reducer(sweep: SweepFolder, *, failed: bool) -> NoReturn:
    own = submitit.JobEnvironment()
    write_json(reducer_note(sweep, own.job_id), {"failed": failed})
    with suppress(OSError):
        Path(own.paths.submitted_pickle).unlink()
    sys.exit(1 if failed else 0)
