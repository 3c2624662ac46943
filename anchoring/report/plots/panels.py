"""The layout of every figure: a panel for each model and combination of settings, and one legend.

A panel stacks one set of axes for each `PanelRow`. Panels stand in blocks, with a column for each model:

                      model A    model B
    block 0, seed=0   ΔP         ΔP         <- the first PanelRow
                      share      share      <- the second
    block 1, seed=1   ΔP         (gap)
                      share

A figure calls `panels_of` to list its panels, `grid` to draw them, and `legend`.
"""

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
LAYER, DEPTH = "Layer", "Relative depth"
TOO_MANY_ROWS = "It has too many rows for plot.height, and keeps its own."

_MOST_COLUMNS = 4
_PANEL_INCHES = {"report": (2.9, 2.0), "paper": (2.5, 1.3)}
"""The default width and height of one set of axes, in each style."""
_LABEL_INCHES = 0.6
"""Room for the y axis's ticks and label."""
_LEAST_ROW_INCHES = 0.7
_NARROW_INCHES = 1.6
"""A narrower panel gets a smaller title."""
_LEGEND_PLACES: dict[str, Any] = {
    "below": "outside lower center",
    "above": "outside upper center",
    "right": "outside right center",
}

Panel = dict[str, str]
"""The settings of the results in one panel, such as `{"model": "A", "seed": "1"}`.

A panel that compares models has no `model`.
"""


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
    """False gives each panel a separate y axis."""
    least_width: float = 1.1
    """The inches below which a panel cannot be read. Fewer panels then stand side by side."""

    @property
    def axis(self) -> str:
        """The name of the y axis that it shares."""
        return self.scale or self.label


# Which panels a figure has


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


def tied_to_models(panels: Sequence[Panel]) -> list[str]:
    """The settings whose values differ from model to model, as when each has a different prompt."""
    models = {panel.get("model") for panel in panels}
    keys = [key for key in (panels[0] if panels else ()) if key not in ("model", "dataset")]

    def values(key: str, model: str | None) -> frozenset[str]:
        return frozenset(panel[key] for panel in panels if panel.get("model") == model)

    return [key for key in keys if len({values(key, model) for model in models}) > 1]


# Where they stand, and how large the figure is


@dataclass(frozen=True)
class Layout:
    """The shape of a figure's grid, and its size."""

    columns: int
    side_by_side: bool
    """Whether there is a single panel, whose rows stand side by side instead of stacked."""
    heights: list[float]
    """The relative height of each row of axes."""
    width: float
    height: float
    """In inches. Unless it is `plot.height`, the legend's height is still to be added."""


def arrange(
    plot: PlotConfig, panels: int, models: int, heights: Sequence[float], least_width: float
) -> Layout:
    """Choose the number of columns and the figure's size.

    Args:
        plot: The options, of which `style`, `width`, `height`, `columns` and `font_size` count here.
        panels: The number of places in the grid, gaps included.
        models: The number of columns that would give each model one.
        heights: The relative height of each row of a panel.
        least_width: The inches that a panel needs at a font size of 9.
    """
    paper = plot.style == "paper"
    asked_width = WIDTHS[plot.width] if isinstance(plot.width, str) else plot.width
    room = asked_width or (WIDTHS["page"] if paper else math.inf)
    least_width *= plot.font_size / 9
    most_columns = plot.columns or max(1, int(min(_MOST_COLUMNS, (room - _LABEL_INCHES) / least_width)))

    side_by_side = panels == 1 and len(heights) <= most_columns and len(heights) * (least_width + 0.4) <= room
    if side_by_side:
        columns, blocks, tallest = len(heights), 1, max(heights)
        rows = [max(tallest, 1.2 * min(tallest, 1))]
    else:
        columns = min(most_columns, models if models > 1 else panels)
        blocks = math.ceil(panels / columns)
        if paper and not plot.columns and models == panels:
            columns = math.ceil(panels / blocks)  # five models stand as 3 and 2, not as 4 and 1
        rows = list(heights) * blocks

    panel_width, row_height = _PANEL_INCHES[plot.style]
    if paper:
        fits_a_column = columns == 1 and least_width + _LABEL_INCHES <= WIDTHS["column"]
        width = WIDTHS["column" if fits_a_column else "page"]
    else:
        width = max(4.2, _LABEL_INCHES + max(panel_width, least_width) * columns)

    total_rows = sum(rows) + 0.25 * blocks  # a block's titles take a quarter of a row
    height = 0.3 + row_height * total_rows
    if plot.height and (
        plot.apply_to or len(rows) == 1 or plot.height >= 0.6 + _LEAST_ROW_INCHES * total_rows
    ):
        height = plot.height
    return Layout(columns, side_by_side, rows, asked_width or width, height)


