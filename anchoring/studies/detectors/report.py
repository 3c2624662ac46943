"""The detectors' section: each one's metrics on the same held-out examples, and its gain over `probe`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from anchoring.report import latex, words
from anchoring.report.checks import applicable, beyond
from anchoring.report.plots.dots import DOTS_CAPTION, Dots
from anchoring.report.plots.panels import Panel
from anchoring.report.plots.view import View
from anchoring.report.section import Chart, Check, Claim, Find, OverSeeds, Section
from anchoring.report.sentences import listed, spread, where
from anchoring.report.stats import aucs, intervals, ranking
from anchoring.report.stats.intervals import Estimate, estimate, unknown
from anchoring.report.tables import saved_job
from anchoring.report.tables.catalogue import Tables
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result
from anchoring.studies.detectors.cost_figure import CostPlot

BASELINE = "probe"

_MOST_DETECTORS = 3
_LINEAR_GAIN = 5
_GAIN_TICKS = (-80, -40, -20, -10, -5, -2.5, 0, 2.5, 5, 10, 20, 40, 80)


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    rows, details = saved_job.read(job, study, "score", "p_correct"), study.note["details"]
    own = dict(list(rows.groupby("detector")))
    correct = own[BASELINE]["correct"].to_numpy()
    counts = ranking.resample(len(correct))
    drawn = {name: ranking.metrics(one["score"].to_numpy(), correct, counts) for name, one in own.items()}
    enough = min(correct.sum(), (~correct).sum()) >= intervals.MIN_GROUP
    length = _mean_length(own[BASELINE]["input_ids"])
    table: list[dict[str, Any]] = []
    for name in words.detectors_in_order([*own, *details["not_applicable"]]):
        if name in details["not_applicable"]:
            table.append({"detector": name, "n": 0, "reason": details["not_applicable"][name]})
        else:
            row = {"detector": name, "n": len(correct)} | aucs.auc("auc", own[name]["score"], correct)
            resampled = {"gain": drawn[name]["auc"] - drawn[BASELINE]["auc"]} | drawn[name]
            for metric in [metric for metric in resampled if metric != "auc"]:
                row |= _percentiles(metric, resampled[metric]) if enough else unknown(metric)
            error = ranking.calibration_error(own[name]["p_correct"].to_numpy(), correct)
            row |= {"accuracy": 100 * correct.mean(), "ece": error if enough else np.nan}
            row |= _cost(details, name, length)
            table.append(row | {"left_out": saved_job.left_out(study), "reason": ""})
    columns = list(next(row for row in table if row["detector"] == BASELINE))
    return {"detectors": pd.DataFrame(table, columns=columns)}


def _mean_length(sequences: Iterable[np.ndarray]) -> float:
    """The tokens of a prompt and its answer, less those that all begin with, which are computed once."""
    ids = list(sequences)
    shared = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*ids, strict=False))
    return float(np.mean([len(one) for one in ids])) - len(list(shared))


def _cost(details: dict[str, Any], name: str, length: float) -> dict[str, float]:
    """An extra pass counts as the whole example again, and a sample as its own tokens."""
    passes, sampled = details["passes"][name], details.get("sampled", {}).get(name, {})
    tokens = (1 + passes) * length + sampled.get("tokens", 0)
    return {"passes": passes + sampled.get("samples", 0), "tokens": tokens}


def _percentiles(name: str, values: np.ndarray) -> Estimate:
    return estimate(name, values[0], *np.nanpercentile(values[1:], [2.5, 97.5]))


def draw(view: View) -> Figure:
    dots = Dots(view, "detectors", ["detector"], _labels_in(view))
    gain = dots.row("gain", "Gain over probe\n(AUC points)", line=0, height=1.2)

    def draw_gain(axes: Axes, panel: Panel) -> None:
        """On a linear axis, one detector that is 40 points behind would flatten all the others."""
        axes.set_yscale("symlog", linthresh=_LINEAR_GAIN, base=2, linscale=1)
        axes.yaxis.set_major_locator(FixedLocator(_GAIN_TICKS))
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:g}".replace("-", "−"))
        axes.minorticks_off()
        gain.draw(axes, panel)

    return dots.figure([dots.row("auc", "AUC", height=1.2), replace(gain, draw=draw_gain)])


def draw_cost(view: View) -> Figure:
    """An export of the first release has no token counts, so its passes stand in for them."""
    costs = CostPlot(view, "detectors", "detector", _labels_in(view))
    scored = costs.frame.dropna(subset="passes")
    if "tokens" in scored and scored["tokens"].notna().all():
        return costs.figure("tokens", "Tokens computed for each answer")
    return costs.figure("passes", "Extra passes for each answer")


def _labels_in(view: View) -> dict[str, str]:
    return words.detector_labels(view.get("detectors", ["detector"])["detector"])


def _beats_probe(name: str, find: Find) -> list[Check]:
    row = applicable(find("detectors", detector=name))
    return [beyond("AUC gain over probe", row, "gain", "no gain is shown")]


def findings(tables: Tables) -> Iterator[str]:
    if "detectors" not in tables:
        return
    rows = tables.frames["detectors"].dropna(subset="gain")
    rows = rows[rows["detector"] != "probe"]
    better = [own for _, own in rows[rows["gain_low"] > 0].groupby("detector", sort=False)]
    better.sort(key=lambda own: (-len(own), -own["gain"].mean()))
    parts = []
    for own in better[:_MOST_DETECTORS]:
        name = own["detector"].iloc[0]
        among = where(own, rows[rows["detector"] == name], tables)
        parts.append(f"{words.detector(name)}{among} (by {spread(own, 'gain', decimals=1)})")
    if further := len(better) - len(parts):
        parts.append(f"{further} more")
    count = rows["detector"].nunique()
    if parts:
        yield f"Detectors that beat the probe's AUC, of {count} tried: {listed(parts)}."
    elif count:
        yield f"No detector is shown to beat the probe's AUC, of {count} tried."


def latex_table(view: View) -> latex.Table:
    frame = view.get("detectors", ["detector"])
    caption = (
        "AUC of each detector for telling right answers from wrong, on the same held-out examples. The "
        "highest of each column is bold, whether or not its lead is significant. A dash marks no estimate."
    )
    table = latex.Table("detectors", caption + latex.method_note(view, "detectors"), "Detector", [], [])
    labels = latex.labels(frame, "detector")
    for column, rows in latex.columns_of(view, frame, view.facets("detectors")):
        for row in rows:
            latex.put(table, ("", labels[row["detector"]]), column, latex.estimate_cell(view, row, "auc"))
        latex.embolden(table, column)
    return table


SECTION = Section(
    title="Detectors",
    text=(
        "Ways to tell right answers from wrong, on the same held-out examples. Gains are paired: each "
        f"detector and the probe are scored on the same {ranking.RESAMPLES:,} bootstrap resamples."
    ),
    tables=("detectors",),
    tabulate=tabulate,
    charts=(
        Chart(
            "detectors",
            f"Each detector's AUC, and its gain over the probe, on an axis that is linear within "
            f"{_LINEAR_GAIN} points of zero and logarithmic beyond. {DOTS_CAPTION}",
            "detectors",
            draw,
        ),
        Chart(
            "detectors_cost",
            "Each detector's AUC against what it costs to answer a question and score the answer. The line "
            "joins the detectors that no cheaper one beats. Those of equal cost are set side by side.",
            "detectors",
            draw_cost,
        ),
    ),
    shown={
        "detectors": "Extra passes are the forward passes and samples for each answer, beyond its "
        "generation. Tokens are those computed to answer a question and score the answer."
    },
    claims=(
        Claim("Mixture-of-Probes beats the probe", partial(_beats_probe, "mop")),
        Claim("Pathway Reweighting beats the probe", partial(_beats_probe, "pr")),
    ),
    findings=findings,
    latex={"detectors": latex_table},
    over_seeds={"detectors": OverSeeds(("detector",), ("auc", "gain"))},
    headers={
        "ap_wrong": "Average precision for wrong answers",
        "accuracy_abstain_20": "Accuracy, 20% withheld",
        "accuracy_abstain_50": "Accuracy, 50% withheld",
        "ece": "Calibration error",
        "passes": "Extra passes",
        "tokens": "Tokens computed",
        "gain": "Gain over the probe",
    },
)
