"""The detectors' section: each one's metrics on the same held-out examples, and its gains."""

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

from anchoring import plugins
from anchoring.report import latex, sentences, words
from anchoring.report.checks import applicable, beyond
from anchoring.report.plots.dots import DOTS_CAPTION, Dots
from anchoring.report.plots.panels import Panel
from anchoring.report.plots.view import View
from anchoring.report.section import Chart, Check, Claim, Find, OverSeeds, Section
from anchoring.report.sentences import listed, spread, where
from anchoring.report.stats import aucs, bootstrap, intervals, ranking
from anchoring.report.stats.intervals import FIXED, INTERVALS, PERCENT, REFITTED, Estimate, unknown
from anchoring.report.tables import saved_job
from anchoring.report.tables.catalogue import Tables
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result
from anchoring.studies.detectors import BASELINES
from anchoring.studies.detectors.cost_figure import cost_figure

_BETTER_BASELINE = "the better of the probe and the lowest log-probability"
_SMALLEST_GAIN = 2
"""In AUC points, the smallest gain that would matter."""
_MOST_DETECTORS = 3
_LINEAR_GAIN = 5
_GAIN_TICKS = (-80, -40, -20, -10, -5, -2.5, 0, 2.5, 5, 10, 20, 40, 80)


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    rows, details = saved_job.read(job, study, "score", "p_correct"), study.note["details"]
    own = dict(list(rows.groupby("detector")))
    examples = own["probe"]
    correct, counts = examples["correct"].to_numpy(), bootstrap.draws(examples["question"])
    drawn = {name: ranking.metrics(one["score"].to_numpy(), correct, counts) for name, one in own.items()}
    baseline = better_baseline(drawn)
    enough = min(correct.sum(), (~correct).sum()) >= intervals.fewest()
    length = _mean_length(examples["input_ids"])
    table: list[dict[str, Any]] = []
    for name in words.detectors_in_order([*own, *details["not_applicable"]]):
        if name in details["not_applicable"]:
            table.append({"detector": name, "n": 0, "reason": details["not_applicable"][name]})
            continue
        row = {"detector": name, "n": len(correct)} | aucs.auc("auc", own[name]["score"], correct)
        metrics = dict(drawn[name])
        auc = metrics.pop("auc")
        gains = {"gain_over_baseline": auc - baseline, "gain": auc - drawn["probe"]["auc"]}
        for metric, resampled in (gains | metrics).items():
            row |= _percentiles(metric, resampled) if enough else unknown(metric)
        error = ranking.calibration_error(own[name]["p_correct"].to_numpy(), correct)
        row |= {"accuracy": 100 * correct.mean(), "ece": error if enough else np.nan}
        row |= _cost(details, name, length) | {"left_out": saved_job.left_out(study), "reason": ""}
        table.append(row | {INTERVALS: FIXED if name in details.get("not_refitted", ()) else REFITTED})
    columns = list(next(row for row in table if row["detector"] == "probe"))
    return {"detectors": pd.DataFrame(table, columns=columns)}


def better_baseline(drawn: dict[Any, dict[str, np.ndarray]]) -> np.ndarray:
    """The higher of the baselines' AUCs in each resample; NaN if a run lacks one.

    Choosing on the scored examples can only count against a detector. Choosing on the other folds would
    flatter it: between close rivals, that picks the one which is worse in the fold.
    """
    absent = {"auc": np.nan * drawn["probe"]["auc"]}
    return np.max([drawn.get(name, absent)["auc"] for name in BASELINES], axis=0)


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
    return {column: end.item() for column, end in bootstrap.interval(name, values[:, None]).items()}


def draw(view: View) -> Figure:
    dots = Dots(view, "detectors", ["detector"], _labels_in(view))
    if _has_baseline(dots.frame.dropna(subset="gain")).all():
        gain = dots.row(
            "gain_over_baseline", "Gain over the better\nbaseline (AUC points)", line=0, height=1.2
        )
    else:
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
    frame = view.get("detectors", ["detector"])
    if "tokens" in frame and frame.dropna(subset="passes")["tokens"].notna().all():
        return cost_figure(view, frame, _labels_in(view), "tokens", "Tokens computed for each answer")
    return cost_figure(view, frame, _labels_in(view), "passes", "Extra passes for each answer")


