"""A plug-in's part of a report, for when the plug-in is not loaded.

Opening a saved folder never imports code. So each report describes its plug-ins' sections in
`tables/plugins.json`, and a later report without those plug-ins copies their tables and figures unchanged.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Annotated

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
    """A figure in `figures/`."""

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
class SavedSections:
    """The saved sections of the studies that have results, but whose plug-ins are not loaded."""

    records: dict[str, SectionRecord] = field(default_factory=dict)
    """By the study's name."""
    pictures: list[Picture] = field(default_factory=list)

    @classmethod
    def read(cls, sweeps: list[SweepFolder], tables: Tables) -> "SavedSections":
        """Read them from these folders. Figures cannot be merged, so each folder's are included."""
        records: dict[str, SectionRecord] = {}
        pictures: dict[bytes, Picture] = {}  # by content, so that a copy of a figure is shown once
        for sweep in sweeps:
            for study, record in _needed_records(sweep, tables).items():
                first = records.get(study, record)
                records[study] = replace(first, tables=list(dict.fromkeys(first.tables + record.tables)))
                for figure in record.figures:
                    picture = _read_figure(sweep, study, figure)
                    if "png" in picture.files:
                        pictures.setdefault(picture.files["png"], picture)
        return cls(records, list(pictures.values()))

    def notices(self, tables: Tables, folders: str = "DIR") -> dict[str, str]:
        """For each study whose plug-in is not loaded: what the report shows of it, and how to redraw it."""
        registered = {study.name for study in plugins.studies()}
        return {
            study: self._notice(study, tables, folders)
            for study in _studies_without_section(tables)
            if study not in registered and _finished_results(tables, [study])
        }

    def _notice(self, study: str, tables: Tables, folders: str) -> str:
        state, module = "it has no tables or figures here", "<its module>"
        if record := self.records.get(study):
            state = "its saved tables and figures are kept as they were"
            results = _finished_results(tables, [study])
            with_rows = {
                key for f in tables.frames.values() for key in zip(f["job"], f["result"], strict=True)
            }
            if lacking := results - with_rows:
                state += f", without {len(lacking)} of its {len(results)} results"
            if record.module != "__main__":
                module = record.module
        return (
            f"The study {study} is a plug-in that is not loaded, so {state}. "
            f"`anchoring plot {folders} studies=[{module}]` redraws them."
        )


def with_saved_rows(sweep: SweepFolder, tables: Tables) -> Tables:
    """`tables`, plus the rows in the folder's CSV files of the studies whose plug-ins are not loaded."""
    records = _needed_records(sweep, tables)
    if not records or not (sweep.tables / f"{INDEX}.csv").exists():
        return tables
    names = {name for record in records.values() for name in record.tables} - set(registry.table_names())
    saved = Tables.read(sweep.tables, [*sorted(names), CLAIMS], tables.swept)
    results = _finished_results(tables, _studies_without_section(tables))
    # Only the plug-in can tell that a result is not applicable, so reuse the saved state.
    skipped = {key: e for key, e in saved.entries.items() if key in results and e.state == "not applicable"}
    frames = tables.frames | stack([(saved, results)])
    return Tables((tables.entries | skipped).values(), frames, tables.swept)


def read_records(sweep: SweepFolder) -> dict[str, SectionRecord]:
    """The folder's `tables/plugins.json`, by study. Empty if no report wrote one."""
    if not (path := sweep.path / RECORDS).exists():
        return {}
    try:
        records = TypeAdapter(dict[str, SectionRecord]).validate_python(read_json(path))
    except ValidationError as error:
        raise UserError(
            f"{path} is damaged: restore it, or delete it and plot with studies=[<each plug-in's module>]."
        ) from error
    return records if verified(sweep.path, [RECORDS]) else {}


def record_file(name: str, tables: Tables, saved: SavedSections, pictures: list[Picture]) -> dict[str, bytes]:
    """The path and content of `tables/plugins.json` for the sweep `name`. Empty if it has no plug-ins."""
    records, present = dict(saved.records), {entry.kind for entry in tables.entries.values()}
    for study, section in registry.sections().items():
        if study in present and not (plugin := plugins.find_study(study)).builtin:
            listed = list(section.tables), dict(section.shown)
            records[study] = SectionRecord(plugin.module, section.title, section.text, *listed, figures=[])
    for study, record in records.items():
        figures = [
            FigureRecord(one.name, one.caption, sorted(one.files), one.dpi, one.copied_from or name)
            for one in pictures
            if one.study == study and one.files
        ]
        records[study] = replace(record, figures=figures)
    return {RECORDS: json_bytes({study: asdict(one) for study, one in records.items()})} if records else {}


def _studies_without_section(tables: Tables) -> list[str]:
    """The studies that have results, but whose plug-in is not loaded or whose section is broken."""
    kinds = dict.fromkeys(entry.kind for entry in tables.entries.values() if entry.state != "missing")
    sections = registry.sections()
    return [kind for kind in kinds if kind != JOB and kind not in sections]


def _needed_records(sweep: SweepFolder, tables: Tables) -> dict[str, SectionRecord]:
    """The records of the studies without a section. If there are none, a damaged file does not matter."""
    if not (studies := _studies_without_section(tables)):
        return {}
    return {study: record for study, record in read_records(sweep).items() if study in studies}


def _finished_results(tables: Tables, studies: list[str]) -> set[tuple[str, str]]:
    """The job and name of each finished result of these studies."""
    return {key for key, entry in tables.entries.items() if entry.kind in studies and entry.state == "done"}


def _read_figure(sweep: SweepFolder, study: str, figure: FigureRecord) -> Picture:
    """A saved figure, in those of its formats that are still there."""
    suffixes = {f"figures/{figure.name}.{suffix}": suffix for suffix in figure.formats}
    present = verified(sweep.path, [name for name in suffixes if (sweep.path / name).is_file()])
    files = {suffixes[name]: (sweep.path / name).read_bytes() for name in present}
    return Picture(study, figure.name, figure.caption, files, figure.dpi, figure.drawn_for)
