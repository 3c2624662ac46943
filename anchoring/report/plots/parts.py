"""Figures with a panel for each model and data set, in which colour stands for a part of the result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from anchoring.report.plots.panels import (
    DEPTH,
    LAYER,
    Panel,
    PanelRow,
    grid,
    legend,
    note,
    panels_of,
    relative_depth,
    select,
)
from anchoring.report.plots.style import GREY
from anchoring.report.plots.view import View


@dataclass(frozen=True)
class Part:
    """How one part is named in the legend, and drawn."""

    label: str
    colour: str


class PartsPlot:
    """A figure of a table whose column `by` names a part, such as a source, at each value of the column `x`.

    `further` names any other columns that tell one result's rows apart.
    """

    def __init__(
        self,
        view: View,
        table: str,
        by: str,
        parts: Mapping[str, Part],
        x: str = "layer",
        further: Sequence[str] = (),
    ) -> None:
        self.view, self._by, self._parts, self._x = view, by, parts, x
        self.frame = view.get(table, [x, by, *further])
        keys = ["dataset", *(key for key in view.facets(table) if key != "anchor")]
        self._panels = panels_of(view, self.frame, keys)
        self._relative = x == "layer" and view.plot.relative_depth
        self._table = table
        self._handles: dict[str, Artist] = {}

    def stacked(self, column: str, total: str, label: str) -> PanelRow:
        """Bars of the parts, stacked upwards and downwards from zero, under a line for their `total`."""

        def draw(axes: Axes, rows: pd.DataFrame) -> None:
            above = below = np.zeros(rows[self._x].nunique())
            for part, part_rows in self._by_part(rows):
                x, y = self._positions(part_rows), part_rows[column].fillna(0).to_numpy()
                width, bottom = x[1] - x[0] if len(x) > 1 else 1, np.where(y > 0, above, below)
                bars = axes.bar(x, y, width, bottom, color=part.colour, linewidth=0, antialiased=False)
                for bar in bars:
                    bar.sticky_edges.y.clear()  # or the axis would end at the foot of an upper bar
                above, below = above + y.clip(min=0), below + y.clip(max=0)
                self._handles[part.label] = Patch(color=part.colour, label=part.label)
            whole = rows.drop_duplicates(self._x)
            self._line(axes, whole, total, Part("Whole signal", "black"))

        # Each probe's logit has a scale of its own.
        return self._row(label, draw, self.frame, total, height=1.15, shared=False)

    def lines(self, column: str, label: str, frame: pd.DataFrame | None = None, **options: Any) -> PanelRow:
        """A line with a band for each part, from all the table or from `frame`, some of its rows."""

        def draw(axes: Axes, rows: pd.DataFrame) -> None:
            for part, part_rows in self._by_part(rows):
                self._line(axes, part_rows, column, part)

        return self._row(label, draw, self.frame if frame is None else frame, column, **options)

    def figure(self, rows: Sequence[PanelRow], xlabel: str = LAYER) -> Figure:
        figure = grid(self.view, self._panels, rows, DEPTH if self._relative else xlabel)
        figure.notes += filter(
            None, [self.view.explain(self._table, "Bands" if self.view.plot.bands else "")]
        )
        legend(figure, [[handle] for handle in self._handles.values()])
        return figure

    def _row(
        self,
        label: str,
        draw: Callable[[Axes, pd.DataFrame], None],
        frame: pd.DataFrame,
        column: str,
        **options: Any,
    ) -> PanelRow:
        def in_panel(axes: Axes, panel: Panel) -> None:
            rows = select(frame, panel).sort_values(self._x, kind="stable")
            axes.axhline(0, color=GREY, linewidth=0.6)
            if rows[column].isna().all():
                note(axes, "No estimate")
            else:
                draw(axes, rows)
            if self._x == "layer":
                axes.margins(x=0.01)
                axes.xaxis.set_major_locator(
                    MaxNLocator("auto", integer=not self._relative, steps=[1, 2, 5, 10])
                )

        return PanelRow(label, in_panel, **options)

    def _by_part(self, rows: pd.DataFrame) -> list[tuple[Part, pd.DataFrame]]:
        found = [(part, rows[rows[self._by] == name]) for name, part in self._parts.items()]
        return [(part, part_rows) for part, part_rows in found if len(part_rows)]

    def _positions(self, rows: pd.DataFrame) -> np.ndarray:
        return (relative_depth(rows) if self._relative else rows[self._x]).to_numpy()

    def _line(self, axes: Axes, rows: pd.DataFrame, column: str, part: Part) -> None:
        x, marker = self._positions(rows), "" if self._x == "layer" else "o"
        axes.plot(x, rows[column], color=part.colour, marker=marker, markersize=3)
        low, high = rows[f"{column}_low"], rows[f"{column}_high"]
        if self.view.plot.bands:
            axes.fill_between(x, low, high, color=part.colour, alpha=0.16, linewidth=0, zorder=1.5)
        self._handles[part.label] = Line2D([], [], color=part.colour, label=part.label)