def _column_keys(panels: Sequence[Panel]) -> list[tuple[str | None, ...]]:
    """For each panel, what its column stands for: a model, with the settings that are tied to it."""
    keys = ["model", *tied_to_models(panels)]
    return [tuple(map(panel.get, keys)) for panel in panels]


def _places(panels: Sequence[Panel], columns: int, models: Sequence[str]) -> list[tuple[int, int]]:
    """Each panel's block and column. `models` gives the order of the columns.

    A model stays in one column, with a gap where it has no result. If those columns do not fit, or gaps would
    be half of the figure, the panels fill the grid in order instead.
    """
    column_keys, tied = _column_keys(panels), {"model", *tied_to_models(panels)}
    block_keys = [tuple(value for key, value in panel.items() if key not in tied) for panel in panels]
    across, down = list(dict.fromkeys(column_keys)), list(dict.fromkeys(block_keys))
    if len(across) == 1 or len(across) != columns or len(down) * columns >= 2 * len(panels):
        return [divmod(index, columns) for index in range(len(panels))]
    across.sort(key=lambda one: (models.index(str(one[0])), [facets.order(value) for value in one[1:]]))
    return [(down.index(b), across.index(c)) for b, c in zip(block_keys, column_keys, strict=True)]


# Drawing


def grid(view: View, panels: Sequence[Panel], rows: Sequence[PanelRow], xlabel: str) -> Sheet:
    """Draw every row in every panel. Rows are stacked, or side by side if there is only one panel."""
    plot, models = view.plot, len(set(_column_keys(panels)))
    heights, least_width = [row.height for row in rows], max(row.least_width for row in rows)
    columns = arrange(plot, len(panels), models, heights, least_width).columns
    places = _places(panels, columns, view.selected("model"))
    with_gaps = 1 + max(block * columns + column for block, column in places)
    layout = arrange(plot, with_gaps, models, heights, least_width)

    figure = Sheet(figsize=(layout.width, layout.height), layout="constrained", plot=plot)
    if plot.height not in (None, layout.height):
        figure.notes.append(TOO_MANY_ROWS)
    if plot.xlabel is not None and (plot.apply_to or xlabel in (LAYER, DEPTH)):
        xlabel = plot.xlabel
    slots = figure.add_gridspec(len(layout.heights), columns, height_ratios=layout.heights)
    side_by_side = layout.side_by_side
    y_axes: dict[str, Axes] = {}
    for panel, (block, column) in zip(panels, places, strict=True):
        leftmost = side_by_side or all(c >= column for b, c in places if b == block)
        lowest = all(b <= block for b, c in places if c == column)
        top = None
        for level, row in enumerate(rows):
            slot = slots[0, level] if side_by_side else slots[block * len(rows) + level, column]
            axes = figure.add_subplot(slot, sharex=top, sharey=y_axes.get(row.axis) if row.shared else None)
            y_axes.setdefault(row.axis, axes)
            top = top or axes
            row.draw(axes, panel)

            has_x_ticks = side_by_side or level == len(rows) - 1
            has_x_label = has_x_ticks and (lowest or plot.style != "paper")
            axes.set_xlabel(xlabel if has_x_label else "")
            axes.set_ylabel(_ylabel(plot.ylabel, row, rows) if leftmost else "", linespacing=LINE_SPACING)
            axes.tick_params(labelleft=leftmost or not row.shared, labelbottom=has_x_ticks)
            axes.title.set_linespacing(LINE_SPACING)
            if side_by_side and len(rows) > 1:
                figure.suptitle(_title(view, panel, layout.width), fontsize="medium")
            elif level == 0:
                _set_title(axes, view, panel, inches=(layout.width - 0.4) / columns)
    for row in rows:
        if row.limits:
            y_axes[row.axis].set_ylim(row.limits)
    return figure


