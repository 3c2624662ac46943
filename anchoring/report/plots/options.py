"""Trying `plot.*` on the results that a sweep will have, before any of them is computed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from anchoring.config import PlotConfig
from anchoring.errors import UserError
from anchoring.report import registry
from anchoring.report.plots.colours import colours, model_colours
from anchoring.report.plots.style import styled
from anchoring.report.plots.view import View
from anchoring.report.tables.catalogue import JOB, Entry, Tables

Expected = dict[str, tuple[dict[str, Any], list[dict[str, Any]]]]
"""For each job's name: its settings, and those of each of its cells and studies."""


def check_options(plot: PlotConfig, jobs: Expected) -> None:
    """Raise the `UserError` that drawing would raise for a font, a palette, a filter or a figure's name."""
    entries = [Entry(job, "", JOB, "missing", "", settings) for job, (settings, _) in jobs.items()]
    for job, (_, results) in jobs.items():
        entries += [Entry(job, str(at), "result", "missing", "", own) for at, own in enumerate(results)]
    known_now = tuple(condition for condition in plot.where if not condition.startswith("dtype:"))
    view = View.of(Tables(entries, {}, []), replace(plot, where=known_now))
    with styled(plot):
        colours(view)
        model_colours(view)
    check_figure_names(plot)
    if plot.equal_cuts and "random" not in view.values("anchor"):
        raise UserError("plot.equal_cuts needs the random control: add random to the anchors that are run.")
    if absent := [anchor for anchor in plot.anchors if anchor not in view.values("anchor")]:
        raise UserError(
            f"plot.anchors names {absent[0]}, but the results have {', '.join(view.values('anchor'))}."
        )


def check_figure_names(plot: PlotConfig, kept: Sequence[str] = ()) -> None:
    """`kept` names the saved figures of plug-ins that are not loaded."""
    known = [*(chart.name for chart in registry.charts()), *kept]
    for key, names in (("figures", plot.figures), ("apply_to", plot.apply_to)):
        if unknown := [name for name in names if name not in known]:
            raise UserError(f"plot.{key} names {unknown[0]}, but the figures are {', '.join(known)}.")
