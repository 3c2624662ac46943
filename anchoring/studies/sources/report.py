"""Sources' section: how much of the gap between right and wrong answers each source carries."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from anchoring.report import latex
from anchoring.report.checks import beyond
from anchoring.report.page.browser import encoded
from anchoring.report.plots.dots import DOTS_CAPTION, Dots
from anchoring.report.plots.parts import Part, PartsPlot
from anchoring.report.plots.view import View
from anchoring.report.section import BrowserPanel, Chart, Check, Claim, Curve, Find, OverSeeds, Section
from anchoring.report.sentences import estimate, listed, spread, where
from anchoring.report.stats import aucs, bootstrap
from anchoring.report.stats.intervals import ENDS, MIN_GROUP, PERCENT
from anchoring.report.tables import saved_job
from anchoring.report.tables.catalogue import Tables
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result
from anchoring.studies.sources.size_figure import SIZE_CAPTION, size_figure

SOURCES = {
    "kind": Part("Kind of question", "#b5b5b5"),
    "answer": Part("Answer alone", "#e69f00"),
    "question": Part("Question alone", "#8ccbee"),
    "match": Part("Their match", "#0a62a3"),
}
_SMALLEST_SHARE = 10
"""The smallest percentage of the signal that would matter."""
_TYPE = "The match includes the answer's type: without groups, a donor's answer may be of any kind."
_NO_SIGNAL = "the probe does not tell right answers from wrong"


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    rows = saved_job.read(job, study, "layer", "logit", *SOURCES)
    values = {name: rows.pivot(columns="layer", values=name) for name in ("logit", *SOURCES)}
    examples = job.examples.loc[values["logit"].index]
    correct, counts = examples["correct"].to_numpy(bool), bootstrap.draws(examples["question"])
    best_layer = job.best_layer_of(examples)[:, None]

    layered = {name: frame.to_numpy() for name, frame in values.items()}
    best = _split({n: np.take_along_axis(v, best_layer, axis=1) for n, v in layered.items()}, correct, counts)
    best = best.assign(parameters=job.facts["parameters"] or np.nan, left_out=saved_job.left_out(study))
    return {"sources": _split(layered, correct, counts), "sources_best": best.drop(columns="layer")}


def without_empty_shares(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """A share means nothing unless the whole signal is above zero.

    Among many layers, one or two would pass for signal by chance. So the best layers must pass first.
    """
    best = tables["sources_best"]
    has_signal = bool((best["total_low"] > 0).all())
    for table in tables.values():
        table.loc[~(has_signal & (table["total_low"] > 0)), [f"share{end}" for end in ENDS]] = np.nan
    reason = _NO_SIGNAL if best["total"].notna().all() else f"fewer than {MIN_GROUP} right or wrong answers"
    return tables | {"sources_best": best.assign(reason="" if has_signal else reason)}


def _split(values: dict[str, np.ndarray], correct: np.ndarray, counts: np.ndarray) -> pd.DataFrame:
    """A row for each layer and source, from the [example, layer] values of the logit and of each source."""
    gaps = {
        name: bootstrap.means(counts, own, correct) - bootstrap.means(counts, own, ~correct)
        for name, own in values.items()
    }
    total = bootstrap.interval("total", gaps["logit"])
    frames = [
        pd.DataFrame(
            {"source": source, "n": len(correct)}
            | bootstrap.share("share", gaps[source], gaps["logit"], True)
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
    signal = beyond("Right − wrong logit", row, "total", _NO_SIGNAL)
    if not signal.passed:
        return [signal]
    otherwise = "it is not shown to be higher for right answers"
    carries = beyond(label, row, "gap", otherwise)
    if not carries.passed:
        carries = replace(carries, contradicted=bool(row["share_high"] < _SMALLEST_SHARE))
    return [signal, carries]


_IN_A_SENTENCE = {
    "match": "the match of question and answer, which includes the answer's type",
    "answer": "the answer alone",
    "question": "the question alone",
    "kind": "the kind of question",
}


def findings(tables: Tables) -> Iterator[str]:
    if "sources_best" not in tables:
        return
    rows = tables.frames["sources_best"]
    shown = rows[(rows["share_low"] > 0) & (rows["gap_low"] > 0)]
    parts = [
        f"{name}{where(own, rows, tables)} ({spread(own, 'share', '%')})"
        for source, name in _IN_A_SENTENCE.items()
        if len(own := shown[shown["source"] == source])
    ]
    if parts:
        yield f"A share of the probe's signal comes from {listed(parts)}."
    else:
        yield "No source is shown to carry a share of the probe's signal."


def latex_table(view: View) -> latex.Table:
    frame = view.get("sources_best", ["source"])
    caption = (
        "Where the probe's signal comes from: each source's share (%) of the gap in its logit between right "
        "and wrong answers, with each fold at its best layer. The largest share is bold. A dash marks a "
        "probe that does not tell right from wrong, or too few examples. " + _TYPE
    )
    table = latex.Table("sources", caption + latex.method_note(view, "sources_best"), "Source", [], [])
    for column, rows in latex.columns_of(view, frame, view.facets("sources_best")):
        for row in rows:
            latex.put(
                table, ("", SOURCES[row["source"]].label), column, latex.estimate_cell(view, row, "share")
            )
        latex.embolden(table, column)
    return table


def browser_data(job: SavedJob, rows: pd.DataFrame) -> dict[str, Any]:
    """`values` is [example, layer, source], in units of `step`."""
    rows = rows.sort_values(["at", "layer"])
    values = rows[list(SOURCES)].to_numpy(float)
    step = max(0.01, np.abs(values).max(initial=0) / 32_000)
    best = rows[rows["layer"].to_numpy() == job.best_layer_of(rows)]
    parts = best[list(SOURCES)].to_numpy(float)
    # The source that does most for the probe's verdict: the highest for "right", the lowest for "wrong".
    main = np.where(best["p_clean"] > 0.5, parts.argmax(axis=1), parts.argmin(axis=1))
    return {
        "parts": [{"label": part.label, "colour": part.colour} for part in SOURCES.values()],
        "at": best["at"].tolist(),
        "main": main.tolist(),
        "step": step,
        "values": encoded(np.round(values / step), "<i2"),
    }


SECTION = Section(
    title="Sources of the signal",
    text=(
        "Questions are crossed with other examples' answers, which splits the probe's logit into four parts "
        "that add up: what this kind of question scores anyway, the answer after any question, the question "
        "before any answer, and the match of the two. The match is any interaction, such as an answer "
        "of the wrong type, so it is not the paper's Q pathway. The model would not have written the crossed "
        "inputs."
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
            f"Each source's share at the folds' best layers. {_TYPE} {DOTS_CAPTION}",
            "sources_best",
            draw_shares,
        ),
        Chart(
            "sources_size",
            f"Each source's share against the model's size, at the folds' best layers. {_TYPE} "
            f"{SIZE_CAPTION}",
            "sources_best",
            draw_sizes,
            fewest_models=2,
        ),
    ),
    shown={
        "sources_best": "Each fold at its own best layer. A source's share is how much higher it is for "
        "right answers than for wrong ones, as a percentage of the same difference in all four together. "
        + _TYPE
    },
    curves=(Curve("sources", "gap", by="source"), Curve("sources", "share", by="source")),
    claims=(
        Claim("The answer alone carries truth signal", partial(_carries_signal, "answer")),
        Claim("The match of question and answer carries truth signal", partial(_carries_signal, "match")),
    ),
    findings=findings,
    latex={"sources_best": latex_table},
    over_seeds={"sources_best": OverSeeds(("source",), ("share",))},
    opening_charts=(("sources",),),
    browser=BrowserPanel(Path(__file__).with_name("panel.js"), browser_data),
    headers={
        "source": "Source",
        "parameters": "Parameters",
        "gap": "Right − wrong (logit)",
        "total": "All four sources (logit)",
    },
    labels={"source": {name: part.label for name, part in SOURCES.items()}},
    ranges={"auc": PERCENT},
    finish=without_empty_shares,
)
