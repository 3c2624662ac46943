"""The reducer: from saved results to tables, figures and the report."""

from dataclasses import asdict, dataclass
from pathlib import Path

from anchoring.config import PlotConfig, WandbConfig
from anchoring.errors import UserError
from anchoring.report import registry
from anchoring.report.claims.verdicts import tally
from anchoring.report.page.render import page
from anchoring.report.plots import figures
from anchoring.report.plots.figures import Picture
from anchoring.report.plots.view import View
from anchoring.report.summary import summarise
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
    """A line for each job, cell or study that was asked for and has no result, with the reason."""


def build_report(folders: list[Path], plot: PlotConfig, wandb: WandbConfig) -> Outcome:
    sources = Sources.read(folders)
    out = _destination(sources, plot)
    if out not in sources.sweeps:
        write_json(out.manifest, sources.manifest | {"plot": asdict(plot) | {"folder": None}, "copy": "plot"})
    write_tables(out, sources)
    pictures = figures.draw_all(View.of(sources.tables, plot))
    write_views(out, sources, pictures, plot)
    drawn = any(picture.files for picture in pictures)
    places = [f"Figures  {out.figures if drawn else 'none: there is no result to draw'}"]
    places += [f"Tables   {out.tables}", f"Report   {out.report}"]
    if wandb.mode != "disabled":
        places.append(f"W&B      {publish(out, sources.tables, pictures, wandb) or 'nothing was logged'}")
    verdicts = map(tally, registry.derived(sources.tables).values())
    summary = "\n\n".join(filter(None, [summarise(sources.tables), *verdicts, "\n".join(places)]))
    return Outcome(summary, sources.tables.lines("missing"))


def write_tables(out: SweepFolder, sources: Sources) -> None:
    """Write every table, and remove those that no longer have rows."""
    tables = registry.labelled(sources.tables)
    for name, table in tables.items():
        write_csv(out.tables / f"{name}.csv", table)
    for name in {*registry.table_names(), registry.CLAIMS} - set(tables):
        (out.tables / f"{name}.csv").unlink(missing_ok=True)


def write_views(out: SweepFolder, sources: Sources, pictures: list[Picture], plot: PlotConfig) -> None:
    figures.write(out.figures, pictures)
    write_text(out.report, page(sources.manifest, sources.tables, pictures, sources.jobs, plot.dpi))


def _destination(sources: Sources, plot: PlotConfig) -> SweepFolder:
    """The sweep's own folder; for several, one beside the first that is named after them all."""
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
