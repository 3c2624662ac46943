"""The area under the ROC curve, from 0 to 100, in the forms that the report needs.

An AUC is the share of (positive, negative) pairs in which the positive has the higher score, with a tie as
half a pair. Every function here counts those pairs with `_count_below`.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from anchoring.report.stats.intervals import ENDS, Estimate, Z, estimate, fewest, unknown


def auc(name: str, scores: ArrayLike, positive: ArrayLike) -> Estimate:
    """The AUC with DeLong's interval; for an [example, layer] matrix of scores, one for each layer."""
    values, labels = np.asarray(scores, float), np.asarray(positive, bool)
    if values.ndim > 1:
        layers = [auc(name, column, labels) for column in values.T]
        return estimate(name, *(np.array([layer[name + end] for layer in layers]) for end in ENDS))
    if _too_few(labels):
        return unknown(name)
    in_order, pairs = _pairs(values, labels)
    centre, half = _delong(in_order / pairs, labels)
    return estimate(name, *(100 * np.clip([centre, centre - half, centre + half], 0, 1)))


def gain(name: str, scores: ArrayLike, baseline: ArrayLike, positive: ArrayLike) -> Estimate:
    """The AUC of `scores` less that of `baseline` on the same examples, with DeLong's paired interval."""
    labels = np.asarray(positive, bool)
    if _too_few(labels):
        return unknown(name)
    (in_order, pairs), (before, _) = (_pairs(np.asarray(x, float), labels) for x in (scores, baseline))
    centre, half = _delong(100 * (in_order - before) / pairs, labels)
    return estimate(name, centre, centre - half, centre + half)


def within(name: str, scores: ArrayLike, positive: ArrayLike, groups: ArrayLike) -> Estimate:
    """The AUC over only those pairs that share a group. The interval sums each example's influence."""
    values, labels = np.asarray(scores, float), np.asarray(positive, bool)
    in_order, pairs = np.zeros(len(labels)), np.zeros(len(labels))
    for members in pd.Series(values).groupby(np.asarray(groups)).indices.values():
        in_order[members], pairs[members] = _pairs(values[members], labels[members])
    if _too_few(labels[pairs > 0]):
        return unknown(name)
    centre = in_order.sum() / pairs.sum()
    half = Z * np.sqrt(((in_order - centre * pairs) ** 2).sum()) / pairs[labels].sum()
    return estimate(name, *(100 * np.clip([centre, centre - half, centre + half], 0, 1)))


def resampled(scores: np.ndarray, positive: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The AUC of each bootstrap resample, or NaN for one that lacks a class.

    `counts` [resample, example] says how often each example is drawn.
    """
    positives, negatives = counts.compress(positive, axis=1), counts.compress(~positive, axis=1)
    below = _count_below(scores[~positive], scores[positive], positives)
    out_of_order = (negatives * below).sum(axis=1, dtype=float)
    with np.errstate(invalid="ignore"):
        return 100 * (1 - out_of_order / (negatives.sum(1, dtype=float) * positives.sum(1, dtype=float)))


def _count_below(scores: np.ndarray, others: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """For each score, how many of `others` are lower; an equal one counts half.

    With `counts` [resample, other], each other counts that often, and the result is [resample, score].
    """
    order = np.argsort(others)
    lower, lower_or_equal = others[order].searchsorted(scores), others[order].searchsorted(scores, "right")
    if counts is None:
        return (lower + lower_or_equal) / 2
    running = np.pad(counts.take(order, axis=1).cumsum(axis=1), ((0, 0), (1, 0)))
    return (running.take(lower, axis=1) + running.take(lower_or_equal, axis=1)) / 2


def _pairs(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each example: how many of its pairs with the other class are in order, and how many it has."""
    positives, negatives = scores[labels], scores[~labels]
    in_order = np.empty(len(scores))
    in_order[labels] = _count_below(positives, negatives)
    in_order[~labels] = len(positives) - _count_below(negatives, positives)
    return in_order, np.where(labels, len(negatives), len(positives))


def _delong(shares: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """From each example's share of pairs in order to the AUC and half the width of its interval."""
    variance = sum(shares[side].var(ddof=1) / side.sum() for side in (labels, ~labels))
    return shares[labels].mean(), Z * np.sqrt(variance)


def _too_few(labels: np.ndarray) -> bool:
    return min(labels.sum(), (~labels).sum()) < fewest()
