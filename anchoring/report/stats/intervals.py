"""Estimates with analytic 95% intervals, as the table columns `name`, `name_low` and `name_high`.

Each function reduces axis 0 (the examples) of a vector or an [example, layer] matrix, and returns the
columns `name`, `name_low` and `name_high`. They are NaN where there are too few examples.
"""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

Estimate = dict[str, Any]

ENDS = ("", "_low", "_high")

INTERVALS, REFITTED, FIXED = "intervals", "refitted", "probes fixed"
"""The column of every table that says whether a row's intervals include the probes' fit, and its values."""


def estimates_in(table: pd.DataFrame) -> list[str]:
    """The columns that have an interval."""
    return [column for column in table if f"{column}_low" in table and f"{column}_high" in table]


PERCENT = (0, 100)


def within(table: pd.DataFrame, ranges: Mapping[str, tuple[float, float]]) -> pd.DataFrame:
    """`table`, with these estimates' intervals cut off at the least and the most that they can be."""
    ends = {name + end: ranges[name] for name in estimates_in(table) if name in ranges for end in ENDS[1:]}
    return table.assign(**{column: table[column].clip(*limits) for column, limits in ends.items()})


def estimate(name: str, *values: Any) -> Estimate:
    """From the centre, the low end and the high end."""
    return {name + end: value for end, value in zip(ENDS, values, strict=True)}


def unknown(name: str) -> Estimate:
    return estimate(name, np.nan, np.nan, np.nan)


def parts(row: Mapping[str, Any], name: str) -> list[Any]:
    """The centre, the low end and the high end."""
    return [row[name + end] for end in ENDS]


def combine(name: str, weights: Sequence[float], terms: Sequence[Sequence[float]]) -> Estimate:
    """A weighted sum of independent estimates, with an interval recovered from theirs (MOVER).

    For the difference of two Wilson intervals this is Newcombe's interval.
    """
    scaled = np.asarray(weights)[:, None] * np.asarray(terms, float)
    below, above = scaled[:, 0] - scaled.min(axis=1), scaled.max(axis=1) - scaled[:, 0]
    centre = scaled[:, 0].sum()
    return estimate(name, centre, centre - np.linalg.norm(below), centre + np.linalg.norm(above))


MIN_GROUP = 10
"""The fewest examples from which anything is estimated."""

Z = float(special.ndtri(0.975))

POINTS_ONLY = ContextVar("POINTS_ONLY", default=False)
"""Set while a half-sample is tabulated. Only its point estimates are used, so nothing is resampled, and a
group may be smaller than `MIN_GROUP`."""


def fewest() -> int:
    """The fewest examples from which anything is estimated now."""
    return 2 if POINTS_ONLY.get() else MIN_GROUP


def mean(name: str, values: ArrayLike, where: ArrayLike = True) -> Estimate:
    """The mean of `values` among the examples in `where`, with Student's t interval."""
    x, mask = np.broadcast_arrays(np.asarray(values, float), np.asarray(where, bool))
    n = _enough(mask.sum(0))
    centre = x.sum(0, where=mask) / n
    variance = ((x - centre) ** 2).sum(0, where=mask) / (n - 1)
    half = special.stdtrit(n - 1, 0.975) * np.sqrt(variance / n)
    return estimate(name, centre, centre - half, centre + half)


def percent(name: str, hits: ArrayLike, where: ArrayLike = True) -> Estimate:
    """The percentage of hits among the examples in `where`, with Wilson's interval."""
    x, mask = np.broadcast_arrays(np.asarray(hits, bool), np.asarray(where, bool))
    n = _enough(mask.sum(0))
    return wilson(name, (x & mask).sum(0) / n, n)


def percent_of_questions(name: str, hits: pd.Series, questions: pd.Series) -> Estimate:
    """As `percent`, but responses to one question count only as far as they differ."""
    if len(hits) < fewest():
        return unknown(name)
    errors = hits - hits.mean()
    apart, together = (errors**2).sum(), (errors.groupby(questions).sum() ** 2).sum()
    effective = len(hits) / max(1, together / apart) if apart else questions.nunique()
    return wilson(name, hits.mean(), effective)


def wilson(name: str, rate: Any, n: Any) -> Estimate:
    """Wilson's interval, in percent, for a rate between 0 and 1 among `n` examples."""
    centre = (rate + Z**2 / (2 * n)) / (1 + Z**2 / n)
    half = Z * np.sqrt(rate * (1 - rate) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    return estimate(name, 100 * rate, 100 * (centre - half), 100 * (centre + half))


def rank_correlation(name: str, first: ArrayLike, second: ArrayLike) -> Estimate:
    """Spearman's correlation of two vectors, with Bonett and Wright's interval. NaN if one is constant."""
    pairs = pd.DataFrame({"first": np.asarray(first, float), "second": np.asarray(second, float)})
    rho = pairs.corr("spearman", min_periods=MIN_GROUP).iloc[0, 1]
    half = Z * np.sqrt((1 + rho**2 / 2) / (_enough(np.array(len(pairs))) - 3))
    with np.errstate(divide="ignore"):  # a perfect correlation
        return estimate(name, rho, *np.tanh(np.arctanh(np.clip(rho, -1, 1)) + np.array([-half, half])))


def _enough(n: np.ndarray) -> np.ndarray:
    return np.where(n >= fewest(), n, np.nan)
