"""One or more sweep folders, read as one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from anchoring.config.sharing import stand_in
from anchoring.errors import UserError
from anchoring.report import registry
from anchoring.report.claims import claims
from anchoring.report.collect import collect
from anchoring.report.figures import Picture
from anchoring.report.saved_sections import SavedSections
from anchoring.report.section import OverSeeds
from anchoring.report.tables import seeds
from anchoring.report.tables.catalogue import CLAIMS, INDEX, JOB, KNOCKOUT, Entry, Tables
from anchoring.report.tables.merge import merge, runs_differ
from anchoring.store.jobs import JobFolder
from anchoring.store.sweeps import FORMAT_VERSION, SweepFolder


@dataclass(frozen=True)
class ReportInputs:
    """All that a report is built from."""

    sweeps: list[SweepFolder]
    tables: Tables
    manifest: dict[str, Any]
    """A `sweep.json` for these tables without the launches, pins and SLURM ids."""
    copies: dict[str, list[JobFolder]]
    """For each job, the folders that hold its per-example files. An export has none.

    A folder is left out if its copy of the job is less complete than the one in the tables, or ran in
    another dtype or to other answers, because its rows would not match them.
    """
    saved_sections: SavedSections
    """The saved sections of plug-ins that are not loaded."""

    @cached_property
    def labelled(self) -> dict[str, pd.DataFrame]:
        """Every table as it is written."""
        return labelled(self.tables)

    @cached_property
    def damage(self) -> list[str]:
        """A message for each damaged file of a job, including those that no table is made from."""
        jobs = [JobFolder(path) for sweep in self.sweeps for path in sorted(sweep.jobs.glob("*/"))]
        return [message for job in jobs for message in job.damage()]

    def missing(self, pictures: Iterable[Picture] = ()) -> list[str]:
        """A line for each missing result, damaged file, and section or figure that a plug-in broke."""
        kinds = {entry.kind for entry in self.tables.entries.values()}
        faults = [fault for study, fault in registry.faults().items() if study in kinds]
        failures = dict.fromkeys(picture.failure for picture in pictures if picture.failure)
        lines = self.tables.lines("missing")
        unnamed = [message for message in self.damage if not any(message in line for line in lines)]
        return [*lines, *unnamed, *faults, *failures]

    @property
    def jobs(self) -> dict[str, JobFolder]:
        """One folder for each job whose answers are at hand."""
        return {name: folders[0] for name, folders in self.copies.items() if folders}

    @classmethod
    def read(cls, folders: Iterable[str | Path]) -> "ReportInputs":
        paths = [Path(folder).expanduser() for folder in folders]
        if not paths:
            raise UserError("Name at least one sweep's folder, such as outputs/demo.")
        sweeps = [SweepFolder(path) for path in {path.resolve(): path for path in paths}.values()]
        manifests = [{"name": sweep.path.resolve().name} | sweep.read() for sweep in sweeps]
        parts = _without_stand_ins([collect(sweep) for sweep in sweeps])
        tables = merge(parts)
        copies, saved = _copies(sweeps, parts, tables), SavedSections.read(sweeps, tables)
        return cls(sweeps, tables, _manifest(manifests, tables), copies, saved)


def labelled(tables: Tables) -> dict[str, pd.DataFrame]:
    """Every table as it is written, with the seeds' spread, the claims and the index of results."""
    sections = registry.sections()
    written = {name: tables[name] for name in tables.frames if name != CLAIMS}
    over_seeds = {"jobs": OverSeeds((), ("accuracy", "auc"))}
    for section in sections.values():
        over_seeds |= section.over_seeds
    for name, wanted in over_seeds.items():
        if name in tables and len(summary := seeds.summary(tables, name, wanted.by, wanted.measures)):
            written[f"{name}_seeds"] = summary
    if len(verdicts := claims(tables, sections)):
        written[CLAIMS] = verdicts
    return written | {INDEX: tables.index}


def _without_stand_ins(parts: list[Tables]) -> list[Tables]:
    """Put back each withheld setting that another folder has, or equal settings would seem to differ."""
    if len(parts) == 1:
        return parts
    known = {
        (key, stand_in(value)): value
        for part in parts
        for entry in part.entries.values()
        for key, value in entry.settings.items()
        if stand_in(value) != value
    }

    def restored(entry: Entry) -> Entry:
        return replace(entry, settings={k: known.get((k, str(v)), v) for k, v in entry.settings.items()})

    return [Tables(map(restored, part.entries.values()), part.frames, part.swept) for part in parts]


def _manifest(manifests: list[dict[str, Any]], tables: Tables) -> dict[str, Any]:
    jobs: dict[str, Any] = {}
    for entry in tables.entries.values():
        if entry.kind == JOB:
            asked = {key: value for key, value in entry.settings.items() if key != "dtype"}
            jobs[entry.job] = {"settings": asked, "cells": [], "studies": []}
        else:
            jobs[entry.job]["cells" if entry.kind == KNOCKOUT else "studies"].append(entry.result)
    names = dict.fromkeys(Path(manifest["name"]).name for manifest in manifests)
    # An export's name lists its sweeps already.
    name = "+".join(one for one in names if sum(f"+{one}+" in f"+{other}+" for other in names) == 1)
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
            if (own.settings, own.state) == (entry.settings, entry.state)
            and sweep.job(job).examples.exists()
            and not runs_differ((part, job), (tables, name))
        ]
        for name, entry in tables.jobs.items()
    }
