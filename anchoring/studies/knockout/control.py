"""The exact cut against the random one, on examples that neither cut has chosen.

The paper's groups are made by the exact cut's flips, so on them the exact cut wins even if the two cuts are
the same. Here examples are grouped by the probe's clean verdict, and the two cuts are compared in pairs.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from anchoring.report.plots.parts import Part, PartsPlot
from anchoring.report.plots.view import View
from anchoring.report.stats import intervals
from anchoring.report.stats.intervals import ENDS
from anchoring.report.tables.groups import RIGHT, WRONG
from anchoring.report.tables.saved_job import CutScores, SavedJob

CUTS = {"exact": Part("Exact tokens cut", "#d62f2f"), "random": Part("Random tokens cut", "#6b7580")}
EXCESS = {"excess": Part("Exact − random, paired", "#0a62a3")}


def tabulate(job: SavedJob, exact: CutScores, random: CutScores) -> dict[str, pd.DataFrame]:
    """Both cuts must hold the same examples."""
    says_right, equal = exact.p_clean > 0.5, (random.n_cut == random.n_exact)[:, None]
    towards = np.where(says_right, 1, -1)
    changes = {}
    for name, cut in (("exact", exact), ("random", random)):
        changes[name] = 100 * towards * (cut.p_cut - cut.p_clean)
        changes[f"{name}_sd"] = towards * cut.standardised_change
    for unit in ("", "_sd"):
        changes[f"excess{unit}"] = changes[f"exact{unit}"] - changes[f"random{unit}"]

    def rows(pick: Any) -> pd.DataFrame:
        frames = []
        for verdict, group in ((RIGHT, pick(says_right)), (WRONG, ~pick(says_right))):
            row = {"clean_verdict": verdict, "n": group.sum(0)}
            for name, values in changes.items():
                row |= intervals.mean(name, pick(values), group)
            row |= {"n_equal": (group & equal).sum(0)}
            row |= intervals.mean("excess_equal", pick(changes["excess"]), group & equal)
            frames.append(pd.DataFrame(row))
        return pd.concat(frames).sort_index(kind="stable")

    best = job.best_layer_of(job.examples.loc[exact.ids])[:, None]
    return {
        "control": rows(lambda values: np.take_along_axis(values, best, axis=1)).reset_index(drop=True),
        "control_layers": rows(lambda values: values).rename_axis("layer").reset_index(),
    }


def draw(view: View) -> Figure:
    plot = PartsPlot(view, "control_layers", "clean_verdict", CUTS | EXCESS)

    def lines(verdict: str, parts: dict[str, Part]) -> pd.DataFrame:
        """The table's columns for these parts as rows, each named in the column that the plot splits by."""
        rows = plot.frame[plot.frame["clean_verdict"] == verdict]
        return pd.concat(
            rows.assign(clean_verdict=name, **{f"value{end}": rows[name + end] for end in ENDS})
            for name in parts
        )

    options: dict[str, Any] = {"limits": view.plot.delta_range, "scale": "delta_p"}
    return plot.figure(
        [
            plot.lines("value", "ΔP (points)\nprobe says right", lines(RIGHT, CUTS), **options),
            plot.lines("value", "Exact − random\nprobe says right", lines(RIGHT, EXCESS), height=0.7),
            plot.lines("value", "ΔP (points)\nprobe says wrong", lines(WRONG, CUTS), height=0.7),
        ]
    )
