"""Intervals from resampling examples, for estimates that have no formula for theirs."""

import numpy as np
import pandas as pd

from anchoring.report.stats.intervals import POINTS_ONLY, Estimate, estimate, fewest
from anchoring.report.stats.ranking import resample


def draws(questions: pd.Series) -> np.ndarray:
    """[1 + resample, example]: how often each example is drawn. The first row is the sample itself.

    `questions` holds each example's question. The responses to one question are drawn together.
    """
    if POINTS_ONLY.get():
        return np.ones((1, len(questions)))
    codes, distinct = pd.factorize(questions)
    return resample(len(distinct))[:, codes].astype(float)


def means(counts: np.ndarray, values: np.ndarray, where: np.ndarray | None = None) -> np.ndarray:
    """Each resample's mean of `values` [example, column] among the examples in `where`."""
    if where is not None:
        counts, values = counts[:, where], values[where]
    with np.errstate(invalid="ignore"):  # a resample can lack the group
        found = counts @ values / counts.sum(axis=1, keepdims=True)
    return found if len(values) >= fewest() else np.full_like(found, np.nan)


def interval(name: str, resampled: np.ndarray, where: np.ndarray | bool = True) -> Estimate:
    """The sample's value and the 95% percentile interval of each column; NaN outside `where`."""
    usable = resampled[1:][np.isfinite(resampled[1:]).any(axis=1)]
    low, high = np.percentile(usable, [2.5, 97.5], axis=0) if len(usable) else [np.nan * resampled[0]] * 2
    return estimate(name, *(np.where(where, end, np.nan) for end in (resampled[0], low, high)))


def share(name: str, part: np.ndarray, whole: np.ndarray, where: np.ndarray | bool) -> Estimate:
    """`part` as a percentage of `whole`, from the resamples of both."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return interval(name, 100 * part / whole, where)
