"""The audit's measures, from saved rows."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import pandas as pd

from anchoring.errors import NotApplicable
from anchoring.report.stats import aucs, intervals
from anchoring.report.stats.change import flipped
from anchoring.report.stats.intervals import FIXED, INTERVALS, Estimate, combine, estimate, parts, unknown
from anchoring.report.tables import saved_job
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result
from anchoring.studies.awareness.report import predictors
from anchoring.studies.rounding import report as rounding

LABELS = {
    "flips_exact": "Flips, exact cut (%)",
    "flips_random": "Flips, random cut (%)",
    "flips_excess": "Flips, exact − random",
    "flips_exact_equal": "Flips, exact cut, equal cuts only (%)",
    "flips_random_equal": "Flips, random cut, equal cuts only (%)",
    "flips_excess_equal": "Flips, exact − random, equal cuts only",
    "delta_p_gap": "ΔP, Q-Anchored − A-Anchored",
    "random_less_half_exact": "ΔP of the Q-Anchored, random − half of exact",
    "pathway_auc_activations": "Pathway AUC from the activations",
    "pathway_auc_p_clean": "Pathway AUC from the clean probability",
    "pathway_auc_p_clean_fitted": "Pathway AUC from the clean probability, fitted",
    "pathway_auc_gain": "Pathway AUC beyond the clean probability's",
    "auc_clean": "AUC, clean",
    "auc_cut": "AUC under the cut",
    "auc_refit": "AUC under the cut, refitted",
    "auc_lost": "AUC lost after refitting",
    "auc_text": "AUC from the response's text alone",
    "auc_group": "AUC from the group alone",
    "auc_within_groups": "AUC within groups",
    "seed_changes": "Pathways that one other probe seed changes (%)",
    "seed_changes_q": "Q-Anchored that change with the seed (%)",
    "seed_changes_a": "A-Anchored that change with the seed (%)",
    "flips_rounding": "Flips from other batches alone (%)",
    **rounding.LABELS,
}

Measures = Iterator[dict[str, Any]]

_VALUE = "value"


def tabulate(job: SavedJob, study: Result, rows: pd.DataFrame, control: pd.DataFrame) -> pd.DataFrame:
    seeds = saved_job.read(job, study, "p_clean", "p_cut", part="seeds")
    points = {
        1: chain(_flips(rows, control), _as_stated(rows, control)),
        2: _prediction(job, study, rows),
        4: _information(rows, seeds, limited=saved_job.left_out(study) > 0),
        5: _shortcuts(rows),
        6: (row | {INTERVALS: FIXED} for row in chain(_stability(rows, seeds), _against_float32(job, study))),
    }
    return pd.DataFrame([{"point": point} | row for point, found in points.items() for row in found])


def _flips(rows: pd.DataFrame, control: pd.DataFrame) -> Measures:
    exact, random = rows["flipped"], control["flipped"]
    for suffix, where in (("", exact.notna()), ("_equal", control["n_cut"] == control["n_exact"])):
        yield _row(f"flips_exact{suffix}", where.sum(), intervals.percent(_VALUE, exact, where))
        yield _row(f"flips_random{suffix}", where.sum(), intervals.percent(_VALUE, random, where))
        excess = intervals.mean(_VALUE, 100.0 * exact - 100.0 * random, where)
        yield _row(f"flips_excess{suffix}", where.sum(), excess)


def _as_stated(rows: pd.DataFrame, control: pd.DataFrame) -> Measures:
    """The paper's own comparisons, in the groups that the exact cut makes."""
    q = rows["flipped"]
    means = [parts(intervals.mean(_VALUE, rows["delta_p"], group), _VALUE) for group in (q, ~q)]
    yield _row("delta_p_gap", len(rows), combine(_VALUE, [1, -1], means))
    beyond_half = intervals.mean(_VALUE, control["delta_p"] - rows["delta_p"] / 2, q)
    yield _row("random_less_half_exact", q.sum(), beyond_half)


