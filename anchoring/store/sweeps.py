"""A sweep's folder, and the manifest of what was asked of it.

Each launch writes a record of its own in `launches/`, so none can overwrite another's. `sweep.json` is the
sum of the records that it lists, and `SweepFolder.read` adds any that it lacks.
"""

import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from anchoring.errors import UserError
from anchoring.job import Cut, Job, StudyRequest
from anchoring.store.io import read_json, unreadable, write_json
from anchoring.store.jobs import JobFolder
from anchoring.store.migrations import upgrade_manifest

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_ACCUMULATED = ("pins", "slurm")
_LOCK_WAIT_S = 120
_FileName = Annotated[str, Field(pattern=r"^[^/\x00]+$")]


@dataclass
class _Entry:
    settings: dict[str, Any]
    cells: list[_FileName]
    """The names of its cuts."""
    studies: list[_FileName]
    code: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each cut or study that runs plug-ins, their versions."""


@dataclass
class _Shape:
    """What a manifest and a launch's record must hold to be read. Further keys are allowed."""

    swept: list[str]
    jobs: dict[_FileName, _Entry]
    pins: dict[str, str] = field(default_factory=dict)
    slurm: dict[str, Any] = field(default_factory=dict)
    withdrawn: list[str] = field(default_factory=list)
    outdated: dict[str, list[str]] = field(default_factory=dict)
    launches: list[str] = field(default_factory=list)


_SHAPE = TypeAdapter(_Shape)


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "sweep.json"
        self.launches = path / "launches"
        self.jobs = path / "jobs"
        self.tables = path / "tables"
        self.figures = path / "figures"
        self.report = path / "report.html"
        self.examples = path / "examples.html"

    def job(self, name: str) -> JobFolder:
        return JobFolder(self.jobs / name)

    @property
    def exists(self) -> bool:
        return self.manifest.is_file() or bool(self._records())

    def read(self) -> dict[str, Any]:
        """The manifest: all that was asked of the folder, by every launch."""
        if not self.exists:
            raise UserError(f"{self.path} has no sweep.json: name a sweep's folder, such as outputs/demo.")
        manifest = self._read_manifest()
        included = set(manifest.get("launches", []))
        for path in self._records():
            if path.stem in included:
                continue
            try:
                _add(manifest, _require_shape(path, read_json(path)))
            except UserError:
                log.warning("%s is damaged and is left out: run that launch's command again.", path)
            manifest.setdefault("launches", []).append(path.stem)
        if self.jobs.is_dir():  # deleting its folder withdraws a job that failed a check
            jobs = manifest["jobs"].items()
            manifest["jobs"] = {
                name: job for name, job in jobs if job["cells"] or self.job(name).path.exists()
            }
        return manifest

    def register(
        self,
        jobs: list[Job],
        swept: list[str],
        *,
        refused: Sequence[Job] = (),
        withdrawn: Sequence[str] = (),
        **latest: Any,
    ) -> None:
        """Record a launch.

        Args:
            jobs: are added to the manifest with their cuts and studies, as are the `swept` keys.
            refused: jobs that failed a check. They are added without cuts, which may be impossible ones.
            withdrawn: the names of jobs to take out first.
            latest: each replaces its entry, except that `pins` and `slurm` are added to theirs.
        """
        entries = {
            job.name: {"settings": job.settings, "cells": [], "studies": []} for job in (*jobs, *refused)
        }
        self._read_manifest()  # refuses a folder of another program or of a later release
        known, outdated = self.read()["jobs"] if self.exists else {}, {}
        for job in jobs:
            entries[job.name]["cells"] = [cut.name for cut in job.cuts]
            entries[job.name]["studies"] = [study.name for study in job.studies]
            if code := _plugin_versions(job):
                entries[job.name]["code"] = code
            if code and job.name in known:
                outdated[job.name] = _outdated(self.job(job.name), known[job.name], code)
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}.json"
        record = {"swept": swept, "jobs": entries, "withdrawn": list(withdrawn), "outdated": outdated}
        write_json(self.launches / name, record | latest)
        write_json(self.manifest, self.read())

    def require_launchable(self) -> None:
        """A copy has tables but not the jobs behind them, so a launch's report would replace them."""
        if (copy := self._read_manifest().get("copy")) and not self.jobs.exists():
            what = "an export" if copy == "export" else "a copy that `anchoring plot` made"
            raise UserError(
                f"{self.path} is {what}, and a launch would replace its tables: "
                "choose another name or output_dir."
            )

    @contextmanager
    def launching(self) -> Iterator[None]:
        """Make other launches wait, while this one decides which jobs it takes and writes that down.

        The lock is a file that exists or does not, which works on NFS and Lustre, where `flock` may not.
        """
        from filelock import SoftFileLock, Timeout

        self.launches.mkdir(parents=True, exist_ok=True)
        path = self.launches / ".lock"
        try:
            held = SoftFileLock(path).acquire(timeout=_LOCK_WAIT_S)
        except Timeout:
            raise UserError(
                f"Another launch has held {self.path} for over {_LOCK_WAIT_S} s. Try again, or if that "
                f"launch was killed, delete {path}."
            ) from None
        with held:
            yield

    def _records(self) -> list[Path]:
        return sorted(self.launches.glob("[0-9]*.json"))

    def _read_manifest(self) -> dict[str, Any]:
        if not self.manifest.is_file():
            return {"format": FORMAT_VERSION, "swept": [], "jobs": {}}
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
        return upgrade_manifest(_require_shape(self.manifest, manifest))


