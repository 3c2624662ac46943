"""The audit's figures."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from anchoring.errors import NotApplicable
from anchoring.report.plots.dots import DOTS_CAPTION, Dots, dot
from anchoring.report.plots.lines import PERCENT, LayerPlot
from anchoring.report.plots.panels import Panel, PanelRow, grid, legend, note, panels_of, select
from anchoring.report.plots.style import GREY
from anchoring.report.plots.view import View, colours
from anchoring.report.section import Chart
from anchoring.report.stats.intervals import MIN_GROUP
from anchoring.report.tables import groups

_HISTOGRAM = "audit_delta_p"
_EXACT, _RANDOM = "#8fbbe0", "#222222"


def distribution(view: View) -> Figure:
    frame = view.get(_HISTOGRAM, ["delta_p"])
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
    keys = view.facets(_HISTOGRAM) if several else ["dataset", *view.facets(_HISTOGRAM)]
    figure = grid(view, panels_of(view, frame, keys), rows, "ΔP (points)")
    if several:
        figure.supylabel("Examples (%)", fontsize="medium")
    random = Line2D([], [], color=_RANDOM, linewidth=0.8, label="Random cut")
    legend(figure, [[Patch(color=_EXACT, label="Exact cut")], [random]])
    figure.notes += filter(None, [view.explain(_HISTOGRAM, "")])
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


_TABLE = "audit_gaps"
_MEASURES = {"accuracy": "Accuracy", "popularity": "Popularity percentile", "patching": "Flips when patched"}
_STRATA = {groups.ALL: "All examples", groups.WITHIN: "Same clean verdict"}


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
        at = y + (-0.17 if row["clean_verdict"] == groups.ALL else 0.17)
        if np.isfinite(row["gap"]):
            axes.plot([row["gap_low"], row["gap_high"]], [at, at], color=colour, linewidth=0.9)
            axes.plot(row["gap"], at, **_dot(colour, row["clean_verdict"]))


def _dot(colour: Any, stratum: str) -> dict[str, Any]:
    return dot(colour, 3.6, hollow=stratum != groups.ALL)


def _write(axes: Axes, x: float, y: float, text: str, **look: Any) -> None:
    axes.text(x, y, text, transform=axes.get_yaxis_transform(), va="center", in_layout=False, **look)


_FLIPS = {
    "flips_exact": "Exact cut",
    "flips_random": "Random cut",
    "flips_exact_equal": "Exact, equal counts",
    "flips_random_equal": "Random, equal counts",
    "flips_rounding": "Other batches",
    "float32_pathways": "Other pathway in float32",
    "seed_changes_q": "Q changes with seed",
    "seed_changes_a": "A changes with seed",
}
_AUCS = {
    "auc_clean": "Clean",
    "auc_cut": "Under the cut",
    "auc_refit": "Refitted on the cut",
    "auc_text": "Text alone",
    "auc_group": "Group alone",
    "auc_within_groups": "Within groups",
}
_CASES = {
    f"{verdict} {truth}": f"{verdict.capitalize()},\nis {truth}"
    for verdict in (groups.RIGHT, groups.WRONG)
    for truth in ("right", "wrong")
}


def null(view: View) -> Figure:
    lines, limits = LayerPlot(view, "audit_null"), view.plot.delta_range
    rows = [
        lines.row(f"{cut}_delta_p", f"ΔP (points)\n{cut} cut, by own flips", limits=limits, scale="delta_p")
        for cut in ("exact", "random")
    ]
    share = lines.row("random_share", "Share (%)\nrandom cut", limits=PERCENT, height=0.6)
    return lines.figure([*rows, share])


def flips(view: View) -> Figure:
    dots = Dots(view, "audit", ["measure"], _FLIPS)
    return dots.figure([dots.row("value", "Examples (%)", line=0, height=1.3)])


def verdicts(view: View) -> Figure:
    dots = Dots(view, "audit_verdicts", ["clean_verdict", "truth"], _CASES)
    cases = dots.frame.assign(clean_verdict=dots.frame["clean_verdict"] + " " + dots.frame["truth"])
    return dots.figure([dots.row("q_share", "Q-Anchored (%)", cases, limits=PERCENT)])


def aucs(view: View) -> Figure:
    dots = Dots(view, "audit", ["measure"], _AUCS)
    return dots.figure([dots.row("value", "AUC for right answers", line=50, height=1.3)])


CHARTS = (
    Chart(
        "audit_delta_p",
        "Point 1: ΔP at each fold's best layer, ungrouped, in bins of 5 points. The y axis is a square-root "
        "scale, so that the tails can be seen.",
        "audit_delta_p",
        distribution,
    ),
    Chart(
        "audit_null",
        "Point 1: the null curve. Grouping the random cut by its own flips shows how much of the gap the "
        "grouping builds in; there “Q-Anchored” means only that the random cut flipped the verdict.",
        "audit_null",
        null,
    ),
    Chart(
        "audit_flips",
        "Points 1 and 6: the verdicts that each cut flips, also where both cut as many tokens; below "
        "float32, those that other batches flip and the pathways that differ in float32; and the share of "
        "each pathway that one other probe seed changes, on average. "
        f"{DOTS_CAPTION}",
        "audit",
        flips,
    ),
    Chart("audit_verdicts", "Point 2: the pathway by clean verdict and truth.", "audit_verdicts", verdicts),
    Chart(
        "audit_gaps",
        "Point 3: each gap between the pathways, and again among examples with the same clean verdict. "
        f"A gap needs {MIN_GROUP} examples of each pathway, so an open dot is missing where the pathway all "
        "but equals the verdict.",
        "audit_gaps",
        forest,
    ),
    Chart(
        "audit_auc",
        "Points 4 and 5. If a probe refitted on cut activations is as good as the clean one, the cut only "
        "shifted the information. The text and the group are shortcuts that need no activations.",
        "audit",
        aucs,
    ),
)
