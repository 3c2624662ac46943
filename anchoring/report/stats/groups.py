"""Splitting examples by pathway, and laying the groups' estimates out by layer."""

from typing import Any

import numpy as np
import pandas as pd

from anchoring.report.tables.saved_job import A_ANCHORED, Q_ANCHORED


def pathways(flips: np.ndarray) -> dict[str, np.ndarray]:
    return {Q_ANCHORED: flips, A_ANCHORED: ~flips}


def by_layer(columns: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """A row for each layer and pathway, from each pathway's columns."""
    frames = [pd.DataFrame({"pathway": name} | own) for name, own in columns.items()]
    return pd.concat(frames).sort_index(kind="stable").rename_axis("layer").reset_index()
