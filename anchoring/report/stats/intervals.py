"""Estimates with analytic 95% intervals, so the same files always give the same numbers.

Each function reduces axis 0 (the examples) of a vector or an [example, layer] matrix, and returns the
columns `name`, `name_low` and `name_high`. They are NaN where there are too few examples.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

MIN_GROUP = 10
"""The fewest examples from which anything is estimated."""

Z = float(special.ndtri(0.975))


def mean(name: str, values: ArrayLike, where: ArrayLike = True) -> dict[str, Any]:
    """The mean of `values` among the examples in `where`, with Student's t interval."""
    x, mask = np.broadcast_arrays(np.asarray(values, float), np.asarray(where, bool))
    n = _enough(mask.sum(0))
    centre = x.sum(0, where=mask) / n
    variance = ((x - centre) ** 2).sum(0, where=mask) / (n - 1)
    half = special.stdtrit(n - 1, 0.975) * np.sqrt(variance / n)
    return _columns(name, centre, centre - half, centre + half)


def percent(name: str, hits: ArrayLike, where: ArrayLike = True) -> dict[str, Any]:
    """The percentage of hits among the examples in `where`, with Wilson's interval."""
    x, mask = np.broadcast_arrays(np.asarray(hits, bool), np.asarray(where, bool))
    n = _enough(mask.sum(0))
    rate = (x & mask).sum(0) / n
    centre = (rate + Z**2 / (2 * n)) / (1 + Z**2 / n)
    half = Z * np.sqrt(rate * (1 - rate) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    return _columns(name, 100 * rate, 100 * (centre - half), 100 * (centre + half))


def auc(name: str, scores: ArrayLike, positive: ArrayLike) -> dict[str, Any]:
    """The AUC from 0 to 100, with DeLong's interval. Each class needs `MIN_GROUP` examples."""
    x, labels = np.asarray(scores, float), np.asarray(positive, bool)
    if min(labels.sum(), (~labels).sum()) < MIN_GROUP:
        return _columns(name, *np.full((3, *x.shape[1:]), np.nan))
    high, low = _share_below(x[labels], x[~labels]), _share_below(x[~labels], x[labels])
    centre = high.mean(0)
    half = Z * np.sqrt(high.var(0, ddof=1) / len(high) + low.var(0, ddof=1) / len(low))
    return _columns(name, 100 * centre, *(100 * np.clip([centre - half, centre + half], 0, 1)))


def _share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each score, the share of `others` below it; a tie counts half."""
    if scores.ndim > 1:
        return np.stack([_share_below(a, b) for a, b in zip(scores.T, others.T, strict=True)], axis=1)
    ordered = np.sort(others)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / (2 * len(others))


def _enough(n: np.ndarray) -> np.ndarray:
    return np.where(n >= MIN_GROUP, n, np.nan)


def _columns(name: str, centre: Any, low: Any, high: Any) -> dict[str, Any]:
    return {name: centre, f"{name}_low": low, f"{name}_high": high}
