"""The forest plot and its LaTeX table: a row for each choice, and a column for each measure."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from anchoring.report import latex
from anchoring.report.plots.dots import dot
from anchoring.report.plots.panels import WIDTHS, legend, panels_of, select, settings_of
from anchoring.report.plots.style import GREY, Sheet
from anchoring.report.plots.view import View, colours
from anchoring.report.stats.intervals import ENDS, PERCENT
from anchoring.report.tables import facets
from anchoring.report.tables.groups import RIGHT
from anchoring.report.tables.saved_job import A_ANCHORED, Q_ANCHORED
from anchoring.studies.robustness import LLMSKNOW, OWN


@dataclass(frozen=True)
class Measure:
    label: str
    limits: tuple[float, float]
    """The least and the most that it can be."""
    null: float | None = None
    """Its value where there is no effect."""


MEASURES = {
    "auc": Measure("AUC", PERCENT, 50),
    "share": Measure("Flips (%)", PERCENT),
    "delta_p_q": Measure("ΔP, Q-Anchored", (-100, 50)),
    "delta_p_a": Measure("ΔP, A-Anchored", (-100, 50), 0),
    "excess": Measure("Exact − random", (-np.inf, np.inf), 0),
}
_IN_KNOCKOUT_TABLES = {
    "auc": ("jobs", "auc", {}),
    "share": ("pathways", "share", {"anchor": "question", "pathway": Q_ANCHORED}),
    "delta_p_q": ("pathways", "delta_p", {"anchor": "question", "pathway": Q_ANCHORED}),
    "delta_p_a": ("pathways", "delta_p", {"anchor": "question", "pathway": A_ANCHORED}),
    "excess": ("control", "excess", {"clean_verdict": RIGHT}),
}
"""Each measure's table, column and rows."""
_COUNTED = {"grader": "labels", LLMSKNOW: "labels", "probe.token": "tokens", "prompt.answer_span": "tokens"}
"""What a choice's row says that it changed."""


@dataclass(frozen=True)
class Choices:
    """Rows as in `robustness.csv`."""

    frame: pd.DataFrame
    keys: list[str]
    """The settings, besides the model, that get panels of their own."""
    table: str
    """The table that says what their intervals include."""


def name_of(choice: str, value: str) -> str:
    return {OWN: "As run", LLMSKNOW: "LLMsKnow's choices"}.get(choice) or facets.describe({choice: value})


def of_study(view: View) -> Choices:
    frame = view.get("robustness", ["choice", "value", "measure"])
    return Choices(frame, view.facets("robustness"), "robustness")


def of_sweep(view: View) -> Choices | None:
    """The knockout's own estimates, if one setting alone varies within a model and data set."""
    view = view.only(anchor=["question", "random"])
    if not view.has("pathways"):
        return None
    cuts = view.get("pathways", ["pathway"]).query("anchor == 'question'")
    keys = [key for key in view.facets("pathways") if key != "anchor"]
    varying = [key for key in keys if cuts.groupby(["model", "dataset"])[key].nunique().max() > 1]
    if len(varying) != 1 or varying[0] in facets.SEEDS:
        return None
    (key,) = varying
    results, parts = cuts[["model", "dataset", *keys]].drop_duplicates(), []
    for measure, (table, column, wanted) in _IN_KNOCKOUT_TABLES.items():
        if view.has(table):
            rows = select(view.get(table, [name for name in wanted if name != "anchor"]), wanted)
            estimates = {f"estimate{end}": rows[column + end] for end in ENDS}
            rows = rows[results.columns.intersection(rows.columns)].assign(measure=measure, **estimates)
            parts.append(results.merge(rows))
    frame = pd.concat(parts).rename(columns={key: "value"}).assign(choice=key)
    place = {value: at for at, value in enumerate(sorted(set(frame["value"]), key=facets.order))}
    frame = frame.sort_values("value", key=lambda values: values.map(place), kind="stable")
    return Choices(frame, [other for other in keys if other != key], "pathways")


