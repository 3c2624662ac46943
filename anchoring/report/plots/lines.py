"""Curves by layer: a colour for each data set, a dash for each pathway, and a band for each interval.

With `plot.overlay` each data set has a panel instead, and each model a colour.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from anchoring.report.plots.panels import (
    DEPTH,
    LAYER,
    Panel,
    PanelRow,
    grid,
    legend,
    panels_of,
    relative_depth,
    select,
)
from anchoring.report.plots.style import DASHES, GREY, Sheet
from anchoring.report.plots.view import View, model_colours, pathway_colours
from anchoring.report.tables.saved_job import A_ANCHORED, PATHWAYS

PERCENT = (-2.0, 102.0)

_STRIP = 0.03
"""The height of one row of chance marks, as a share of the panel's."""
_CHANCE: dict[str, Any] = {"marker": "x", "markersize": 3, "markeredgewidth": 0.7, "linestyle": "none"}


class LayerPlot:
    """A figure of one table that has `layer`, and perhaps `pathway`. Pass some `row`s to `figure`."""

    def __init__(self, view: View, table: str, further: Sequence[str] = ()) -> None:
        """`further` names any other columns that tell one result's rows apart."""
        self.view, self.table = view, table
        by = [column for column in ("layer", "pathway") if column in view.tables.frames[table]]
        self.frame = view.get(table, [*by, *further])
        self.keys = [key for key in view.facets(table) if key != "anchor"]
        self.hue = "model" if view.plot.overlay else "dataset"
        """The column that colour stands for."""
        overlaid = {name: (c, c) for name, c in model_colours(view).items()} if view.plot.overlay else {}
        self._pairs = overlaid or pathway_colours(view)
        self.colours = {name: q for name, (q, _) in self._pairs.items()}
        self._at_chance = pd.DataFrame(columns=[self.hue])
        if view.plot.chance_marks and view.has("auc"):
            auc = view.with_options(spread="intervals").get("auc", ["layer"])
            self._at_chance = auc[~(auc["auc_low"] > 50)]
        self._series: set[tuple[str, str]] = set()
        """The name and pathway of each line drawn so far, for the legend."""
        self._marked: dict[tuple[str, ...], tuple[Axes, int]] = {}
        """For each panel with chance marks: their axes, and the number of rows of marks."""

    def row(self, column: str, label: str, frame: pd.DataFrame | None = None, **options: Any) -> PanelRow:
        """A row of panels that draws `column`, from all the table or from `frame`, a part of it."""
        rows = self.frame if frame is None else frame
        return PanelRow(label, lambda axes, panel: self.draw(axes, panel, rows, column), **options)

    def draw(self, axes: Axes, panel: Panel, frame: pd.DataFrame, column: str) -> None:
        rows = select(frame, panel)
        rows = rows if "pathway" in rows else rows.assign(pathway="")
        for (name, pathway), series in rows.groupby([self.hue, "pathway"], sort=False):
            if not series["layer"].is_unique:
                raise ValueError("a line needs one row for each layer: draw a part of the table at a time")
            self._series.add((name, pathway))
            self._curve(axes, series, column, self._colour(name, pathway), DASHES.get(pathway, "-"))
        if len(rows):
            if tuple(panel.values()) not in self._marked:
                self._mark_chance(axes, panel, set(rows[self.hue]))
            axes.set_xlim(
                np.array([-0.02, 1.02]) * (1 if self._relative else max(rows["depth"].max() - 1, 1))
            )
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=not self._relative, steps=[1, 2, 5, 10]))

    def figure(self, rows: Sequence[PanelRow]) -> Sheet:
        plot = self.view.plot
        keys = ["dataset", *self.keys] if plot.overlay else self.keys
        panels = panels_of(self.view, self.frame, keys, overlay=plot.overlay)
        figure = grid(self.view, panels, rows, DEPTH if self._relative else LAYER)
        groups = self._overlay_handles() if plot.overlay else [self._handles(name) for name in self.colours]
        groups = [group for group in groups if group]
        figure.notes += filter(None, [self.view.explain(self.table, "Bands" if plot.bands else "")])
        if self._marked:
            self._make_room_for_marks()
            groups.append([Line2D([], [], color=GREY, label="Probe at chance", **_CHANCE)])
            figure.notes.append("× marks a layer whose probe is no better than chance.")
        legend(figure, groups)
        return figure

    @property
    def _relative(self) -> bool:
        return self.view.plot.relative_depth or self.view.plot.overlay

    def _colour(self, name: str, pathway: str) -> Any:
        return self._pairs[name][pathway == A_ANCHORED]

    def _x(self, rows: pd.DataFrame) -> np.ndarray:
        return (relative_depth(rows) if self._relative else rows["layer"]).to_numpy()

    def _curve(self, axes: Axes, series: pd.DataFrame, column: str, colour: Any, dash: str) -> None:
        x = self._x(series)
        y, low, high = (series[column + suffix].to_numpy(float) for suffix in ("", "_low", "_high"))
        axes.plot(x, y, color=colour, linestyle=dash)
        if self.view.plot.bands:
            axes.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
        known = np.pad(np.isfinite(y), 1)
        alone = known[1:-1] & ~known[:-2] & ~known[2:]  # a line needs two points
        if alone.any():
            face = colour if dash == "-" else "white"
            axes.plot(x[alone], y[alone], "o", color=colour, markerfacecolor=face, markersize=2.5)
            if self.view.plot.bands:
                axes.vlines(x[alone], low[alone], high[alone], color=colour, alpha=0.3)

    def _mark_chance(self, axes: Axes, panel: Panel, drawn: set[str]) -> None:
        """Mark the layers whose probe is at chance along the bottom of the panel, a row for each colour."""
        layers = select(self._at_chance, panel)
        names = [name for name in self.colours if name in drawn and (layers[self.hue] == name).any()]
        for level, name in enumerate(names, start=1):
            x, where = self._x(layers[layers[self.hue] == name]), axes.get_xaxis_transform()
            axes.plot(
                x, np.full(len(x), _STRIP * level), color=self.colours[name], transform=where, **_CHANCE
            )
        if names:
            self._marked[tuple(panel.values())] = axes, len(names)

    def _make_room_for_marks(self) -> None:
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
            Line2D(
                [], [], color=self._colour(dataset, pathway), linestyle=DASHES.get(pathway, "-"), label=label
            )
            for pathway, label in labels.items()
            if (dataset, pathway) in self._series
        ]

    def _overlay_handles(self) -> list[list[Line2D]]:
        """A colour for each model, then a dash for each pathway."""
        drawn = {word for series in self._series for word in series}
        models = [Line2D([], [], color=c, label=name) for name, c in self.colours.items() if name in drawn]
        dashes = [Line2D([], [], color=GREY, linestyle=DASHES[p], label=p) for p in PATHWAYS if p in drawn]
        return [[handle] for handle in models + dashes]
