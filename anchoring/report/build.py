"""Building a report: read the saved results, then write the tables, figures and pages."""

import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from anchoring.config import PlotConfig, WandbConfig
from anchoring.errors import UserError
from anchoring.report import figures, saved_sections
from anchoring.report.claims import describe_verdicts
from anchoring.report.collect import has_jobs
from anchoring.report.figures import Picture
from anchoring.report.inputs import ReportInputs
from anchoring.report.latex import latex_files
from anchoring.report.page.render import pages
from anchoring.report.plots.view import View
from anchoring.report.summary import summarise
from anchoring.report.tables.catalogue import CLAIMS
from anchoring.report.wandb.publish import publish
from anchoring.store.io import json_bytes
from anchoring.store.outputs import replace_outputs
from anchoring.store.sheets import csv_text
from anchoring.store.sweeps import SweepFolder

_NAME_BYTES = 200
"""The longest name of a merged folder. File systems allow 255 bytes."""


@dataclass(frozen=True)
class Outcome:
    summary: str
    """The text to print: each job's main numbers, what is missing, and where the figures are."""
    missing: list[str]
    """A line with the reason for each result or figure that was asked for and is not there."""


def build_report(folders: list[Path], plot: PlotConfig, wandb: WandbConfig) -> Outcome:
    """Do what `anchoring plot` does for these folders."""
    inputs = ReportInputs.read(folders)
    out = _destination(inputs, plot)
    pictures = figures.draw_all(View.of(inputs.tables, plot), inputs.saved_sections.pictures)
    missing = inputs.missing(pictures)
    files = report_files(inputs, pictures, missing, plot)
    if out not in inputs.sweeps:
        manifest = inputs.manifest | {"plot": asdict(plot) | {"folder": None}, "copy": "plot"}
        files = {out.manifest.name: json_bytes(manifest)} | files
    write_report(out, inputs, files, f"run `anchoring plot {_folders(inputs)} plot.folder=<a new folder>`")
    drawn = any(picture.files for picture in pictures)
    places = [f"Figures  {out.figures if drawn else 'none: there is no result to draw'}"]
    places += [f"Tables   {out.tables}", f"Report   {out.report}"]
    if wandb.mode != "disabled":
        places.append(f"W&B      {publish(out, inputs, pictures, wandb) or 'nothing was logged'}")
    notices = inputs.saved_sections.notices(inputs.tables, _folders(inputs))
    blocks = [summarise(inputs.tables, missing), describe_verdicts(inputs.verdicts), *notices.values()]
    return Outcome("\n\n".join(filter(None, [*blocks, "\n".join(places)])), missing)


def report_files(
    inputs: ReportInputs, pictures: list[Picture], missing: list[str], plot: PlotConfig
) -> dict[str, bytes]:
    """Every file of a report, by its path within the folder. A new kind of output is added here."""
    files = {f"tables/{name}.csv": csv_text(table).encode() for name, table in inputs.labelled.items()}
    files |= latex_files(View.of(inputs.tables, plot), inputs.labelled.get(CLAIMS))
    files |= {f"figures/{one.name}.{suffix}": data for one in pictures for suffix, data in one.files.items()}
    files |= saved_sections.record_file(
        inputs.manifest["name"], inputs.tables, inputs.saved_sections, pictures
    )
    return files | pages(inputs, pictures, missing)


def write_report(out: SweepFolder, inputs: ReportInputs, files: dict[str, bytes], remedy: str) -> None:
    """Replace the folder's earlier report with `files`. `remedy` is the advice if a file is in the way."""
    in_place = out in inputs.sweeps
    rebuildable = in_place and has_jobs(out)
    keep = [out.manifest.name] if in_place else []
    if in_place and not rebuildable:  # without `jobs/`, a plug-in's tables could not be made again
        with suppress(UserError):  # a damaged record is replaced or refused like any other file
            records = saved_sections.read_records(out).values()
            keep += [f"tables/{name}.csv" for record in records for name in record.tables]
    replace_outputs(out.path, files, remedy=remedy, rebuildable=rebuildable, keep=keep)


def _folders(inputs: ReportInputs) -> str:
    return shlex.join(str(sweep.path) for sweep in inputs.sweeps)


def _destination(inputs: ReportInputs, plot: PlotConfig) -> SweepFolder:
    """Where to write: `plot.folder`, else the sweep's folder, or for several sweeps a new one named `a+b`."""
    paths = [sweep.path.resolve() for sweep in inputs.sweeps]
    if plot.folder:
        out = SweepFolder(Path(plot.folder).expanduser())
    elif len(paths) > 1:
        name = "+".join(path.name for path in paths)
        out = SweepFolder(paths[0].with_name(name.encode()[:_NAME_BYTES].decode(errors="ignore")))
    else:
        return inputs.sweeps[0]
    if paths == [out.path.resolve()]:
        return inputs.sweeps[0]
    taken = out.manifest.exists() and (out.read().get("copy") != "plot" or out.jobs.exists())
    if taken or out.path.resolve() in paths:
        raise UserError(f"{out.path} holds other results: set plot.folder to another folder.")
    return out
