"""The summary that is printed at the end of a run."""

import math
from collections.abc import Collection
from typing import Any

import pandas as pd

from anchoring.report import registry
from anchoring.report.sentences import estimate
from anchoring.report.stats.intervals import INTERVALS
from anchoring.report.tables.catalogue import Tables
from anchoring.report.tables.overview import has_supplied_responses
from anchoring.store import health

_HOW_TO_READ = """\
AUC, pathways and ΔP are at each fold's own best layer. ΔP below 0 weakens the probe's verdict.
[ ] are 95% intervals for where another run of this size would centre, unless they say “probes fixed”."""


def summarise(tables: Tables, missing: list[str], detailed: Collection[str] | None = None) -> str:
    """The details of the jobs `detailed`, or of all if that is None. Several jobs also get a line each."""
    jobs = _rows(tables, "jobs")
    if detailed is None or len(tables.jobs) == 1:
        detailed = tables.jobs
    blocks = [_job(tables, job) for job in jobs if job["job"] in detailed]
    if jobs and len(tables.jobs) > 1:
        blocks.append(_overview(tables, jobs))
    if "pathways" in tables:
        blocks.append(_HOW_TO_READ)
    skipped = [
        f"{tables.title(entry)}: {entry.reason}"
        for entry in tables.entries.values()
        if entry.state == "not applicable" and entry.job in detailed
    ]
    for heading, lines in (("Not applicable", skipped), ("Missing", missing)):
        if lines:
            blocks.append("\n  ".join([f"{heading}:", *lines]))
    return "\n\n".join(blocks)


def _overview(tables: Tables, jobs: list[dict[str, Any]]) -> str:
    """A line for each job."""
    rows = [("Job", "Right answers", "Probe AUC", "")]
    for job in jobs:
        name, plain = job["job"], job | {INTERVALS: ""}
        warnings = sum(bool(row["warning"]) for row in _rows(tables, "health", name))
        skipped = sum((one.job, one.state) == (name, "not applicable") for one in tables.entries.values())
        notes = [
            "responses supplied" if has_supplied_responses(tables.jobs[name].settings) else "",
            "no better than chance" if job["best_layers"] and not job["auc_low"] > 50 else "",
            f"{warnings} warning{'s' if warnings > 1 else ''}" if warnings else "",
            f"{skipped} not applicable" if skipped else "",
        ]
        numbers = estimate(plain, "accuracy", "%"), estimate(job, "auc")
        rows.append((tables.title(tables.jobs[name]), *numbers, "; ".join(filter(None, notes))))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _job(tables: Tables, job: dict[str, Any]) -> str:
    name = job["job"]
    dropped = [
        f"{row['reason']}: {row['right']:.0f} right, {row['wrong']:.0f} wrong"
        for row in _rows(tables, "dropped", name)
        if row["stage"] == "answers"
    ]
    accuracy = estimate(job | {INTERVALS: ""}, "accuracy", "%")  # no probe is involved
    supplied = has_supplied_responses(tables.jobs[name].settings)
    heading, answers = ("Supplied", "supplied responses are right") if supplied else ("Accuracy", "answers")
    lines = [
        tables.title(tables.jobs[name]),
        f"{heading}   {accuracy}: {job['right']} of {job['questions']} {answers}"
        + ("; the model only read them" if supplied else ""),
        f"Dropped    {'; '.join(dropped) or 'none'}",
        *_health(_rows(tables, "health", name)),
    ]
    if job["best_layers"]:
        layers = ", ".join(dict.fromkeys(sorted(job["best_layers"].split(), key=int)))
        chance = "" if job["auc_low"] > 50 else ": no better than chance"
        lines.append(f"Probe AUC  {estimate(job, 'auc')} (best layers: {layers}){chance}")
    return "\n  ".join(
        [*lines, *(line for one in registry.sections().values() for line in one.summary(tables, name))]
    )


def _health(rows: list[dict[str, Any]]) -> list[str]:
    """Two lines of the measures that are known, and then a line for each warning."""
    share = {row["measure"]: f"{row['share']:.1f}%" for row in rows if not math.isnan(row["share"])}
    commonest = health.quote(
        next((row["label"] for row in rows if row["measure"] == "commonest_response"), "")
    )
    groups = {
        "Responses": {
            "commonest_response": f"are {commonest}",
            "empty": "empty",
            "truncated": "truncated",
            "restated": "hold a copy of the question's words",
            "late_match": "of right ones match after the token read",
        },
        "Cut": {"question_cut": "of question tokens", "control_matched": "of rows have an equal control"},
    }
    lines = []
    for heading, texts in groups.items():
        if known := [f"{share[name]} {text}" for name, text in texts.items() if name in share]:
            lines.append(f"{heading:<11}{'; '.join(known)}")
    return lines + [f"Warning    {health.warning(row)}" for row in rows if row["warning"]]


def _rows(tables: Tables, name: str, job: str | None = None) -> list[dict[str, Any]]:
    frame = tables.frames.get(name, pd.DataFrame(columns=["job"]))
    return (frame if job is None else frame[frame["job"] == job]).to_dict("records")
