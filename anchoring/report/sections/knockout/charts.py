"""The knockout's figures by layer: ΔP, accuracy, each pathway's share, and the probe's AUC."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from anchoring import plugins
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


def delta_p(view: View) -> Figure:
    lines = _curves(view)
    rows = [_delta_row(lines, anchor) for anchor in _anchors(view)]
    if view.plot.share and view.plot.grouping != "none":
        rows.append(lines.row("share", "Share (%)", _question_rows(lines), limits=PERCENT, height=0.6))
    return lines.figure(rows)


def accuracy(view: View) -> Figure:
    lines, label = _curves(view), "Answer accuracy (%)" + _GROUPED[view.plot.grouping]
    return lines.figure(
        [lines.row("accuracy", label, _question_rows(lines), limits=view.plot.accuracy_range or PERCENT)]
    )


def share(view: View) -> Figure:
    lines, label = _curves(view), "Share of examples (%)" + _GROUPED[view.plot.grouping]
    return lines.figure([lines.row("share", label, _question_rows(lines), limits=PERCENT)])


def auc(view: View) -> Figure:
    lines = LayerPlot(view, "auc")

    def draw(axes: Axes, panel: Panel) -> None:
        axes.axhline(50, color=GREY, linewidth=0.6)
        lines.draw(axes, panel, lines.frame, "auc")

    return lines.figure(
        [PanelRow("Probe AUC", draw, limits=(min(45, lines.frame["auc_low"].min() - 2), 101))]
    )


def _anchors(view: View) -> list[str]:
    """The anchors to draw. A plug-in's is saved as `<name>-<version>`, and its name selects every version."""
    present, chosen = view.values("anchor"), []
    for name in view.plot.anchors:
        if not (matches := [anchor for anchor in present if name in (anchor, anchor.partition("-")[0])]):
            raise UserError(f"plot.anchors names {name}, but the results have {', '.join(present)}.")
        chosen += matches
    return chosen or view.selected("anchor")


def _anchor_label(saved_name: str) -> str:
    labels = {anchor.saved_name: anchor.label for anchor in plugins.anchors()}
    return labels.get(saved_name) or f"{saved_name} cut"


def _curves(view: View) -> LayerPlot:
    """It keeps every anchor's rows, because shares and accuracies come from the question's cell."""
    return LayerPlot(view.only(anchor=view.values("anchor")), _TABLES[view.plot.grouping])


def _question_rows(lines: LayerPlot) -> pd.DataFrame:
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

    label = f"{name} (points)\n{_anchor_label(anchor)}{_GROUPED[plot.grouping]}"
    return PanelRow(label, draw, limits=plot.delta_range, scale=column)


def _not_applicable(view: View, panel: Panel) -> list[str]:
    """The data sets whose cell in this panel is marked as not applicable."""
    skipped = [view.tables.settings(entry) for entry in view.entries() if entry.state == "not applicable"]
    here = (each for each in skipped if all(facets.text(each.get(k)) == v for k, v in panel.items()))
    return list(dict.fromkeys(each["dataset"] for each in here))


_BANDS_CAPTION = (
    f"Bands are 95% intervals. A group of fewer than {MIN_GROUP} leaves a gap, and × marks a layer whose "
    "probe is no better than chance."
)
CHARTS = (
    Chart(
        "delta_p",
        f"The change in the probe's probability under each cut. {_BANDS_CAPTION}",
        "curves",
        delta_p,
    ),
    Chart("accuracy", "The share of each group that the model answered correctly.", "curves", accuracy),
    Chart("share", "The share of the examples in each group.", "curves", share),
    Chart("auc", "How well each layer's probe tells right from wrong held-out answers.", "auc", auc),
)
