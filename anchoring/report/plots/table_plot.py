"""What the dot plots and the density plots share: their rows, colours, panels and legend."""

from collections.abc import Sequence
from typing import Any

from matplotlib.lines import Line2D

from anchoring.report.plots.colours import colours
from anchoring.report.plots.panels import PanelRow, grid, legend, panels_of
from anchoring.report.plots.style import Sheet
from anchoring.report.plots.view import View


class TablePlot:
    """A figure of one table, with a colour for each data set."""

    def __init__(self, view: View, table: str, by: Sequence[str]) -> None:
        self.view, self.frame, self.keys = view, view.get(table, by), view.facets(table)
        self.table = table
        self.colours = {name: c for name, c in colours(view).items() if name in set(self.frame["dataset"])}

    def _figure(self, rows: Sequence[PanelRow], xlabel: str, styles: list[Line2D], **look: Any) -> Sheet:
        figure = grid(self.view, panels_of(self.view, self.frame, self.keys), rows, xlabel)
        datasets = [Line2D([], [], color=colour, label=name, **look) for name, colour in self.colours.items()]
        legend(figure, [[handle] for handle in datasets + styles])
        return figure
