"""Running single jobs on a tiny model, without a sweep around them."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from anchoring import plugins
from anchoring.data.load import fingerprint
from anchoring.job import Job, helpers_of
from anchoring.lm.loading.hub import resolve_commit
from anchoring.pipeline.prepare import prepare
from anchoring.pipeline.runner import open_workspace, run_job
from anchoring.store.jobs import JobFolder
from anchoring.sweep.compose.grid import expand

STUDIES = [study.name for study in plugins.studies() if study.builtin and study.name != "rounding"]
"""The built-in studies that have something to do in float32."""
EVERY_STUDY = (
    f"studies=[{','.join(STUDIES)}]",
    "robustness.choices=[probe.site:residual]",
    "audit.seeds=1",
    "pr.epochs=1",
    "sources.limit=64",
    "restatement.forms=[own,quoted]",
    "candidates.limit=30",
    "tokens.limit=10",
    "heads.limit=8",
    "behaviour.limit=8",
    "probe.folds=3",
    "probe.refits=1",
)


@dataclass
class Ran:
    job: Job
    folder: JobFolder

    @property
    def examples(self):
        return pd.read_parquet(self.folder.examples)

    def study(self, kind):
        return self.folder.study(next(study.name for study in self.job.studies if study.kind == kind))

    def probed(self):
        return prepare(open_workspace(self.job, self.folder, lambda *_: None), self.job, self.folder)


@dataclass
class Lab:
    """A tiny model, questions for it, and one cache."""

    root: Path

    def job(self, *overrides):
        base = [
            f"model.id={self.root / 'model'}",
            "dataset=file",
            f"dataset.path={self.root / 'questions.jsonl'}",
        ]
        base += [f"output_dir={self.root}", "device=cpu", "shard_size=50", "probe.refits=0"]
        given = {override.partition("=")[0]: override for override in [*base, *overrides]}
        points = expand(list(given.values()), multirun=True)[0].points
        config = points[0]
        helpers = {key: resolve_commit(model) for key, model in helpers_of(config).items()}
        job = Job(tuple(points), resolve_commit(config.model), fingerprint(config.dataset, None), helpers)
        return Ran(job, JobFolder(config.folder / "jobs" / job.name))

    def run(self, *overrides):
        ran = self.job(*overrides)
        run_job(ran.job, ran.folder)
        return ran
