"""The summary that is printed at the end of a run."""

import math
from typing import Any

import pandas as pd

from anchoring.report.sentences import estimate
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import KNOCKOUT, Tables
from anchoring.report.tables.saved_job import PATHWAYS
from anchoring.store import health


def summarise(tables: Tables, missing: list[str]) -> str:
    blocks = [_job(tables, row) for row in _rows(tables, "jobs")]
    if "pathways" in tables:
        blocks.append("AUC, pathways and ΔP are at each fold's own best layer. [ ] are 95% intervals.")
    for heading, lines in (("Not applicable", tables.lines("not applicable")), ("Missing", missing)):
        if lines:
            blocks.append("\n  ".join([f"{heading}:", *lines]))
    return "\n\n".join(blocks)


def _job(tables: Tables, job: dict[str, Any]) -> str:
    name = job["job"]
    dropped = [
        f"{row['reason']}: {row['right']:.0f} right, {row['wrong']:.0f} wrong"
        for row in _rows(tables, "dropped", name)
        if row["stage"] == "answers"
    ]
    lines = [
        tables.title(tables.jobs[name]),
        f"Accuracy   {estimate(job, 'accuracy', '%')}: {job['right']} of {job['questions']} answers",
        f"Dropped    {'; '.join(dropped) or 'none'}",
        *_health(_rows(tables, "health", name)),
    ]
    if job["best_layers"]:
        layers = ", ".join(dict.fromkeys(sorted(job["best_layers"].split(), key=int)))
        chance = "" if job["auc_low"] > 50 else ": no better than chance"
        lines.append(f"Probe AUC  {estimate(job, 'auc')} (best layers: {layers}){chance}")
    return "\n  ".join([*lines, *_cuts(tables, name)])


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
            "late_match": "of right ones match after the token read",
        },
        "Cut": {"question_cut": "of question tokens", "control_matched": "of rows have an equal control"},
    }
    lines = []
    for heading, texts in groups.items():
        if known := [f"{share[name]} {text}" for name, text in texts.items() if name in share]:
            lines.append(f"{heading:<11}{'; '.join(known)}")
    return lines + [f"Warning    {health.warning(row)}" for row in rows if row["warning"]]


def _cuts(tables: Tables, job: str) -> list[str]:
    lines = []
    for row in _rows(tables, "pathways", job):
        if row["pathway"] == PATHWAYS[0]:
            own = tables.entries[job, row["result"]].settings
            cut = facets.describe({key: own[key] for key in tables.keys(KNOCKOUT) if own.get(key)})
            lines.append(cut + (f" (without {row['left_out']} rows that lack it)" if row["left_out"] else ""))
        if row["pathway"] in PATHWAYS:
            share = f"share {row['share']:5.1f}% (n={row['n']})"
            lines.append(f"  {row['pathway']}  {share:<22} ΔP {estimate(row, 'delta_p')}")
    return lines


def _rows(tables: Tables, name: str, job: str | None = None) -> list[dict[str, Any]]:
    frame = tables.frames.get(name, pd.DataFrame(columns=["job"]))
    return (frame if job is None else frame[frame["job"] == job]).to_dict("records")
