"""Tables, figures and the report: at the end of a sweep, or later from its saved files."""

from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

from anchoring.config import Config, PlotConfig, WandbConfig, parse
from anchoring.errors import UserError
from anchoring.plugins import config_from, import_plugins
from anchoring.store.io import read_once
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.console import complain
from anchoring.sweep.imports import without_gc


@read_once()
def reduce(
    folders: list[Path], plot: PlotConfig, wandb: WandbConfig, ran: Collection[str] | None = None
) -> list[str]:
    """Build the report and print its summary. Returns what is missing. A launch names the jobs it `ran`."""
    with without_gc():
        from anchoring.report.build import build_report

    outcome = build_report(folders, plot, wandb, ran)
    print(outcome.summary)
    return outcome.missing


def complain_of(missing: list[str]) -> int:
    """Returns the exit code."""
    if missing:
        complain("The report lacks the results listed as missing: run their command again to add them.")
    return 1 if missing else 0


def replot(folders: list[Path], arguments: list[str]) -> int:
    """The first folder's saved settings are the base. W&B stays off unless `wandb.mode` is given."""
    from anchoring.sweep.compose.overrides import assign, merge, parse_axis

    saved = SweepFolder(folders[0]).read()
    values: dict[str, Any] = merge(
        asdict(Config()), {"plot": saved.get("plot") or {}, "wandb": saved.get("wandb", {})}
    )
    values = assign(values, "wandb.mode", "disabled")
    for argument in arguments:
        axis = parse_axis(argument, {})
        if axis.key in ("studies", "plugins"):  # their modules hold the code that draws their results
            for names in axis.values:
                config_from(import_plugins({axis.key: names}))
            continue
        if axis.key.split(".")[0] not in ("plot", "wandb"):
            raise UserError(
                f"`anchoring plot` takes only plot.* and wandb.* keys, and studies=[MODULE], not {axis.key}."
            )
        if len(axis.values) > 1:
            raise UserError(f"{argument} has several values: write a list as [a,b], or a comma as '\\,'.")
        values = assign(values, axis.key, axis.values[0])
    config = parse(Config, values)
    return complain_of(reduce(folders, config.plot, config.wandb))
