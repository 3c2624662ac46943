"""`claims.csv`: a verdict on each of the paper's claims for each job, from the other tables alone."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import pandas as pd

from anchoring import plugins
from anchoring.errors import NotApplicable, UserError
from anchoring.report.contract import SectionError, section_errors
from anchoring.report.section import Check, Claim, Section
from anchoring.report.tables.catalogue import CLAIMS, Entry, Tables

log = logging.getLogger(__name__)

SUPPORTED, NOT_SUPPORTED, TOO_FEW = "supported", "not supported", "too few examples"
NOT_RUN, NOT_APPLICABLE = "not run", "not applicable"
VERDICTS = (SUPPORTED, NOT_SUPPORTED, TOO_FEW, NOT_APPLICABLE, NOT_RUN)

_COLUMNS = ["claim", "verdict", "evidence", "reason", "job", "result"]

Rows = dict[tuple[str, str, str], list[dict[str, Any]]]
"""The rows of each table, by its name, the job and the result."""


class _NotRun(UserError):
    """The result has no such row."""


def claims(tables: Tables, sections: Mapping[str, Section]) -> pd.DataFrame:
    """A row for each job and claim. It is empty if no study that makes a claim was asked for.

    A built-in claim has a row even for a job without its study, and a plug-in's does not. The saved rows of
    a plug-in that is not loaded are in `tables.frames`, and come last in each job.
    """
    listed = [(study, claim) for study, section in sections.items() for claim in section.claims]
    listed.sort(key=lambda pair: not pair[1].headline)
    kinds = list(dict.fromkeys(study for study, _ in listed))
    results: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in tables.entries.values():
        if entry.kind in kinds:
            results[entry.job, entry.kind].append(entry)
    kept = tables.frames[CLAIMS][_COLUMNS].fillna("").to_dict("records") if CLAIMS in tables else []
    if not (results or kept):
        return pd.DataFrame()
    rows, table = _rows(tables, kinds), []
    for job, whole in tables.jobs.items():
        for study, claim in listed:
            for entry in results.get((job, study), [whole] if plugins.find_study(study).builtin else []):
                table.append((claim.text, *_judge(study, claim, entry, rows), job, entry.result))
        table += [tuple(row.values()) for row in kept if row["job"] == job]
    kinds += [tables.entries[row["job"], row["result"]].kind for row in kept]
    keys = dict.fromkeys(key for kind in kinds for key in tables.keys(kind))
    return tables.label(pd.DataFrame(table, columns=_COLUMNS), list(keys))


def count_verdicts(table: pd.DataFrame) -> dict[str, Counter[str]]:
    """For each claim in the claims table, how many results reach each verdict."""
    return {claim: Counter(own) for claim, own in table.groupby("claim", sort=False)["verdict"]}


def describe_verdicts(counts: dict[str, Counter[str]]) -> str:
    """The verdicts for a terminal, with counts where a claim has several. Those not run are left out."""
    lines = []
    for claim, own in counts.items():
        judged = Counter({verdict: n for verdict, n in own.items() if verdict != NOT_RUN})
        words = [f"{n} {verdict}" if judged.total() > 1 else verdict for verdict, n in judged.most_common()]
        lines += [f"{claim}: {', '.join(words)}"] if words else []
    return "\n  ".join(["Claims (tables/claims.csv has the evidence):", *lines]) if lines else ""


def _rows(tables: Tables, kinds: list[str]) -> Rows:
    rows: Rows = defaultdict(list)
    for name, frame in tables.frames.items():
        if tables.kind(name) in kinds and "layer" not in frame:
            for row in frame.to_dict("records"):
                rows[name, row["job"], row["result"]].append(row)
    return rows


def _judge(study: str, claim: Claim, entry: Entry, rows: Rows) -> tuple[str, str, str]:
    """The verdict, the evidence and the reason. `entry` is the job's own if the study was not asked for."""
    if entry.kind != study:
        return NOT_RUN, "", f"add {study} to studies"
    if entry.state != "done":
        return NOT_RUN if entry.state == "missing" else NOT_APPLICABLE, "", entry.reason

    def find(table: str, **where: str) -> dict[str, Any]:
        for row in rows[table, entry.job, entry.result]:
            if where.items() <= row.items():
                return row
        raise _NotRun(f"{table}.csv has no row for {', '.join(where.values())}")

    try:
        with section_errors(study, "judge a claim"):
            checks = claim.checks(find)
            verdict, why = _verdict(checks)
            return verdict, ". ".join(check.evidence for check in checks), why
    except NotApplicable as reason:
        return NOT_APPLICABLE, "", str(reason)
    except _NotRun as reason:
        return NOT_RUN, "", str(reason)
    except SectionError as error:
        log.warning("%s", error)  # it can quote a path, and the table is shared
        return NOT_RUN, "", f"the study {study} failed to judge it"


def _verdict(checks: list[Check]) -> tuple[str, str]:
    """A failed check outweighs one that had too few examples."""
    if not checks:
        raise ValueError("a claim needs at least one check")
    for outcome, verdict in ((False, NOT_SUPPORTED), (None, TOO_FEW)):
        for check in checks:
            if check.passed == outcome:  # not `is`: a NumPy boolean is not `False`
                return verdict, check.otherwise
    return SUPPORTED, ""
