"""Sources' section: how much of the gap between right and wrong answers each source carries."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from anchoring.report import words
from anchoring.report.checks import beyond
from anchoring.report.plots.dots import DOTS_CAPTION, Dots
from anchoring.report.plots.parts import Part, PartsPlot
from anchoring.report.plots.view import View
from anchoring.report.section import Chart, Check, Claim, Curve, Find, Section
from anchoring.report.stats import aucs, bootstrap
from anchoring.report.stats.intervals import MIN_GROUP
from anchoring.report.summary import estimate
from anchoring.report.tables import saved_job
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result
from anchoring.studies.sources.size_figure import SIZE_CAPTION, size_figure

_COLOURS = {"kind": "#b5b5b5", "answer": "#e69f00", "question": "#8ccbee", "match": "#0a62a3"}
SOURCES = {name: Part(words.SOURCES[name], colour) for name, colour in _COLOURS.items()}
_NO_SIGNAL = "the probe does not tell right answers from wrong"


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    rows = saved_job.read(job, study, "layer", "logit", *SOURCES)
    values = {name: rows.pivot(columns="layer", values=name) for name in ("logit", *SOURCES)}
    examples = job.examples.loc[values["logit"].index]
    correct, counts = examples["correct"].to_numpy(bool), bootstrap.draws(examples["question"])
    best_layer = job.best_layer_of(examples)[:, None]

    layered = {name: frame.to_numpy() for name, frame in values.items()}
    best = _split({n: np.take_along_axis(v, best_layer, axis=1) for n, v in layered.items()}, correct, counts)
    # Among many layers, one or two would pass for signal by chance. So the best layers must pass first.
    has_signal = bool(best["share"].notna().any())
    reason = _NO_SIGNAL if best["total"].notna().all() else f"fewer than {MIN_GROUP} right or wrong answers"
    best = best.assign(
        parameters=job.facts.get("parameters", np.nan),
        left_out=saved_job.left_out(study),
        reason="" if has_signal else reason,
    )
    return {
        "sources": _split(layered, correct, counts, has_signal),
        "sources_best": best.drop(columns="layer"),
    }


def _split(
    values: dict[str, np.ndarray], correct: np.ndarray, counts: np.ndarray, shares: bool = True
) -> pd.DataFrame:
    """A row for each layer and source, from the [example, layer] values of the logit and of each source."""
    gaps = {
        name: bootstrap.means(counts, own, correct) - bootstrap.means(counts, own, ~correct)
        for name, own in values.items()
    }
    total = bootstrap.interval("total", gaps["logit"])
    frames = [
        pd.DataFrame(
            {"source": source, "n": len(correct)}
            | bootstrap.share("share", gaps[source], gaps["logit"], shares & (total["total_low"] > 0))
            | aucs.auc("auc", values[source], correct)
            | bootstrap.interval("gap", gaps[source])
            | total
        )
        for source in SOURCES
    ]
    return pd.concat(frames).sort_index(kind="stable").rename_axis("layer").reset_index()


def draw(view: View) -> Figure:
    plot = PartsPlot(view, "sources", "source", SOURCES)
    return plot.figure([plot.stacked("gap", "total", "Right − wrong answers\n(probe's logit)")])


def draw_shares(view: View) -> Figure:
    labels = {name: part.label.replace(" ", "\n", 1) for name, part in SOURCES.items()}
    dots = Dots(view, "sources_best", ["source"], labels)
    return dots.figure([dots.row("share", "Share of the signal (%)", line=0)])


def draw_sizes(view: View) -> Figure:
    return size_figure(view, "sources_best", "source", SOURCES, "share", "Share of the signal (%)")


def _carries_signal(source: str, find: Find) -> list[Check]:
    row = find("sources_best", source=source)
    label = f"Share {estimate(row, 'share', '%') or 'none'}, or in logits"
    return [
        beyond("Right − wrong logit", row, "total", _NO_SIGNAL),
        beyond(label, row, "gap", "it is not shown to be higher for right answers"),
    ]


SECTION = Section(
    title="Sources of the signal",
    text=(
        "Questions are crossed with other examples' answers, which splits the probe's logit into four parts "
        "that add up: what this kind of question scores anyway, the answer after any question, the question "
        "before any answer, and the match of the two. It needs no threshold. The crossed inputs are ones "
        "that the model would not have written."
    ),
    tables=("sources", "sources_best"),
    tabulate=tabulate,
    charts=(
        Chart(
            "sources",
            "How much higher each layer's probe scores right answers than wrong ones (the line), split by "
            "source. A part below zero favours wrong answers.",
            "sources",
            draw,
        ),
        Chart(
            "sources_shares",
            f"Each source's share at the folds' best layers. {DOTS_CAPTION}",
            "sources_best",
            draw_shares,
        ),
        Chart(
            "sources_size",
            f"Each source's share against the model's size, at the folds' best layers. {SIZE_CAPTION}",
            "sources_best",
            draw_sizes,
            fewest_models=2,
        ),
    ),
    shown={
        "sources_best": "Each fold at its own best layer. A source's share is how much higher it is for "
        "right answers than for wrong ones, as a percentage of the same difference in all four together."
    },
    curves=(Curve("sources", "gap", by="source"), Curve("sources", "share", by="source")),
    claims=(
        Claim("The answer alone carries truth signal", partial(_carries_signal, "answer")),
        Claim("The match of question and answer carries truth signal", partial(_carries_signal, "match")),
    ),
)
