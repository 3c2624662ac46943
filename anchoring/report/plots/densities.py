"""Figures of distributions, drawn as lines."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from anchoring.report.plots.panels import Panel, PanelRow, note, select
from anchoring.report.plots.style import GREY
from anchoring.report.plots.table_plot import TablePlot
from anchoring.report.plots.view import View


class Densities(TablePlot):
    """Distributions over the column `x`: one solid and one dashed for each data set."""

    def __init__(self, view: View, table: str, x: str, labels: tuple[str, str]) -> None:
        super().__init__(view, table, [x])
        self._x = x
        self._styles: dict[str, Any] = dict(zip(labels, ("-", "--"), strict=True))

    def row(self, columns: tuple[str, str], label: str) -> PanelRow:
        def draw(axes: Axes, panel: Panel) -> None:
            rows = select(self.frame, panel).sort_values(self._x)
            for dataset, own in rows.groupby("dataset", sort=False):
                for column, dash in zip(columns, self._styles.values(), strict=True):
                    axes.plot(own[self._x], own[column], color=self.colours[dataset], linestyle=dash)
            if self.frame[self._x].nunique() > 1:
                axes.set_xlim(self.frame[self._x].min(), self.frame[self._x].max())
            known = rows.groupby("dataset", sort=False)[list(columns)].count().all(axis=1)
            if empty := known.index[~known].tolist():
                note(axes, f"Too few examples: {', '.join(empty)}")

        return PanelRow(label, draw)

    def figure(self, rows: Sequence[PanelRow], xlabel: str) -> Figure:
        styles = [
            Line2D([], [], color=GREY, linestyle=dash, label=name) for name, dash in self._styles.items()
        ]
        return self._figure(rows, xlabel, styles)
