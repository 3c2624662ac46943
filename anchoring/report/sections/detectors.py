"""The detectors' section: each one's metrics on the same held-out examples, and its gain over `probe`."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from anchoring import plugins
from anchoring.report.claims.checks import applicable, beyond
from anchoring.report.claims.claim import Check, Claim, Find
from anchoring.report.plots.dots import DOTS_CAPTION, Dots
from anchoring.report.plots.view import View
from anchoring.report.section import Chart, Section
from anchoring.report.stats import aucs, intervals, ranking
from anchoring.report.stats.estimates import Estimate, estimate, unknown
from anchoring.report.tables import study_rows
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result

BASELINE = "probe"


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    rows, details = study_rows.read(job, study, "score", "p_correct"), study.note["details"]
    own = dict(list(rows.groupby("detector")))
    correct = own[BASELINE]["correct"].to_numpy()
    counts = ranking.resample(len(correct))
    drawn = {name: ranking.metrics(one["score"].to_numpy(), correct, counts) for name, one in own.items()}
    enough = min(correct.sum(), (~correct).sum()) >= intervals.MIN_GROUP
    table: list[dict[str, Any]] = []
    for name in _in_order([*own, *details["not_applicable"]]):
        if name in details["not_applicable"]:
            table.append({"detector": name, "n": 0, "reason": details["not_applicable"][name]})
        else:
            row = {"detector": name, "n": len(correct)} | aucs.auc("auc", own[name]["score"], correct)
            resampled = {"gain": drawn[name]["auc"] - drawn[BASELINE]["auc"]} | drawn[name]
            for metric in [metric for metric in resampled if metric != "auc"]:
                row |= _percentiles(metric, resampled[metric]) if enough else unknown(metric)
            error = ranking.calibration_error(own[name]["p_correct"].to_numpy(), correct)
            row |= {"accuracy": 100 * correct.mean(), "ece": error if enough else np.nan}
            table.append(
                row
                | {"passes": details["passes"][name], "left_out": study_rows.left_out(study), "reason": ""}
            )
    columns = list(next(row for row in table if row["detector"] == BASELINE))
    return {"detectors": pd.DataFrame(table, columns=columns)}


def _in_order(names: Iterable[str]) -> list[str]:
    """The built-in detectors in their order, then any others by name, whether or not they are loaded."""
    present, builtin = set(names), [one.name for one in plugins.detectors() if one.builtin]
    return [name for name in builtin if name in present] + sorted(present.difference(builtin))


def _percentiles(name: str, values: np.ndarray) -> Estimate:
    return estimate(name, values[0], *np.nanpercentile(values[1:], [2.5, 97.5]))


def draw(view: View) -> Figure:
    names = {name: name for name in _in_order(view.get("detectors", ["detector"])["detector"])}
    dots = Dots(view, "detectors", ["detector"], names)
    gain = dots.row("gain", "Gain over probe\n(AUC points)", line=0, height=1.2)
    return dots.figure([dots.row("auc", "AUC", height=1.2), gain])


def _beats_probe(name: str, find: Find) -> list[Check]:
    row = applicable(find("detectors", detector=name))
    return [beyond("AUC gain over probe", row, "gain", "no gain is shown")]


SECTION = Section(
    title="Detectors",
    text=(
        "Ways to tell right answers from wrong, on the same held-out examples. Gains are paired: each "
        f"detector and `probe` are scored on the same {ranking.RESAMPLES:,} bootstrap resamples."
    ),
    tables=("detectors",),
    tabulate=tabulate,
    charts=(
        Chart(
            "detectors", f"Each detector's AUC, and its gain over `probe`. {DOTS_CAPTION}", "detectors", draw
        ),
    ),
    shown={
        "detectors": "ap_wrong is the average precision for wrong answers, ece the calibration error, "
        "and passes the forward passes for each answer beyond its generation."
    },
    claims=(
        Claim("Mixture-of-Probes beats the probe", partial(_beats_probe, "mop")),
        Claim("Pathway Reweighting beats the probe", partial(_beats_probe, "pr")),
    ),
)
