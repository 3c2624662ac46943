"""What runs on a compute node. Each callable holds its settings as JSON, frozen at submission."""

import json
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from types import FrameType
from typing import NoReturn

import submitit
from submitit.core.utils import UncompletedJobError

from anchoring.config import Config, parse
from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.lm.loading import in_memory
from anchoring.plugins import import_plugins, search_path
from anchoring.plugins.registry import activate
from anchoring.store.io import write_json
from anchoring.store.jobs import JobFolder
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.across import run_across
from anchoring.sweep.console import complain, logging_to_console
from anchoring.sweep.control import record_endings, reducer_note
from anchoring.sweep.hardware import on_gpu
from anchoring.sweep.local import execute
from anchoring.sweep.reduce import complain_of, reduce
from anchoring.sweep.status import OUT_OF_TIME, ask_slurm, write_status


class _Resumable:
    """submitit requeues a callable that has `checkpoint`. The cache holds the progress, so none is saved.

    Each ends in `sys.exit`: SLURM then records the real outcome, and submitit pickles no result.
    """

    def __call__(self) -> NoReturn:
        raise NotImplementedError

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        return submitit.helpers.DelayedSubmission(self)


def _exit_on_warning_signal(out_of_time: Callable[[], None]) -> None:
    """submitit's handler raises ordinary exceptions, which the job would take for a failed study."""
    number = getattr(signal, f"SIG{submitit.JobEnvironment.USR_SIG}")
    requeue = signal.getsignal(number)
    assert callable(requeue)

    def handle(signum: int, frame: FrameType | None) -> None:
        try:
            requeue(signum, frame)
        except UncompletedJobError:
            out_of_time()
        except (subprocess.SubprocessError, OSError) as error:
            print(f"Did not requeue itself, as happens when SLURM already has: {error}", file=sys.stderr)
        sys.exit(1)

    signal.signal(number, handle)


@dataclass(frozen=True)
class _Plugins:
    """The outside modules that a sweep uses, where the submitting process found them, and their versions."""

    modules: list[str]
    folders: list[str]
    versions: dict[str, str]

    @classmethod
    def of(cls, points: Sequence[Config]) -> "_Plugins":
        modules = list(dict.fromkeys(module for point in points for module in point.plugins))
        return cls(modules, search_path(modules), _versions(modules))

    def load(self) -> None:
        sys.path += [folder for folder in self.folders if folder not in sys.path]
        import_plugins({"plugins": self.modules})

    def require_unchanged(self) -> None:
        if _versions(self.modules) != self.versions:
            raise UserError(
                f"The code of {', '.join(self.modules)} changed while this job was queued: "
                "run the sweep's command again."
            )


def _versions(modules: list[str]) -> dict[str, str]:
    return {f"{one.kind} {one.name}": one.version for module in modules for one in activate(module)}


@dataclass(frozen=True)
class RemoteJob:
    frozen: str
    name: str
    plugins: _Plugins

    @classmethod
    def freeze(cls, job: Job) -> "RemoteJob":
        if on_gpu(job.config):  # so that it fails if it finds none, rather than crawl on a CPU
            job = replace(job, points=tuple(replace(point, device="cuda") for point in job.points))
        return cls(json.dumps(asdict(job)), job.name, _Plugins.of(job.points))

    def thaw(self) -> Job:
        return parse(Job, json.loads(self.frozen))

    def run(self, sweep: SweepFolder, id: str) -> str | None:
        """Returns why it failed, or None."""
        try:
            self.plugins.load()
            self.plugins.require_unchanged()
        except UserError as error:
            write_status(sweep.job(self.name), "failed", reason=str(error), slurm_id=id)
            return str(error)
        return execute(self.thaw(), sweep, slurm_id=id)


@dataclass(frozen=True)
class RemoteTask(_Resumable):
    """Jobs of one model, run one after the other. One that fails stops no other."""

    jobs: list[RemoteJob]

    def __call__(self) -> NoReturn:
        sweep, id = SweepFolder(self.jobs[0].thaw().config.folder), submitit.JobEnvironment().job_id
        # The job that ran last goes last, so one that crashes or times out cannot block the others.
        left = sorted(self.jobs, key=lambda job: _last_tried(sweep.job(job.name)))

        def out_of_time() -> None:
            for job in left:
                write_status(sweep.job(job.name), "failed", reason=OUT_OF_TIME, slurm_id=id)

        _exit_on_warning_signal(out_of_time)
        for job in left[1:]:
            write_status(sweep.job(job.name), "queued", slurm_id=id)
        failed = False
        with logging_to_console(), in_memory.caching_model():
            while left:
                if reason := left[0].run(sweep, id):
                    complain(f"{left[0].name}: {reason}")
                    failed = True
                left.pop(0)
        sys.exit(1 if failed else 0)


def _last_tried(folder: JobFolder) -> float:
    return folder.log.stat().st_mtime if folder.log.exists() else 0


@dataclass(frozen=True)
class RemoteReducer(_Resumable):
    frozen: str
    plugins: _Plugins

    @classmethod
    def freeze(cls, points: Sequence[Config]) -> "RemoteReducer":
        return cls(json.dumps(asdict(points[0])), _Plugins.of(points))

    def __call__(self) -> NoReturn:
        config = parse(Config, json.loads(self.frozen))
        sweep, slurm_job = SweepFolder(config.folder), submitit.JobEnvironment()
        with logging_to_console():
            record_endings(sweep, ask_slurm(sweep))
            try:
                self.plugins.load()
                run_across(sweep)  # the report lists a step that failed as missing
                code = complain_of(reduce([sweep.path], config.plot, config.wandb, ran=()))
            except UserError as error:
                complain(str(error))
                code = 1
        write_json(reducer_note(sweep, slurm_job.job_id), {"exit_code": code})
        slurm_job.paths.submitted_pickle.unlink(missing_ok=True)
        sys.exit(code)
