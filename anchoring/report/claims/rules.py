"""The paper's claims, and the checks that each must pass. docs/studies.md states the same rules."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from anchoring.errors import NotApplicable
from anchoring.report.stats import gaps
from anchoring.report.stats.intervals import MIN_GROUP
from anchoring.report.summary import estimate
from anchoring.report.tables.saved_job import Q_ANCHORED

ALPHA = 0.05
AUC_MARGIN = 1.0
"""Two fits of the same signal can differ by a little, which an interval over examples does not cover."""

Find = Callable[..., dict[str, Any]]
"""From a table's name and some columns' values to that row of the result in hand."""


@dataclass(frozen=True)
class Check:
    evidence: str
    passed: bool | None
    """None when there are too few examples."""
    otherwise: str
    """Why it did not pass."""


@dataclass(frozen=True)
class Claim:
    text: str
    study: str
    checks: Callable[[Find], list[Check]]
    """May raise `NotApplicable`."""


def _beyond(
    label: str, row: dict[str, Any], column: str, otherwise: str, bound: float = 0, sign: int = 1
) -> Check:
    """Passes if the whole interval lies above `bound`, or below it for a negative `sign`."""
    near = row[f"{column}_low" if sign > 0 else f"{column}_high"]
    evidence = f"{label}: {estimate(row, column) or 'none'}"
    if math.isnan(near):
        return Check(evidence, None, row.get("reason") or f"a group has fewer than {MIN_GROUP} examples")
    return Check(evidence, bool(sign * (near - bound) > 0), otherwise)


def _applies(row: dict[str, Any]) -> dict[str, Any]:
    if row["reason"]:
        raise NotApplicable(row["reason"])
    return row


def _exact_tokens(find: Find) -> list[Check]:
    row = find("audit", measure="flips_excess_equal")
    return [
        _beyond("Flips, exact − random cut", row, "value", "the exact cut flips no more than a random one")
    ]


def _two_pathways(find: Find) -> list[Check]:
    lost, gain = (find("audit", measure=name) for name in ("auc_lost", "pathway_auc_gain"))
    shifted = "a refitted probe recovers the signal, so the cut may only shift it"
    return [
        _beyond("AUC lost after refitting", lost, "value", shifted, AUC_MARGIN),
        _beats_confidence(gain, "value"),
    ]


def _beats_confidence(row: dict[str, Any], column: str) -> Check:
    restated = "the clean probability alone predicts the pathway about as well as the activations"
    return _beyond("Pathway AUC beyond the clean probability's", row, column, restated, AUC_MARGIN)


def _two_modes(find: Find) -> list[Check]:
    checks = []
    for quantity, label, otherwise in (
        ("to_answer", "Dip test", "one mode is not ruled out"),
        (
            "to_answer_per_error",
            "Per unit of the probe's error",
            "the modes may come from the probe's confidence",
        ),
    ):
        row = find("saliency", quantity=quantity, scale="log10")
        if row["reason"]:
            checks.append(Check(f"{label}: too few", None, row["reason"]))
        else:
            shown = "p < 0.001" if row["dip_p"] < 0.001 else f"p = {row['dip_p']:.3f}"
            checks.append(Check(f"{label}: {shown}", bool(row["dip_p"] < ALPHA), otherwise))
    return checks


def _gap(table: str, measure: str, label: str, sign: int, find: Find) -> list[Check]:
    overall = _applies(find(table, measure=measure, clean_verdict=gaps.ALL))
    within = find(table, measure=measure, clean_verdict=gaps.WITHIN)
    if not math.isnan(overall["gap"]):
        label += f" (Q {overall['q']:z.1f}, A {overall['a']:z.1f})"
    first = _beyond(f"{label}, Q − A", overall, "gap", "no gap is shown in the claimed direction", sign=sign)
    vanishes = "the gap is there, but not among examples with the same clean verdict"
    second = _beyond("Within the clean verdict", within, "gap", vanishes, sign=sign)
    # An interval that holds both no gap and the whole gap decides nothing.
    if second.passed is None or (
        not second.passed and within["gap_low"] <= overall["gap"] <= within["gap_high"]
    ):
        tangled = "the gap may be the clean verdict's: too few examples share a verdict and differ in pathway"
        second = Check(second.evidence, None, tangled)
    return [first, second]


def _patching(find: Find) -> list[Check]:
    row, otherwise = find("patching", patch="exact", pathway=Q_ANCHORED), "the control flips as many"
    control = _beyond("Q, exact − control", row, "exact_less_control", otherwise)
    return [*_gap("patching_gaps", "patching", "Flips", 1, find), control]


def _awareness(find: Find) -> list[Check]:
    row = find("awareness", predictor="activations")
    return [_beyond("Pathway AUC", row, "auc", "no better than chance", 50), _beats_confidence(row, "gain")]


def _detector(name: str, find: Find) -> list[Check]:
    row = _applies(find("detectors", detector=name))
    return [_beyond("AUC gain over probe", row, "gain", "no gain is shown")]


CLAIMS = (
    Claim("Verdicts rest on the exact question tokens", "audit", _exact_tokens),
    Claim("There are two pathways, not one shifted signal", "audit", _two_pathways),
    Claim("Saliency has two modes", "saliency", _two_modes),
    Claim("Patching flips Q-Anchored verdicts more", "patching", _patching),
    Claim(
        "Removing the question moves Q-Anchored more",
        "answer_only",
        partial(_gap, "answer_only_gaps", "delta_p", "ΔP", -1),
    ),
    Claim(
        "Q-Anchored answers are more accurate",
        "boundary",
        partial(_gap, "boundary_gaps", "accuracy", "Accuracy", 1),
    ),
    Claim(
        "Q-Anchored subjects are more popular",
        "boundary",
        partial(_gap, "boundary_gaps", "popularity", "Percentile", 1),
    ),
    Claim(
        "The model abstains less on Q-Anchored",
        "boundary",
        partial(_gap, "boundary_gaps", "abstained", "Abstentions", -1),
    ),
    Claim("Activations tell which pathway is in use", "awareness", _awareness),
    Claim("Mixture-of-Probes beats the probe", "detectors", partial(_detector, "mop")),
    Claim("Pathway Reweighting beats the probe", "detectors", partial(_detector, "pr")),
)
