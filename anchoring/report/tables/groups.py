"""Splitting examples by pathway: each group's estimates by layer, and the gap between the groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from anchoring.report.stats import intervals
from anchoring.report.stats.intervals import combine, parts, unknown
from anchoring.report.tables.saved_job import A_ANCHORED, Q_ANCHORED


def pathways(flips: np.ndarray) -> dict[str, np.ndarray]:
    return {Q_ANCHORED: flips, A_ANCHORED: ~flips}


def answers(correct: np.ndarray) -> dict[str, np.ndarray]:
    return {"all": np.ones_like(correct), "right": correct, "wrong": ~correct}


def by_layer(columns: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """A row for each layer and pathway, from each pathway's columns."""
    frames = [pd.DataFrame({"pathway": name} | own) for name, own in columns.items()]
    return pd.concat(frames).sort_index(kind="stable").rename_axis("layer").reset_index()


def mean_by_layer(rows: pd.DataFrame, values: Mapping[str, ArrayLike]) -> pd.DataFrame:
    """See `anchoring.report.section.mean_by_layer`."""
    if pd.MultiIndex.from_arrays([rows.index, rows["layer"]]).has_duplicates:
        raise ValueError("mean_by_layer needs one row for each example and layer, but some have several")
    arrays = {name: np.asarray(own) for name, own in values.items()}
    for name, own in values.items():
        reordered = isinstance(own, pd.Series) and not own.index.equals(rows.index)
        if reordered or arrays[name].shape != (len(rows),) or not np.isfinite(arrays[name]).all():
            raise ValueError(f"mean_by_layer needs one finite {name} for each row, in the rows' order")
    table, masks = [], pathways((rows["pathway"] == Q_ANCHORED).to_numpy())
    for layer in np.unique(rows["layer"]):
        for pathway, members in masks.items():
            group = members & (rows["layer"].to_numpy() == layer)
            row = {"layer": layer, "pathway": pathway, "n": group.sum()}
            for name, array in arrays.items():
                row |= (intervals.percent if array.dtype == bool else intervals.mean)(name, array[group])
            table.append(row)
    return pd.DataFrame(table)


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


def knowledge_gaps(rows: pd.DataFrame) -> list[pd.DataFrame]:
    accuracy = gaps("accuracy", rows["correct"], rows)
    if rows["popularity"].isna().all():
        return [accuracy, absent("popularity", "the data set has no popularity")]
    return [accuracy, gaps("popularity", popularity_percentile(rows), rows)]


def popularity_percentile(rows: pd.DataFrame) -> pd.Series:
    """Popularity as a percentile. Raw counts span orders of magnitude, so a few would dominate a mean."""
    popularity = rows["popularity"].astype(float)
    return 100 * (popularity.rank() - 0.5) / popularity.count()
