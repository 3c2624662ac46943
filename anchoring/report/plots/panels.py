"""The layout of every figure: a panel for each model and combination of settings, and one legend."""

import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from anchoring.config import PlotConfig
from anchoring.report.plots.style import GREY, LINE_SPACING, Sheet
from anchoring.report.plots.view import View
from anchoring.report.tables import facets

WIDTHS = {"column": 3.03, "page": 6.3}
"""In inches: 7.7 cm and 16 cm, as in ACL's two-column format."""

_MOST_COLUMNS = 4
_PANEL_INCHES = {"report": (2.9, 2.0), "paper": (2.5, 1.3)}
_LABEL_INCHES = 0.6
"""Room for the y axis's ticks and label."""
_LEAST_ROW_INCHES = 0.7


@dataclass(frozen=True)
class Layout:
    columns: int
    beside: bool
    """Whether the rows of a lone panel stand side by side."""
    heights: list[float]
    """The relative height of each row of axes."""
    width: float
    height: float
    """In inches. Unless it is `plot.height`, the legend's height is still to be added."""


def arrange(plot: PlotConfig, panels: int, models: int, heights: Sequence[float], least: float) -> Layout:
    """Lay out `panels` panels, each with rows of these relative heights and at least `least` inches wide."""
    paper = plot.style == "paper"
    asked = WIDTHS[plot.width] if isinstance(plot.width, str) else plot.width
    room = asked or (WIDTHS["page"] if paper else math.inf)
    least *= plot.font_size / 9
    most = plot.columns or max(1, int(min(_MOST_COLUMNS, (room - _LABEL_INCHES) / least)))
    beside = panels == 1 and len(heights) <= most and len(heights) * (least + 0.4) <= room
    columns = len(heights) if beside else min(most, models if models > 1 else panels)
    blocks = math.ceil(panels / columns)
    if paper and not (beside or plot.columns) and models == panels:
        columns = math.ceil(panels / blocks)  # five models stand as 3 and 2, not as 4 and 1
    tallest = max(heights)
    rows = [max(tallest, 1.2 * min(tallest, 1))] if beside else list(heights) * blocks

    across, down = _PANEL_INCHES[plot.style]
    if paper:
        natural = WIDTHS["column" if columns == 1 and least + _LABEL_INCHES <= WIDTHS["column"] else "page"]
    else:
        natural = max(4.2, _LABEL_INCHES + max(across, least) * columns)
    height = 0.3 + down * (sum(rows) + 0.25 * blocks)
    crowded = len(rows) > 1 and (plot.height or 0) < 0.6 + _LEAST_ROW_INCHES * (sum(rows) + 0.25 * blocks)
    if plot.height and (plot.apply_to or not crowded):
        height = plot.height
    return Layout(columns, beside, rows, asked or natural, height)


Panel = dict[str, str]
"""A model and the value of each facet. A panel that compares models names none."""


def tied_to_models(panels: Sequence[Panel]) -> list[str]:
    """The settings whose values differ from model to model, as when each has its own prompt."""
    models = {panel.get("model") for panel in panels}
    keys = [key for key in (panels[0] if panels else ()) if key not in ("model", "dataset")]

    def values(key: str, model: str | None) -> frozenset[str]:
        return frozenset(panel[key] for panel in panels if panel.get("model") == model)

    return [key for key in keys if len({values(key, model) for model in models}) > 1]


def series_of(panels: Sequence[Panel]) -> list[tuple[str | None, ...]]:
    """For each panel, what its column stands for: a model, with the settings that are tied to it."""
    keys = ["model", *tied_to_models(panels)]
    return [tuple(map(panel.get, keys)) for panel in panels]


def places(panels: Sequence[Panel], columns: int, order: Sequence[str]) -> list[tuple[int, int]]:
    """Each panel's row and column. `order` is that of the models.

    A model keeps its column, with a gap where it has no result, unless gaps would be half of the figure.
    """
    series, tied = series_of(panels), {"model", *tied_to_models(panels)}
    others = [tuple(value for key, value in panel.items() if key not in tied) for panel in panels]
    across, down = list(dict.fromkeys(series)), list(dict.fromkeys(others))
    if len(across) == 1 or len(across) != columns or len(down) * columns >= 2 * len(panels):
        return [divmod(index, columns) for index in range(len(panels))]
    across.sort(key=lambda one: (order.index(str(one[0])), [facets.order(value) for value in one[1:]]))
    return [(down.index(row), across.index(column)) for row, column in zip(others, series, strict=True)]


