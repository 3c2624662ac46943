"""Keeping a plug-in's part of a report when the plug-in is not loaded.

A saved folder never causes an import. So each report records its plug-ins' sections in `tables/plugins.json`,
and a later report without those plug-ins uses that record to carry their tables and figures over unchanged.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated

import pandas as pd
from pydantic import Field, PositiveInt, TypeAdapter, ValidationError

from anchoring import plugins
from anchoring.errors import UserError
from anchoring.report import registry
from anchoring.report.contract import FILE_NAME
from anchoring.report.figures import Picture
from anchoring.report.tables.catalogue import CLAIMS, INDEX, JOB, Tables
from anchoring.report.tables.merge import stack
from anchoring.store.io import json_bytes, read_json
from anchoring.store.outputs import verified
from anchoring.store.sweeps import SweepFolder

RECORDS = "tables/plugins.json"

FileName = Annotated[str, Field(pattern=FILE_NAME)]


@dataclass(frozen=True)
class FigureRecord:
    name: FileName
    caption: str
    formats: list[FileName]
    dpi: PositiveInt
    drawn_for: str
    """The name of the sweep whose results it shows."""


@dataclass(frozen=True)
class SectionRecord:
    """What a report needs to show a section without its code."""

    module: str
    title: str
    text: str
    tables: list[FileName]
    shown: dict[str, str]
    figures: list[FigureRecord]


@dataclass(frozen=True)
class Kept:
    """The sections of studies that have results in some folders, and no loaded plug-in."""

    records: dict[str, SectionRecord] = field(default_factory=dict)
    """By the study's name."""
    pictures: list[Picture] = field(default_factory=list)

    @classmethod
    def read(cls, sweeps: list[SweepFolder], tables: Tables) -> "Kept":
        """Figures cannot be merged, so those of each folder are kept side by side."""
        kept, studies = cls(), _without_section(tables)
        for sweep in sweeps if studies else ():
            for study, record in read_records(sweep).items():
                if study in studies:
                    kept._add(sweep, study, record)
        return kept

    def _add(self, sweep: SweepFolder, study: str, record: SectionRecord) -> None:
        first = self.records.get(study, record)
        self.records[study] = replace(first, tables=list(dict.fromkeys(first.tables + record.tables)))
        for figure in record.figures:
            names = {f"figures/{figure.name}.{suffix}": suffix for suffix in figure.formats}
            present = verified(sweep.path, [name for name in names if (sweep.path / name).is_file()])
            files = {names[name]: (sweep.path / name).read_bytes() for name in present}
            if "png" in files and not any(one.files["png"] == files["png"] for one in self.pictures):
                picture = Picture(study, figure.name, figure.caption, files, figure.dpi, figure.drawn_for)
                self.pictures.append(picture)

    def notices(self, tables: Tables, folders: str = "DIR") -> dict[str, str]:
        """For each study whose plug-in is not loaded: what was kept, and how to rebuild it."""
        notices, with_rows = {}, {pair for frame in tables.frames.values() for pair in _results_in(frame)}
        registered = {study.name for study in plugins.studies()}
        for study in [study for study in _without_section(tables) if study not in registered]:
            done = [key for key, e in tables.entries.items() if (e.kind, e.state) == (study, "done")]
            if not done:
                continue
            lacking = len(set(done) - with_rows)
            if study not in self.records:
                state, module = "it has no tables or figures here", "<its module>"
            else:
                state, module = (
                    "its saved tables and figures are kept as they were",
                    self.records[study].module,
                )
                state += f", without {lacking} of its {len(done)} results" if lacking else ""
            module = "<its module>" if module == "__main__" else module
            notices[study] = (
                f"The study {study} is a plug-in that is not loaded, so {state}. "
                f"`anchoring plot {folders} studies=[{module}]` redraws them."
            )
        return notices


def with_saved_rows(sweep: SweepFolder, tables: Tables) -> Tables:
    """`tables`, with the rows that the folder's CSV files hold for studies that have no section now."""
    studies = _without_section(tables)
    records = [record for study, record in read_records(sweep).items() if study in studies] if studies else []
    if not records or not (sweep.tables / f"{INDEX}.csv").exists():
        return tables
    names = {name for record in records for name in record.tables} - set(registry.table_names())
    saved = Tables.read(sweep.tables, [*sorted(names), CLAIMS], tables.swept)
    own = {key for key, entry in tables.entries.items() if entry.kind in studies and entry.state == "done"}
    # Only the section could tell that a result does not apply, so its earlier word stands.
    skipped = {key: e for key, e in saved.entries.items() if key in own and e.state == "not applicable"}
    return Tables((tables.entries | skipped).values(), tables.frames | stack([(saved, own)]), tables.swept)


def read_records(sweep: SweepFolder) -> dict[str, SectionRecord]:
    if not (path := sweep.path / RECORDS).exists():
        return {}
    try:
        records = TypeAdapter(dict[str, SectionRecord]).validate_python(read_json(path))
    except ValidationError as error:
        raise UserError(
            f"{path} is damaged: restore it, or delete it and plot with studies=[<each plug-in's module>]."
        ) from error
    return records if verified(sweep.path, [RECORDS]) else {}


def record_file(name: str, tables: Tables, kept: Kept, pictures: list[Picture]) -> dict[str, bytes]:
    """The file that records each plug-in's section in the report `name`; none without plug-ins."""
    records, present = dict(kept.records), {entry.kind for entry in tables.entries.values()}
    for study, section in registry.sections().items():
        if study in present and not (plugin := plugins.find_study(study)).builtin:
            listed = list(section.tables), dict(section.shown)
            records[study] = SectionRecord(plugin.module, section.title, section.text, *listed, figures=[])
    for study, record in records.items():
        figures = [
            FigureRecord(one.name, one.caption, sorted(one.files), one.dpi, one.kept_from or name)
            for one in pictures
            if one.study == study and one.files
        ]
        records[study] = replace(record, figures=figures)
    return {RECORDS: json_bytes({study: asdict(one) for study, one in records.items()})} if records else {}


def _without_section(tables: Tables) -> list[str]:
    kinds = dict.fromkeys(entry.kind for entry in tables.entries.values() if entry.state != "missing")
    sections = registry.sections()
    return [kind for kind in kinds if kind != JOB and kind not in sections]


def _results_in(frame: pd.DataFrame) -> Iterable[tuple[str, str]]:
    return zip(frame["job"], frame["result"], strict=True)