def draw(view: View, choices: Choices) -> Figure:
    """A block of axes for each model, with a colour for each data set."""
    plot, frame = view.plot, choices.frame
    panels = panels_of(view, frame, choices.keys)
    blocks = [select(frame, panel) for panel in panels]
    measures = [name for name in MEASURES if name in set(frame["measure"])]
    palette = {name: colour for name, colour in colours(view).items() if name in set(frame["dataset"])}
    row_inches = (0.14 + 0.035 * len(palette)) * plot.font_size / 9
    heights = [0.75 + row_inches * len(rows.groupby(["choice", "value"])) for rows in blocks]
    asked = WIDTHS[plot.width] if isinstance(plot.width, str) else plot.width
    width = asked or (WIDTHS["page"] if plot.style == "paper" else 2.8 + 1.4 * len(measures))
    height = plot.height if plot.height and plot.apply_to else sum(heights)
    figure = Sheet(figsize=(width, height), layout="constrained", plot=plot)
    grid = figure.subplots(len(panels), len(measures), sharex="col", squeeze=False, height_ratios=heights)
    for panel, rows, line in zip(panels, blocks, grid, strict=True):
        groups = dict(list(rows.groupby(["choice", "value"], sort=False)))
        for axes, measure in zip(line, measures, strict=True):
            _draw_measure(axes, rows[rows["measure"] == measure], list(groups), palette, MEASURES[measure])
        labels = [name_of(*key) + _what_changed(own) for key, own in groups.items()]
        line[0].set_yticks(range(len(groups)), labels, fontsize="small")
        title = line[0].set_title(", ".join(filter(None, [panel["model"], settings_of(view, panel)])))
        title.set(x=0, horizontalalignment="left", fontsize="medium")
    legend(figure, [[Line2D([], [], label=name, **dot(c, hollow=False))] for name, c in palette.items()])
    figure.notes.append(f"{view.explain(choices.table, 'Bars')} A group that is too small has no dot.")
    return figure


def _draw_measure(
    axes: Axes, rows: pd.DataFrame, order: list[Any], palette: dict[str, Any], measure: Measure
) -> None:
    step = min(0.22, 0.8 / len(palette))
    for index, (dataset, colour) in enumerate(palette.items()):
        own = rows[rows["dataset"] == dataset].set_index(["choice", "value"]).reindex(order)
        x, low, high = own[[f"estimate{end}" for end in ENDS]].to_numpy(float).T
        y = np.arange(len(order)) + step * (index - (len(palette) - 1) / 2)
        axes.hlines(y, low, high, color=colour, linewidth=0.9)
        axes.plot(x, y, **dot(colour, 4 if len(palette) < 3 else 2.8, hollow=False))
        if order[0][0] == OWN:
            axes.axvline(x[0], color=colour, linewidth=0.7, linestyle=":")
    if measure.null is not None:
        axes.axvline(measure.null, color=GREY, linewidth=0.6)
    for shaded in range(1, len(order), 2):
        axes.axhspan(shaded - 0.5, shaded + 0.5, color="#f5f5f5", linewidth=0, zorder=0)
    axes.set(ylim=(len(order) - 0.5, -0.5), yticks=[])
    axes.set_xlabel(measure.label, fontsize="small")
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.tick_params(labelbottom=True, labelsize="small", left=False)
    axes.grid(False)


def _what_changed(rows: pd.DataFrame) -> str:
    """Such as ` (12 labels)`, or a range over the data sets."""
    if rows["estimate"].isna().all():
        return " (not run)"
    unit = _COUNTED.get(rows["choice"].iloc[0])
    if f"{unit}_changed" not in rows:
        return ""
    counts = rows[f"{unit}_changed"].astype(float)
    ends = dict.fromkeys(f"{end:.0f}" for end in (counts.min(), counts.max()))
    return f" ({'–'.join(ends)} {unit})"


def latex_table(view: View, name: str, choices: Choices | None) -> latex.Table:
    """The measures across, for each model and data set."""
    caption = (
        "The main estimates under each choice, with each fold at its best layer. Q and A are each pathway's "
        "ΔP in points. Excess is the exact cut's ΔP less the random cut's, where the probe says right."
    )
    table = latex.Table(name, caption, "Choice", [], [])
    if choices is None:
        return table
    table.caption += latex.method_note(view, choices.table)
    headings = dict(zip(MEASURES, ("AUC", "Flips (%)", "Q", "A", "Excess"), strict=True))
    for (model, dataset), rows in latex.columns_of(view, choices.frame, choices.keys):
        job = f"{model}, {dataset}"
        for row in rows:
            label, cell = (
                ("", name_of(row["choice"], row["value"])),
                latex.estimate_cell(view, row, "estimate"),
            )
            latex.put(table, label, (job, headings[row["measure"]]), cell)
            if row["measure"] == "excess" and pd.notna(row.get("labels_changed")):
                latex.put(table, label, (job, "Labels changed"), latex.Cell(f"{row['labels_changed']:.0f}"))
    return table
