"""The figure `audit_gaps`: for each measure and data set, the gap overall and within the verdict."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from anchoring.errors import NotApplicable
from anchoring.report.plots.colours import colours
from anchoring.report.plots.dots import dot
from anchoring.report.plots.panels import Panel, PanelRow, grid, legend, panels_of, select
from anchoring.report.plots.style import GREY
from anchoring.report.plots.view import View
from anchoring.report.stats import gaps
from anchoring.report.stats.intervals import MIN_GROUP

_TABLE = "audit_gaps"
_MEASURES = {"accuracy": "Accuracy", "popularity": "Popularity percentile", "patching": "Flips when patched"}
_STRATA = {gaps.ALL: "All examples", gaps.WITHIN: "Same clean verdict"}


def forest(view: View) -> Figure:
    frame = view.get(_TABLE, ["clean_verdict", "measure"])
    frame = frame[frame["clean_verdict"].isin(list(_STRATA))]
    lines, palette = _lines(frame, view.selected("dataset")), colours(view)
    if not lines:
        raise NotApplicable(f"no gap has {MIN_GROUP} examples of each pathway.")
    values = frame[["gap", "gap_low", "gap_high"]]
    low, high = min(values.min(axis=None), -5), max(values.max(axis=None), 5)

    def draw(axes: Axes, panel: Panel) -> None:
        rows = select(frame, panel)
        axes.axvline(0, color=GREY, linewidth=0.6)
        for y, (measure, dataset) in enumerate(lines):
            if dataset is None:
                axes.axhspan(y - 0.5, y + 0.5, color="#f0f0f0", linewidth=0, zorder=2.2)
                _write(axes, 0.02, y, _MEASURES[measure], ha="left", fontsize="small")
            else:
                _gaps(axes, y, select(rows, {"measure": measure, "dataset": dataset}), palette[dataset])
        named = {y: dataset for y, (_, dataset) in enumerate(lines) if dataset is not None}
        axes.set_yticks(list(named), list(named.values()))
        axes.set_xlim(low - 0.05 * (high - low), high + 0.05 * (high - low))

    row = PanelRow(
        "", draw, limits=(len(lines) - 0.5, -0.5), height=max(0.6, 0.11 * len(lines)), least_width=1.3
    )
    figure = grid(
        view, panels_of(view, frame, view.facets(_TABLE)), [row], "Q-Anchored − A-Anchored (points)"
    )
    legend(figure, [[Line2D([], [], label=label, **_dot(GREY, name))] for name, label in _STRATA.items()])
    figure.notes.append(view.explain(_TABLE, "Bars"))
    return figure


def _lines(frame: pd.DataFrame, datasets: list[str]) -> list[tuple[str, str | None]]:
    """Each measure as a heading, followed by the data sets for which any panel has its gap."""
    lines: list[tuple[str, str | None]] = []
    for measure in _MEASURES:
        if known := set(frame.loc[(frame["measure"] == measure) & frame["gap"].notna(), "dataset"]):
            lines += [(measure, None), *((measure, name) for name in datasets if name in known)]
    return lines


def _gaps(axes: Axes, y: int, rows: pd.DataFrame, colour: Any) -> None:
    if rows["gap"].isna().all():
        text = "too few examples" if len(rows) and rows["reason"].fillna("").eq("").all() else "no result"
        return _write(axes, 0.98, y, text, ha="right", fontsize="x-small", color=GREY)
    for row in rows.to_dict("records"):
        at = y + (-0.17 if row["clean_verdict"] == gaps.ALL else 0.17)
        if np.isfinite(row["gap"]):
            axes.plot([row["gap_low"], row["gap_high"]], [at, at], color=colour, linewidth=0.9)
            axes.plot(row["gap"], at, **_dot(colour, row["clean_verdict"]))


def _dot(colour: Any, stratum: str) -> dict[str, Any]:
    return dot(colour, 3.6, hollow=stratum != gaps.ALL)


def _write(axes: Axes, x: float, y: float, text: str, **look: Any) -> None:
    axes.text(x, y, text, transform=axes.get_yaxis_transform(), va="center", in_layout=False, **look)
