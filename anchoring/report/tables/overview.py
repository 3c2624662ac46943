"""The tables about a job as a whole: its answers, their health, the rows it left out, and its probes' AUC."""

from typing import Any

import numpy as np
import pandas as pd

from anchoring.report.stats import aucs, intervals
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.health import measure_health

TABLES = ("jobs", "dropped", "health", "auc")


def tabulate(job: SavedJob) -> dict[str, pd.DataFrame]:
    """A job that stopped before its probes still has its answers counted."""
    row, by_layer = _answers(job), pd.DataFrame()
    row |= {"auc": np.nan, "auc_low": np.nan, "auc_high": np.nan, "best_layers": ""}
    if job.modes:
        scored, scores = job.scored(job.modes[0]), job.scores(mode=job.modes[0])
        row |= aucs.auc("auc", scored["p_clean"], scored["correct"])
        row["best_layers"] = " ".join(map(str, job.best_layers))
        by_layer = pd.DataFrame(aucs.auc("auc", scores.p_clean, scored["correct"]))
        by_layer = by_layer.rename_axis("layer").reset_index()
        by_layer["above_chance"] = by_layer["auc_low"] > 50
    health = measure_health(job.examples, job.facts)
    return {"jobs": pd.DataFrame([row]), "dropped": _dropped(job), "health": health, "auc": by_layer}


def _answers(job: SavedJob) -> dict[str, Any]:
    correct, kept = job.examples["correct"].astype(bool), job.examples["dropped"].isna()
    return {
        "depth": job.facts["depth"],
        "questions": len(correct),
        "right": int(correct.sum()),
        **intervals.percent("accuracy", correct),
        "kept_right": int((kept & correct).sum()),
        "kept_wrong": int((kept & ~correct).sum()),
        "span_fallbacks": sum((job.facts.get("span_fallbacks") or {}).values()),
    }


def _dropped(job: SavedJob) -> pd.DataFrame:
    rows = [
        ("source", reason, n, np.nan, np.nan)
        for reason, n in sorted(job.facts["source"]["left_out"].items())
        if n
    ]
    for reason, correct in job.examples["correct"].astype(bool).groupby(job.examples["dropped"]):
        rows.append(("answers", reason, len(correct), correct.sum(), (~correct).sum()))
    return pd.DataFrame(rows, columns=["stage", "reason", "n", "right", "wrong"])
