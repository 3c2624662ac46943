"""The transfer section: detectors that are fitted on other data sets than the one that they score."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from anchoring import plugins
from anchoring.report.plots.lines import LayerPlot
from anchoring.report.plots.panels import Panel, PanelRow, grid, panels_of, select
from anchoring.report.plots.style import GREY
from anchoring.report.plots.view import View
from anchoring.report.section import Chart, Curve, Section
from anchoring.report.stats import aucs
from anchoring.report.stats.intervals import PERCENT
from anchoring.report.tables import saved_job
from anchoring.report.tables.saved_job import SavedJob
from anchoring.report.words import detector_labels
from anchoring.store.jobs import Result
from anchoring.studies.transfer import OTHERS

BASELINE = "logits_min"
DETECTORS = ("probe", BASELINE, "portable")

_FULL_COLOUR = 20
"""The gain, in AUC points, at which the heat map's colours end."""


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    """A training set has no scores if it shares every question, and its rows then have no estimate."""
    examples = study.read().set_index("id")
    scores, layers = study.read("scores"), study.read("layers")
    table, by_layer = [], []
    for training in study.read("trainings").to_dict("records"):
        train = {"train": training["train"]}
        own = _side_by_side(scores, training["train"], "detector", DETECTORS)
        scored = examples.loc[own.index]
        correct = scored["correct"]
        own_probe = aucs.auc("auc", scored["own_probe"], correct)["auc"]
        for name in DETECTORS:
            row: dict[str, Any] = (
                train | {"detector": name, "n": len(own)} | aucs.auc("auc", own[name], correct)
            )
            row |= aucs.gain("gain", own[name], own[BASELINE], correct)
            row |= {"own_probe_auc": own_probe, "probe_layer": training["layer"]}
            row |= {"shared": training["shared"], "left_out": saved_job.left_out(study)}
            table.append(row | {key: training[key] for key in ("trained_on", "n_train")})
        own = _side_by_side(layers, training["train"], "layer", study.note["details"]["layers"])
        columns = train | {"layer": own.columns, "n": len(own)}
        by_layer.append(pd.DataFrame(columns | aucs.auc("auc", own, correct)))
    return {"transfer": pd.DataFrame(table), "transfer_layers": pd.concat(by_layer, ignore_index=True)}


def _side_by_side(rows: pd.DataFrame, train: str, by: str, columns: Any) -> pd.DataFrame:
    """One training set's scores, with a row for each id in order and these values of `by` as columns."""
    return rows[rows["train"] == train].pivot(index="id", columns=by, values="score").reindex(columns=columns)


def draw_matrix(view: View) -> Figure:
    frame = view.get("transfer", ["train", "detector"])
    labels, width = detector_labels(DETECTORS), 1.2 + 0.35 * frame["dataset"].nunique()
    order = list(dict.fromkeys([*view.selected("dataset"), *frame["train"][frame["train"] != OTHERS]]))

    def row(detector: str) -> PanelRow:
        def draw(axes: Axes, panel: Panel) -> None:
            _heat_map(axes, select(frame, panel), detector, order)

        return PanelRow(f"{labels[detector]}, fitted on", draw, height=1.2, shared=False, least_width=width)

    panels = panels_of(view, frame, view.facets("transfer"))
    figure = grid(view, panels, [row("probe"), row("portable")], "Scored on")
    label = "Gain over the lowest log-probability (AUC points)"
    look: dict[str, Any] = {"location": "bottom", "shrink": 0.5, "aspect": 35, "pad": 0.02, "extend": "both"}
    figure.colorbar(figure.axes[0].images[0], ax=figure.axes, label=label, **look)
    return figure


def _heat_map(axes: Axes, rows: pd.DataFrame, detector: str, order: list[str]) -> None:
    """Each cell prints its AUC, and is coloured by the gain over the baseline, which is the last row."""
    own, pooled = rows[rows["detector"] == detector], rows[rows["train"] == OTHERS]
    scored = [name for name in order if name in set(own["dataset"])]
    trains = [*(name for name in order if name in set(own["train"])), OTHERS]
    baseline = pooled[pooled["detector"] == BASELINE].assign(train=None)
    gains = np.full((len(trains) + 1, len(scored)), np.nan)
    look: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": "small" if len(scored) < 7 else 5}
    for cell in [*own.itertuples(), *baseline.itertuples()]:
        x, y = scored.index(cell.dataset), trains.index(cell.train) if cell.train in trains else len(trains)
        gains[y, x] = cell.gain
        axes.text(
            x, y, _number(cell.auc), color="white" if abs(cell.gain) > 0.7 * _FULL_COLOUR else "black", **look
        )
        if cell.train == OTHERS and cell.dataset in trains and detector == "probe":
            axes.text(x, trains.index(cell.dataset), f"({_number(cell.own_probe_auc)})", color=GREY, **look)
    axes.imshow(gains, cmap="RdBu", vmin=-_FULL_COLOUR, vmax=_FULL_COLOUR, aspect="auto")
    axes.axhline(len(trains) - 0.5, color=GREY, linewidth=0.6)
    turn: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, scored)) > 20 else {}
    axes.set_xticks(range(len(scored)), scored, **turn)
    names = [*trains[:-1], "All others", detector_labels([BASELINE])[BASELINE]]
    axes.set_yticks(range(len(names)), names)
    axes.grid(visible=False)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def _number(auc: float) -> str:
    return "–" if pd.isna(auc) else f"{auc:.0f}"


def draw_layers(view: View) -> Figure:
    lines = LayerPlot(view, "transfer_layers", further=["train"])
    pooled = lines.frame[lines.frame["train"] == OTHERS]
    return lines.figure([lines.row("auc", "AUC, fitted on all others", pooled)])


SECTION = Section(
    title="Transfer",
    text=(
        "Detectors that are fitted on one data set, or on all the others, and scored on another. Nothing of "
        "the scored set is used, and questions that it shares with a training set are left out of its score."
    ),
    tables=("transfer", "transfer_layers"),
    tabulate=tabulate,
    charts=(
        Chart(
            "transfer",
            "AUC on another data set. Blue is better than the lowest log-probability, which needs no "
            "fitting, and red is worse. In brackets, for scale, is the "
            "data set's own cross-validated probe.",
            "transfer",
            draw_matrix,
        ),
        Chart(
            "transfer_layers",
            "The AUC of each saved layer's probe on a data set, when it is fitted on all the others.",
            "transfer_layers",
            draw_layers,
        ),
    ),
    shown={
        "transfer": "A data set's own probe is cross-validated on it, and is there for scale. Questions that "
        "it shares with a training set are not scored."
    },
    ranges={"auc": PERCENT},
    terms=lambda tables: {one.label: one.description for one in plugins.detectors() if one.name in DETECTORS},
    curves=(Curve("transfer_layers", "auc", where={"train": OTHERS}),),
    headers={
        "train": "Fitted on",
        "n_train": "Examples fitted on",
        "trained_on": "Training sets",
        "own_probe_auc": "AUC of its own probe",
        "shared": "Shared questions",
        "probe_layer": "Probe's layer",
        "gain": "Gain over the lowest log-prob.",
    },
    labels={"train": {OTHERS: "The other data sets"}},
)
