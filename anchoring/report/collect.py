"""From a sweep's folder to its tables, with an entry for everything that was asked of it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from anchoring import plugins
from anchoring.errors import NotApplicable, UserError
from anchoring.report import contract, registry, saved_sections
from anchoring.report.stats.intervals import within
from anchoring.report.tables import overview
from anchoring.report.tables.catalogue import DECIMALS, IDS, INDEX, JOB, KNOCKOUT, Entry, Tables
from anchoring.report.tables.refits import with_intervals
from anchoring.report.tables.saved_job import SavedJob, check_manifest, check_table
from anchoring.store.groups import require_current
from anchoring.store.io import has_checksum, read_json
from anchoring.store.jobs import JobFolder, Result
from anchoring.store.outputs import read_record, verified
from anchoring.store.sweeps import SweepFolder

Rows = Mapping[str, pd.DataFrame]


def collect(sweep: SweepFolder) -> Tables:
    """Built from `jobs/`, or read from `tables/` where there are no jobs."""
    manifest = sweep.read()
    check_manifest(sweep.manifest, manifest)
    if not has_jobs(sweep) and ("copy" in manifest or _had_tables(sweep)):
        verified(sweep.path, [sweep.manifest.name])
        tables = Tables.read(sweep.tables, registry.table_names(), manifest["swept"])
        for name in tables.frames.keys() & {*overview.TABLES, *registry.sections()[KNOCKOUT].tables}:
            check_table(sweep.tables / f"{name}.csv", tables.frames[name])
        return saved_sections.with_saved_rows(sweep, tables)
    # Two launches at once can overwrite each other's entries in the manifest, so look in `jobs/` too.
    asked = dict(manifest["jobs"])
    for name in sorted(facts.parent.name for facts in sweep.jobs.glob("*/job.json")):
        with suppress(UserError):  # `ReportInputs.damage` names it
            folder = sweep.job(name)
            if name not in asked or has_checksum(folder.facts):  # the manifest has no checksum
                asked[name] = asked.get(name, {}) | {"settings": folder.read_facts()["settings"]}
    return saved_sections.with_saved_rows(sweep, tabulate(sweep, asked, manifest["swept"]))


def has_jobs(sweep: SweepFolder) -> bool:
    return any(sweep.jobs.glob("*/"))


def _had_tables(sweep: SweepFolder) -> bool:
    if (sweep.tables / f"{INDEX}.csv").exists():
        return True
    return any(
        name != f"tables/{INDEX}.csv" and name.endswith(".csv") for name in read_record(sweep.path) or ()
    )


def tabulate(sweep: SweepFolder, asked: dict[str, dict[str, Any]], swept: list[str]) -> Tables:
    """The tables of these jobs, each with its `settings` and the `cells` and `studies` asked of it."""
    entries = []
    pieces: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for job, wanted in asked.items():
        for entry, rows in _results(SavedJob(sweep.job(job)), wanted):
            entries.append(entry)
            for name, frame in rows.items():
                pieces[name] += [frame.assign(job=entry.job, result=entry.result)] if len(frame) else []
    frames = {name: _rounded(pd.concat(rows, ignore_index=True)) for name, rows in pieces.items() if rows}
    return Tables(entries, frames, swept)


def _results(job: SavedJob, wanted: dict[str, Any]) -> Iterator[tuple[Entry, Rows]]:
    folder = job.folder
    absent = Entry(folder.path.name, "", JOB, "missing", _why_missing(folder), wanted["settings"])
    notes = folder.path.glob("effects/*.json")
    checked = has_checksum(folder.examples) and all(map(has_checksum, notes))
    yield _attempt(absent, partial(_overview, job), checked)
    for key, find in (("cells", folder.cut), ("studies", folder.study)):
        saved = [note.stem for note in find("").folder.glob("*.json")]
        for name in sorted({*wanted.get(key, []), *saved}):
            kind = KNOCKOUT if key == "cells" else name.rpartition("-")[0]
            entry = replace(absent, result=name, kind=kind, settings={})
            yield _attempt(entry, partial(_result, job, find(name)), checked)


def _attempt(entry: Entry, build: Callable[[Entry], tuple[Entry, Rows]], checked: bool) -> tuple[Entry, Rows]:
    """If a file is damaged or a plug-in's section fails, only this result is marked as missing."""
    try:
        return build(entry)
    except UserError as error:
        return replace(entry, reason=str(error)), {}
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        if checked:  # the files are as they were saved, so this is a bug
            raise
        reason = f"its files have no checksums and do not fit together ({error!r}): restore the job's folder"
        return replace(entry, reason=reason), {}


def _overview(job: SavedJob, entry: Entry) -> tuple[Entry, Rows]:
    if not (job.folder.facts.exists() and job.folder.examples.exists()):
        return entry, {}
    entry = replace(entry, settings=entry.settings | {"dtype": job.facts["dtype"]})
    return replace(entry, state="done", reason="") if job.modes else entry, overview.tabulate(job)


def _result(job: SavedJob, result: Result, entry: Entry) -> tuple[Entry, Rows]:
    if not result.done:
        return replace(entry, reason=result.damage or entry.reason), {}
    entry = replace(entry, state="done", reason="", settings=result.note["settings"])
    section = registry.sections().get(entry.kind)
    try:
        if result.note["not_applicable"]:
            raise NotApplicable(result.note["not_applicable"])
        if section is None:
            return entry, {}
        if plugins.find_study(entry.kind).across:
            require_current(job.folder, result)
        with contract.section_errors(entry.kind, "make its tables"):
            rows = section.tabulate(job, result)
    except NotApplicable as reason:
        return replace(entry, state="not applicable", reason=str(reason)), {}
    reserved = {*IDS, "dtype", "depth", *job.facts["settings"], *entry.settings}
    contract.check_rows(entry.kind, section, rows, reserved)
    with contract.section_errors(entry.kind, "make its tables"):
        rows = with_intervals(section.tabulate, job, result, rows)
        return entry, section.finish({name: within(table, section.ranges) for name, table in rows.items()})


def _why_missing(folder: JobFolder) -> str:
    try:
        status = read_json(folder.status)
    except UserError:
        status = None
    if not isinstance(status, dict):
        return "it has not run, or its files are gone"
    return {
        "failed": " ".join(str(status.get("reason") or "it failed").split()),
        "queued": "it is queued, or was cancelled before it started",
        "running": f"it is still running, or was stopped, in the stage {status.get('stage')}",
    }.get(str(status.get("state")), "it has not run, or its files are gone")


def _rounded(frame: pd.DataFrame) -> pd.DataFrame:
    """Adding 0.0 turns −0.0 into 0.0."""
    floats = frame.select_dtypes("floating").astype(float)
    return frame.assign(**(floats.round(DECIMALS) + 0.0))