def legend(figure: Sheet, groups: Sequence[Sequence[Artist]]) -> None:
    """One legend, placed where `plot.legend` says. A group of labelled handles stays in one column."""
    plot, handles = figure.plot, list(chain(*groups))
    if plot.legend == "none" or not handles:
        return
    if plot.legend == "inside":
        figure.axes[0].legend(handles=handles, fontsize="x-small")
    elif plot.legend == "right":
        box = figure.legend(handles=handles, loc=_LEGEND_PLACES["right"]).get_window_extent()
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
        figure.suptitle("")  # the two would overlap, so it becomes the legend's title
    for stacked in range(1, len(groups) + 1):
        columns = [list(chain(*groups[i : i + stacked])) for i in range(0, len(groups), stacked)]
        tallest = max(map(len, columns))
        handles = [handle for column in columns for handle in column + [blank] * (tallest - len(column))]
        place = _LEGEND_PLACES[figure.plot.legend]
        box = figure.legend(handles=handles, loc=place, ncols=len(columns), title=title)
        extent = box.get_window_extent()
        if len(columns) == 1 or extent.width <= 0.98 * figure.bbox.width:
            break
        box.remove()
    return extent.height / figure.dpi


def _ylabel(chosen: str | None, row: PanelRow, rows: Sequence[PanelRow]) -> str:
    """A row's y label. `chosen`, which is `plot.ylabel`, replaces it in the rows on the first row's axis.

    If there are several, it replaces only each label's first line, since the rest tells them apart.
    """
    alike = [one for one in rows if one.axis == rows[0].axis]
    if chosen is None or row not in alike:
        return row.label
    return "\n".join([chosen, *row.label.splitlines()[1:]]).strip() if len(alike) > 1 else chosen


def settings_of(view: View, panel: Panel) -> str:
    """A panel's settings as text, leaving out its model, its data set and uninformative defaults."""
    shown = {key: value for key, value in panel.items() if key not in ("model", "dataset")}
    if view.values("layers") == ["all"]:
        shown.pop("layers", None)
    if shown.get("layers.width") == "null":
        del shown["layers.width"]
    if shown.get("knockout.heads") == "null":
        shown["knockout.heads"] = "all"
    return facets.describe(shown)


def _set_title(axes: Axes, view: View, panel: Panel, inches: float) -> None:
    if inches < _NARROW_INCHES:
        axes.set_title(_title(view, panel, 1.2 * inches), fontsize="small")
    else:
        axes.set_title(_title(view, panel, inches), fontsize="medium")


def _title(view: View, panel: Panel, inches: float) -> str:
    """A panel's model, data set and settings, wrapped to this width."""
    name = ", ".join(panel[key] for key in ("model", "dataset") if key in panel)
    paper = view.plot.style == "paper"
    lines = [name, settings_of(view, panel), "mean of seeds" if view.plot.average_seeds and not paper else ""]
    letter_points = (0.5 if view.plot.font == "STIXGeneral" else 0.58) * view.plot.font_size
    letters = max(12, int(inches * 72 / letter_points))
    return "\n".join(textwrap.fill(line, letters) for line in lines if line)
