"""Running the real probes, studies and tables on a sample's activations, in place of a model's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch

from anchoring import plugins
from anchoring.data.questions import Question
from anchoring.job import Job
from anchoring.lm.engine.layout import Row
from anchoring.pipeline import job_files
from anchoring.pipeline.activations import read_clean
from anchoring.pipeline.examples import Example
from anchoring.pipeline.probed import ProbedJob, fit_probes
from anchoring.pipeline.refits import fit_halves
from anchoring.pipeline.runner import run_studies
from anchoring.pipeline.workspace import Workspace
from anchoring.probes.crossfit import assign_folds
from anchoring.report.collect import collect
from anchoring.report.inputs import labelled
from anchoring.store.sweeps import SweepFolder
from validation import worlds
from validation.answering import Answering


def with_claims(world: str) -> dict[str, Any]:
    """The settings of the studies that make the paper's claims, but for those that need a real model.

    The detectors double a run's cost, so they run in only one world with two pathways and one without.
    """
    studies = ["knockout", "sources", "patching", "answer_only", "awareness", "audit"]
    studies += ["detectors"] if world in (worlds.ONE_SIGNAL, worlds.TWO_PATHWAYS) else []
    return {"studies": studies, "detectors": ["probe", "mop"], "audit": {"seeds": 1}}


def tables_of(sample: worlds.Sample | Answering, **settings: Any) -> dict[str, pd.DataFrame]:
    with TemporaryDirectory() as scratch:
        return labelled(collect(simulated_sweep(sample, Path(scratch), **settings)))


def simulated_sweep(sample: worlds.Sample | Answering, folder: Path, **settings: Any) -> SweepFolder:
    """Run a job with these config settings, and with both the exact and the random cut."""
    values = {"output_dir": str(folder), "shard_size": 4096} | settings
    points = [plugins.config_from(values | {"anchor": {"name": name}}) for name in ("question", "random")]
    job, sweep = Job(tuple(points), "simulated", "simulated"), SweepFolder(folder / "sweep")
    sweep.register([job], [])
    model = sample if isinstance(sample, Answering) else _OfSample(sample)
    with model.parts() as parts:
        examples = [model.example(index) for index in range(len(sample.labels))]
        probed = _probed(_checkpoint(sample.depth, **parts), examples, sample.labels, job, sweep)
        probed.refits = fit_halves(probed)
        run_studies(probed, job)
    return sweep


def _probed(
    checkpoint: Any, examples: list[Example], right: np.ndarray, job: Job, sweep: SweepFolder
) -> ProbedJob:
    folder, probe, n = sweep.job(job.name), job.config.probe, len(examples)
    workspace = Workspace(job.config, checkpoint)
    ids, labels = [one.question.id for one in examples], torch.from_numpy(right)
    folds = assign_folds(labels.tolist(), ids, probe.folds, probe.seed)
    shape = {"dtype": "float32", "depth": checkpoint.depth, "width": worlds.WIDTH}
    source = {"rows": n, "questions": n, "left_out": {}}
    folder.write_facts({"settings": job.settings, "model_id": "simulated", "source": source} | shape)
    job_files.write_examples(folder, examples, labels.tolist(), dict(zip(ids, folds.tolist(), strict=True)))
    clean = read_clean(workspace, examples)
    probes = fit_probes(workspace, clean, labels, folds, "probe")
    job_files.write_probes(folder, probes)
    return ProbedJob(workspace, folder, examples, labels, folds, clean, probes, job.needs.cut_activations)


@dataclass
class _OfSample:
    """The examples and the model that give a sample's activations."""

    sample: worlds.Sample

    def example(self, index: int) -> Example:
        """Its tokens are a start, an exact token, another and the answer. The last three are all `index`."""
        text = f"Question {index}?"
        popularity = float(self.sample.popularity[index])
        return Example(
            Question(str(index), text, gold=(str(index),), popularity=popularity, fold_key=text),
            response="An answer",
            input_ids=(0, index, index, index),
            prompt_length=3,
            logprobs=(-1.0,),
            question_chars=((0, 8),),
            answer_chars=((3, 9),),
            question_tokens=(1,),
            answer_tokens=(3,),
            subject_tokens=(),
            property_tokens=(),
            whole_question_tokens=(1, 2),
            read_token=3,
            dropped=None,
        )

    @contextmanager
    def parts(self) -> Iterator[dict[str, Any]]:
        yield {
            "decoder": SimpleNamespace(read=self._read),
            "tokenizer": SimpleNamespace(decode=lambda ids, **_: ""),
        }

    def _read(self, rows: Sequence[Row], site: str, edit: Any = None) -> torch.Tensor:
        answers, changes = np.array([row.ids[-1] for row in rows]), np.array([_change(row) for row in rows])
        places = [np.flatnonzero(changes == change) for change in np.unique(changes)]
        found = np.concatenate([self.sample.activations(answers[at], str(changes[at[0]])) for at in places])
        return torch.from_numpy(found[np.concatenate(places).argsort()])[None]


def _change(row: Row) -> str:
    """What was done to an example's tokens."""
    if row.keys:
        return worlds.EXACT if row.keys == (1,) else worlds.RANDOM
    if len(row.ids) == 2:
        return worlds.ALONE
    _, exact, other, answer = row.ids
    if exact == answer:
        return worlds.CLEAN if other == answer else worlds.CONTROL_PATCH
    return worlds.PATCHED if other == answer else worlds.CROSSED


def _checkpoint(depth: int, decoder: Any, tokenizer: Any) -> Any:
    """As much of a `Checkpoint` as the studies use."""
    return SimpleNamespace(
        identity="simulated",
        depth=depth,
        device=torch.device("cpu"),
        dtype="float32",
        context=None,
        decoder=decoder,
        tokenizer=tokenizer,
        config=SimpleNamespace(get_text_config=lambda: SimpleNamespace(num_attention_heads=1)),
    )
