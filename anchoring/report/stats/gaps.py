"""How far the two pathways differ in some measure: overall, and within the probe's clean verdict."""

from typing import Any

import numpy as np
import pandas as pd

from anchoring.report.stats import intervals
from anchoring.report.stats.estimates import combine, parts, unknown

ALL, RIGHT, WRONG, WITHIN = "all", "says right", "says wrong", "within"

CAPTION = (
    "Each reference pathway's value, and the gap Q-Anchored − A-Anchored: overall, among examples that "
    "the probe calls right or wrong on the clean input, and pooled within those two."
)


def gaps(measure: str, values: pd.Series, examples: pd.DataFrame) -> pd.DataFrame:
    """Boolean values become percentages. Examples without a value are not counted."""
    q, known = examples["flipped"].to_numpy(), values.notna().to_numpy()
    says_right = examples["p_clean"].to_numpy() > 0.5
    strata = {ALL: known, RIGHT: known & says_right, WRONG: known & ~says_right}
    rows = {name: _gap(values, where & q, where & ~q) for name, where in strata.items()}
    rows[WITHIN] = _pooled([rows[RIGHT], rows[WRONG]])
    return pd.DataFrame(
        [{"measure": measure, "clean_verdict": name} | row | {"reason": ""} for name, row in rows.items()]
    )


def absent(measure: str, reason: str) -> pd.DataFrame:
    """The one row of a measure that does not apply."""
    row = {"measure": measure, "clean_verdict": ALL, "n_q": 0, "n_a": 0}
    return pd.DataFrame([row | unknown("q") | unknown("a") | unknown("gap") | {"reason": reason}])


def _gap(values: pd.Series, q: np.ndarray, a: np.ndarray) -> dict[str, Any]:
    average: Any = intervals.percent if values.dtype == bool else intervals.mean
    row = {"n_q": q.sum(), "n_a": a.sum()} | average("q", values, q) | average("a", values, a)
    return row | combine("gap", [1, -1], [parts(row, "q"), parts(row, "a")])


def _pooled(strata: list[dict[str, Any]]) -> dict[str, Any]:
    """The strata that have a gap, with Mantel and Haenszel's weights."""
    rows = [row for row in strata if np.isfinite(row["gap"])]
    counts = {name: sum(row[name] for row in rows) for name in ("n_q", "n_a")}
    if not rows:
        return counts | unknown("q") | unknown("a") | unknown("gap")
    weights = np.array([row["n_q"] * row["n_a"] / (row["n_q"] + row["n_a"]) for row in rows])
    for name in ("q", "a", "gap"):
        counts |= combine(name, list(weights / weights.sum()), [parts(row, name) for row in rows])
    return counts
