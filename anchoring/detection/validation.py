"""How well a saved detector did on answers that it was not fitted on, and the thresholds that follow."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import binom
from torch import Tensor

from anchoring.detection.training import Parameters
from anchoring.report.stats import aucs
from anchoring.report.stats.intervals import PERCENT, POINTS_ONLY, within
from anchoring.report.tables.refits import widen

CONFIDENCE = 0.95


def summarise(
    rows: pd.DataFrame, halves: Mapping[Any, pd.DataFrame], datasets: Sequence[str], grader: str
) -> dict[str, Any]:
    """`Detector.validation`, as JSON can hold it. What too few answers leave unknown is None.

    `rows` has each held-out answer's `score` and whether it is `correct`, and its `dataset` if there are
    several. `halves` has the same for each half-sample, which widen the interval as they do in the report.
    """
    token = POINTS_ONLY.set(True)
    try:
        pairs = [(_auc(halves[a]), _auc(halves[b])) for a, b in complete_pairs(halves)]
    finally:
        POINTS_ONLY.reset(token)
    (auc,) = within(widen(_auc(rows), pairs), {"auc": PERCENT}).to_dict("records")
    answers = {"n": len(rows), "accuracy": float(100 * rows["correct"].mean())}
    known = {str(name): None if pd.isna(value) else value for name, value in (auc | answers).items()}
    return known | {"fitted_on": list(datasets), "grader": grader}


def complete_pairs(halves: Collection[int]) -> list[tuple[int, int]]:
    """The pairs of complementary half-samples of which both are among `halves`."""
    return [(half, half + 1) for half in halves if half % 2 == 0 and half + 1 in halves]


def _auc(rows: pd.DataFrame) -> pd.DataFrame:
    """Answers are compared only within a data set, so that telling the sets apart earns nothing."""
    if "dataset" in rows:
        return pd.DataFrame([aucs.within("auc", rows["score"], rows["correct"], rows["dataset"])])
    return pd.DataFrame([aucs.auc("auc", rows["score"], rows["correct"])])


def held_out_answers(
    p_correct: Tensor, correct: Tensor, questions: Sequence[str], datasets: Tensor | None = None
) -> Parameters:
    """The tensors from which `threshold` is found. `datasets` numbers each answer's data set, if several.

    Responses to one question are not independent, so one of them, drawn at random, stands for all.
    """
    datasets = torch.zeros(len(correct), dtype=torch.long) if datasets is None else datasets
    answers = pd.DataFrame({"question": questions, "dataset": datasets.numpy()})
    kept = sorted(answers.sample(frac=1, random_state=0).drop_duplicates().index)
    columns = {"p_correct": p_correct, "correct": correct, "dataset": datasets}
    return {f"held_out.{name}": values[kept] for name, values in columns.items()}


def threshold(parameters: Parameters, risk: float) -> float | None:
    """The threshold that keeps the risk on every data set of a detector's held-out answers."""
    p_correct, correct, datasets = (
        parameters[f"held_out.{name}"].numpy() for name in ("p_correct", "correct", "dataset")
    )
    safe = [
        safe_thresholds(p_correct[datasets == one], correct[datasets == one], risk) for one in set(datasets)
    ]
    return max(float(own.min()) for own in safe) if safe and all(map(len, safe)) else None


def safe_thresholds(p_correct: np.ndarray, correct: np.ndarray, risk: float) -> np.ndarray:
    """The values of `p_correct` at and above which answers are shown to be wrong at most `risk` of the time.

    Each value gets an exact binomial test, from the highest down. So many tests would pass by luck, so they
    share one 5% chance of error, by the fallback procedure: the 5% is split among a few starting points, a
    test that passes hands its share on to the next, and one that fails loses it.
    """
    values, place = np.unique(-p_correct, return_inverse=True)
    accepted, wrong = np.bincount(place).cumsum(), np.bincount(place, ~correct).cumsum()
    starts = _starting_counts(len(correct), risk)
    shares = np.bincount(accepted.searchsorted(starts), minlength=len(values)) / max(len(starts), 1)
    level, passed = 0.0, []
    for p_value, share in zip(binom.cdf(wrong, accepted, risk), shares, strict=True):
        level += share * (1 - CONFIDENCE)
        passed.append(level > 0 and p_value <= level)
        level = level if passed[-1] else 0.0
    return -values[np.array(passed, dtype=bool)]


def _starting_counts(n: int, risk: float) -> list[int]:
    """All the answers, half of them, a quarter, and so on while that many without an error could pass."""
    counts: list[int] = []
    while n and (1 - risk) ** n <= (1 - CONFIDENCE) / (len(counts) + 1):
        counts.append(n)
        n //= 2
    return counts
