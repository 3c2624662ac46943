"""Splitting examples by pathway, and laying the groups' estimates out by layer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from anchoring.report.stats import intervals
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
