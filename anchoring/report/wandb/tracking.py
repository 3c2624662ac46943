"""W&B runs. The files are the record, so a failure here is a warning and never costs a result."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from anchoring.config import WandbConfig
from anchoring.config.sharing import shared_settings
from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.store.io import write_bytes
from anchoring.store.sweeps import SweepFolder

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_UPDATES = 2
_SECONDS_TO_LOG_IN = 30
_SECONDS_TO_FINISH = 600
_NOTHING_UNASKED: dict[str, Any] = {
    "console": "off",
    "x_disable_meta": True,
    "x_save_requirements": False,
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
    "host": "",
    "program": "anchoring",
    "docker": "",
}
"""Left to itself, W&B records the command line, the output, paths, the host, the git remote and the code."""


def check_login(wandb: WandbConfig) -> bool:
    """Refuse `online` without credentials. It neither prompts nor contacts the service.

    Returns False if it could not tell.
    """
    if wandb.mode != "online":
        return True
    # `wandb.login` would start W&B's background process, whose address submitted jobs would then inherit.
    from wandb import Error

    try:
        from wandb.sdk import wandb_setup
        from wandb.sdk.lib.wbauth import authenticate_session

        host = wandb_setup.singleton().settings.base_url
        found = authenticate_session(host=host, source="anchoring", prompt=False, update_session=False)
    except Error as error:
        raise UserError(
            f"The W&B credentials are malformed ({error}): run `wandb login --relogin`."
        ) from error
    except (ImportError, AttributeError, TypeError) as error:  # these names are not public, and may change
        log.warning("This version of wandb cannot be asked about its login in advance (%s).", error)
        return False
    if not found:
        raise UserError(
            "wandb.mode=online needs a W&B login: run `wandb login` or set WANDB_API_KEY, "
            "or use wandb.mode=offline and publish later."
        )
    return True


@contextmanager
def job_run(sweep: SweepFolder, job: Job) -> Iterator["JobRun"]:
    """A job's run, which records an exception as the job's failure."""
    wandb, settings = job.config.wandb, shared_settings(job.settings, job.config.plot.reveal)
    config = job_config(settings, [cut.name for cut in job.cuts], [one.name for one in job.studies])
    with open_run(sweep, wandb, name=job.name, job_type="job", config=config) as run:
        try:
            yield JobRun(run)
        except BaseException as error:
            if run is not None:
                with tolerated("log the failure"):  # without its message, which can quote anything
                    run.summary["failure"] = f"{type(error).__name__}: the job's log.txt has the reason."
            raise


def job_config(settings: dict[str, Any], cuts: list[str], studies: list[str]) -> dict[str, Any]:
    """Each dotted key is there with underscores too, since W&B's filters can fail on a key with a dot."""
    undotted = {key.replace(".", "_"): value for key, value in settings.items()}
    return settings | undotted | {"cells": cuts, "studies": studies}


@contextmanager
def open_run(
    sweep: SweepFolder, wandb: WandbConfig, *, failed: bool = False, **options: Any
) -> Iterator[Any]:
    """A run in the sweep's group, or None if W&B is disabled or did not start."""
    run = None
    if wandb.mode != "disabled":
        with tolerated("start a run"):
            run = _start(sweep, wandb, options)
    try:
        yield run
    except BaseException:
        failed = True
        raise
    finally:
        if run is not None:
            with tolerated("finish the run"):
                receipt = finish_note(sweep, run.id)
                run.finish(exit_code=int(failed))
                write_bytes(receipt, b"")


def finish_note(sweep: SweepFolder, run_id: str) -> Path:
    """The file that exists once W&B has taken the whole of this run."""
    return sweep.path / "wandb" / "logged" / f"finished-{run_id}"


@contextmanager
def tolerated(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("W&B could not %s, and the saved files are not affected: %s", action, error)


def _start(sweep: SweepFolder, wandb: WandbConfig, options: dict[str, Any]) -> Any:
    check_login(wandb)  # or `init` would prompt
    if wandb.mode == "offline":
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb as client

    settings = client.Settings(
        silent=True,
        login_timeout=_SECONDS_TO_LOG_IN,
        finish_timeout=_SECONDS_TO_FINISH,
        finish_timeout_raises=True,
        **_NOTHING_UNASKED,
    )
    return client.init(
        mode=wandb.mode,
        project=wandb.project,
        entity=wandb.entity,
        group=group(sweep),
        dir=sweep.path.resolve(),
        reinit="create_new",
        settings=settings,
        **options,
    )


def group(sweep: SweepFolder) -> str:
    """The sweep's name, which a copy of its folder keeps, within W&B's limit on length."""
    return (sweep.read().get("name") or sweep.path.resolve().name)[:128]


class JobRun:
    """Call it with `(stage, done, total)` to log progress. `run` is None if W&B is off or failed."""

    def __init__(self, run: Any) -> None:
        self.run, self.stage, self.time, self.broken = run, "", 0.0, False

    def __call__(self, stage: str, done: int, total: int) -> None:
        recent = stage == self.stage and time.monotonic() - self.time < _SECONDS_BETWEEN_UPDATES
        if self.run is None or self.broken or (recent and done < total):
            return
        self.stage, self.time, self.broken = stage, time.monotonic(), True
        with tolerated("log progress"):
            self.run.log({"stage": stage, f"progress/{stage}": done / total if total else 0.0})
            self.broken = False
