"""One or more sweep folders, read as one."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anchoring.errors import UserError
from anchoring.report.tables.catalogue import JOB, KNOCKOUT, Tables
from anchoring.report.tables.collect import collect
from anchoring.report.tables.merge import merge
from anchoring.store.jobs import JobFolder
from anchoring.store.sweeps import FORMAT_VERSION, SweepFolder


@dataclass(frozen=True)
class Sources:
    sweeps: list[SweepFolder]
    tables: Tables
    manifest: dict[str, Any]
    """A `sweep.json` for these tables that names no path, account or cluster job."""
    copies: dict[str, list[JobFolder]]
    """Each job's folders that got as far with it as the tables did; none in an export."""

    @property
    def jobs(self) -> dict[str, JobFolder]:
        """One folder for each job whose answers are at hand."""
        return {name: folders[0] for name, folders in self.copies.items() if folders}

    @classmethod
    def read(cls, folders: Iterable[str | Path]) -> "Sources":
        paths = [Path(folder).expanduser() for folder in folders]
        if not paths:
            raise UserError("Name at least one sweep's folder, such as outputs/demo.")
        sweeps = [SweepFolder(path) for path in {path.resolve(): path for path in paths}.values()]
        manifests = [{"name": sweep.path.resolve().name} | sweep.read() for sweep in sweeps]
        parts = [collect(sweep) for sweep in sweeps]
        tables = merge(parts)
        return cls(sweeps, tables, _manifest(manifests, tables), _copies(sweeps, parts, tables))


def _manifest(manifests: list[dict[str, Any]], tables: Tables) -> dict[str, Any]:
    jobs: dict[str, Any] = {}
    for entry in tables.entries.values():
        if entry.kind == JOB:
            asked = {key: value for key, value in entry.settings.items() if key != "dtype"}
            jobs[entry.job] = {"settings": asked, "cells": [], "studies": []}
        else:
            jobs[entry.job]["cells" if entry.kind == KNOCKOUT else "studies"].append(entry.result)
    name = "+".join(dict.fromkeys(Path(manifest["name"]).name for manifest in manifests))
    first = manifests[0]
    agreed = [
        k for k in ("versions", "git_commit") if k in first and all(m.get(k) == first[k] for m in manifests)
    ]
    return {"format": FORMAT_VERSION, "name": name, "swept": tables.swept, "jobs": jobs} | {
        key: first[key] for key in agreed
    }


def _copies(sweeps: list[SweepFolder], parts: list[Tables], tables: Tables) -> dict[str, list[JobFolder]]:
    return {
        name: [
            sweep.job(job)
            for sweep, part in zip(sweeps, parts, strict=True)
            for job, own in part.jobs.items()
            if (own.settings, own.state) == (entry.settings, entry.state) and sweep.job(job).examples.exists()
        ]
        for name, entry in tables.jobs.items()
    }
