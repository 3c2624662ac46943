"""Heads' section: a map of each head's part in the question cut's effect, and real cuts that check it."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from anchoring.config.method import format_heads
from anchoring.report.plots.panels import Panel, PanelRow, grid, note, panels_of, select
from anchoring.report.plots.parts import Part, PartsPlot
from anchoring.report.plots.style import GREY
from anchoring.report.plots.view import View
from anchoring.report.section import Chart, Section
from anchoring.report.stats import bootstrap, intervals
from anchoring.report.tables import saved_job
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result

RANKINGS = {"attribution": Part("Top-ranked heads", "#0a62a3"), "random": Part("Random heads", "#8a8a8a")}

_TOLERANCE = 0.1
"""How far the sum of the heads' effects may be from the whole effect, as a part of it."""
_NAMED = 16
"""The most heads that a row of the check lists by name."""


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    examples = saved_job.read(job, study, "logit_clean", "logit_cut")
    examples["whole"] = examples["logit_clean"] - examples["logit_cut"]
    details = study.note["details"]
    ranking = [(layer, head) for layer, head in details["ranking"]]
    effects = saved_job.read(job, study, "layer", "head", "effect", part="effects")
    by_head = effects.pivot(columns=["layer", "head"], values="effect")
    rank = {head: place for place, head in enumerate(ranking, start=1)}
    heads = by_head.columns.to_frame(index=False).assign(
        **intervals.mean("effect", by_head), rank=[rank[head] for head in by_head.columns], n=len(by_head)
    )
    cuts = saved_job.read(job, study, "k", "logit_cut", part="check")
    total = {"probe_layer": details["probe_layer"], "n_heads": len(ranking)}
    total |= _completeness(by_head.sum(axis=1), examples.loc[by_head.index, "whole"])
    return {
        "heads": heads,
        "heads_check": _check(cuts.pivot(columns=["ranking", "k"], values="logit_cut"), examples, ranking),
        "heads_total": pd.DataFrame([total | {"left_out": saved_job.left_out(study)}]),
    }


def _completeness(summed: pd.Series, whole: pd.Series) -> dict[str, Any]:
    apart = abs(summed.mean() - whole.mean()) > _TOLERANCE * abs(whole.mean())
    return (
        {"n": len(whole)}
        | intervals.mean("whole_effect", whole)
        | intervals.mean("summed_effects", summed)
        | {"warning": f"the sum is more than {_TOLERANCE:.0%} off: raise heads.steps" if apart else ""}
    )


def _check(logits: pd.DataFrame, examples: pd.DataFrame, ranking: list[tuple[int, int]]) -> pd.DataFrame:
    """`logits` has a row for each example, and a column for each ranking and k."""
    own = examples.loc[logits.index]
    counts = bootstrap.draws(own["question"])
    effect = bootstrap.means(counts, own[["logit_clean"]].to_numpy() - logits.to_numpy())
    whole = bootstrap.means(counts, own[["whole"]].to_numpy())
    _, low, high = bootstrap.interval("whole", whole).values()
    shown = bool(low * high > 0)
    reason = "too few examples" if np.isnan(low).all() else "cutting all heads is not shown to move the logit"
    return logits.columns.to_frame(index=False).assign(
        **bootstrap.share("share", effect, whole, shown),
        **bootstrap.interval("effect", effect),
        n=len(own),
        heads=[
            format_heads(ranking[:k]) if name == "attribution" and k <= _NAMED else "" for name, k in logits
        ],
        reason="" if shown else reason,
    )


def draw_map(view: View) -> Figure:
    frame = view.get("heads", ["layer", "head"])

    def draw(axes: Axes, panel: Panel) -> None:
        effects = select(frame, panel).pivot(index="head", columns="layer", values="effect")
        if effects.isna().all(axis=None):
            return note(axes, "Too few examples")
        cells = axes.pcolormesh(effects.columns, effects.index, effects, cmap="RdBu", norm=CenteredNorm())
        axes.figure.colorbar(cells, ax=axes, label="Effect (logit)", pad=0.03).outline.set_linewidth(0.4)
        axes.grid(False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))

    panels = panels_of(view, frame, ["dataset", *view.facets("heads")])
    return grid(view, panels, [PanelRow("Head", draw, shared=False)], "Layer")


def draw_check(view: View) -> Figure:
    plot = PartsPlot(view, "heads_check", "ranking", RANKINGS, x="k")
    figure = plot.figure([plot.lines("share", "Share of the cut's effect (%)")], "Heads cut")
    for axes in (axes for axes in figure.axes if len(axes.lines) > 1):
        axes.axhline(100, color=GREY, linewidth=0.6, linestyle=":")
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:.0f}")
    return figure


SECTION = Section(
    title="Heads",
    text=(
        "The effect of cutting the exact question tokens is attributed to each attention head, by "
        "integrated gradients of the probe's logit. Then, on other examples, the top-ranked heads are "
        "really cut, and as many random ones. Trust the map as far as that check bears it out."
    ),
    tables=("heads", "heads_check", "heads_total"),
    tabulate=tabulate,
    charts=(
        Chart(
            "heads",
            "What each head's attention to the exact question tokens adds to the probe's logit, up to the "
            "probe's layer. Each panel has its own scale.",
            "heads",
            draw_map,
        ),
        Chart(
            "heads_check",
            "The effect of cutting some heads on other examples, as a share of cutting all.",
            "heads_check",
            draw_check,
        ),
    ),
    shown={
        "heads_total": "The heads' effects should sum to the whole: the clean logit less the cut one.",
        "heads_check": "Real cuts of some heads. knockout.heads follows them through every layer.",
    },
    headers={
        "head": "Head",
        "ranking": "Heads",
        "k": "Heads cut",
        "heads": "Which",
        "effect": "Effect (logit)",
        "probe_layer": "Probe's layer",
        "n_heads": "Heads",
        "whole_effect": "Whole effect (logit)",
        "summed_effects": "Sum of the heads' effects",
    },
    labels={"ranking": {"attribution": "Top-ranked", "random": "Random"}},
)
