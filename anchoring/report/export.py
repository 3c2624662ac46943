"""A small copy of the results of one or more sweeps that can be shared: no questions, token ids or paths."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from anchoring.config import PlotConfig, parse
from anchoring.errors import UserError
from anchoring.report.build import write_copy
from anchoring.report.inputs import ReportInputs
from anchoring.report.page.render import shrink
from anchoring.report.per_example import FOLDER, per_example_files
from anchoring.report.sharing import shared_report
from anchoring.store.io import read_once
from anchoring.store.outputs import RECORD
from anchoring.store.sweeps import SweepFolder

_DPI = 150


@read_once()
def export(
    folders: Path | Sequence[Path], destination: Path, *, add: bool = False, per_example: bool = False
) -> None:
    """Write everything afresh from the tables, so that no stray file of the source can come along.

    Args:
        folders: sweeps or exports, which are merged. A result that is in several is taken from the first,
            and so are the plot settings.
        add: keep the results that an earlier export in `destination` has, in place of replacing them.
        per_example: also write each example's numbers. Adding to an export that has them always does.
    """
    out = SweepFolder(destination.expanduser())
    paths = [folders] if isinstance(folders, Path) else list(folders)
    _check(out, paths)
    inputs = ReportInputs.read([*paths, out.path] if add and out.manifest.is_file() else paths)
    if inputs.damage:
        raise UserError(f"Nothing was exported. {' '.join(inputs.damage)}")
    plots = [parse(PlotConfig, sweep.read().get("plot") or {}) for sweep in inputs.sweeps]
    reveal = tuple(key for key in plots[0].reveal if all(key in plot.reveal for plot in plots))
    small = replace(plots[0], dpi=min(plots[0].dpi, _DPI), reveal=reveal)
    report = shared_report(inputs, small, examples=False)
    pictures = [
        replace(picture, files=picture.files | {"png": shrink(picture.files["png"])})
        if picture.files
        else picture
        for picture in report.pictures
    ]
    saved_plot = replace(report.plot, dpi=plots[0].dpi)  # from which `anchoring plot` starts
    numbers = per_example_files(inputs) if per_example or (add and (out.path / FOLDER).exists()) else {}
    report = replace(report, pictures=pictures, plot=saved_plot)
    write_copy(out, report, "export", "export to a new folder", numbers)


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