LAYER, DEPTH = "Layer", "Relative depth"
OWN_HEIGHT = "It has too many rows for plot.height, and keeps its own."

_NARROW_INCHES = 1.6
"""A narrower panel gets a smaller title."""
_PLACES: dict[str, Any] = {
    "below": "outside lower center",
    "above": "outside upper center",
    "right": "outside right center",
}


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
    least_width: float = 1.1
    """The inches below which a panel cannot be read. Fewer panels then stand side by side."""


def select(frame: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    """The rows of `frame` that belong in a panel."""
    for key in panel.keys() & set(frame):
        frame = frame[frame[key] == panel[key]]
    return frame


def relative_depth(rows: pd.DataFrame) -> pd.Series:
    """Each row's `layer`, with its model's first at 0 and its last at 1."""
    return rows["layer"] / (rows["depth"] - 1).clip(lower=1)


def panels_of(view: View, frame: pd.DataFrame, keys: Iterable[str], *, overlay: bool = False) -> list[Panel]:
    """Each model and combination of `keys` that `frame` has, with the models in the order asked for.

    With `overlay`, the models share their panels.
    """
    keys = list(keys)
    found = frame[keys if overlay else ["model", *keys]].drop_duplicates().to_dict("records")
    tied = tied_to_models(found)
    ranked = [*(key for key in keys if key not in tied), *([] if overlay else ["model"]), *tied]
    asked = {"model": view.selected("model"), "dataset": view.selected("dataset")}

    def place(panel: Panel) -> list[Any]:
        return [asked[key].index(panel[key]) if key in asked else facets.order(panel[key]) for key in ranked]

    return sorted(found, key=place)


def grid(view: View, panels: Sequence[Panel], rows: Sequence[PanelRow], xlabel: str) -> Sheet:
    """Draw every row in every panel. Rows are stacked, or side by side if there is only one panel."""
    plot, models = view.plot, len(set(series_of(panels)))
    heights, least = [row.height for row in rows], max(row.least_width for row in rows)
    columns = arrange(plot, len(panels), models, heights, least).columns
    taken = places(panels, columns, view.selected("model"))
    with_gaps = 1 + max(block * columns + column for block, column in taken)
    layout = arrange(plot, with_gaps, models, heights, least)
    beside = layout.beside
    figure = Sheet(figsize=(layout.width, layout.height), layout="constrained", plot=plot)
    if plot.height not in (None, layout.height):
        figure.notes.append(OWN_HEIGHT)
    if plot.xlabel is not None and (plot.apply_to or xlabel in (LAYER, DEPTH)):
        xlabel = plot.xlabel
    slots = figure.add_gridspec(len(layout.heights), columns, height_ratios=layout.heights)
    scales: dict[str, Axes] = {}
    for panel, (block, column) in zip(panels, taken, strict=True):
        leftmost = all(other >= column for at, other in taken if at == block)
        lowest = all(at <= block for at, other in taken if other == column)
        top = None
        for level, row in enumerate(rows):
            slot = slots[0, level] if beside else slots[block * len(rows) + level, column]
            scale = scales.get(row.scale or row.label) if row.shared else None
            axes = figure.add_subplot(slot, sharex=top, sharey=scale)
            scales.setdefault(row.scale or row.label, axes)
            top = top or axes
            row.draw(axes, panel)
            first, last = beside or leftmost, beside or level == len(rows) - 1
            named = last and (beside or plot.style != "paper" or lowest)
            axes.set(xlabel=xlabel if named else "", ylabel=_ylabel(plot.ylabel, row, rows) if first else "")
            axes.yaxis.label.set_linespacing(LINE_SPACING)
            axes.title.set_linespacing(LINE_SPACING)
            axes.tick_params(labelleft=first or not row.shared, labelbottom=last)
            if level == 0 and not (beside and len(rows) > 1):
                inches = (layout.width - 0.4) / columns
                small = inches < _NARROW_INCHES
                axes.set_title(
                    _title(view, panel, inches * (1.2 if small else 1)),
                    fontsize="small" if small else "medium",
                )
    if beside and len(rows) > 1:
        figure.suptitle(_title(view, panels[0], layout.width), fontsize="medium")
    for row in rows:
        if row.limits:
            scales[row.scale or row.label].set_ylim(row.limits)
    return figure


def legend(figure: Sheet, groups: Sequence[Sequence[Artist]]) -> None:
    """One legend, placed where `plot.legend` says. A group of labelled handles stays in one column."""
    plot, handles = figure.plot, list(chain(*groups))
    if plot.legend == "none" or not handles:
        return
    if plot.legend == "inside":
        figure.axes[0].legend(handles=handles, fontsize="x-small")
    elif plot.legend == "right":
        box = figure.legend(handles=handles, loc=_PLACES["right"]).get_window_extent()
        if plot.width is None and plot.style != "paper":
            figure.set_figwidth(figure.get_figwidth() + box.width / figure.dpi)
        if figure.get_figheight() != plot.height:
            figure.set_figheight(max(figure.get_figheight(), box.height / figure.dpi + 0.1))
    else:
        inches = _wide_legend(figure, groups if len(groups) > 1 else [[one] for one in handles])
        if figure.get_figheight() != plot.height:
            figure.set_figheight(figure.get_figheight() + inches)


def note(axes: Axes, text: str) -> None:
    """Say in a panel why something is not drawn."""
    wrapped = "\n".join(textwrap.fill(line, 36) for line in text.splitlines())
    axes.text(0.04, 0.16, wrapped, transform=axes.transAxes, color=GREY, fontsize="small", in_layout=False)


def _wide_legend(figure: Sheet, groups: Sequence[Sequence[Artist]]) -> float:
    """Add a legend with as many columns as fit, and return its height in inches."""
    blank, title = Line2D([], [], linestyle="none", label=" "), None
    if figure.plot.legend == "above" and (title := figure.get_suptitle()):
        figure.suptitle("")  # the legend takes its place, and carries it
    for stacked in range(1, len(groups) + 1):
        columns = [list(chain(*groups[i : i + stacked])) for i in range(0, len(groups), stacked)]
        tallest = max(map(len, columns))
        handles = [handle for column in columns for handle in column + [blank] * (tallest - len(column))]
        place = _PLACES[figure.plot.legend]
        box = figure.legend(handles=handles, loc=place, ncols=len(columns), title=title)
        extent = box.get_window_extent()
        if len(columns) == 1 or extent.width <= 0.98 * figure.bbox.width:
            break
        box.remove()
    return extent.height / figure.dpi


def _ylabel(chosen: str | None, row: PanelRow, rows: Sequence[PanelRow]) -> str:
    """The user's label names the first row's quantity. Several such rows keep their second lines."""
    alike = [one for one in rows if (one.scale or one.label) == (rows[0].scale or rows[0].label)]
    if chosen is None or row not in alike:
        return row.label
    return "\n".join([chosen, *row.label.splitlines()[1:]]).strip() if len(alike) > 1 else chosen


def settings_of(view: View, panel: Panel) -> str:
    """A panel's settings besides its model and data set, without those that go without saying."""
    shown = {key: value for key, value in panel.items() if key not in ("model", "dataset")}
    if view.values("layers") == ["all"]:
        shown.pop("layers", None)
    if shown.get("layers.width") == "null":
        del shown["layers.width"]
    if shown.get("knockout.heads") == "null":
        shown["knockout.heads"] = "all"
    return facets.describe(shown)


def _title(view: View, panel: Panel, inches: float) -> str:
    name = ", ".join(panel[key] for key in ("model", "dataset") if key in panel)
    paper = view.plot.style == "paper"
    lines = [name, settings_of(view, panel), "mean of seeds" if view.plot.average_seeds and not paper else ""]
    letters = max(
        12, int(inches * 72 / ((0.5 if view.plot.font == "STIXGeneral" else 0.58) * view.plot.font_size))
    )
    return "\n".join(textwrap.fill(line, letters) for line in lines if line)
