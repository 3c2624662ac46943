"""A sweep's folder, and the manifest of what was asked of it."""

from pathlib import Path
from typing import Any

from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.store.io import read_json, write_json
from anchoring.store.jobs import JobFolder

FORMAT_VERSION = 1


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "sweep.json"
        self.jobs = path / "jobs"
        self.tables = path / "tables"
        self.figures = path / "figures"
        self.report = path / "report.html"

    def job(self, name: str) -> JobFolder:
        return JobFolder(self.jobs / name)

    def read(self) -> dict[str, Any]:
        if not self.manifest.is_file():
            raise UserError(f"{self.path} has no sweep.json: name a sweep's folder, such as outputs/demo.")
        manifest = read_json(self.manifest)
        if not (
            isinstance(manifest, dict) and isinstance(manifest.get("format"), int) and "jobs" in manifest
        ):
            raise UserError(f"{self.manifest} was not written by anchoring: name another folder.")
        if manifest["format"] > FORMAT_VERSION:
            raise UserError(
                f"{self.path} is in saved format {manifest['format']}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade anchoring."
            )
        return manifest

    def register(self, jobs: list[Job], swept: list[str], **latest: Any) -> None:
        """Add jobs, cells, studies and swept keys to the manifest. Each of `latest` replaces its entry."""
        manifest: dict[str, Any] = (
            self.read() if self.manifest.exists() else {"format": FORMAT_VERSION, "swept": [], "jobs": {}}
        )
        manifest["swept"] = _union(manifest["swept"], swept)
        for job in jobs:
            entry = manifest["jobs"].setdefault(
                job.name, {"settings": job.settings, "cells": [], "studies": []}
            )
            entry["cells"] = _union(entry["cells"], [cell.name for cell in job.cells])
            entry["studies"] = _union(entry["studies"], [study.name for study in job.studies])
        write_json(self.manifest, manifest | latest)


def _union(old: list[str], new: list[str]) -> list[str]:
    return list(dict.fromkeys(old + new))
