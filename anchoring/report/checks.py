"""Checks that several studies' claims share. docs/studies.md states the same rules."""

import math
from typing import Any

from anchoring.errors import NotApplicable
from anchoring.report.section import Check, Find
from anchoring.report.sentences import estimate
from anchoring.report.stats.intervals import MIN_GROUP
from anchoring.report.tables import groups

AUC_MARGIN = 1.0
"""The AUC points that a difference must exceed. Two fits of the same signal can differ by a little, and an
interval over examples does not cover that."""


def beyond(
    label: str, row: dict[str, Any], column: str, otherwise: str, bound: float = 0, sign: int = 1
) -> Check:
    """Passes if the whole interval lies above `bound`, or below it for a negative `sign`."""
    near = row[f"{column}_low" if sign > 0 else f"{column}_high"]
    evidence = f"{label}: {estimate(row, column) or 'none'}"
    if math.isnan(near):
        return Check(evidence, None, row.get("reason") or f"a group has fewer than {MIN_GROUP} examples")
    return Check(evidence, bool(sign * (near - bound) > 0), otherwise)


def applicable(row: dict[str, Any]) -> dict[str, Any]:
    """The row itself. Raises `NotApplicable` if it gives a reason for having no value."""
    if row["reason"]:
        raise NotApplicable(row["reason"])
    return row


def beats_confidence(row: dict[str, Any], column: str) -> Check:
    """Passes if the activations predict the pathway better than the clean probability alone does."""
    restated = "the clean probability alone predicts the pathway about as well as the activations"
    return beyond("Pathway AUC beyond the clean probability's", row, column, restated, AUC_MARGIN)


def pathway_gap(table: str, measure: str, label: str, sign: int, find: Find) -> list[Check]:
    """Checks that Q − A has this sign: overall, and among examples with the same clean verdict."""
    overall = applicable(find(table, measure=measure, clean_verdict=groups.ALL))
    within = find(table, measure=measure, clean_verdict=groups.WITHIN)
    if not math.isnan(overall["gap"]):
        label += f" (Q {overall['q']:z.1f}, A {overall['a']:z.1f})"
    first = beyond(f"{label}, Q − A", overall, "gap", "no gap is shown in the claimed direction", sign=sign)
    vanishes = "the gap is there, but not among examples with the same clean verdict"
    second = beyond("Within the clean verdict", within, "gap", vanishes, sign=sign)
    # An interval that holds both no gap and the whole gap decides nothing.
    if second.passed is None or (
        not second.passed and within["gap_low"] <= overall["gap"] <= within["gap_high"]
    ):
        tangled = "the gap may be the clean verdict's: too few examples share a verdict and differ in pathway"
        second = Check(second.evidence, None, tangled)
    return [first, second]