def _prediction(job: SavedJob, study: Result, rows: pd.DataFrame) -> Measures:
    """How well the pathway is predicted. All AUCs use the awareness study's examples, if it ran."""
    try:
        rows = saved_job.sibling(
            job, study, "awareness", lambda own: saved_job.read(job, own, "p_q_anchored")
        )
    except NotApplicable as reason:
        yield from (_absent(f"pathway_{name}", str(reason)) for name in ("auc_activations", "auc_gain"))
    for found in predictors(rows):
        yield _row(f"pathway_auc_{found['predictor']}", len(rows), estimate(_VALUE, *parts(found, "auc")))
        if found["predictor"] == "activations":
            yield _row("pathway_auc_gain", len(rows), estimate(_VALUE, *parts(found, "gain")))


def _information(rows: pd.DataFrame, seeds: pd.DataFrame, *, limited: bool) -> Measures:
    for name in ("clean", "cut", "refit"):
        yield _auc(f"auc_{name}", rows, f"p_{name}")
    # With `audit.limit`, the job's probe was trained on more examples than the refitted one. A further
    # seed's probe was trained on as many, so it is the fair baseline.
    clean = seeds[seeds["seed"] == seeds["seed"].min()].loc[rows.index] if limited else rows
    yield _row("auc_lost", len(rows), aucs.gain(_VALUE, clean["p_clean"], rows["p_refit"], rows["correct"]))


def _shortcuts(rows: pd.DataFrame) -> Measures:
    yield _auc("auc_text", rows, "p_text")
    if rows["p_group"].isna().any():
        yield from (
            _absent(name, "the data set has no groups") for name in ("auc_group", "auc_within_groups")
        )
        return
    yield _auc("auc_group", rows, "p_group")
    groups = pd.factorize(rows["group"])[0]
    mixed = rows["correct"].groupby(groups).transform("nunique") == 2
    yield _row(
        "auc_within_groups", mixed.sum(), aucs.within(_VALUE, rows["p_clean"], rows["correct"], groups)
    )


def _stability(rows: pd.DataFrame, seeds: pd.DataFrame) -> Measures:
    differs = flipped(seeds["p_clean"], seeds["p_cut"]) != seeds["flipped"]
    changes, q = 100 * differs.groupby(level=0).mean().loc[rows.index], rows["flipped"]
    for suffix, where in (("", q.notna()), ("_q", q), ("_a", ~q)):
        yield _row(f"seed_changes{suffix}", where.sum(), intervals.mean(_VALUE, changes, where))
    if rows["p_rebatched"].isna().any():
        yield _absent("flips_rounding", "the model ran in float32")
    else:
        rebatched = flipped(rows["p_clean"], rows["p_rebatched"])
        yield _row("flips_rounding", len(rows), intervals.percent(_VALUE, rebatched))


def _against_float32(job: SavedJob, study: Result) -> Measures:
    try:
        yield from (row | {"reason": ""} for row in _rounding(job, study).to_dict("records"))
    except NotApplicable as reason:
        yield from (_absent(name, str(reason)) for name in rounding.LABELS)


def _rounding(job: SavedJob, study: Result) -> pd.DataFrame:
    """The rows of the job's `rounding` study, unless the audit was saved with that comparison in it."""
    if "float32" in study.note["parts"]:
        return rounding.measures(job, study, part="float32")
    if reason := study.note["details"].get("no_float32"):
        raise NotApplicable(reason)
    if job.facts["dtype"] == "float32":
        raise NotApplicable("the model ran in float32")
    return saved_job.sibling(job, study, "rounding", partial(rounding.measures, job))


def _auc(measure: str, rows: pd.DataFrame, column: str) -> dict[str, Any]:
    return _row(measure, len(rows), aucs.auc(_VALUE, rows[column], rows["correct"]))


def _row(measure: str, n: int, value: Estimate, reason: str = "") -> dict[str, Any]:
    return {"measure": measure, "n": n} | value | {"reason": reason}


def _absent(measure: str, reason: str) -> dict[str, Any]:
    return _row(measure, 0, unknown(_VALUE), reason)
