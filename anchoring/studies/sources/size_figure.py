"""Figures of estimates against the model's size, with a panel for each data set."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from anchoring.errors import NotApplicable
from anchoring.report.plots.panels import (
    Panel,
    PanelRow,
    grid,
    legend,
    note,
    panels_of,
    select,
    tied_to_models,
)
from anchoring.report.plots.parts import Part
from anchoring.report.plots.style import GREY
from anchoring.report.plots.view import View
from anchoring.report.tables import facets

SIZE_CAPTION = "A dot is a model. Lines join the means of models of about one size, with the same settings."

_SAME_SIZE = 1.25
"""Models within this factor of the smallest among them, such as 7B and 8B, share a tick."""
_MARKERS = "os^Dv"
_APART = 0.012
"""How far apart one model's dots are set so that their bars can be seen, as a part of the axis."""


def size_figure(
    view: View, table: str, by: str, parts: Mapping[str, Part], column: str, label: str
) -> Figure:
    """Draw `column` against `parameters`, with a line for each of the `parts` that the column `by` names.

    Settings that differ from model to model share a panel: each has a marker and a line of its own.

    Raises `NotApplicable` unless two models have a size. The figure names any other model that lacks one.
    """
    frame = view.get(table, [by])
    unknown = ", ".join(frame.loc[frame["parameters"].isna(), "model"].unique())
    frame = frame.dropna(subset="parameters")
    if frame["model"].nunique() < 2:
        raise NotApplicable(
            f"the saved files lack the number of parameters of {unknown}: run it again into a new folder"
        )
    sizes = _sizes(frame["parameters"])
    frame = frame.merge(sizes, on="parameters")
    ticks = sizes.drop_duplicates("centre")
    span = max(sizes["parameters"].max() / sizes["parameters"].min(), 2)
    of_models = panels_of(view, frame, ["dataset", *view.facets(table)])
    markers = _markers(of_models)

    def draw(axes: Axes, panel: Panel) -> None:
        rows = select(frame, panel)
        axes.axhline(0, color=GREY, linewidth=0.6)
        series = list(product(parts, markers))
        for index, (name, marker) in enumerate(series):
            part, own = parts[name], select(rows[rows[by] == name], markers[marker])
            shift = span ** (_APART * (index - (len(series) - 1) / 2) / len(markers) ** 0.5)
            means = own.groupby("centre")[["parameters", column]].mean()
            axes.plot(means["parameters"] * shift, means[column], color=part.colour)
            x = own["parameters"] * shift
            axes.vlines(x, own[f"{column}_low"], own[f"{column}_high"], color=part.colour, linewidth=0.9)
            axes.plot(x, own[column], marker, color=part.colour, markersize=3.5)
        if len(lacking := rows.loc[rows[column].isna(), "model"].unique()):
            note(axes, f"No estimate: {', '.join(lacking)}")
        axes.set_xscale("log")
        axes.set_xlim(sizes["parameters"].min() / span**0.08, sizes["parameters"].max() * span**0.08)
        axes.set_xticks(ticks["centre"], ticks["tick"])
        axes.set_xticks([], minor=True)

    within = {"model", *markers["o"]}
    panels = dict.fromkeys(tuple(item for item in one.items() if item[0] not in within) for one in of_models)
    figure = grid(view, [dict(panel) for panel in panels], [PanelRow(label, draw)], "Parameters")
    handles = [
        Line2D([], [], color=p.colour, label=p.label, marker="o", markersize=3.5) for p in parts.values()
    ]
    handles += [
        Line2D([], [], color=GREY, label=facets.describe(own), marker=marker, markersize=3.5, linestyle="")
        for marker, own in markers.items()
        if own
    ]
    legend(figure, [[handle] for handle in handles])
    figure.notes.append(view.explain(table, "Bars"))
    if unknown:
        figure.suptitle(f"Left out, with no saved size: {unknown}", color=GREY, fontsize="small", wrap=True)
    return figure


def _markers(panels: Sequence[Panel]) -> dict[str, Panel]:
    """The settings that each marker stands for. If there are too many, panels tell them apart instead."""
    tied = tied_to_models(panels)
    found = dict.fromkeys(tuple((key, panel[key]) for key in tied) for panel in panels)
    return dict(zip(_MARKERS, map(dict, found), strict=False)) if len(found) <= len(_MARKERS) else {"o": {}}


def _sizes(parameters: pd.Series) -> pd.DataFrame:
    """For each number of `parameters`, the `centre` and the `tick` label of the models of about that size."""
    groups: list[list[float]] = []
    for size in sorted(set(parameters)):
        if not groups or size > _SAME_SIZE * groups[-1][0]:
            groups.append([])
        groups[-1].append(size)
    rows = [
        (size, np.sqrt(1.0 * own[0] * own[-1]), "–".join(dict.fromkeys(map(_short, (own[0], own[-1])))))
        for own in groups
        for size in own
    ]
    return pd.DataFrame(rows, columns=["parameters", "centre", "tick"])


def _short(count: float) -> str:
    """As models are named: 135M, 1.7B, 8B, 71B."""
    unit, letter = next(one for one in ((1e9, "B"), (1e6, "M"), (1e3, "K"), (1, "")) if count >= one[0])
    return f"{round(count / unit, 1 if count < 5 * unit else 0):g}{letter}"
