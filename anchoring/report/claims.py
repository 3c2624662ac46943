"""`claims.csv`: a verdict on each of the paper's claims for each job, from the other tables alone."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from anchoring import plugins
from anchoring.errors import NotApplicable, UserError
from anchoring.report.contract import SectionError, section_errors
from anchoring.report.section import Check, Claim, Find, Section
from anchoring.report.stats.intervals import FIXED, INTERVALS, REFITTED
from anchoring.report.tables.catalogue import CLAIMS, Entry, Tables
from anchoring.store.choose import probe_kind

log = logging.getLogger(__name__)

SUPPORTED, CONTRADICTED, INCONCLUSIVE = "supported", "contradicted", "inconclusive"
NOT_RUN, NOT_APPLICABLE = "not run", "not applicable"

_COLUMNS = ["claim", "as_stated", "verdict", "evidence", "reason", INTERVALS, "job", "result"]

Rows = dict[tuple[str, str, str], list[dict[str, Any]]]
"""The rows of each table, by its name, the job and the result."""


class _NotRun(UserError):
    """The result has no such row."""


def claims(tables: Tables, sections: Mapping[str, Section]) -> pd.DataFrame:
    """A row for each job and claim. It is empty if no study that makes a claim was asked for.

    Where several studies make one claim, the first that the job has judges it.
    A built-in claim has a row even for a job without its study, and a plug-in's does not. The saved rows of
    a plug-in that is not loaded are in `tables.frames`, and come last in each job.
    """
    makers: dict[str, list[tuple[str, Claim]]] = defaultdict(list)
    for study, section in sections.items():
        for claim in section.claims:
            makers[claim.text].append((study, claim))
    listed = sorted(makers.values(), key=lambda own: not own[0][1].headline)
    kinds = list(dict.fromkeys(study for own in listed for study, _ in own))
    results: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in tables.entries.values():
        if entry.kind in kinds:
            results[entry.job, entry.kind].append(entry)
    kept = tables.frames[CLAIMS][_COLUMNS].fillna("").to_dict("records") if CLAIMS in tables else []
    if not (results or kept):
        return pd.DataFrame()
    rows, table = _rows(tables, kinds), []
    for job, whole in tables.jobs.items():
        for own in listed:
            study, claim = next((one for one in own if (job, one[0]) in results), own[0])
            for entry in results.get((job, study), [whole] if plugins.find_study(study).builtin else []):
                table.append((claim.text, *_judge(study, claim, entry, rows), job, entry.result))
        table += [tuple(row.values()) for row in kept if row["job"] == job]
    kinds += [tables.entries[row["job"], row["result"]].kind for row in kept]
    keys = dict.fromkeys(key for kind in kinds for key in tables.keys(kind))
    frame = pd.DataFrame(table, columns=_COLUMNS)
    frame["experiment"] = list(map(tables.experiment, frame["job"], frame["result"]))
    return tables.label(frame, list(keys))


def by_experiment(table: pd.DataFrame) -> pd.DataFrame:
    """The claims table with one row for results that differ only in their seeds, which must all agree."""

    def agreed(verdicts: pd.Series) -> str:
        found = set(verdicts) - {NOT_RUN} or {NOT_RUN}
        return found.pop() if len(found) == 1 else INCONCLUSIVE

    how: dict[str, Any] = {"as_stated": agreed, "verdict": agreed, "job": "first", "result": "first"}
    how[INTERVALS] = lambda kinds: FIXED if kinds.eq(FIXED).any() else ""
    return table.groupby(["claim", "experiment"], sort=False, as_index=False).agg(how)


def by_probe(table: pd.DataFrame, tables: Tables) -> dict[str, pd.DataFrame]:
    """The claims table for each kind of probe, under a label that is empty if there is only one kind."""
    kinds = tables.by_probe()
    return {
        f"{kind} probe" if len(kinds) > 1 else "": table[table["job"].isin(own.jobs)]
        for kind, own in kinds.items()
    }


def count_verdicts(table: pd.DataFrame) -> dict[str, Counter[str]]:
    """For each claim that was run, how many results reach each pair of verdicts."""
    merged = by_experiment(table)
    merged = merged[merged["as_stated"].ne(NOT_RUN) | merged["verdict"].ne(NOT_RUN)]
    stated = (" (" + merged["as_stated"] + " as stated)").where(merged["as_stated"] != merged["verdict"], "")
    said = merged["verdict"] + stated + merged[INTERVALS].replace(FIXED, f" [{FIXED}]")
    return {str(claim): Counter(own) for claim, own in said.groupby(merged["claim"], sort=False)}


def describe_verdicts(table: pd.DataFrame, tables: Tables) -> str:
    """The verdicts for a terminal, with counts where a claim has several."""
    said = defaultdict(list)
    for probe, rows in by_probe(table, tables).items():
        for claim, own in count_verdicts(rows).items():
            words = [f"{n} {verdict}" if own.total() > 1 else verdict for verdict, n in own.most_common()]
            said[claim].append(", ".join(words) + (probe and f" with the {probe}"))
    lines = [f"{claim}: {'; '.join(own)}" for claim, own in said.items()]
    heading = "Claims, after our controls (tables/claims.csv has the evidence):"
    return "\n  ".join([heading, *lines]) if lines else ""


def _rows(tables: Tables, kinds: list[str]) -> Rows:
    rows: Rows = defaultdict(list)
    for name, frame in tables.frames.items():
        if tables.kind(name) in kinds and "layer" not in frame:
            for row in frame.to_dict("records"):
                kind = probe_kind(tables.jobs[row["job"]].settings)
                rows[name, row["job"], row["result"]].append(row | {"probe.kind": kind})
    return rows


def _judge(study: str, claim: Claim, entry: Entry, rows: Rows) -> tuple[str, str, str, str, str]:
    """Both verdicts, the evidence, the reason and the kind of intervals.

    `entry` is the job's own if the study was not asked for.
    """
    if entry.kind != study:
        return NOT_RUN, NOT_RUN, "", f"add {study} to studies", ""
    if entry.state != "done":
        verdict = NOT_RUN if entry.state == "missing" else NOT_APPLICABLE
        return verdict, verdict, "", entry.reason, ""
    used: list[dict[str, Any]] = []

    def find(table: str, **where: str) -> dict[str, Any]:
        for row in rows[table, entry.job, entry.result]:
            if where.items() <= row.items():
                used.append(row)
                return row
        raise _NotRun(f"{table}.csv has no row for {', '.join(where.values())}")

    as_stated, stated, _ = _decide(study, claim.as_stated or claim.checks, find)
    verdict, evidence, reason = _decide(study, claim.checks, find)
    kind = REFITTED if all(row.get(INTERVALS) == REFITTED for row in used) else FIXED
    return as_stated, verdict, ". ".join(dict.fromkeys(stated + evidence)), reason, kind if used else ""


def _decide(study: str, make: Callable[[Find], list[Check]], find: Find) -> tuple[str, list[str], str]:
    """The verdict, each check's evidence, and the reason."""
    try:
        with section_errors(study, "judge a claim"):
            if not (checks := make(find)):
                raise ValueError("a claim needs at least one check")
            evidence = [check.evidence for check in checks]
            failed = [check for check in checks if not check.passed]
    except NotApplicable as reason:
        return NOT_APPLICABLE, [], str(reason)
    except _NotRun as reason:
        return NOT_RUN, [], str(reason)
    except SectionError as error:
        log.warning("%s", error)  # it can quote a path, and the table is shared
        return NOT_RUN, [], f"the study {study} failed to judge it"
    if against := [check for check in failed if check.contradicted]:
        return CONTRADICTED, evidence, against[0].otherwise
    return (INCONCLUSIVE, evidence, failed[0].otherwise) if failed else (SUPPORTED, evidence, "")
