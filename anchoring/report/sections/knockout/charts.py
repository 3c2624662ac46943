"""The two main figures, and the two that are needed to read them."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from anchoring.errors import UserError
from anchoring.report.plots.lines import PERCENT, LayerPlot
from anchoring.report.plots.panels import Panel, PanelRow, note
from anchoring.report.plots.style import GREY
from anchoring.report.plots.view import View
from anchoring.report.section import Chart
from anchoring.report.stats.intervals import MIN_GROUP
from anchoring.report.tables import facets

_TABLES = {"layer": "curves", "reference": "curves_reference", "none": "curves_ungrouped"}
_GROUPED = {"layer": "", "reference": "\nby reference pathway", "none": ""}
_CUTS = {
    "question": "question tokens cut",
    "random": "random control",
    "answer": "answer tokens cut",
    "subject": "subject cut",
    "property": "property cut",
    "whole_question": "whole question cut",
}


def delta_p(view: View) -> Figure:
    lines, present = _curves(view), view.values("anchor")
    if absent := [anchor for anchor in view.plot.anchors if anchor not in present]:
        raise UserError(f"plot.anchors names {absent[0]}, but the results have {', '.join(present)}.")
    rows = [_delta_row(lines, anchor) for anchor in view.plot.anchors or view.selected("anchor")]
    if view.plot.share and view.plot.grouping != "none":
        rows.append(lines.row("share", "Share (%)", _groups(lines), limits=PERCENT, height=0.6))
    return lines.figure(rows)


def accuracy(view: View) -> Figure:
    lines, label = _curves(view), "Answer accuracy (%)" + _GROUPED[view.plot.grouping]
    return lines.figure(
        [lines.row("accuracy", label, _groups(lines), limits=view.plot.accuracy_range or PERCENT)]
    )


def share(view: View) -> Figure:
    lines, label = _curves(view), "Share of examples (%)" + _GROUPED[view.plot.grouping]
    return lines.figure([lines.row("share", label, _groups(lines), limits=PERCENT)])


def auc(view: View) -> Figure:
    lines = LayerPlot(view, "auc")

    def draw(axes: Axes, panel: Panel) -> None:
        axes.axhline(50, color=GREY, linewidth=0.6)
        lines.draw(axes, panel, lines.frame, "auc")

    return lines.figure(
        [PanelRow("Probe AUC", draw, limits=(min(45, lines.frame["auc_low"].min() - 2), 101))]
    )


def _curves(view: View) -> LayerPlot:
    """With every anchor, since the question's cell has the groups whichever others are drawn."""
    return LayerPlot(view.only(anchor=view.values("anchor")), _TABLES[view.plot.grouping])


def _groups(lines: LayerPlot) -> pd.DataFrame:
    return lines.frame[lines.frame["anchor"] == "question"]


def _delta_row(lines: LayerPlot, anchor: str) -> PanelRow:
    plot, frame = lines.view.plot, lines.frame[lines.frame["anchor"] == anchor]
    column, name = ("delta_p", "ΔP") if plot.delta == "predicted" else ("delta_p_correct", "ΔP(correct)")

    def draw(axes: Axes, panel: Panel) -> None:
        lines.draw(axes, panel, frame, column)
        if skipped := _not_applicable(lines.view, panel | {"anchor": anchor}):
            note(axes, f"Not applicable: {', '.join(skipped)}")
        elif not axes.lines:
            note(axes, "No result")

    label = f"{name} (points)\n{_CUTS[anchor]}{_GROUPED[plot.grouping]}"
    return PanelRow(label, draw, limits=plot.delta_range, scale=column)


def _not_applicable(view: View, panel: Panel) -> list[str]:
    """The data sets whose cell in this panel means nothing."""
    skipped = [view.tables.settings(entry) for entry in view.entries() if entry.state == "not applicable"]
    here = (each for each in skipped if all(facets.text(each.get(k)) == v for k, v in panel.items()))
    return list(dict.fromkeys(each["dataset"] for each in here))


_READING = (
    f"Bands are 95% intervals. A group of fewer than {MIN_GROUP} leaves a gap, and × marks a layer whose "
    "probe is no better than chance."
)
CHARTS = (
    Chart("delta_p", f"The change in the probe's probability under each cut. {_READING}", "curves", delta_p),
    Chart("accuracy", "The share of each group that the model answered correctly.", "curves", accuracy),
    Chart("share", "The share of the examples in each group.", "curves", share),
    Chart("auc", "How well each layer's probe tells right from wrong held-out answers.", "auc", auc),
)
