"""The audit's section: six controls that say how far to believe the two pathways."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from anchoring import plugins
from anchoring.errors import NotApplicable
from anchoring.report.checks import AUC_MARGIN, beats_confidence, beyond
from anchoring.report.section import Check, Claim, Curve, Find, Section
from anchoring.report.sentences import Sentence, lines, spread, where
from anchoring.report.stats import intervals
from anchoring.report.stats.change import delta_p, flipped
from anchoring.report.tables import groups, saved_job
from anchoring.report.tables.catalogue import IDS, Tables
from anchoring.report.tables.saved_job import CutScores, SavedJob
from anchoring.store.jobs import Result
from anchoring.studies.audit import figures, tables

RESTATES = 90
"""The percentage of examples whose pathway is their clean verdict, from which the report says so."""
_BIN = 5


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
    def gaps(patching: Result) -> pd.DataFrame:
        return plugins.find_study("patching").load_section().tabulate(job, patching)["patching_gaps"]

    try:
        return saved_job.sibling(job, study, "patching", gaps)
    except NotApplicable as reason:
        return groups.absent("patching", str(reason))


def _exact_tokens(find: Find) -> list[Check]:
    row = find("audit", measure="flips_excess_equal")
    return [
        beyond("Flips, exact − random cut", row, "value", "the exact cut flips no more than a random one")
    ]


def _two_pathways(find: Find) -> list[Check]:
    lost, gain = (find("audit", measure=name) for name in ("auc_lost", "pathway_auc_gain"))
    shifted = "a refitted probe recovers the signal, so the cut may only shift it"
    return [
        beyond("AUC lost after refitting", lost, "value", shifted, AUC_MARGIN),
        beats_confidence(gain, "value"),
    ]


def doubts(tables: Tables) -> Iterator[Sentence]:
    """Whether Q-Anchored only means that the probe said right, or only that it said wrong."""
    if "audit_verdicts" not in tables:
        if "pathways" in tables:
            yield Sentence(
                "The flip defines the pathways, so a gap between them is partly built in. No audit tested "
                "whether they are two: add `audit` to `studies`."
            )
        return
    rows = tables.frames["audit_verdicts"]
    counts = rows.assign(
        same=rows["n_q"].where(rows["clean_verdict"] == groups.RIGHT, rows["n_a"]),
        n=rows["n_q"] + rows["n_a"],
    )
    results = counts.groupby(IDS, sort=False, as_index=False)[["same", "n"]].sum()
    results["share"] = 100 * results["same"] / results["n"]
    if len(own := results[results["share"] >= RESTATES]):
        yield Sentence(
            f"The pathway mostly restates the probe's verdict{where(own, results, tables)}: "
            f"{spread(own, 'share', '%', 1)} of the examples are called right and flip, or are called wrong "
            "and hold.",
            lines(own, [f"{same} of {n}" for same, n in zip(own["same"], own["n"], strict=True)], tables),
        )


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
        Claim("Verdicts rest on the exact question tokens", _exact_tokens, headline=True),
        Claim("There are two pathways, not one shifted signal", _two_pathways, headline=True),
    ),
    doubts=doubts,
    headers={
        "truth": "Grade",
        "q_share": "Q-Anchored (%)",
        "point": "Point",
        "random_delta_p": "ΔP, random cut",
    },
    labels={"measure": tables.LABELS},
)
