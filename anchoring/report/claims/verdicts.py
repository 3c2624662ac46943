"""`claims.csv`: a verdict on each of the paper's claims for each job, from the other tables alone."""

from collections import Counter, defaultdict
from typing import Any

import pandas as pd

from anchoring.errors import NotApplicable
from anchoring.report.claims.rules import CLAIMS, Check, Claim
from anchoring.report.tables.catalogue import Entry, Tables

SUPPORTED, NOT_SUPPORTED, TOO_FEW = "supported", "not supported", "too few examples"
NOT_RUN, NOT_APPLICABLE = "not run", "not applicable"
VERDICTS = (SUPPORTED, NOT_SUPPORTED, TOO_FEW, NOT_APPLICABLE, NOT_RUN)

Rows = dict[tuple[str, str, str], list[dict[str, Any]]]
"""By table, job and result."""


class _NotRun(Exception):
    """The result has no such row."""


def claims(tables: Tables) -> pd.DataFrame:
    """Empty for a sweep that asked for no study but the knockout."""
    kinds = list(dict.fromkeys(claim.study for claim in CLAIMS))
    studies: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in tables.entries.values():
        if entry.kind in kinds:
            studies[entry.job, entry.kind].append(entry)
    if not studies:
        return pd.DataFrame()
    rows, table = _rows(tables, kinds), []
    for job, whole in tables.jobs.items():
        for claim in CLAIMS:
            for entry in studies.get((job, claim.study), [whole]):
                judged = dict(zip(("verdict", "evidence", "reason"), _judge(claim, entry, rows), strict=True))
                table.append({"claim": claim.text} | judged | {"job": job, "result": entry.result})
    keys = dict.fromkeys(key for kind in kinds for key in tables.keys(kind))
    return tables.label(pd.DataFrame(table), list(keys))


def tally(table: pd.DataFrame) -> str:
    """The verdicts for a terminal, counted where a claim has several. Those not run are left out."""
    lines = []
    for claim, own in table[table["verdict"] != NOT_RUN].groupby("claim", sort=False)["verdict"]:
        counts = Counter(own).most_common()
        lines.append(f"{claim}: {', '.join(f'{n} {v}' if len(own) > 1 else v for v, n in counts)}")
    return "\n  ".join(["Claims (tables/claims.csv has the evidence):", *lines]) if lines else ""


def _rows(tables: Tables, kinds: list[str]) -> Rows:
    rows: Rows = defaultdict(list)
    for name, frame in tables.frames.items():
        if tables.kind(name) in kinds and "layer" not in frame:
            for row in frame.to_dict("records"):
                rows[name, row["job"], row["result"]].append(row)
    return rows


def _judge(claim: Claim, entry: Entry, rows: Rows) -> tuple[str, str, str]:
    if entry.kind != claim.study:
        return NOT_RUN, "", f"add {claim.study} to studies"
    if entry.state != "done":
        return NOT_RUN if entry.state == "missing" else NOT_APPLICABLE, "", entry.reason

    def find(table: str, **where: str) -> dict[str, Any]:
        for row in rows[table, entry.job, entry.result]:
            if where.items() <= row.items():
                return row
        raise _NotRun(f"{table}.csv has no row for {', '.join(where.values())}")

    try:
        checks = claim.checks(find)
    except (NotApplicable, _NotRun) as reason:
        return NOT_RUN if isinstance(reason, _NotRun) else NOT_APPLICABLE, "", str(reason)
    verdict, why = _verdict(checks)
    return verdict, ". ".join(check.evidence for check in checks), why


def _verdict(checks: list[Check]) -> tuple[str, str]:
    for outcome, verdict in ((False, NOT_SUPPORTED), (None, TOO_FEW)):
        for check in checks:
            if check.passed is outcome:
                return verdict, check.otherwise
    return SUPPORTED, ""
