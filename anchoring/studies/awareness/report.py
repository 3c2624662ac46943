"""Self-awareness's section: how well clean activations predict the pathway, and how well confidence does."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special

from anchoring.report.checks import beyond
from anchoring.report.plots.dots import DOTS_CAPTION, Dots
from anchoring.report.plots.view import View
from anchoring.report.section import Chart, Check, Claim, Find, Section
from anchoring.report.stats import aucs, intervals
from anchoring.report.tables import saved_job
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result

PREDICTORS = {
    "activations": "Activations",
    "p_clean": "Clean P,\nas it is",
    "p_clean_fitted": "Clean P,\nfitted",
}


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    table = pd.DataFrame(predictors(saved_job.read(job, study, "p_q_anchored")))
    return {"awareness": table.assign(left_out=saved_job.left_out(study))}


def predictors(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Each predictor's AUC, and its gain over the better of the two that see only the clean probability."""
    q = rows["flipped"].to_numpy()
    scores = {"p_clean": rows["p_clean"].to_numpy(), "p_clean_fitted": _from_confidence(rows)}
    baseline = max(scores.values(), key=lambda score: aucs.auc("auc", score, q)["auc"])
    if "p_q_anchored" in rows:
        scores = {"activations": rows["p_q_anchored"].to_numpy()} | scores
    table = [
        {"predictor": name, "n_q": q.sum(), "n_a": (~q).sum()}
        | aucs.auc("auc", score, q)
        | aucs.gain("gain", score, baseline, q)
        | intervals.unknown("gain_says_right")
        for name, score in scores.items()
    ]
    if "p_q_anchored" in rows:
        table[0] |= _gain_among_says_right(rows[rows["p_clean"] > 0.5])
    return table


def _gain_among_says_right(rows: pd.DataFrame) -> intervals.Estimate:
    """How much the second probe adds to the clean logit, where nearly all the flips are.

    Over all examples the clean verdict alone predicts the pathway almost perfectly, so no gain could show.
    """
    clean, gate = rows["logit_clean"].to_numpy(), special.logit(rows["p_q_anchored"].clip(1e-7, 1 - 1e-7))
    both, alone = (_held_out(np.column_stack(features), rows) for features in ([clean, gate], [clean]))
    # Each fold has its own probe, and so its own rate of flips. Ranks within a fold say nothing of that.
    ranks = pd.DataFrame({"both": both, "alone": alone}).groupby(rows["fold"].to_numpy())
    within = (ranks.rank() - 0.5) / ranks.transform("count")
    return aucs.gain("gain_says_right", within["both"], within["alone"], rows["flipped"])


def _from_confidence(rows: pd.DataFrame) -> np.ndarray:
    """Held-out logits of being Q-Anchored, from a line in the clean logit on each side of the threshold.

    If the cut only shifts the logit, it flips the examples just past the threshold. Those lie in the middle
    of the probability's range, so ranking by the raw probability would miss them.
    """
    logit = special.logit(rows["p_clean"].to_numpy().clip(1e-12, 1 - 1e-12))
    return _held_out(np.column_stack([logit > 0, logit.clip(min=0), logit.clip(max=0)]), rows)


def _held_out(features: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
    """Each example's logit of being Q-Anchored, from a regression that was fitted without its fold."""
    from sklearn.linear_model import LogisticRegression  # a second to import

    q, folds, scores = rows["flipped"].to_numpy(), rows["fold"].to_numpy(int), np.zeros(len(rows))
    for fold in np.unique(folds):
        own = folds == fold
        if len(np.unique(q[~own])) == 2:
            model = LogisticRegression(C=100, solver="newton-cholesky").fit(features[~own], q[~own])
            scores[own] = model.decision_function(features[own])
    return scores


def draw(view: View) -> Figure:
    dots = Dots(view, "awareness", ["predictor"], PREDICTORS)
    return dots.figure([dots.row("auc", "AUC for the pathway", line=50)])


def _predicts_pathway(find: Find) -> list[Check]:
    row = find("awareness", predictor="activations")
    return [beyond("Pathway AUC", row, "auc", "it is not shown to beat chance", 50, size=60)]


def _adds_to_confidence(find: Find) -> list[Check]:
    row = find("awareness", predictor="activations")
    otherwise = "they are not shown to add to the clean logit"
    label = "AUC added to the clean logit, where the probe says right"
    return [*_predicts_pathway(find), beyond(label, row, "gain_says_right", otherwise)]


SECTION = Section(
    title="Self-awareness",
    text=(
        "A second probe predicts the reference pathway from clean activations. It shows something new only "
        "so far as it beats the first probe's clean probability, which those activations also hold."
    ),
    tables=("awareness",),
    tabulate=tabulate,
    charts=(Chart("awareness", f"Held-out prediction of the pathway. {DOTS_CAPTION}", "awareness", draw),),
    shown={
        "awareness": "The gain is over the better of the two predictors that see only the clean probability."
    },
    claims=(
        Claim("Activations tell which pathway is in use", _adds_to_confidence, as_stated=_predicts_pathway),
    ),
    headers={"gain_says_right": "AUC added where the probe says right", "predictor": "Predictor"},
    labels={
        "predictor": {
            "activations": "Activations",
            "p_clean": "Clean probability",
            "p_clean_fitted": "Clean probability, fitted",
        }
    },
    ranges={"auc": intervals.PERCENT},
)
