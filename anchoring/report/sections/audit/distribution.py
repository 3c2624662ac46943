"""The figure `audit_delta_p`: a histogram of ΔP under each cut, with a row of panels for each data set."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from anchoring.report.plots.panels import Panel, PanelRow, grid, legend, note, panels_of, select
from anchoring.report.plots.view import View

_TABLE = "audit_delta_p"
_EXACT, _RANDOM = "#8fbbe0", "#222222"


def distribution(view: View) -> Figure:
    frame = view.get(_TABLE, ["delta_p"])
    datasets = [name for name in view.selected("dataset") if name in set(frame["dataset"])]
    several = len(datasets) > 1
    top = 1.1 * np.fmax(frame[["exact", "random"]].max(axis=None), 10)
    rows = [
        PanelRow(
            name if several else "Examples (%)",
            partial(_histograms, frame[frame["dataset"] == name]),
            limits=(0, top),
            height=0.5 if several else 1,
            scale="share",
        )
        for name in datasets
    ]
    keys = view.facets(_TABLE) if several else ["dataset", *view.facets(_TABLE)]
    figure = grid(view, panels_of(view, frame, keys), rows, "ΔP (points)")
    if several:
        figure.supylabel("Examples (%)", fontsize="medium")
    random = Line2D([], [], color=_RANDOM, linewidth=0.8, label="Random cut")
    legend(figure, [[Patch(color=_EXACT, label="Exact cut")], [random]])
    if averaged := view.averaged(_TABLE):
        figure.notes.append(f"Each value is the {averaged}.")
    return figure


def _histograms(frame: pd.DataFrame, axes: Axes, panel: Panel) -> None:
    rows = select(frame, panel).sort_values("delta_p")
    axes.set_yscale("function", functions=(lambda y: np.sqrt(np.maximum(y, 0)), np.square))
    axes.set_yticks([1, 10, 30, 60, 100])
    if rows["exact"].isna().all():
        return note(axes, "Too few examples" if len(rows) else "No result")
    centres = rows["delta_p"].to_numpy(float)
    half = (centres[1] - centres[0]) / 2
    edges = np.append(centres - half, centres[-1] + half)
    axes.stairs(rows["exact"], edges, fill=True, color=_EXACT, linewidth=0)
    axes.stairs(rows["random"], edges, color=_RANDOM, linewidth=0.8)
    axes.set_xlim(edges[0], edges[-1])
