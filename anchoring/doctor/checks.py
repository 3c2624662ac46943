"""The checks that need no torch: installed packages, folders, and the logins to the hub and to W&B."""

import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement

from anchoring.config import Config, WandbConfig
from anchoring.errors import UserError
from anchoring.report.wandb.tracking import check_login
from anchoring.sweep.checks import nearest_existing, unwritable
from anchoring.sweep.record import versions


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warn", "fail"]
    subject: str
    text: str
    """What was found. A warning or a failure ends with its remedy."""

    def __str__(self) -> str:
        return f"{self.level:<5} {self.subject:<11} {' '.join(self.text.split())}"


def attempt(subject: str, check: Callable[[], Iterable[Finding]], remedy: str) -> Iterator[Finding]:
    """The check's findings. If it raises, that is a failure too, and the other checks still run."""
    try:
        yield from check()
    except UserError as error:
        yield Finding("fail", subject, str(error))
    except Exception as error:
        yield Finding("fail", subject, f"{type(error).__name__}: {str(error)[:300].rstrip('.')}. {remedy}")


_LITTLE_SPACE_GB = 10


def check_versions() -> Iterator[Finding]:
    unmet = [needed for needed in _requirements() if not _is_met(needed)]
    found = ", ".join(f"{name} {version}" for name, version in versions().items())
    if unmet:
        install = " ".join(f"'{needed}'" for needed in unmet)
        yield Finding(
            "fail", "versions", f"{found}. Some are missing or do not fit: run `pip install {install}`."
        )
    else:
        yield Finding("ok", "versions", found)


def _requirements() -> list[Requirement]:
    try:
        listed = map(Requirement, metadata.requires("anchoring") or [])
    except metadata.PackageNotFoundError:  # a clone that is not installed
        return []
    return [needed for needed in listed if not needed.marker or needed.marker.evaluate({"extra": ""})]


def _is_met(needed: Requirement) -> bool:
    try:
        return needed.specifier.contains(metadata.version(needed.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


def check_folders(config: Config) -> Iterator[Finding]:
    from huggingface_hub import constants

    folders = {
        "output_dir": config.folder,
        "cache_dir": config.cache,
        "HF_HOME": Path(constants.HF_HUB_CACHE),
    }
    for key, folder in folders.items():
        if problem := unwritable(folder, key):
            # Models that are there already can still be read.
            yield Finding("warn" if key == "HF_HOME" else "fail", key, problem)
            continue
        free = shutil.disk_usage(nearest_existing(folder)).free / 2**30
        text = f"{folder} can be written, and has {free:.0f} GB free"
        if free < _LITTLE_SPACE_GB:
            yield Finding("warn", key, f"{text}: compare with what --dry-run needs, or choose another {key}.")
        else:
            yield Finding("ok", key, text)


_HUB_TIMEOUT_S = 15
_PREFETCH = "Run `anchoring prefetch` where there is a network, and set launcher.offline=true for SLURM."


def check_hub() -> Iterator[Finding]:
    from huggingface_hub import constants, get_token

    if constants.HF_HUB_OFFLINE:
        yield Finding("warn", "hub", f"HF_HUB_OFFLINE is set, so nothing can be downloaded. {_PREFETCH}")
        return
    if not get_token():
        yield Finding("warn", "hub", "Not logged in. For gated models such as Llama, run `hf auth login`.")
        return
    try:
        yield Finding("ok", "hub", f"logged in as {_hub_user()}")
    except Exception as error:  # the hub's HTTP client, and so its errors, differ between releases
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status == 401:
            yield Finding("fail", "hub", "The token was refused: correct HF_TOKEN, or run `hf auth login`.")
        else:
            cause = f"HTTP {status}" if status else type(error).__name__
            yield Finding("warn", "hub", f"The hub did not confirm the login ({cause}). {_PREFETCH}")


def _hub_user() -> str:
    """`whoami` takes no timeout, and a firewall may never answer it."""
    from huggingface_hub import HfApi

    answer: Future[str] = Future()

    def ask() -> None:
        try:
            answer.set_result(HfApi().whoami()["name"])
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return answer.result(_HUB_TIMEOUT_S)


def check_wandb(wandb: WandbConfig) -> Iterator[Finding]:
    if wandb.mode == "disabled":
        yield Finding("ok", "W&B", "not used, since wandb.mode=disabled")
        return
    try:
        known = check_login(replace(wandb, mode="online"))
    except UserError as error:
        if wandb.mode == "online":
            raise
        yield Finding("warn", "W&B", f"Runs stay offline. {error}")
    else:
        if known:
            yield Finding("ok", "W&B", "credentials found; `wandb login --verify` tries them on the service")
        else:
            yield Finding("warn", "W&B", "The login could not be checked: run `wandb login --verify`.")
