"""How far 8-bit and 4-bit weights move a job's results. It gives the table in docs/models.md.

    python scripts/measure_quantization.py dataset.limit=300 sources.limit=150

The arguments are a job's overrides. Each quantised job takes the unquantised job's answers, labels and folds,
and fits its own probes, so that only the weights differ. Its own answers are generated for comparison alone.
"""

import shutil
import sys

import pandas as pd

from anchoring.data.sources import load_questions
from anchoring.job import Job
from anchoring.pipeline.answers import answer, prompter_for
from anchoring.pipeline.runner import open_workspace, run_job
from anchoring.store.jobs import JobFolder
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.plan import make_plan


def run(overrides: list[str], quantization: str | None, plain: JobFolder | None) -> tuple[Job, JobFolder]:
    own = ["name=quantization", "studies=[knockout,sources]", f"model.quantization={quantization or 'null'}"]
    plan = make_plan(expand([*own, *overrides])[0])
    job = plan.tasks[0].job
    folder = plan.sweep.job(job.name)
    if plain and not folder.path.exists():
        folder.path.mkdir(parents=True)
        for file in (plain.examples, plain.facts):
            for part in plain.path.glob(f"*{file.name}*"):  # with its checksum
                shutil.copy(part, folder.path)
    run_job(job, folder)
    return job, folder


def own_responses(job: Job, folder: JobFolder) -> pd.Series:
    config, workspace = job.config, open_workspace(job, folder, lambda *_: None)
    sample = load_questions(config.dataset, config.data_dir, seed=config.seed, group_by=config.probe.group_by)
    answers = answer(workspace, sample.questions, prompter_for(workspace.checkpoint, config.prompt))
    return pd.Series([one.text for one in answers])


def main(overrides: list[str]) -> None:
    plain = run(overrides, None, None)
    jobs = {"plain": plain} | {bits: run(overrides, bits, plain[1]) for bits in ("8bit", "4bit")}
    for name, ran in jobs.items():
        print(name, (own_responses(*ran) == own_responses(*plain)).mean())


if __name__ == "__main__":
    main(sys.argv[1:])
