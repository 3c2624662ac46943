"""Figures of dots in groups: a panel for each model and data set, and a colour for each part."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from anchoring.report.plots.dots import dot, mark_no_estimate, set_categories
from anchoring.report.plots.panels import Panel, PanelRow, grid, legend, panels_of, select
from anchoring.report.plots.parts import Part
from anchoring.report.plots.style import GREY
from anchoring.report.plots.view import View
from anchoring.report.stats.intervals import ENDS

_MARKERS = "os^D"
"""One for each part, so that the figure can be read without its colours."""


class GroupedDots:
    """For each of the `groups` along the x axis, a dot with an interval for each of the `parts`."""

    def __init__(self, view: View, table: str, groups: Mapping[str, str], parts: Mapping[str, Part]) -> None:
        """The panels and the note on intervals are those of `table`."""
        self._view, self._table, self._groups, self._parts = view, table, groups, parts
        self._looks: dict[str, dict[str, Any]] = {
            name: dot(part.colour, hollow=False) | {"marker": marker}
            for (name, part), marker in zip(parts.items(), _MARKERS, strict=False)
        }

    def row(self, frame: pd.DataFrame, label: str, line: float | None = None, **options: Any) -> PanelRow:
        """`frame` has the columns `group`, `part` and `value`, with its interval. `line` draws a rule."""
        parts = [name for name in self._parts if name in set(frame["part"])]

        def draw(axes: Axes, panel: Panel) -> None:
            rows, groups = select(frame, panel), list(self._groups)
            if line is not None:
                axes.axhline(line, color=GREY, linewidth=0.6)
            for index, name in enumerate(parts):
                own = rows[rows["part"] == name].set_index("group").reindex(groups)
                y, low, high = own[[f"value{end}" for end in ENDS]].to_numpy(float).T
                x = np.arange(len(groups)) + 0.24 * (index - (len(parts) - 1) / 2)
                axes.vlines(x, low, high, color=self._parts[name].colour, linewidth=0.9)
                axes.plot(x, y, clip_on=False, in_layout=False, **self._looks[name])
            for at, group in enumerate(groups):
                if rows.loc[rows["group"] == group, "value"].isna().all():
                    mark_no_estimate(axes, at, 0.25, color=GREY, fontsize="x-small")
            set_categories(axes, list(self._groups.values()))

        return PanelRow(label, draw, least_width=max(1.3, 0.5 * len(self._groups)), **options)

    def figure(self, frame: pd.DataFrame, rows: Sequence[PanelRow], xlabel: str) -> Figure:
        view = self._view
        figure = grid(view, panels_of(view, frame, ["dataset", *view.facets(self._table)]), rows, xlabel)
        handles = [
            Line2D([], [], label=part.label, **self._looks[name]) for name, part in self._parts.items()
        ]
        legend(figure, [[handle] for handle in handles])
        figure.notes.append(view.explain(self._table, "Bars"))
        return figure


def as_part(frame: pd.DataFrame, column: str, group: Any, part: Any) -> pd.DataFrame:
    """`frame` as `GroupedDots.row` takes it, with the estimate in `column` as its value."""
    return frame.assign(group=group, part=part, **{f"value{end}": frame[column + end] for end in ENDS})
