"""How far 8-bit and 4-bit weights move a job's results.

    python scripts/measure_quantization.py dataset.limit=300 sources.limit=150

The arguments are a job's overrides. Each quantised job takes the unquantised job's answers, labels and folds,
and fits its own probes, so that only the weights differ. Its own answers are generated only to count how many
are the same. A last job changes the probes' seed instead of the weights, for scale.
"""

import shutil
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from anchoring.data.load import load_questions
from anchoring.job import Job
from anchoring.pipeline.answers import answer, prompter_for
from anchoring.pipeline.runner import open_workspace, run_job
from anchoring.report.stats.change import delta_p
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import JobFolder
from anchoring.studies.sources import report
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.plan import make_plan


@dataclass
class Ran:
    job: Job
    folder: JobFolder
    responses: pd.Series
    """What this model answered, even if another's answers were probed."""


def run(overrides: list[str], answers_of: Ran | None = None) -> Ran:
    plan = make_plan(expand(["name=quantization", "studies=[knockout,sources]", *overrides])[0])
    job, config = plan.tasks[0].job, plan.config
    folder = plan.sweep.job(job.name)
    if answers_of and not folder.path.exists():
        folder.path.mkdir(parents=True)
        for file in (answers_of.folder.examples, answers_of.folder.facts):
            for part in file.parent.glob(f"*{file.name}*"):  # with its checksum
                shutil.copy(part, folder.path)
    run_job(job, folder)
    workspace = open_workspace(job, folder, lambda *_: None)
    sample = load_questions(config.dataset, config.data_dir, seed=config.seed, group_by=config.probe.group_by)
    answers = answer(workspace, sample.questions, prompter_for(workspace.checkpoint, config.prompt))
    return Ran(job, folder, pd.Series([one.text for one in answers]))


def curve(job: SavedJob) -> np.ndarray:
    """Each layer's mean ΔP under the question's cut."""
    effect = job.scores(mode="zero")
    return delta_p(effect.p_clean, effect.p_cut).mean(axis=0)


def compare(ran: Ran, plain: Ran) -> dict[str, Any]:
    job, reference = SavedJob(ran.folder), SavedJob(plain.folder)
    scores, expected = job.scored("zero"), reference.scored("zero")
    moved = scores["delta_p"] - expected["delta_p"]
    shares = report.tabulate(job, ran.folder.study(ran.job.studies[0].name))["sources_best"]
    return {
        "examples": len(scores),
        "right": int(scores["correct"].sum()),
        "own answers the same, %": 100 * (ran.responses == plain.responses).mean(),
        "AUC": 100 * roc_auc_score(scores["correct"].astype(bool), scores["p_clean"]),
        "best layers": job.best_layers.tolist(),
        "ΔP": f"{scores['delta_p'].mean():.1f} ± {1.96 * scores['delta_p'].sem():.1f}",
        "its change": f"{moved.mean():.1f} ± {1.96 * moved.sem():.1f}",
        "a layer's ΔP moves by, mean": np.abs(curve(job) - curve(reference)).mean(),
        "a layer's ΔP moves by, most": np.abs(curve(job) - curve(reference)).max(),
        "Q-Anchored, %": 100 * scores["flipped"].mean(),
        "same pathway, %": 100 * (scores["flipped"] == expected["flipped"]).mean(),
    } | {
        f"{row.source}, %": f"{row.share:.0f} [{row.share_low:.0f}, {row.share_high:.0f}]"
        for row in shares.itertuples()
    }


def main(overrides: list[str]) -> None:
    plain = run(overrides)
    jobs = {bits: run([*overrides, f"model.quantization={bits}"], plain) for bits in ("8bit", "4bit")}
    jobs = {"plain": plain, **jobs, "probe.seed=1": run([*overrides, "probe.seed=1"])}
    print(pd.DataFrame({name: compare(ran, plain) for name, ran in jobs.items()}).to_string())


if __name__ == "__main__":
    main(sys.argv[1:])
