"""The knockout's figures by layer: ΔP, accuracy, each pathway's share, and the probe's AUC."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnchoredOffsetbox, TextArea, VPacker

from anchoring.errors import NotApplicable, UserError
from anchoring.report import words
from anchoring.report.plots.lines import PERCENT, LayerPlot
from anchoring.report.plots.panels import Panel, PanelRow, note, select
from anchoring.report.plots.style import GREY
from anchoring.report.plots.view import View
from anchoring.report.section import Chart
from anchoring.report.stats.intervals import MIN_GROUP
from anchoring.report.tables import facets
from anchoring.report.tables.saved_job import UNGROUPED
from anchoring.studies.knockout.control import draw as draw_control

TABLES = {"layer": "curves", "reference": "curves_reference", "none": "curves_ungrouped"}
"""The table for each value of `plot.grouping`."""

_GROUPED = {"layer": "", "reference": "\nby reference pathway", "none": ""}
_MOST_COUNTS = 5
"""The most token counts that the control's panel lists one by one."""


def delta_p(view: View) -> Figure:
    lines, anchors = _curves(view), _anchors(view)
    plain = view.plot.style == "paper" and anchors == ["question"]
    rows = [_delta_row(lines, anchor, named=not plain) for anchor in anchors]
    if view.plot.share and view.plot.grouping != "none":
        rows.append(lines.row("share", "Share (%)", _question_rows(lines), limits=PERCENT, height=0.6))
    return _figure(lines, rows)


def as_in_the_paper(view: View) -> Figure:
    """The paper's probe, cut and layout. The font and the size stay those of the report."""
    if "plain" not in view.selected("probe.kind"):
        raise NotApplicable("it shows the plain probe: run probe.kind=plain.")
    layout = {"style": "paper", "anchors": ("question",), "share": False, "chance_marks": False}
    return delta_p(view.only(**{"probe.kind": ["plain"]}).with_options(**layout))


def control(view: View) -> Figure:
    if "random" not in view.values("anchor"):
        raise NotApplicable("the random control was not run.")
    return delta_p(view.with_options(anchors=("question", "random")))


def over_seeds(view: View) -> Figure:
    if not _has_seeds(view):
        raise NotApplicable("these results have one seed: sweep seed or probe.seed.")
    return delta_p(view.with_options(average_seeds=True))


def accuracy(view: View) -> Figure:
    lines, label = _curves(view), "Answer accuracy (%)" + _GROUPED[view.plot.grouping]
    limits = view.plot.accuracy_range or PERCENT
    return _figure(lines, [lines.row("accuracy", label, _question_rows(lines), limits=limits)])


def share(view: View) -> Figure:
    lines, label = _curves(view), "Share of examples (%)" + _GROUPED[view.plot.grouping]
    return _figure(lines, [lines.row("share", label, _question_rows(lines), limits=PERCENT)])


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
    selected = view.selected("anchor")
    return chosen or (["question"] if view.plot.style == "paper" and "question" in selected else selected)


def _has_seeds(view: View) -> bool:
    return view.seed_counts("curves")[-1] > 1


def _lacks_control(view: View) -> bool:
    """Whether the paper's style leaves out of `delta_p` a control that was run."""
    return view.plot.style == "paper" and "random" in set(view.selected("anchor")) - set(_anchors(view))


def _curves(view: View) -> LayerPlot:
    """It keeps every anchor's rows, because shares and accuracies come from the question's cut."""
    view = view.only(anchor=view.values("anchor"))
    if not view.plot.equal_cuts:
        return LayerPlot(view, TABLES[view.plot.grouping])
    if not view.has("curves_equal"):
        raise NotApplicable(
            "plot.equal_cuts needs a random control that cut as many tokens in some examples, and an "
            "export from before that option lacks its table: plot the folder that has jobs/."
        )
    lines = LayerPlot(view, "curves_equal", further=["grouping"])
    lines.frame = lines.frame[lines.frame["grouping"] == view.plot.grouping]
    return lines


def _figure(lines: LayerPlot, rows: list[PanelRow]) -> Figure:
    figure, view = lines.figure(rows), lines.view
    if view.plot.equal_cuts:
        figure.notes.insert(0, "Only examples whose random cut took as many tokens as the exact one.")
        tables, drawn = view.tables, set(view.tables.frames["curves_equal"]["job"])
        if lacking := [tables.title(e) for e in view.entries() if not e.result and e.job not in drawn]:
            figure.notes.insert(1, f"None is known for {'; '.join(lacking)}.")
    return figure


def _question_rows(lines: LayerPlot) -> pd.DataFrame:
    return lines.frame[lines.frame["anchor"] == "question"]


