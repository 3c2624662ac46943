"""The audit's section: six controls that say how far to believe the two pathways."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from anchoring.errors import NotApplicable
from anchoring.report.checks import SMALLEST_GAP, beyond, knowledge_claims
from anchoring.report.section import Check, Claim, Curve, Find, Section
from anchoring.report.stats import intervals
from anchoring.report.stats.change import delta_p, flipped
from anchoring.report.tables import groups, saved_job
from anchoring.report.tables.saved_job import CutScores, SavedJob
from anchoring.store.jobs import Result
from anchoring.studies.audit import figures, tables
from anchoring.studies.patching.report import flip_gaps

_BIN = 5
_WIDE_GAP = 20
"""The gap in ΔP between the pathways, in points, that counts as the paper's two groups."""


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    rows, mode = saved_job.read(job, study, "p_refit", "p_text"), saved_job.mode_of(study)
    exact, random = (job.scores(anchor, mode=mode).only(rows.index) for anchor in ("question", "random"))
    control = job.at_best_layer(random).loc[rows.index]
    return {
        "audit": tables.tabulate(job, study, rows, control),
        "audit_delta_p": _distribution(exact=rows["delta_p"], random=control["delta_p"]),
        "audit_null": _null(exact=exact, random=random),
        "audit_verdicts": _verdicts(rows),
        "audit_gaps": pd.concat([*groups.knowledge_gaps(rows), _patching_gaps(job, study)]),
    }


def _distribution(**cuts: pd.Series) -> pd.DataFrame:
    """The share of examples nearest to each multiple of `_BIN`. ΔP lies between −100 and 50."""
    centres = np.arange(-100, 51, _BIN)
    columns: dict[str, Any] = {"delta_p": centres}
    for name, change in cuts.items():
        columns |= intervals.percent(name, (_BIN * np.round(change.to_numpy() / _BIN))[:, None] == centres)
    return pd.DataFrame(columns)


def _null(**cuts: CutScores) -> pd.DataFrame:
    """Each cut's share and ΔP by layer, with examples grouped by whether that same cut flips them."""
    columns: dict[str, dict[str, Any]] = {}
    for name, cut in cuts.items():
        for pathway, group in groups.pathways(flipped(cut.p_clean, cut.p_cut)).items():
            own = columns.setdefault(pathway, {})
            own |= intervals.percent(f"{name}_share", group)
            own |= intervals.mean(f"{name}_delta_p", delta_p(cut.p_clean, cut.p_cut), group)
    return groups.by_layer(columns)


def _verdicts(rows: pd.DataFrame) -> pd.DataFrame:
    table = []
    for says_right, right in product((True, False), repeat=2):
        here = ((rows["p_clean"] > 0.5) == says_right) & (rows["correct"] == right)
        table.append(
            {
                "clean_verdict": groups.RIGHT if says_right else groups.WRONG,
                "truth": "right" if right else "wrong",
            }
            | {"n_q": (here & rows["flipped"]).sum(), "n_a": (here & ~rows["flipped"]).sum()}
            | intervals.percent("q_share", rows["flipped"], here)
        )
    return pd.DataFrame(table)


def _patching_gaps(job: SavedJob, study: Result) -> pd.DataFrame:
    try:
        return saved_job.sibling(job, study, "patching", partial(flip_gaps, job))
    except NotApplicable as reason:
        return groups.absent("patching", str(reason))


def _check(measure: str, otherwise: str, find: Find, **rule: Any) -> Check:
    return beyond(tables.LABELS[measure], find("audit", measure=measure), "value", otherwise, **rule)


def _exact_tokens(find: Find) -> list[Check]:
    otherwise = "the exact cut is not shown to flip more than a random one"
    return [_check("flips_excess_equal", otherwise, find, size=SMALLEST_GAP)]


def _random_does_little(find: Find) -> list[Check]:
    otherwise = "a random cut is not shown to move the Q-Anchored less than half as far"
    return [_check("random_less_half_exact", otherwise, find, size=0)]


def _two_groups(find: Find) -> list[Check]:
    otherwise = "the Q-Anchored are not shown to move far more than the others"
    return [_check("delta_p_gap", otherwise, find, bound=-_WIDE_GAP, sign=-1, size=-_WIDE_GAP)]


def _two_pathways(find: Find) -> list[Check]:
    """Two pathways would give both checks, but so would their rival. So there is no verdict either way."""
    evidence = ". ".join(check.evidence for check in (*_removes_signal(find), *_signal_survives(find)))
    return [Check(evidence, None, "no test here tells them from one signal that the cut weakens unevenly")]


def _removes_signal(find: Find) -> list[Check]:
    otherwise = "a refitted probe is not shown to lose anything, so the cut may only shift the signal"
    return [_check("auc_lost", otherwise, find, size=2)]


def _signal_survives(find: Find) -> list[Check]:
    return [_check("auc_refit", "a refitted probe is not shown to beat chance", find, bound=50, size=55)]


def within_percentages(found: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """`audit.csv` has AUCs and percentages, which lie from 0 to 100, in one column with differences."""
    audit = found["audit"]
    bounded = ~audit["measure"].str.contains("excess|gain|lost|gap|less|bias")
    audit.loc[bounded] = intervals.within(audit[bounded], {"value": intervals.PERCENT})
    return found


SECTION = Section(
    title="Audit",
    text=(
        "The pathways are defined by a flip, so one signal that the cut merely shifts would also give two "
        "groups. The audit asks (1) whether any cut would do, (2) whether the pathway restates the probe's "
        "verdict, (3) whether the gaps remain within that verdict, (4) whether the cut removes information, "
        "(5) whether the probe could be reading a shortcut, and (6) whether an example's pathway is stable."
    ),
    tables=("audit", "audit_delta_p", "audit_null", "audit_verdicts", "audit_gaps"),
    tabulate=tabulate,
    charts=figures.CHARTS,
    shown={
        "audit": "Points 1, 2 and 4 to 6. Flips and changes are percentages of n; AUCs run from 0 to 100; "
        "float32's effect, error and bias are points of ΔP.",
        "audit_verdicts": "Point 2: how many examples take each pathway, by clean verdict and truth.",
        "audit_gaps": f"Point 3. {groups.CAPTION}",
    },
    curves=(Curve("audit_null", "random_delta_p"),),
    claims=(
        Claim("Verdicts rest on the exact question tokens", _exact_tokens, True, _random_does_little),
        Claim("There are two pathways, not one shifted signal", _two_pathways, True, _two_groups),
        Claim("The cut removes truth signal", _removes_signal),
        Claim("Truth signal survives the cut", _signal_survives),
        *knowledge_claims("audit_gaps"),
    ),
    headers={
        "truth": "Grade",
        "q_share": "Q-Anchored (%)",
        "point": "Point",
        "random_delta_p": "ΔP, random cut",
    },
    labels={"measure": tables.LABELS},
    ranges=dict.fromkeys(
        ("exact", "random", "exact_share", "random_share", "q_share", "q", "a"), intervals.PERCENT
    ),
    finish=within_percentages,
)
