"""Saliency's section: its density, and whether that has two modes."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from anchoring.report.plots.panels import Panel, PanelRow, grid, legend, note, panels_of, select
from anchoring.report.plots.style import GREY
from anchoring.report.plots.view import View, colours
from anchoring.report.section import Chart, Check, Claim, Find, Section
from anchoring.report.stats.intervals import MIN_GROUP
from anchoring.report.tables import saved_job
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result

FLOWS = ("to_answer", "to_all")
MIN_DIP = 50
"""The fewest values on which the dip test is run."""
ALPHA = 0.05
"""The dip test's significance level."""

_STEP = 0.05
_DASHES: dict[str, Any] = {"To the answer": "-", "To all later tokens": "--"}
_ONE_MODE = "one mode is not ruled out"


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    rows = saved_job.read(job, study, *FLOWS)
    # The loss's gradient is (p − label) times the logit's, so a probe's confidence alone can make two modes.
    error = (rows["p_clean"] - rows["correct"]).abs()
    quantities = {flow: rows[flow] for flow in FLOWS}
    quantities |= {f"{flow}_per_error": rows[flow] / error.where(error > 0) for flow in FLOWS}
    logs = {name: np.log10(x[x > 0]) for name, x in (quantities | {"error": error}).items()}
    scales = [(name, "log10", x) for name, x in logs.items()] + [(f, "linear", rows[f]) for f in FLOWS]
    table = [
        {"quantity": name, "scale": scale, "n": len(x), "n_zero": len(rows) - len(x)}
        | _modes(x, error)
        | {"left_out": saved_job.left_out(study)}
        for name, scale, x in scales
    ]
    densities = _densities({name: logs[name].to_numpy() for name in quantities})
    return {"saliency": pd.DataFrame(table), "saliency_density": densities}


def _modes(values: pd.Series, error: pd.Series) -> dict[str, Any]:
    """Hartigan's dip test, whose null is one mode, and Spearman's correlation with the probe's error."""
    from diptest import diptest

    row: dict[str, Any] = dict.fromkeys(("dip", "dip_p", "rho_error"), np.nan)
    if len(values) < MIN_DIP:
        return row | {"reason": f"fewer than {MIN_DIP} values"}
    row["dip"], row["dip_p"] = diptest(values.to_numpy(float, copy=True))
    if values.nunique() > 1 and error[values.index].nunique() > 1:
        row["rho_error"] = values.rank().corr(error[values.index].rank())
    return row | {"reason": ""}


def _densities(logs: dict[str, np.ndarray]) -> pd.DataFrame:
    """Gaussian kernel estimates, at multiples of one step so that every result shares the grid."""
    every = np.concatenate(list(logs.values()))
    low, high = (every.min() - 0.5, every.max() + 0.5) if len(every) else (0, 0)
    grid = np.arange(np.floor(low / _STEP), np.ceil(high / _STEP) + 1) * _STEP
    return pd.DataFrame({"log10": grid} | {name: _density(x, grid) for name, x in logs.items()})


def _density(values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    from scipy import stats  # slow to import, and only this study needs it

    if len(values) < MIN_GROUP:
        return np.full(len(grid), np.nan)
    spread = min(values.std(), np.ptp(np.percentile(values, [25, 75])) / 1.34)
    width = max(_STEP, 0.9 * spread * len(values) ** -0.2)  # Silverman's rule
    if np.ptp(values) == 0:  # SciPy's estimate refuses values without spread
        return stats.norm.pdf(grid, values[0], width)
    values = values.astype(float)
    return stats.gaussian_kde(values, bw_method=width / values.std(ddof=1))(grid)


def draw(view: View) -> Figure:
    frame = view.get("saliency_density", ["log10"])
    palette = {name: colour for name, colour in colours(view).items() if name in set(frame["dataset"])}

    def densities(columns: list[str], axes: Axes, panel: Panel) -> None:
        by_dataset = select(frame, panel).sort_values("log10").groupby("dataset", sort=False)
        for dataset, curve in by_dataset:
            for column, dash in zip(columns, _DASHES.values(), strict=True):
                axes.plot(curve["log10"], curve[column], color=palette[str(dataset)], linestyle=dash)
        if frame["log10"].nunique() > 1:
            axes.set_xlim(frame["log10"].min(), frame["log10"].max())
        if empty := [str(name) for name, curve in by_dataset if not curve[columns].count().all()]:
            note(axes, f"Too few examples: {', '.join(empty)}")

    rows = [
        PanelRow(label, partial(densities, [flow + ending for flow in FLOWS]))
        for label, ending in (
            ("Density of saliency", ""),
            ("Density of\nsaliency / |p − label|", "_per_error"),
        )
    ]
    figure = grid(view, panels_of(view, frame, view.facets("saliency_density")), rows, "log10 of the value")
    handles = [Line2D([], [], color=colour, label=name) for name, colour in palette.items()]
    handles += [Line2D([], [], color=GREY, linestyle=dash, label=name) for name, dash in _DASHES.items()]
    legend(figure, [[handle] for handle in handles])
    return figure


def _dip(quantity: str, scale: str, label: str, otherwise: str, find: Find) -> list[Check]:
    """The dip test has little power, so a large p is no evidence of one mode."""
    row = find("saliency", quantity=quantity, scale=scale)
    if row["reason"]:
        return [Check(f"{label}: too few", None, row["reason"])]
    shown = "p < 0.001" if row["dip_p"] < 0.001 else f"p = {row['dip_p']:.3f}"
    return [Check(f"{label}: {shown}", bool(row["dip_p"] < ALPHA), otherwise)]


def _two_modes(find: Find) -> list[Check]:
    confounded = "the modes may come from the probe's confidence"
    return [
        *_dip("to_answer", "log10", "Dip test of the logarithm", _ONE_MODE, find),
        *_dip("to_answer_per_error", "log10", "Per unit of the probe's error", confounded, find),
    ]


SECTION = Section(
    title="Saliency",
    text=(
        "How much the probe's loss depends on the attention that leaves the exact question tokens. Saliency "
        "is proportional to the probe's error, |p − label|, so two modes speak for two pathways only if "
        "they remain when that is divided out."
    ),
    tables=("saliency", "saliency_density"),
    tabulate=tabulate,
    charts=(
        Chart("saliency", "Saliency as measured, and for each unit of error.", "saliency_density", draw),
    ),
    shown={
        "saliency": "Hartigan's dip test: a small p means more than one mode. Zeros have no log and "
        "are counted apart. The correlation is of ranks, with |p − label|."
    },
    claims=(
        Claim(
            "Saliency has two modes",
            _two_modes,
            as_stated=partial(_dip, "to_answer", "linear", "Dip test", _ONE_MODE),
        ),
    ),
    headers={
        "quantity": "Quantity",
        "scale": "Scale",
        "n_zero": "Zeros",
        "dip": "Dip",
        "dip_p": "Dip test's p",
        "rho_error": "Correlation with the probe's error",
    },
    labels={
        "quantity": {
            "to_answer": "To the answer",
            "to_all": "To all later tokens",
            "to_answer_per_error": "To the answer, per unit of error",
            "to_all_per_error": "To all later tokens, per unit of error",
            "error": "The probe's error",
        }
    },
)
