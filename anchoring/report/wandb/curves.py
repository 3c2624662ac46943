"""A job's curves under the keys that W&B logs them by, such as `delta_p/question/Q_Anchored`.

A key is the metric, the cut or the study's settings, and the line. It depends on nothing but its own job, and
is the same in every job that has that result, so W&B's line plots overlay them.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from anchoring import plugins
from anchoring.config import Config
from anchoring.job import Cell, StudyRequest
from anchoring.report import registry, words
from anchoring.report.section import Curve
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import JOB, KNOCKOUT, Entry, Tables

log = logging.getLogger(__name__)

_FURTHER = {KNOCKOUT: (Curve("curves", "share", {"anchor": "question"}), Curve("auc", "auc"))}
_METRICS = {("auc", "auc"): "auc_by_layer"}
"""`auc` itself is in the run's summary."""


@dataclass(frozen=True)
class Line:
    key: str
    section: str
    """The title of its section of the report."""
    panel: str
    """Lines with the same section and panel are drawn together."""
    label: str
    """The y axis's."""
    points: dict[int, float]
    """By layer, without those that have no estimate."""


def job_lines(tables: Tables, job: str) -> list[Line]:
    variants = _variants([entry for entry in tables.entries.values() if entry.job == job and entry.result])
    return [
        line
        for study, section in registry.sections().items()
        for curve in (*section.curves, *_FURTHER.get(study, ()))
        if curve.table in tables
        for line in _lines(tables, job, curve, section.title, variants)
    ]


def plain(text: str) -> str:
    """Letters, digits and underscores: W&B may not sort or filter by a key with anything else."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")


def _lines(
    tables: Tables, job: str, curve: Curve, section: str, variants: dict[str, dict[str, Any]]
) -> Iterator[Line]:
    frame, label = tables.frames[curve.table], words.header(curve.column, curve.table)
    metric = curve.column if curve.table == "curves" else f"{curve.table}_{curve.column}"
    metric = _METRICS.get((curve.table, curve.column), metric)
    for result, rows in frame[frame["job"] == job].groupby("result", sort=False):
        settings, variant = tables.settings(tables.entries[job, str(result)]), variants.get(str(result), {})
        for key, value in curve.where.items():
            rows = rows.assign(**{key: rows.get(key, facets.text(settings.get(key)))})
            rows = rows[rows[key] == value]
        named = [facets.text(v) if k == "anchor" else f"{k} {facets.text(v)}" for k, v in variant.items()]
        cut = [words.anchor(variant["anchor"])] if "anchor" in variant else []
        others = facets.describe({key: value for key, value in variant.items() if key != "anchor"})
        panel = ", ".join(filter(None, [label, *cut, others]))
        for name, own in rows.groupby(curve.by, sort=False) if curve.by in rows else [("", rows)]:
            key = "/".join(filter(None, map(plain, [metric, " ".join(named), str(name)])))
            if own["layer"].duplicated().any():
                log.warning("W&B does not get %s, which has several rows for a layer: narrow its Curve.", key)
            elif len(own := own.dropna(subset=curve.column)):
                points = dict(zip(own["layer"].astype(int), own[curve.column].astype(float), strict=True))
                yield Line(key, section, panel, label, points)


def _variants(entries: list[Entry]) -> dict[str, dict[str, Any]]:
    """For each result, its anchor and the settings that are not the defaults.

    A plug-in's version is a hash, so it is there only if the job has results of several versions.
    """
    full = {entry.result: _changed(entry) for entry in entries}
    short = {
        result: {
            key: value.partition("-")[0] if key == "anchor" else value
            for key, value in own.items()
            if not key.endswith(".code")
        }
        for result, own in full.items()
    }
    uses = Counter((entry.kind, repr(short[entry.result])) for entry in entries)
    return {
        e.result: (short if uses[e.kind, repr(short[e.result])] == 1 else full)[e.result] for e in entries
    }


def _changed(entry: Entry) -> dict[str, Any]:
    defaults = Cell().settings
    if entry.kind not in (JOB, KNOCKOUT) and entry.kind in (study.name for study in plugins.studies()):
        defaults = StudyRequest(entry.kind, Config()).settings
    return {
        key.removeprefix(f"{KNOCKOUT}."): value
        for key, value in entry.settings.items()
        if key == "anchor" or key.endswith(".code") or value != defaults.get(key)
    }