def _require_shape(path: Path, value: Any) -> dict[str, Any]:
    try:
        _SHAPE.validate_python(value)
    except ValidationError:
        raise unreadable(path, "its list of jobs is damaged") from None
    return value


def _plugin_versions(job: Job) -> dict[str, dict[str, str]]:
    """For each of the job's results that runs plug-ins, their versions."""
    results: list[Cut | StudyRequest] = [*job.cuts, *job.studies]
    found = {}
    for result in results:
        versions = {key: value for key, value in result.settings.items() if key.endswith(".code")}
        anchor, _, version = result.settings.get("anchor", "").partition("-")
        if versions := versions | ({f"anchor {anchor}": version} if version else {}):
            found[result.name] = versions
    return found


def _outdated(folder: JobFolder, asked: dict[str, Any], code: dict[str, dict[str, str]]) -> list[str]:
    """The results that an earlier version of a plug-in never saved. No command can ask for them again."""
    current = {plugin: version for versions in code.values() for plugin, version in versions.items()}
    results = [*map(folder.cut, asked["cells"]), *map(folder.study, asked["studies"])]
    outdated = []
    for name in (result.name for result in results if not result.exists):
        versions = asked.get("code", {}).get(name, {f"{name.rpartition('-')[0]}.code": ""})
        if any(current.get(plugin, version) != version for plugin, version in versions.items()):
            outdated.append(name)
    return outdated


def _add(manifest: dict[str, Any], record: dict[str, Any]) -> None:
    for name in record.pop("withdrawn", []):
        manifest["jobs"].pop(name, None)
    outdated = record.pop("outdated", {})
    for name, asked in record.pop("jobs").items():
        entry = manifest["jobs"].setdefault(name, asked)
        for key in ("cells", "studies"):
            entry[key] = _union([one for one in entry[key] if one not in outdated.get(name, ())], asked[key])
        if "code" in asked:
            entry["code"] = entry.get("code", {}) | asked["code"]
    manifest["swept"] = _union(manifest["swept"], record.pop("swept"))
    for key, value in record.items():
        manifest[key] = _merged(manifest.get(key), value) if key in _ACCUMULATED else value


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return new


def _union(old: list[str], new: list[str]) -> list[str]:
    return list(dict.fromkeys(old + new))