def _labels_in(view: View) -> dict[str, str]:
    return words.detector_labels(view.get("detectors", ["detector"])["detector"])


def _beats_probe(name: str, find: Find) -> list[Check]:
    row = applicable(find("detectors", detector=name))
    return [beyond("AUC gain over probe", row, "gain", "no gain is shown", size=_SMALLEST_GAIN)]


def _mixing_beats_probe(find: Find) -> list[Check]:
    """The experts are always tuned, and tuning alone can beat a plain probe."""
    checks = _beats_probe("mop", find)
    if find("detectors", detector="mop")["probe.kind"] == "plain":
        remedy = "the gain may come from tuning and not from the pathways: run probe.kind=tuned"
        checks.append(Check("The experts are tuned, and this probe is not", None, remedy))
    return checks


def _has_baseline(rows: pd.DataFrame) -> pd.Series:
    """False for the rows of a run that did not score both baselines."""
    return rows.get("gain_over_baseline", pd.Series(np.nan, rows.index)).notna()


def findings(tables: Tables) -> Iterator[str]:
    if "detectors" not in tables:
        return
    rows = tables.frames["detectors"].dropna(subset="gain")
    if len(rows) and _has_baseline(rows).all():
        rows, gain, rival = rows[~rows["detector"].isin(BASELINES)], "gain_over_baseline", _BETTER_BASELINE
    else:
        rows, gain, rival = rows[rows["detector"] != "probe"], "gain", "the probe"
    better = [own for _, own in rows[rows[f"{gain}_low"] > 0].groupby("detector", sort=False)]
    better.sort(key=lambda own: (-len(own), -own[gain].mean()))
    parts = []
    for own in better[:_MOST_DETECTORS]:
        name = own["detector"].iloc[0]
        among = where(own, rows[rows["detector"] == name], tables)
        parts.append(f"{words.detector(name)}{among} (by {spread(own, gain, decimals=1)})")
    if further := len(better) - len(parts):
        parts.append(f"{further} more")
    count = rows["detector"].nunique()
    if parts:
        yield f"Detectors whose AUC beats {rival}, of {count} tried: {listed(parts)}."
    elif count:
        yield f"No detector is shown to beat {rival} in AUC, of {count} tried."


def summary(tables: Tables, job: str) -> Iterator[str]:
    """A line for each detector, the best first."""
    if "detectors" not in tables:
        return
    frame = tables.frames["detectors"]
    for _, rows in frame[frame["job"] == job].groupby("result", sort=False):
        with_gain = _has_baseline(rows).any()
        yield "Detectors  AUC" + ", and its gain over the better of probe and logits_min" * int(with_gain)
        width = rows["detector"].str.len().max()
        for row in rows.sort_values("auc", ascending=False).to_dict("records"):
            if pd.isna(row["passes"]):
                numbers = f"not applicable: {row['reason']}"
            else:
                gain = sentences.estimate(row, "gain_over_baseline") if with_gain else ""
                numbers = f"{sentences.estimate(row, 'auc'):<18}  {gain}"
            yield f"  {row['detector']:<{width}}  {numbers}".rstrip()


def terms(tables: Tables) -> dict[str, str]:
    """What each detector of the table does, under its label."""
    names = tables.frames["detectors"]["detector"] if "detectors" in tables else []
    known = {one.name: one.description for one in plugins.detectors()}
    return {label: known[name] for name, label in words.detector_labels(names).items() if known.get(name)}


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
        "Ways to tell right answers from wrong, on the same held-out examples. The better baseline is the "
        "probe or the lowest log-probability, whichever has the higher AUC. Gains "
        "are paired, so a detector and its baseline are always scored on the same examples."
    ),
    tables=("detectors",),
    tabulate=tabulate,
    charts=(
        Chart(
            "detectors",
            "Each detector's AUC and its gain. The gain's axis is linear within "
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
        Claim(
            "Mixture-of-Probes beats the probe", _mixing_beats_probe, as_stated=partial(_beats_probe, "mop")
        ),
        Claim("Pathway Reweighting beats the probe", partial(_beats_probe, "pr")),
    ),
    ranges=dict.fromkeys(("auc", "ap_wrong", "accuracy_abstain_20", "accuracy_abstain_50"), PERCENT),
    findings=findings,
    summary=summary,
    terms=terms,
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
        "gain_over_baseline": "Gain over the better baseline",
    },
)
