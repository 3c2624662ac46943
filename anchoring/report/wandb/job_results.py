"""What a job's run holds: its curves by layer, its summary, and a table of its examples.

A key is the metric, the cut or the study's settings, and the line. It depends on nothing but its own job, and
is the same in every job that has that result, so W&B's line plots overlay them.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from anchoring import plugins
from anchoring.config import Config, WandbConfig
from anchoring.config.sharing import stand_in
from anchoring.job import Cut, StudyRequest
from anchoring.naming import digest
from anchoring.report import registry, words
from anchoring.report.page.samples import per_example, sample
from anchoring.report.section import Curve
from anchoring.report.stats.intervals import INTERVALS
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import JOB, KNOCKOUT, Entry, Tables
from anchoring.report.tables.saved_job import SavedJob
from anchoring.report.wandb.tracking import finish_note, group
from anchoring.store.io import write_bytes
from anchoring.store.jobs import JobFolder
from anchoring.store.sweeps import SweepFolder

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
    defaults = Cut().settings
    if entry.kind not in (JOB, KNOCKOUT) and entry.kind in (study.name for study in plugins.studies()):
        defaults = StudyRequest(entry.kind, Config()).settings
    return {
        key.removeprefix(f"{KNOCKOUT}."): value
        for key, value in entry.settings.items()
        if key == "anchor"
        or key.endswith(".code")
        or value not in (defaults.get(key), stand_in(defaults.get(key)))
    }


LAYER, RELATIVE_DEPTH = "layer", "relative_depth"

_PREFIXES = {
    "jobs": "",
    "dropped": "dropped/{reason}/",
    "control": "control/{result}/{clean_verdict}/",
    "pathways": "{result}/{pathway}/",
}
_EXAMPLE_COLUMNS = [
    *("id", "question", "exact_question", "response", "exact_answer", "gold", "correct", "dropped"),
    *("pathway", "layer", "p_clean", "p_cut", "delta_p"),
]


@dataclass(frozen=True)
class JobResults:
    name: str
    lines: list[Line]
    summary: dict[str, float]
    """The job's rows of `jobs.csv`, `dropped.csv`, `control.csv` and `pathways.csv`."""
    folder: JobFolder | None
    """None where its examples are not at hand, as in an export."""
    intervals: str = ""
    """Whether the summary's intervals include the fit of the probes."""

    @classmethod
    def of(cls, tables: Tables, name: str, folder: JobFolder | None) -> "JobResults":
        summary: dict[str, float] = {}
        for table in _PREFIXES.keys() & tables.frames.keys():
            frame = tables.frames[table]
            for row in frame[frame["job"] == name].to_dict("records"):
                numbers = (column for column in frame.select_dtypes("number") if pd.notna(row[column]))
                summary |= {_PREFIXES[table].format(**row) + column: row[column] for column in numbers}
        kinds = tables.frames["jobs"].set_index("job")[INTERVALS].dropna() if "jobs" in tables else {}
        return cls(name, job_lines(tables, name), summary, folder, kinds.get(name, ""))

    def log(self, run: Any, sweep: SweepFolder, wandb: WandbConfig) -> None:
        """Log everything to `run`, and note in the sweep's folder that this run holds these results."""
        self._log_curves(run)
        run.summary.update(self.summary | {INTERVALS: self.intervals})
        if self.folder:
            run.summary.update({f"seconds/{stage}": n for stage, n in self.folder.read_timings().items()})
        if self.folder and self.summary and wandb.examples:
            run.log({"examples": as_table(_examples(SavedJob(self.folder), wandb.examples))})
        write_bytes(self._note(sweep, wandb), run.id.encode())

    def logged_run(self, sweep: SweepFolder, wandb: WandbConfig) -> str | None:
        """The id of the latest run that took these very results and finished, in this mode and project."""
        note = self._note(sweep, wandb)
        run_id = note.read_text("ascii", errors="ignore") if note.is_file() else ""
        return run_id if run_id.isalnum() and finish_note(sweep, run_id).exists() else None

    def _note(self, sweep: SweepFolder, wandb: WandbConfig) -> Path:
        place = [wandb.mode, wandb.entity, wandb.project, group(sweep), self.name, wandb.examples]
        # As floats, since a column's type depends on the other jobs in its table.
        numbers = {key: float(value) for key, value in self.summary.items()}
        return (
            sweep.path / "wandb" / "logged" / digest([place, numbers, {x.key: x.points for x in self.lines}])
        )

    def _log_curves(self, run: Any) -> None:
        if not self.lines:
            return
        for axis in (LAYER, RELATIVE_DEPTH):
            run.define_metric(axis, hidden=True, summary="none")
        for line in self.lines:  # the last layer's value would be a misleading summary
            run.define_metric(line.key, step_metric=LAYER, summary="none")
        last = int(self.summary["depth"]) - 1
        for layer in sorted({layer for line in self.lines for layer in line.points}):
            values = {line.key: line.points[layer] for line in self.lines if layer in line.points}
            run.log({LAYER: layer, RELATIVE_DEPTH: layer / max(last, 1)} | values)


def as_table(frame: pd.DataFrame) -> Any:
    import wandb as client

    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return client.Table(columns=list(frame), data=rows, allow_mixed_types=True)


def _examples(job: SavedJob, most: int) -> pd.DataFrame:
    def exact(text: str, spans: Any) -> str:
        return " … ".join(text[start:stop] for start, stop in ([] if spans is None else spans))

    rows = sample(per_example(job), most)
    return rows.assign(
        exact_question=list(map(exact, rows["question"], rows["question_chars"])),
        exact_answer=list(map(exact, rows["response"], rows["answer_chars"])),
        gold=rows["gold"].map("; ".join),
    )[_EXAMPLE_COLUMNS]
