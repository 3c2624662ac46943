"""AUCs that compare: one score with another, and examples with those of their own group. From 0 to 100."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from anchoring.report.stats.estimates import Estimate, estimate, unknown
from anchoring.report.stats.intervals import MIN_GROUP, Z


def gain(name: str, scores: ArrayLike, baseline: ArrayLike, positive: ArrayLike) -> Estimate:
    """The AUC of `scores` less that of `baseline` on the same examples, with DeLong's paired interval."""
    labels = np.asarray(positive, bool)
    if min(labels.sum(), (~labels).sum()) < MIN_GROUP:
        return unknown(name)
    (won, pairs), (won_before, _) = (_pairs(x, labels, np.zeros(len(labels))) for x in (scores, baseline))
    change = 100 * (won - won_before) / pairs
    half = Z * np.sqrt(sum(change[side].var(ddof=1) / side.sum() for side in (labels, ~labels)))
    centre = change[labels].mean()
    return estimate(name, centre, centre - half, centre + half)


def within(name: str, scores: ArrayLike, positive: ArrayLike, groups: ArrayLike) -> Estimate:
    """The AUC over only those pairs that share a group. The interval sums each example's influence."""
    labels = np.asarray(positive, bool)
    won, pairs = _pairs(scores, labels, np.asarray(groups))
    if min((pairs[side] > 0).sum() for side in (labels, ~labels)) < MIN_GROUP:
        return unknown(name)
    centre = won.sum() / pairs.sum()
    half = Z * np.sqrt(((won - centre * pairs) ** 2).sum()) / pairs[labels].sum()
    return estimate(name, *(100 * np.clip([centre, centre - half, centre + half], 0, 1)))


def _pairs(scores: ArrayLike, labels: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each example: its pairs with the other class that are in order (a tie is half), and all of them."""
    values = pd.Series(np.asarray(scores, float))
    group, side = values.groupby(groups), values.groupby([groups, labels])
    below, pairs = group.rank() - side.rank(), group.transform("size") - side.transform("size")
    return np.where(labels, below, pairs - below), pairs.to_numpy()
