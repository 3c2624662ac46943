"""The reducer: from saved results to tables, figures and the report."""

import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from anchoring.config import PlotConfig, WandbConfig
from anchoring.errors import UserError
from anchoring.report import kept, registry
from anchoring.report.claims.verdicts import describe_verdicts
from anchoring.report.latex.contents import latex_files
from anchoring.report.page.render import pages
from anchoring.report.plots import figures
from anchoring.report.plots.figures import Picture
from anchoring.report.plots.view import View
from anchoring.report.summary import summarise
from anchoring.report.tables.catalogue import CLAIMS, INDEX
from anchoring.report.tables.collect import has_jobs
from anchoring.report.tables.folders import Sources
from anchoring.report.wandb.publish import publish
from anchoring.store.io import json_bytes
from anchoring.store.outputs import replace_outputs
from anchoring.store.sheets import csv_text
from anchoring.store.sweeps import SweepFolder


@dataclass(frozen=True)
class Outcome:
    summary: str
    """The text to print: each job's main numbers, what is missing, and where the figures are."""
    missing: list[str]
    """A line with the reason for each result or figure that was asked for and is not there."""


def build_report(folders: list[Path], plot: PlotConfig, wandb: WandbConfig) -> Outcome:
    sources = Sources.read(folders)
    out = _destination(sources, plot)
    pictures = figures.draw_all(View.of(sources.tables, plot), sources.kept.pictures)
    missing = sources.missing(pictures)
    files = report_files(sources, pictures, missing, plot)
    if out not in sources.sweeps:
        manifest = sources.manifest | {"plot": asdict(plot) | {"folder": None}, "copy": "plot"}
        files = {out.manifest.name: json_bytes(manifest)} | files
    write_report(out, sources, files, f"run `anchoring plot {_folders(sources)} plot.folder=<a new folder>`")
    drawn = any(picture.files for picture in pictures)
    places = [f"Figures  {out.figures if drawn else 'none: there is no result to draw'}"]
    places += [f"Tables   {out.tables}", f"Report   {out.report}"]
    if wandb.mode != "disabled":
        places.append(f"W&B      {publish(out, sources, pictures, wandb) or 'nothing was logged'}")
    notices = sources.kept.notices(sources.tables, _folders(sources))
    blocks = [summarise(sources.tables, missing), describe_verdicts(sources.verdicts), *notices.values()]
    return Outcome("\n\n".join(filter(None, [*blocks, "\n".join(places)])), missing)


def report_files(
    sources: Sources, pictures: list[Picture], missing: list[str], plot: PlotConfig
) -> dict[str, bytes]:
    """Every file of a report, by its path within the folder. A new kind of output is added here."""
    files = {f"tables/{name}.csv": csv_text(table).encode() for name, table in sources.labelled.items()}
    files |= latex_files(View.of(sources.tables, plot), sources.labelled.get(CLAIMS))
    files |= {f"figures/{one.name}.{suffix}": data for one in pictures for suffix, data in one.files.items()}
    files |= kept.record_file(sources.manifest["name"], sources.tables, sources.kept, pictures)
    return files | pages(sources, pictures, missing)


def write_report(out: SweepFolder, sources: Sources, files: dict[str, bytes], remedy: str) -> None:
    """Put `files` in the place of the folder's earlier report. `remedy` is for a file that is in the way."""
    of_plugins = []
    with suppress(UserError):  # a damaged record is replaced or refused like any other file
        of_plugins = [name for record in kept.read_records(out).values() for name in record.tables]
    in_place = out in sources.sweeps
    rebuildable = in_place and has_jobs(out)
    keep = [out.manifest.name] if in_place else []
    if in_place and not rebuildable:  # a plug-in's tables could not be made again
        keep += [f"tables/{name}.csv" for name in of_plugins]
    replace_outputs(
        out.path,
        files,
        remedy=remedy,
        rebuildable=rebuildable,
        keep=keep,
        earlier_tables=[
            f"tables/{name}.csv" for name in (*registry.table_names(), CLAIMS, INDEX, *of_plugins)
        ],
    )


def _folders(sources: Sources) -> str:
    return shlex.join(str(sweep.path) for sweep in sources.sweeps)


def _destination(sources: Sources, plot: PlotConfig) -> SweepFolder:
    """Where to write: `plot.folder`, else the sweep's own, or for several a new one named `a+b`."""
    paths = [sweep.path.resolve() for sweep in sources.sweeps]
    if plot.folder:
        out = SweepFolder(Path(plot.folder).expanduser())
    elif len(paths) > 1:
        out = SweepFolder(
            paths[0].with_name("+".join(path.name for path in paths).encode()[:200].decode(errors="ignore"))
        )
    else:
        return sources.sweeps[0]
    if paths == [out.path.resolve()]:
        return sources.sweeps[0]
    taken = out.manifest.exists() and (out.read().get("copy") != "plot" or out.jobs.exists())
    if taken or out.path.resolve() in paths:
        raise UserError(f"{out.path} holds other results: set plot.folder to another folder.")
    return out
