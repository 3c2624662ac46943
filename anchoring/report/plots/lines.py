"""Curves by layer: a colour for each data set, a dash for each pathway, and a band for each interval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from anchoring.report.plots.panels import Panel, PanelRow, grid, legend, panels_of, select
from anchoring.report.plots.style import DASHES, GREY, colours
from anchoring.report.plots.view import View

PERCENT = (-2.0, 102.0)

_STRIP = 0.03
_CHANCE: dict[str, Any] = {"marker": "x", "markersize": 3, "markeredgewidth": 0.7, "linestyle": "none"}


class LayerPlot:
    """A figure of one table that has `layer`, and perhaps `pathway`. Pass some `row`s to `figure`."""

    def __init__(self, view: View, table: str) -> None:
        self.view = view
        self.frame = view.get(table, [c for c in ("layer", "pathway") if c in view.tables.frames[table]])
        self.keys = [key for key in view.facets(table) if key != "anchor"]
        self.colours = colours(view)
        auc = view.get("auc", ["layer"]) if view.has("auc") else pd.DataFrame(columns=["dataset", "auc_low"])
        self._at_chance = auc[~(auc["auc_low"] > 50)]
        self._series: set[tuple[str, str]] = set()
        self._marked: dict[tuple[str, ...], tuple[Axes, int]] = {}

    def row(self, column: str, label: str, frame: pd.DataFrame | None = None, **options: Any) -> PanelRow:
        """A row of panels that draws `column`, from all the table or from `frame`, a part of it."""
        rows = self.frame if frame is None else frame
        return PanelRow(label, lambda axes, panel: self.draw(axes, panel, rows, column), **options)

    def draw(self, axes: Axes, panel: Panel, frame: pd.DataFrame, column: str) -> None:
        rows = select(frame, panel)
        rows = rows if "pathway" in rows else rows.assign(pathway="")
        for (dataset, pathway), series in rows.groupby(["dataset", "pathway"], sort=False):
            if not series["layer"].is_unique:
                raise ValueError("a line needs one row for each layer: draw a part of the table at a time")
            self._series.add((dataset, pathway))
            self._curve(axes, series, column, self.colours[dataset], DASHES.get(pathway, "-"))
        if len(rows):
            if tuple(panel.values()) not in self._marked:
                self._mark_chance(axes, panel, set(rows["dataset"]))
            axes.set_xlim(
                np.array([-0.02, 1.02]) * (1 if self._relative else max(rows["depth"].max() - 1, 1))
            )
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=not self._relative, steps=[1, 2, 5, 10]))

    def figure(self, rows: Sequence[PanelRow]) -> Figure:
        xlabel = "Relative depth" if self._relative else "Layer"
        figure = grid(self.view, panels_of(self.view, self.frame, self.keys), rows, xlabel)
        groups = [self._handles(dataset) for dataset in self.colours]
        groups = [group for group in groups if group]
        if self._marked:
            self._clear_strips()
            groups.append([Line2D([], [], color=GREY, label="Probe at chance", **_CHANCE)])
        legend(figure, groups)
        return figure

    @property
    def _relative(self) -> bool:
        return self.view.plot.relative_depth

    def _x(self, rows: pd.DataFrame) -> np.ndarray:
        return (rows["layer"] / (np.maximum(rows["depth"] - 1, 1) if self._relative else 1)).to_numpy()

    def _curve(self, axes: Axes, series: pd.DataFrame, column: str, colour: Any, dash: str) -> None:
        x = self._x(series)
        y, low, high = (series[column + suffix].to_numpy(float) for suffix in ("", "_low", "_high"))
        axes.plot(x, y, color=colour, linestyle=dash)
        axes.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
        known = np.pad(np.isfinite(y), 1)
        alone = known[1:-1] & ~known[:-2] & ~known[2:]  # a line needs two points
        if alone.any():
            face = colour if dash == "-" else "white"
            axes.plot(x[alone], y[alone], "o", color=colour, markerfacecolor=face, markersize=2.5)
            axes.vlines(x[alone], low[alone], high[alone], color=colour, alpha=0.3)

    def _mark_chance(self, axes: Axes, panel: Panel, drawn: set[str]) -> None:
        """Mark the layers whose probe is at chance along the bottom of the panel, a row for each data set."""
        layers = select(self._at_chance, panel)
        datasets = [name for name in self.colours if name in drawn and (layers["dataset"] == name).any()]
        for level, dataset in enumerate(datasets, start=1):
            x, where = self._x(layers[layers["dataset"] == dataset]), axes.get_xaxis_transform()
            axes.plot(
                x, np.full(len(x), _STRIP * level), color=self.colours[dataset], transform=where, **_CHANCE
            )
        if datasets:
            self._marked[tuple(panel.values())] = axes, len(datasets)

    def _clear_strips(self) -> None:
        """Lower the y axis so that no curve runs through the marks, unless the user gave its range."""
        strip = _STRIP * max(levels for _, levels in self._marked.values())
        for axes, (low, high) in [(axes, axes.get_ylim()) for axes, _ in self._marked.values()]:
            if (low, high) == PERCENT:
                axes.set_yticks(range(0, 101, 20))
            if (low, high) not in (self.view.plot.delta_range, self.view.plot.accuracy_range):
                axes.set_ylim(low - (high - low) * strip / (1 - strip), high)

    def _handles(self, dataset: str) -> list[Line2D]:
        labels = {pathway: f"{pathway} ({dataset})" for pathway in DASHES} | {"": dataset}
        return [
            Line2D([], [], color=self.colours[dataset], linestyle=DASHES.get(pathway, "-"), label=label)
            for pathway, label in labels.items()
            if (dataset, pathway) in self._series
        ]
