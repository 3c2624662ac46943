"""Tokens' section: the ΔP of cutting one question token, by the token's role."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from anchoring.report.page.browser import encoded
from anchoring.report.plots.parts import Part, PartsPlot
from anchoring.report.plots.view import View
from anchoring.report.section import BrowserPanel, Chart, Curve, Section
from anchoring.report.stats import intervals
from anchoring.report.stats.change import delta_p
from anchoring.report.tables import groups, saved_job
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result

ROLES = {
    "subject": Part("Subject", "#0a62a3"),
    "property": Part("Property", "#e69f00"),
    "key_word": Part("Other exact token", "#009e73"),
    "other": Part("Other token", "#8a8a8a"),
}
_CHANGES = ("delta_p", "delta_p_correct")


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    rows = saved_job.read(job, study, "layer", "position", "p_clean", "p_cut")
    rows["delta_p"] = delta_p(rows["p_clean"], rows["p_cut"])
    rows["delta_p_correct"] = 100 * (rows["p_cut"] - rows["p_clean"])
    # Tokens of one question are not independent, so each example gives one value for a role.
    by_example = rows.groupby(["role", "id", "layer"])[list(_CHANGES)].mean()
    layered, best = [], []
    for role in (role for role in ROLES if role in set(rows["role"])):
        changes = {name: by_example.loc[role, name].unstack("layer") for name in _CHANGES}
        examples = job.examples.loc[changes["delta_p"].index]
        at_best = range(len(examples)), job.best_layer_of(examples)
        for answers, members in groups.answers(examples["correct"].to_numpy(bool)).items():
            curve = summary = {"role": role, "answers": answers, "n": members.sum()}
            for name, values in changes.items():
                curve = curve | intervals.mean(name, values, members[:, None])
                summary = summary | intervals.mean(name, values.to_numpy()[at_best], members)
            layered.append(pd.DataFrame(curve))
            best.append(summary | {"left_out": saved_job.left_out(study)})
    table = pd.concat(layered).sort_index(kind="stable").rename_axis("layer").reset_index()
    return {"tokens": table, "tokens_best": pd.DataFrame(best)}


def draw(view: View) -> Figure:
    plot = PartsPlot(view, "tokens", "role", ROLES, further=["answers"])
    column, name = view.plot.delta_column
    rows = [
        plot.lines(
            column,
            f"{name} (points)\n{answers} answers",
            plot.frame[plot.frame["answers"] == answers],
            limits=view.plot.delta_range,
            scale=column,
        )
        for answers in ("right", "wrong")
    ]
    return plot.figure(rows)


def browser_data(job: SavedJob, rows: pd.DataFrame) -> dict[str, Any]:
    """`delta` is [token, layer] in whole points. `at` is each token's example."""
    rows = rows.sort_values(["at", "position", "layer"])
    each = rows[rows["layer"] == 0]
    return {
        "at": each["at"].tolist(),
        "text": each["token"].tolist(),
        "role": [ROLES[role].label for role in each["role"]],
        "delta": encoded(np.round(delta_p(rows["p_clean"], rows["p_cut"])), "i1"),
    }


SECTION = Section(
    title="Single tokens",
    text=(
        "Each token of the question is cut by itself, in all layers. The effects do not add up to that of "
        "cutting them together: later tokens also carry what earlier ones say."
    ),
    tables=("tokens", "tokens_best"),
    tabulate=tabulate,
    charts=(Chart("tokens", "The mean ΔP of cutting one token, by its role.", "tokens", draw),),
    shown={
        "tokens_best": "Each fold at its own best layer. An example counts once for each role that it has."
    },
    curves=(Curve("tokens", "delta_p", {"answers": "all"}, by="role"),),
    headers={"role": "Token's role"},
    labels={"role": {name: part.label for name, part in ROLES.items()}},
    browser=BrowserPanel(Path(__file__).with_name("panel.js"), browser_data),
)
