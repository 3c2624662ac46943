"""AUC against cost: a panel for each model and data set, and a marker for each method."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from anchoring.report.plots.panels import Panel, PanelRow, grid, legend, note, panels_of, select
from anchoring.report.plots.style import GREY
from anchoring.report.plots.view import View

_MARKERS = "osD^vPX"
_STEP = 0.022
"""Methods that cost the same are set apart by this share of the largest cost."""


def cost_figure(view: View, frame: pd.DataFrame, labels: Mapping[str, str], cost: str, xlabel: str) -> Figure:
    """The `auc` in these rows of the detectors' table against their column `cost`."""
    colours = cycle(map(colormaps["tab10"], range(10)))
    looks: dict[str, dict[str, Any]] = {
        name: {"label": label, "color": colour, "marker": marker, "markersize": 4, "linestyle": "none"}
        for (name, label), colour, marker in zip(labels.items(), colours, cycle(_MARKERS))
        if name in set(frame.dropna(subset="auc")["detector"])
    }

    def draw(axes: Axes, panel: Panel) -> None:
        rows = select(frame, panel).dropna(subset=["auc", cost])
        if rows.empty:
            return note(axes, "No estimate")
        best, most = rows.groupby(cost)["auc"].max(), max(rows[cost].max(), 1)
        frontier = best[best == best.cummax()]
        axes.plot(frontier.index, frontier, color=GREY, linewidth=0.6, zorder=1)
        for value, tied in rows.groupby(cost):
            for place, row in enumerate(tied.to_dict("records")):
                x, look = value + _STEP * most * (place - (len(tied) - 1) / 2), looks[row["detector"]]
                axes.vlines(x, row["auc_low"], row["auc_high"], color=look["color"], linewidth=0.7, alpha=0.6)
                axes.plot(x, row["auc"], **look)
        axes.update_datalim([(0, best.max())])
        axes.autoscale_view()
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))

    panels = panels_of(view, frame, ["dataset", *view.facets("detectors")])
    figure = grid(view, panels, [PanelRow("AUC", draw, height=1.1)], xlabel)
    figure.notes.append(view.explain("detectors", "Bars"))
    legend(figure, [[Line2D([], [], **look)] for look in looks.values()])
    return figure
