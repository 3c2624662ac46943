"""A detector's metrics on a sample and on its bootstrap resamples at once, all from 0 to 100."""

import numpy as np

from anchoring.report.stats import aucs

RESAMPLES = 1000
ABSTAIN = (20, 50)
"""The percentages of least trusted answers that are withheld."""

_BINS = 10


def resample(n: int) -> np.ndarray:
    """[1 + resample, example]: how often each example is drawn. The first row is the sample itself."""
    draws = np.random.default_rng(0).integers(n, size=(RESAMPLES, n)) + n * np.arange(RESAMPLES)[:, None]
    counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(RESAMPLES, n)
    return np.vstack([np.ones(n), counts]).astype(np.float32)


def metrics(scores: np.ndarray, correct: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
    """Each metric for each row of `counts`, which `resample` makes. Tied scores are treated as one block."""
    order = np.argsort(scores, kind="stable")
    ends = np.flatnonzero(np.append(scores[order][1:] != scores[order][:-1], True))
    ordered = counts.take(order, axis=1)
    # Running totals from the least trusted up, after a column of zeros. Counts are exact in float32.
    seen, wrong = (
        np.pad(x.cumsum(axis=1).take(ends, axis=1), ((0, 0), (1, 0)))
        for x in (ordered, ordered * ~correct[order])
    )
    right = seen - wrong
    n_wrong, n_right = wrong[:, -1].astype(float), right[:, -1].astype(float)
    precision = (np.diff(wrong) * wrong[:, 1:] / np.maximum(seen[:, 1:], 1)).sum(axis=1, dtype=float)
    with np.errstate(invalid="ignore"):  # a resample can lack a class
        found = {"ap_wrong": precision / n_wrong}
    for percent in ABSTAIN:
        withheld = (n_right + n_wrong) * percent / 100  # resamples of whole questions differ in size
        lost = np.array([np.interp(*totals) for totals in zip(withheld, seen, right, strict=True)])
        found[f"accuracy_abstain_{percent}"] = (n_right - lost) / (n_right + n_wrong - withheld)
    percentages = {name: 100 * values for name, values in found.items()}
    return {"auc": aucs.resampled(scores, correct, counts)} | percentages


def calibration_error(p_correct: np.ndarray, correct: np.ndarray) -> float:
    """The mean distance between probability and accuracy, over bins of equal width weighted by their size."""
    bins = np.minimum(p_correct * _BINS, _BINS - 1).astype(int)
    return 100 * np.abs(np.bincount(bins, p_correct - correct)).sum() / len(correct)
