"""What a job's run holds: its curves by layer, its summary, and a table of its examples."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from anchoring.config import WandbConfig
from anchoring.job import digest
from anchoring.report.page.samples import per_example, sample
from anchoring.report.tables.catalogue import Tables
from anchoring.report.tables.saved_job import SavedJob
from anchoring.report.wandb.curves import Line, job_lines
from anchoring.report.wandb.tracking import group, tolerated
from anchoring.store.io import write_bytes
from anchoring.store.jobs import JobFolder
from anchoring.store.sweeps import SweepFolder

LAYER, RELATIVE_DEPTH = "layer", "relative_depth"

_PREFIXES = {"jobs": "", "dropped": "dropped/{reason}/", "pathways": "{result}/{pathway}/"}
_EXAMPLE_COLUMNS = [
    *("id", "question", "exact_question", "response", "exact_answer", "gold", "correct", "dropped"),
    *("pathway", "layer", "p_clean", "p_cut", "delta_p"),
]


@dataclass(frozen=True)
class JobResults:
    name: str
    lines: list[Line]
    summary: dict[str, float]
    """The job's rows of `jobs.csv`, `dropped.csv` and `pathways.csv`."""
    folder: JobFolder | None
    """None where its examples are not at hand, as in an export."""

    @classmethod
    def of(cls, tables: Tables, name: str, folder: JobFolder | None) -> "JobResults":
        summary: dict[str, float] = {}
        for table in _PREFIXES.keys() & tables.frames.keys():
            frame = tables.frames[table]
            for row in frame[frame["job"] == name].to_dict("records"):
                numbers = (column for column in frame.select_dtypes("number") if pd.notna(row[column]))
                summary |= {_PREFIXES[table].format(**row) + column: row[column] for column in numbers}
        return cls(name, job_lines(tables, name), summary, folder)

    def log(self, run: Any, sweep: SweepFolder, wandb: WandbConfig) -> None:
        """Log everything to `run`, and note in the sweep's folder that this run holds these results."""
        self._log_curves(run)
        run.summary.update(self.summary)
        if self.folder:
            run.summary.update({f"seconds/{stage}": n for stage, n in self.folder.read_timings().items()})
        if self.folder and self.summary and wandb.examples:
            with tolerated("log the examples"):
                run.log({"examples": as_table(_examples(SavedJob(self.folder), wandb.examples))})
        write_bytes(self._note(sweep, wandb), run.id.encode())

    def logged_run(self, sweep: SweepFolder, wandb: WandbConfig) -> str | None:
        """The id of the latest run that was given these very results, in this mode and project."""
        note = self._note(sweep, wandb)
        return note.read_text("ascii", errors="ignore") if note.is_file() else None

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
