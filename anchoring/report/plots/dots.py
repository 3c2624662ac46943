"""Figures of a table's rows by category: dots with their intervals, and a colour for each data set."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from anchoring.report.plots.panels import Panel, PanelRow, grid, legend, panels_of, select
from anchoring.report.plots.style import GREY, LINE_SPACING
from anchoring.report.plots.view import View, colours
from anchoring.report.stats.intervals import ENDS
from anchoring.report.tables.saved_job import A_ANCHORED, PATHWAYS

DOTS_CAPTION = "Where it says no estimate, the table says why. An empty place was not run."

_LETTERS_TO_THE_INCH = 17


class Dots:
    """A dot with an interval for each category and data set, and for each pathway if `by` lists it."""

    def __init__(self, view: View, table: str, by: Sequence[str], labels: Mapping[str, str]) -> None:
        """`labels` names the categories, which are values of the first column in `by`."""
        self.view, self.table, self.frame = view, table, view.get(table, by)
        self.colours = {name: c for name, c in colours(view).items() if name in set(self.frame["dataset"])}
        self.labels, self._category = labels, by[0]
        self._pathways = PATHWAYS if "pathway" in by else ("",)

    def row(
        self,
        column: str,
        label: str,
        frame: pd.DataFrame | None = None,
        line: float | None = None,
        **more: Any,
    ) -> PanelRow:
        """Draws `column` from all the table or from `frame`, a part of it, with a rule at `line`."""
        rows = self.frame if frame is None else frame

        def draw(axes: Axes, panel: Panel) -> None:
            if line is not None:
                axes.axhline(line, color=GREY, linewidth=0.6)
            self._draw(axes, select(rows, panel), column)

        dots = len(self.colours) * len(self._pathways)
        least = max(1.3, len(self.labels) * max(0.2, 0.045 * dots))
        more.setdefault("least_width", least)
        return PanelRow(label, draw, **more)

    def figure(self, rows: Sequence[PanelRow]) -> Figure:
        figure = grid(self.view, panels_of(self.view, self.frame, self.view.facets(self.table)), rows, "")
        looks = [(name, dot(colour, hollow=False)) for name, colour in self.colours.items()]
        looks += [(name, dot(GREY, hollow=name == A_ANCHORED)) for name in self._pathways if name]
        legend(figure, [[Line2D([], [], label=name, **look)] for name, look in looks])
        figure.notes.append(self.view.explain(self.table, "Bars"))
        return figure

    def _draw(self, axes: Axes, rows: pd.DataFrame, column: str) -> None:
        series = [(dataset, pathway) for dataset in self.colours for pathway in self._pathways]
        step, size = min(0.2, 0.8 / len(series)), 4 if len(series) * len(self.labels) <= 30 else 2.6
        # A category that no series has an estimate for gets one grey note, instead of one for each series.
        nowhere = ~self._has(rows[rows[column].notna()])
        for index, (dataset, pathway) in enumerate(series):
            found = select(
                rows, {"dataset": dataset, "pathway": pathway} if pathway else {"dataset": dataset}
            )
            if found.empty:
                continue
            values = found.set_index(self._category)[[column + end for end in ENDS]].reindex(
                list(self.labels)
            )
            y, low, high = values.to_numpy(float).T
            x, colour = np.arange(len(y)) + step * (index - (len(series) - 1) / 2), self.colours[dataset]
            axes.vlines(x, low, high, color=colour, linewidth=0.9)
            axes.plot(x, y, clip_on=False, in_layout=False, **dot(colour, size, hollow=pathway == A_ANCHORED))
            for at in x[np.isnan(y) & ~nowhere & self._has(select(rows, {"dataset": dataset}))]:
                mark_no_estimate(axes, at, 0.3 + 0.4 * (index % 2), color=colour, fontsize="xx-small")
        for at in np.flatnonzero(nowhere & self._has(rows)).tolist():
            mark_no_estimate(axes, at, 0.5, color=GREY, fontsize="small")
        self._label_categories(axes)

    def _has(self, rows: pd.DataFrame) -> np.ndarray:
        """For each category, whether these rows have it."""
        return pd.Index(list(self.labels)).isin(rows[self._category])

    def _label_categories(self, axes: Axes) -> None:
        widest = max(len(line) for label in self.labels.values() for line in label.splitlines())
        inches = 0.8 * axes.figure.bbox.width / axes.figure.dpi / axes.get_gridspec().ncols  # type: ignore[union-attr]
        slanted = widest * len(self.labels) * self.view.plot.font_size / 9 > _LETTERS_TO_THE_INCH * inches
        rotation: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        set_categories(axes, list(self.labels.values()), **(rotation if slanted else {}))


def set_categories(axes: Axes, labels: list[str], **look: Any) -> None:
    """Put these labels at 0, 1, … on the x axis, and shade every second one's place."""
    axes.set_xticks(range(len(labels)), labels, linespacing=LINE_SPACING, **look)
    axes.set_xlim(-0.5, len(labels) - 0.5)
    for at in range(1, len(labels), 2):
        axes.axvspan(at - 0.5, at + 0.5, color="#f5f5f5", linewidth=0, zorder=0)


def dot(colour: Any, size: float = 4, *, hollow: bool) -> dict[str, Any]:
    """The options with which matplotlib draws one estimate."""
    face = "white" if hollow else colour
    look = {"marker": "o", "markersize": size, "markeredgewidth": 0.9, "linestyle": "none"}
    return look | {"color": colour, "markerfacecolor": face}


def mark_no_estimate(axes: Axes, x: float, height: float, **look: Any) -> None:
    """Write "no estimate" in place of a dot. A symbol could be mistaken for a value."""
    look |= {"rotation": 90, "ha": "center", "va": "center", "alpha": 0.8, "in_layout": False}
    axes.text(x, height, "no estimate", transform=axes.get_xaxis_transform(), **look)
