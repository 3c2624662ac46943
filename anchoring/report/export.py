"""A small copy of the results of one or more sweeps that can be shared: no questions, token ids or paths."""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from anchoring.config import PlotConfig, parse
from anchoring.errors import UserError
from anchoring.report import figures
from anchoring.report.build import report_files, write_report
from anchoring.report.inputs import ReportInputs
from anchoring.report.page.render import shrink
from anchoring.report.plots.view import View
from anchoring.report.tables.catalogue import Entry, Tables
from anchoring.store.io import json_bytes, read_once
from anchoring.store.outputs import RECORD
from anchoring.store.sweeps import SweepFolder

_DPI = 150
_PATH = re.compile(r"(?<![\w/])(~|\.{1,2}|[A-Za-z]:)?[/\\][^\s/\\]\S*")


@read_once()
def export(folders: Path | Sequence[Path], destination: Path, *, add: bool = False) -> None:
    """Write everything afresh from the tables, so that no stray file of the source can come along.

    Args:
        folders: sweeps or exports, which are merged. A result that is in several is taken from the first,
            and so are the plot settings.
        add: keep the results that an earlier export in `destination` has, in place of replacing them.
    """
    out = SweepFolder(destination.expanduser())
    paths = [folders] if isinstance(folders, Path) else list(folders)
    _check(out, paths)
    inputs = ReportInputs.read([*paths, out.path] if add and out.manifest.is_file() else paths)
    if inputs.damage:
        raise UserError(f"Nothing was exported. {' '.join(inputs.damage)}")
    chosen = replace(parse(PlotConfig, inputs.sweeps[0].read().get("plot") or {}), folder=None)
    plot = replace(chosen, dpi=min(chosen.dpi, _DPI))  # for its own files only: `plot` starts from `chosen`
    frames = dict(inputs.tables.frames)
    if "health" in frames:  # its label is one of the responses
        frames["health"] = frames["health"].assign(label="")
    tables = Tables(map(_public, inputs.tables.entries.values()), frames, inputs.tables.swept)
    inputs = replace(inputs, tables=tables, copies={})
    pictures = [
        replace(picture, files=picture.files | {"png": shrink(picture.files["png"])})
        if picture.files
        else picture
        for picture in figures.draw_all(View.of(tables, plot), inputs.saved_sections.pictures)
    ]
    manifest = json_bytes(inputs.manifest | {"plot": asdict(chosen), "copy": "export"})
    files = {out.manifest.name: manifest} | report_files(inputs, pictures, tables.lines("missing"), plot)
    write_report(out, inputs, files, "export to a new folder")


def _check(out: SweepFolder, inputs: list[Path]) -> None:
    if not out.path.exists() or (
        out.path.is_dir() and {path.name for path in out.path.iterdir()} <= {RECORD}
    ):
        return
    earlier = out.manifest.is_file() and out.read().get("copy") == "export" and not out.jobs.exists()
    if not earlier:
        raise UserError(f"{out.path} is in use: export to a new or empty folder, or over an earlier export.")
    if out.path.resolve() in [source.expanduser().resolve() for source in inputs]:
        raise UserError(f"{out.path} is in use as a source: to add to it, name it once and use --add.")


def _public(entry: Entry) -> Entry:
    """The entry without private text: a failure's reason is replaced, and paths in others are hidden."""
    if entry.state == "missing":
        return replace(entry, reason="it had no result when it was exported")
    return replace(entry, reason=_PATH.sub("<path>", entry.reason))
