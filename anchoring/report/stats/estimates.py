"""An estimate with its interval, held as the three table columns `name`, `name_low` and `name_high`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Estimate = dict[str, Any]

ENDS = ("", "_low", "_high")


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
