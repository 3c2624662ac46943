"""Writing down what a launch asks for, before any of it runs."""

import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from anchoring.config import Config
from anchoring.job import Job
from anchoring.plugins import config_values
from anchoring.store.io import damage, write_checked
from anchoring.sweep.plan import UNRESOLVED, Plan
from anchoring.sweep.status import write_status

_ROOT = Path(__file__).parents[2]
_PACKAGES = ("anchoring", "torch", "transformers", "accelerate", "datasets", "numpy", "scikit-learn", "scipy")
_OPTIONAL_PACKAGES = ("peft", "bitsandbytes")


def register(plan: Plan, taken: Collection[str] = ()) -> None:
    """Record the plan's jobs, and mark as failed those that failed a check. Call it in `sweep.launching`.

    The folders of the jobs `taken`, which are running elsewhere, are left as they are.
    """
    sweep, config = plan.sweep, plan.config
    sound = [task.job for task in plan.tasks if not task.problems]
    refused = [task for task in plan.tasks if task.problems]
    known = sweep.read()["jobs"] if sweep.exists else {}
    # Deleting a job's folder is how a user withdraws it, so that reports stop naming it as missing.
    deleted = [name for name in known if not sweep.job(name).path.exists()]
    superseded = _superseded(known, [task.job for task in plan.tasks])
    for job in sound:
        folder = sweep.job(job.name)
        if job.name not in taken and (damage(folder.config) or not folder.is_complete(job)):
            heading = "The job's first grid point at its latest launch, which asked for these results:"
            write_checked(folder.config, as_yaml(job.config, [heading, ", ".join(job.result_names)]).encode())
    for task in refused:
        folder, asked = sweep.job(task.job.name), known.get(task.job.name)
        if task.job.name not in taken and not (asked and folder.has(asked["cells"], asked["studies"])):
            write_status(folder, "failed", reason=" ".join(task.problems))
    views = {"plot": asdict(config.plot), "wandb": asdict(config.wandb)}
    sweep.register(
        sound,
        plan.grid.swept,
        refused=[task.job for task in refused],
        withdrawn=deleted + superseded,
        name=config.name,
        pins=plan.pins,
        **(views | {"versions": versions(), "git_commit": _git_commit()} if sound else {}),
    )
    for name in superseded:
        with suppress(OSError):
            sweep.job(name).status.unlink()
            sweep.job(name).path.rmdir()


def _superseded(known: dict[str, Any], jobs: list[Job]) -> list[str]:
    """The jobs that failed a check earlier, and that are now asked for under another name.

    A job is named after its model's commit and its data, so putting either right renames it.
    """
    launched = {job.name: job.settings for job in jobs}
    return [
        name
        for name, old in known.items()
        if not old["cells"]
        and name not in launched
        and any(
            _retries_failed_job(old["settings"], settings, is_new=new not in known)
            for new, settings in launched.items()
        )
    ]


def _retries_failed_job(old: dict[str, Any], new: dict[str, Any], *, is_new: bool) -> bool:
    """Whether the settings differ only in what was unresolved or, for a new job, in its model or data."""
    return all(
        str(old.get(key)).startswith(UNRESOLVED)
        or (is_new and (key.startswith("dataset.") or key.endswith(".commit") or key == "method_version"))
        for key in old | new
        if old.get(key) != new.get(key)
    )


def as_yaml(config: Config, comments: list[str]) -> str:
    values = OmegaConf.to_yaml(_escaped(config_values(config)))
    return "".join(f"# {' '.join(line.split())}\n" for line in comments) + values


def _escaped(value: Any) -> Any:
    """The values are resolved already, so a `${` in one is plain text."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_escaped(item) for item in value]
    return value.replace("${", "\\${") if isinstance(value, str) else value


def versions() -> dict[str, str]:
    """Python's version, and that of each package that can change a result."""
    found = {"python": sys.version.split()[0]}
    for package in (*_PACKAGES, *_OPTIONAL_PACKAGES):
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def _git_commit() -> str | None:
    """The clone's commit, marked if its files differ; None for an installed package."""
    if not (_ROOT / ".git").exists():
        return None
    command = ["git", "-C", str(_ROOT), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
