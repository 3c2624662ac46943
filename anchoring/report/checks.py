"""Checks that several studies' claims share. docs/studies.md states the same rules."""

import math
from functools import partial
from typing import Any

from anchoring.errors import NotApplicable
from anchoring.report.section import Check, Claim, Find
from anchoring.report.sentences import estimate
from anchoring.report.stats.intervals import MIN_GROUP
from anchoring.report.tables import groups

SMALLEST_GAP = 5
"""In points, the smallest gap between the pathways that would matter."""


def beyond(
    label: str,
    row: dict[str, Any],
    column: str,
    otherwise: str,
    bound: float = 0,
    sign: int = 1,
    size: float | None = None,
) -> Check:
    """Passes if the whole interval lies above `bound`, or below it for a negative `sign`.

    `size` is the value nearest to `bound` that would still matter. If the check does not pass and the whole
    interval falls short of `size`, it is contradicted. Without a `size` it never is.
    """
    if column not in row:
        return Check(f"{label}: none", None, "these tables lack the measure: plot the folder that has jobs/")
    near, far = (row[column + end] for end in ("_low", "_high")[::sign])
    evidence = f"{label}: {estimate(row, column) or 'none'}"
    if math.isnan(near):
        return Check(evidence, None, row.get("reason") or f"a group has fewer than {MIN_GROUP} examples")
    if sign * (near - bound) > 0:
        return Check(evidence, True, "")
    if size is not None and sign * (far - size) < 0:
        return Check(evidence, False, f"{otherwise}, and the interval excludes {size:g}", contradicted=True)
    return Check(evidence, False, otherwise)


def applicable(row: dict[str, Any]) -> dict[str, Any]:
    """The row itself. Raises `NotApplicable` if it gives a reason for having no value."""
    if row["reason"]:
        raise NotApplicable(row["reason"])
    return row


def gap_claim(text: str, table: str, measure: str, label: str, sign: int) -> Claim:
    """That Q − A has this sign: as stated overall, and after our control within the clean verdict too."""
    where = (table, measure, label, sign)
    return Claim(text, partial(gap_within_verdict, *where), as_stated=partial(gap_overall, *where))


def knowledge_claims(table: str) -> tuple[Claim, ...]:
    """The claims that a table with the rows of `groups.knowledge_gaps` decides."""
    return (
        gap_claim("Q-Anchored answers are more accurate", table, "accuracy", "Accuracy", 1),
        gap_claim("Q-Anchored subjects are more popular", table, "popularity", "Percentile", 1),
    )


def gap_overall(table: str, measure: str, label: str, sign: int, find: Find) -> list[Check]:
    row = applicable(find(table, measure=measure, clean_verdict=groups.ALL))
    if not math.isnan(row["gap"]):
        label += f" (Q {row['q']:z.1f}, A {row['a']:z.1f})"
    otherwise = "no gap is shown in the claimed direction"
    return [beyond(f"{label}, Q − A", row, "gap", otherwise, sign=sign, size=sign * SMALLEST_GAP)]


def gap_within_verdict(table: str, measure: str, label: str, sign: int, find: Find) -> list[Check]:
    overall = gap_overall(table, measure, label, sign, find)
    row = find(table, measure=measure, clean_verdict=groups.WITHIN)
    otherwise = "no gap is shown among examples with the same clean verdict"
    within = beyond("Within the clean verdict", row, "gap", otherwise, sign=sign, size=sign * SMALLEST_GAP)
    if within.passed is None:
        confounded = (
            "the clean verdict may confound the gap: too few examples share one and differ in pathway"
        )
        within = Check(within.evidence, None, confounded)
    return [*overall, within]
