"""The tables about a job as a whole: its answers, their health, the rows it left out, and its probes' AUC."""

from typing import Any

import numpy as np
import pandas as pd

from anchoring.report.stats import aucs, intervals
from anchoring.report.stats.intervals import INTERVALS, PERCENT, within
from anchoring.report.tables.refits import with_intervals
from anchoring.report.tables.saved_job import SavedJob, mode_of
from anchoring.store.health import measure_health
from anchoring.store.jobs import Result

TABLES = ("jobs", "dropped", "health", "auc")


def tabulate(job: SavedJob) -> dict[str, pd.DataFrame]:
    """A job that stopped before its probes still has its answers counted."""
    row, by_layer = _answers(job), pd.DataFrame()
    row |= {"auc": np.nan, "auc_low": np.nan, "auc_high": np.nan, "best_layers": "", INTERVALS: ""}
    if job.modes:
        reference = job.cut(mode=job.modes[0])
        assert reference is not None
        found = with_intervals(_aucs, job, reference, _aucs(job, reference))
        best, by_layer = (within(found[name], {"auc": PERCENT}) for name in ("best", "by_layer"))
        row |= best.to_dict("records")[0] | {"best_layers": " ".join(map(str, job.best_layers))}
        by_layer["above_chance"] = by_layer["auc_low"] > 50
    health = measure_health(job.examples, job.facts)
    return {"jobs": pd.DataFrame([row]), "dropped": _dropped(job), "health": health, "auc": by_layer}


def _aucs(job: SavedJob, reference: Result) -> dict[str, pd.DataFrame]:
    """From logits, since a confident probe's probabilities round to 1."""
    scored, scores = job.scored(mode_of(reference)), job.scores(mode=mode_of(reference))
    by_layer = pd.DataFrame(aucs.auc("auc", scores.logit_clean, scored["correct"]))
    return {
        "best": pd.DataFrame([aucs.auc("auc", scored["logit_clean"], scored["correct"])]),
        "by_layer": by_layer.rename_axis("layer").reset_index(),
    }


def has_supplied_responses(settings: dict[str, Any]) -> bool:
    """Whether the user supplied a job's responses, so that their accuracy is not the probed model's."""
    return bool(settings.get("dataset.columns.response"))


def _answers(job: SavedJob) -> dict[str, Any]:
    correct, kept = job.examples["correct"].astype(bool), job.examples["dropped"].isna()
    return {
        "depth": job.facts["depth"],
        "responses": "supplied" if has_supplied_responses(job.facts["settings"]) else "generated",
        "questions": len(correct),
        "right": int(correct.sum()),
        **intervals.percent_of_questions("accuracy", correct, job.examples["question"]),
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
