"""The layout of every figure: a panel for each model and combination of settings, and one legend below."""

import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from anchoring.config import PlotConfig
from anchoring.report.plots.style import GREY, Sheet
from anchoring.report.plots.view import View
from anchoring.report.tables import facets

Panel = dict[str, str]
"""A model and the value of each facet. A panel that compares models names none."""

_PANEL_INCHES = (2.9, 2.0)


@dataclass(frozen=True)
class PanelRow:
    """One quantity, drawn for every panel on a shared y axis."""

    label: str
    draw: Callable[[Axes, Panel], None]
    limits: tuple[float, float] | None = None
    height: float = 1
    scale: str | None = None
    """Rows that name the same scale share their y axis."""
    shared: bool = True
    """False gives each panel a y axis of its own."""


def select(frame: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    """The rows of `frame` that belong in a panel."""
    for key in panel.keys() & set(frame):
        frame = frame[frame[key] == panel[key]]
    return frame


def panels_of(view: View, frame: pd.DataFrame, keys: Iterable[str]) -> list[Panel]:
    """Each model and combination of `keys` that `frame` has, with the models in the order asked for."""
    keys, models = list(keys), view.selected("model")
    found = frame[["model", *keys]].drop_duplicates().to_dict("records")
    datasets = view.selected("dataset")

    def place(panel: Panel) -> tuple[list[Any], int]:
        own = [datasets.index(panel[k]) if k == "dataset" else facets.order(panel[k]) for k in keys]
        return own, models.index(panel["model"])

    return sorted(found, key=place)


def grid(view: View, panels: Sequence[Panel], rows: Sequence[PanelRow], xlabel: str) -> Figure:
    """Draw every row in every panel. Rows are stacked, or side by side if there is only one panel."""
    plot = view.plot
    beside = len(panels) == 1 and len(rows) <= plot.columns
    models = len({panel.get("model") for panel in panels})
    columns = len(rows) if beside else min(plot.columns, models if models > 1 else len(panels))
    blocks = math.ceil(len(panels) / columns)
    heights = [1.2] if beside else [row.height for row in rows] * blocks
    figure = _empty_figure(plot, columns, sum(heights) + 0.25 * blocks)
    slots = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    scales: dict[str, Axes] = {}
    for index, panel in enumerate(panels):
        block, column = divmod(index, columns)
        top = None
        for level, row in enumerate(rows):
            slot = slots[0, level] if beside else slots[block * len(rows) + level, column]
            scale = scales.get(row.scale or row.label) if row.shared else None
            axes = figure.add_subplot(slot, sharex=top, sharey=scale)
            scales.setdefault(row.scale or row.label, axes)
            top = top or axes
            row.draw(axes, panel)
            first, last = beside or column == 0, beside or level == len(rows) - 1
            axes.set(xlabel=xlabel if last else "", ylabel=row.label if first else "")
            axes.tick_params(labelleft=first or not row.shared, labelbottom=last)
            if level == 0 and not (beside and len(rows) > 1):
                axes.set_title(_title(view, panel, figure.get_figwidth() / columns))
    if beside and len(rows) > 1:
        figure.suptitle(_title(view, panels[0], figure.get_figwidth()), fontsize="medium")
    for row in rows:
        if row.limits:
            scales[row.scale or row.label].set_ylim(row.limits)
    return figure


def legend(figure: Figure, groups: Sequence[Sequence[Artist]]) -> None:
    """One legend below the panels, as wide as fits. A group of labelled handles stays in one column."""
    blank = Line2D([], [], linestyle="none", label=" ")
    for stacked in range(1, len(groups) + 1):
        columns = [list(chain(*groups[i : i + stacked])) for i in range(0, len(groups), stacked)]
        tallest = max(map(len, columns))
        handles = [handle for column in columns for handle in column + [blank] * (tallest - len(column))]
        box = figure.legend(
            handles=handles, loc="outside lower center", ncols=len(columns), columnspacing=1.2
        )
        if len(columns) == 1 or box.get_window_extent().width <= 0.98 * figure.bbox.width:
            break
        box.remove()


def note(axes: Axes, text: str) -> None:
    """Say in a panel why something is not drawn."""
    wrapped = "\n".join(textwrap.fill(line, 36) for line in text.splitlines())
    axes.text(0.04, 0.16, wrapped, transform=axes.transAxes, color=GREY, fontsize="small", in_layout=False)


def _empty_figure(plot: PlotConfig, columns: int, rows: float) -> Figure:
    width = plot.width or max(4.2, 0.6 + _PANEL_INCHES[0] * columns)
    return Sheet(figsize=(width, plot.height or 0.6 + _PANEL_INCHES[1] * rows), layout="constrained")


def _title(view: View, panel: Panel, inches: float) -> str:
    shown = {key: value for key, value in panel.items() if key not in ("model", "dataset")}
    if view.values("layers") == ["all"]:
        shown.pop("layers", None)
    if shown.get("layers.width") == "null":
        del shown["layers.width"]
    if shown.get("knockout.heads") == "null":
        shown["knockout.heads"] = "all"
    name = ", ".join(panel[key] for key in ("model", "dataset") if key in panel)
    lines = [name, facets.describe(shown), "mean of seeds" if view.plot.average_seeds else ""]
    letters = max(12, int(inches * 72 / (0.62 * view.plot.font_size)))
    return "\n".join(textwrap.fill(line, letters) for line in lines if line)