def _delta_row(lines: LayerPlot, anchor: str, *, named: bool) -> PanelRow:
    plot, frame = lines.view.plot, lines.frame[lines.frame["anchor"] == anchor]
    column, name = plot.delta_column
    counts = _token_counts(lines.view) if anchor == "random" else None

    def draw(axes: Axes, panel: Panel) -> None:
        lines.draw(axes, panel, frame, column)
        if counts is not None and len(own := select(counts, panel)):
            _say_counts(axes, lines, own)
        if skipped := _not_applicable(lines.view, panel | {"anchor": anchor}, lines.hue):
            note(axes, f"Not applicable: {', '.join(skipped)}")
        elif not axes.lines:
            note(axes, "No result")

    label = f"{name} (points)" + (f"\n{words.anchor(anchor)}" if named else "")
    label += _GROUPED[plot.grouping] + ("\nequal cuts only" if plot.equal_cuts else "")
    return PanelRow(label, draw, limits=plot.delta_range, scale=column)


def _token_counts(view: View) -> pd.DataFrame:
    """A row for each random cut, with the mean `n_cut` and `n_exact` of the examples that are drawn."""
    rows = view.get("pathways_equal" if view.plot.equal_cuts else "pathways", ["pathway"])
    return rows[(rows["anchor"] == "random") & (rows["pathway"] == UNGROUPED)]


def _say_counts(axes: Axes, lines: LayerPlot, counts: pd.DataFrame) -> None:
    """Write how many tokens each cut took in the panel's corner: for each colour, or as ranges."""
    plot = lines.view.plot

    def describe(rows: pd.DataFrame, between: str) -> str:
        if plot.equal_cuts:
            kept = 100 * rows["n"] / (rows["n"] + rows["left_out"])
            return f"{_span(rows['n_cut'], '.1f')} each,{between}{_span(kept, '.0f')}% of examples"
        return f"{_span(rows['n_cut'], '.1f')} random,{between}{_span(rows['n_exact'], '.1f')} exact"

    if plot.style == "paper" or len(counts) > _MOST_COUNTS:
        texts = [(line, GREY) for line in describe(counts, "\n").splitlines()]
        if len(counts) > 1 and not plot.equal_cuts:
            texts.append((f"({_span(100 - 100 * counts['n_cut'] / counts['n_exact'], '.0f')}% fewer)", GREY))
    else:
        each = dict(list(counts.groupby(lines.hue)))
        texts = [(describe(each[name], " "), c) for name, c in lines.colours.items() if name in each]
    areas = [
        TextArea(t, textprops={"color": c, "size": "x-small"}) for t, c in [("Tokens cut", GREY), *texts]
    ]
    box = AnchoredOffsetbox(
        "lower left", child=VPacker(children=[*areas], pad=0, sep=1, align="left"), pad=0.15
    )
    box.patch.set(alpha=0.7, linewidth=0)
    box.set_in_layout(False)
    axes.add_artist(box)


def _span(values: pd.Series, form: str) -> str:
    return "–".join(dict.fromkeys(format(end, form) for end in (values.min(), values.max())))


def _not_applicable(view: View, panel: Panel, hue: str) -> list[str]:
    """The data sets, or overlaid models, whose cut in this panel is marked as not applicable."""
    skipped = [view.tables.settings(entry) for entry in view.entries() if entry.state == "not applicable"]
    here = (each for each in skipped if all(facets.text(each.get(k)) == v for k, v in panel.items()))
    return list(dict.fromkeys(each[hue] for each in here))


_GAPS = f"A group of fewer than {MIN_GROUP} leaves a gap."
CHARTS = (
    Chart(
        "delta_p_paper",
        "The paper's figure, with the probe that we infer it used: scikit-learn's default logistic "
        f"regression. That probe is overconfident, so each flip is large even where it knows little. {_GAPS}",
        "curves",
        as_in_the_paper,
        wanted=lambda view: "plain" in view.selected("probe.kind"),
        splits=False,
    ),
    Chart(
        "control",
        "The exact cut against a random one, on examples grouped by the probe's verdict before any cut. The "
        "exact tokens matter where the paired difference is below zero.",
        "control_layers",
        draw_control,
    ),
    Chart(
        "delta_p",
        "The change in the probe's probability under each cut, in the paper's groups. The exact "
        f"cut's flips make them, so they favour it over a random cut. {_GAPS}",
        "curves",
        delta_p,
    ),
    Chart(
        "delta_p_control",
        f"The cut of the exact question tokens, and of as many random ones or all that remain. {_GAPS}",
        "curves",
        control,
        wanted=_lacks_control,
    ),
    Chart(
        "delta_p_seeds",
        "ΔP over all seeds. A gap in one seed is a gap in the mean.",
        "curves",
        over_seeds,
        wanted=lambda view: not view.plot.average_seeds and _has_seeds(view),
    ),
    Chart("accuracy", "The share of each group that the model answered correctly.", "curves", accuracy),
    Chart("share", "The share of the examples in each group.", "curves", share),
    Chart("auc", "How well each layer's probe tells right from wrong held-out answers.", "auc", auc),
)
