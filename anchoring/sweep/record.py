"""Writing down what a launch asks for, before any of it runs."""

import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from anchoring.config import Config
from anchoring.job import Job
from anchoring.plugins import config_values
from anchoring.store.io import write_json, write_text
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.plan import Plan

_ROOT = Path(__file__).parents[2]
_PACKAGES = ("anchoring", "torch", "transformers", "accelerate", "datasets", "numpy", "scikit-learn", "scipy")


def register(plan: Plan, jobs: list[Job]) -> None:
    config = plan.config
    _forget_deleted(plan.sweep)
    plan.sweep.register(
        jobs,
        plan.grid.swept,
        name=config.name,
        plot=asdict(config.plot),
        wandb=asdict(config.wandb),
        pins=plan.pins,
        versions=_versions(),
        git_commit=_git_commit(),
    )
    for job in jobs:
        folder = plan.sweep.job(job.name)
        if not folder.config.exists() or not folder.is_complete(job):
            write_text(folder.config, as_yaml(job.config, _contents(job)))


def _forget_deleted(sweep: SweepFolder) -> None:
    """Deleting a job's folder is how a user withdraws it, so that reports stop naming it as missing."""
    if sweep.manifest.is_file():
        manifest = sweep.read()
        kept = {name: job for name, job in manifest["jobs"].items() if sweep.job(name).path.exists()}
        if kept != manifest["jobs"]:
            write_json(sweep.manifest, manifest | {"jobs": kept})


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


def _contents(job: Job) -> list[str]:
    return [
        "The job's first grid point at its latest launch, which asked for these results:",
        ", ".join(result_names(job)),
    ]


def result_names(job: Job) -> list[str]:
    return [cell.name for cell in job.cells] + [study.name for study in job.studies]


def _versions() -> dict[str, Any]:
    versions = {"python": sys.version.split()[0]}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _git_commit() -> str | None:
    """The clone's commit, marked if its files differ; None for an installed package."""
    if not (_ROOT / ".git").exists():
        return None
    command = ["git", "-C", str(_ROOT), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
