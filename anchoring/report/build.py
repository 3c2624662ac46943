"""The reducer: from saved results to tables, figures and the report."""

import shlex
from dataclasses import asdict, dataclass
from pathlib import Path

from anchoring import plugins
from anchoring.config import PlotConfig, WandbConfig
from anchoring.errors import UserError
from anchoring.report import kept, registry
from anchoring.report.claims.verdicts import describe_verdicts
from anchoring.report.page.render import page
from anchoring.report.plots import figures
from anchoring.report.plots.figures import Picture
from anchoring.report.plots.view import View
from anchoring.report.summary import summarise
from anchoring.report.tables import overview
from anchoring.report.tables.catalogue import CLAIMS
from anchoring.report.tables.folders import Sources
from anchoring.report.wandb.publish import publish
from anchoring.store.io import write_json, write_text
from anchoring.store.sheets import write_csv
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
    if out not in sources.sweeps:
        write_json(out.manifest, sources.manifest | {"plot": asdict(plot) | {"folder": None}, "copy": "plot"})
    write_tables(out, sources)
    pictures = figures.draw_all(View.of(sources.tables, plot), sources.kept.pictures)
    missing = sources.missing(pictures)
    write_views(out, sources, pictures, missing)
    drawn = any(picture.files for picture in pictures)
    places = [f"Figures  {out.figures if drawn else 'none: there is no result to draw'}"]
    places += [f"Tables   {out.tables}", f"Report   {out.report}"]
    if wandb.mode != "disabled":
        places.append(f"W&B      {publish(out, sources, pictures, wandb) or 'nothing was logged'}")
    notices = sources.kept.notices(sources.tables, shlex.join(str(sweep.path) for sweep in sources.sweeps))
    blocks = [summarise(sources.tables, missing), describe_verdicts(sources.verdicts), *notices.values()]
    return Outcome("\n\n".join(filter(None, [*blocks, "\n".join(places)])), missing)


def write_tables(out: SweepFolder, sources: Sources) -> None:
    """Write every table, and remove those that no longer have rows."""
    for name, table in sources.labelled.items():
        write_csv(out.tables / f"{name}.csv", table)
    builtin = {study.name for study in plugins.studies() if study.builtin}
    ours = [name for study, own in registry.sections().items() if study in builtin for name in own.tables]
    if out not in sources.sweeps or out.jobs.exists():  # else they could not be made again
        ours += [name for record in kept.read_records(out).values() for name in record.tables]
    for name in {*overview.TABLES, CLAIMS, *ours} - set(sources.labelled):
        (out.tables / f"{name}.csv").unlink(missing_ok=True)


def write_views(out: SweepFolder, sources: Sources, pictures: list[Picture], missing: list[str]) -> None:
    """Write the figures, the record of plug-ins' sections, and the page."""
    figures.write(out.figures, pictures)
    kept.write_records(out, sources.manifest["name"], sources.tables, sources.kept, pictures)
    write_text(out.report, page(sources, pictures, missing))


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
