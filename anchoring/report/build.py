"""Building a report: read the saved results, then write the tables, figures and pages."""

import shlex
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from anchoring.config import PlotConfig, WandbConfig
from anchoring.errors import UserError
from anchoring.report import per_example, saved_sections
from anchoring.report.claims import describe_verdicts
from anchoring.report.collect import has_jobs
from anchoring.report.inputs import ReportInputs
from anchoring.report.latex import latex_files
from anchoring.report.page.render import pages
from anchoring.report.plots.view import View
from anchoring.report.sharing import Report, shared_report
from anchoring.report.summary import summarise
from anchoring.report.tables.catalogue import CLAIMS
from anchoring.report.wandb.publish import publish
from anchoring.report.wandb.tracking import tolerated
from anchoring.store.io import json_bytes
from anchoring.store.jobs import JobFolder
from anchoring.store.outputs import read_record, replace_outputs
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


def build_report(
    folders: list[Path], plot: PlotConfig, wandb: WandbConfig, ran: Collection[str] | None = None
) -> Outcome:
    """Do what `anchoring plot` does for these folders.

    At the end of a launch, `ran` names the jobs that it ran, whose details are printed. The sweep's own
    report is then written even with `plot.folder`, as later commands take a plug-in's tables from there.
    """
    inputs = ReportInputs.read(folders)
    out = _destination(inputs, plot)
    home = out if ran is None else inputs.sweeps[0]
    remedy = f"run `anchoring plot {_folders(inputs)} plot.folder=<a new folder>`"
    own = None
    if home in inputs.sweeps:
        report = own = Report.draw(inputs, plot)
        _write(home, inputs, report_files(own), remedy)
    if out not in inputs.sweeps:
        report = shared_report(inputs, plot, examples=True, drawn=own)
        write_copy(out, report, "plot", remedy)
    drawn = any(picture.files for picture in report.pictures)
    places = [f"Figures  {out.figures if drawn else 'none: there is no result to draw'}"]
    places += [f"Tables   {out.tables}", f"Report   {out.report}"]
    if wandb.mode != "disabled":
        shared = shared_report(inputs, plot, examples=wandb.browser, drawn=own or report)
        places.append(f"W&B      {_publish(home, shared, inputs.jobs, wandb) or 'nothing was logged'}")
    missing = inputs.missing(report.pictures)
    notices = inputs.saved_sections.notices(inputs.tables, _folders(inputs))
    summary = summarise(inputs.tables, missing, detailed=ran or ())
    verdicts = describe_verdicts(inputs.labelled[CLAIMS], inputs.tables) if CLAIMS in inputs.labelled else ""
    blocks = [summary, verdicts, *notices.values()]
    return Outcome("\n\n".join(filter(None, [*blocks, "\n".join(places)])), missing)


def report_files(report: Report) -> dict[str, bytes]:
    """Every file of a report, by its path within the folder. A new kind of output is added here."""
    inputs, pictures = report.inputs, report.pictures
    files = {f"tables/{name}.csv": csv_text(table).encode() for name, table in inputs.labelled.items()}
    files |= latex_files(View.of(inputs.tables, report.plot), inputs.labelled.get(CLAIMS))
    files |= {f"figures/{one.name}.{suffix}": data for one in pictures for suffix, data in one.files.items()}
    files |= saved_sections.record_file(
        inputs.manifest["name"], inputs.tables, inputs.saved_sections, pictures
    )
    return files | pages(inputs, pictures, report.missing)


def write_copy(
    out: SweepFolder,
    report: Report,
    kind: Literal["plot", "export"],
    remedy: str,
    further: dict[str, bytes] | None = None,
) -> None:
    """Write a `shared_report` with a `sweep.json` of its own, so that it can be plotted and merged."""
    manifest = json_bytes(report.inputs.manifest | {"plot": asdict(report.plot), "copy": kind})
    _write(out, report.inputs, {out.manifest.name: manifest} | report_files(report) | (further or {}), remedy)


def _write(out: SweepFolder, inputs: ReportInputs, files: dict[str, bytes], remedy: str) -> None:
    """Replace the folder's earlier report with `files`. `remedy` is the advice if a file is in the way."""
    in_place = out in inputs.sweeps
    rebuildable = in_place and has_jobs(out)
    keep = [out.manifest.name] if in_place else []
    if in_place and not rebuildable:  # an export's per-example numbers cannot be made again
        keep += [name for name in read_record(out.path) or () if name.startswith(f"{per_example.FOLDER}/")]
    if not rebuildable:  # a plug-in's tables cannot be made again without `jobs/` and the plug-in
        unloaded = inputs.saved_sections.notices(inputs.tables)
        with suppress(UserError):  # a damaged record is replaced or refused like any other file
            for study, record in saved_sections.read_records(out).items():
                if in_place or (study in unloaded and study not in inputs.saved_sections.records):
                    keep += [saved_sections.RECORDS, *(f"tables/{name}.csv" for name in record.tables)]
    replace_outputs(out.path, files, remedy=remedy, rebuildable=rebuildable, keep=keep)


def _publish(home: SweepFolder, report: Report, jobs: dict[str, JobFolder], wandb: WandbConfig) -> str | None:
    """W&B is given the files of an export, and never those of the sweep's folder."""
    with tolerated("be given the report"), TemporaryDirectory() as folder:
        write_copy(copy := SweepFolder(Path(folder)), report, "export", "try again")
        return publish(home, report, copy, jobs, wandb)
    return None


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
