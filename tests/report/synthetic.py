"""Sweep folders in the saved format, with planted values.

In `planted`, example i is right if i % 4 == 0, and the probe says so from layer 1 on (0.9 or 0.2); at layer 0
it says 0.6 for all. From the middle layer on, cutting the question takes every right answer, and the wrong
ones with i % 20 == 1, across 0.5. So of 200 examples 60 are Q-Anchored there.
"""

from dataclasses import asdict

import numpy as np
import pandas as pd

from anchoring import plugins
from anchoring.config import PlotConfig, WandbConfig
from anchoring.job import Job
from anchoring.store.io import write_json, write_table
from anchoring.store.sweeps import SweepFolder

FOLDS = 5
NO_WANDB = WandbConfig(mode="disabled")
QUICK = PlotConfig(formats=("png",), dpi=40)


def make_job(model="Tiny", dataset="PopQA", anchors=("question", "random"), commit="c" * 40, **config):
    base = {"model": {"id": "/home/someone/models/tiny", "label": model}, "dataset": {"label": dataset}}
    points = [plugins.config_from(base | config | {"anchor": {"name": anchor}}) for anchor in anchors]
    return Job(tuple(points), commit, "f" * 16)


def planted(job, cell, correct, depth):
    index, layer = np.arange(len(correct))[:, None], np.arange(depth)
    clean = np.where(layer == 0, 0.6, np.where(correct[:, None], 0.9, 0.2))
    if cell.anchor != "question":
        return clean, clean - 0.05
    onset = depth - 1 if cell.layers.name == "late" else depth // 2
    moved = np.where(correct[:, None], 0.1, np.where(index % 20 == 1, 0.7, 0.18))
    return clean, np.where(layer >= onset, moved, clean)


def noisy(job, cell, correct, depth):
    """Curves with the shape and the noise of real ones."""
    rng = np.random.default_rng(int(job.name[-8:], 16))
    ramp, shape = np.linspace(0, 1, depth), (len(correct), depth)
    signal = np.where(correct, 1, -1)[:, None] * np.clip(3 * ramp - 0.2, 0, rng.uniform(0.7, 1.6))
    logit = signal + rng.normal(size=(len(correct), 1)) + 0.5 * rng.normal(size=shape)
    push = rng.uniform(2, 5) * ramp * (1 if cell.anchor == "question" else 0.15) * (logit > 0)
    return 1 / (1 + np.exp(-logit)), 1 / (1 + np.exp(push - logit + 0.3 * ramp * rng.normal(size=shape)))


def make_examples(n, dropped=("refusal", "refusal", "no answer span")):
    """`n` examples that are kept, then the dropped ones, of which only the last is right."""
    total = n + len(dropped)
    correct = np.array([i % 4 == 0 if i < n else i == total - 1 for i in range(total)])
    return pd.DataFrame(
        {
            "id": [f"q{i}" for i in range(total)],
            "question": [f"Where is <b>Zorbville {i}</b>?" for i in range(total)],
            "gold": [["Quuxland"]] * total,
            "subject": [f"Zorbville {i}" for i in range(total)],
            "property": None,
            "popularity": np.where(correct, 1000.0, 10.0) + np.arange(total),
            "group": [f"g{i % 3}" for i in range(total)],
            "response": np.where(correct, "Quuxland.", "Blimland."),
            "correct": correct,
            "dropped": [None] * n + list(dropped),
            "fold": pd.array([i % FOLDS for i in range(n)] + [None] * len(dropped), "Int64"),
            "input_ids": [[31337, 2, 3, 4, 5]] * total,
            "prompt_length": 4,
            "logprobs": [[-0.5]] * total,
            "question_tokens": [[1, 2]] * total,
            "answer_tokens": [[4]] * total,
            "read_token": pd.array([4] * n + [None] * len(dropped), "Int64"),
            "question_chars": [[[12, 21]]] * total,
            "answer_chars": [[[0, 8]]] * total,
        }
    )


def register(path, jobs, swept=()):
    sweep = SweepFolder(path)
    latest = {"plot": asdict(PlotConfig()), "versions": {"torch": "2.13.0"}, "git_commit": "abc123"}
    sweep.register(jobs, list(swept), name=path.name, slurm={"jobs": ["987654"]}, **latest)
    return sweep


def save_answers(sweep, job, n=200, depth=6, dtype="float32"):
    folder, examples = sweep.job(job.name), make_examples(n)
    source = {"rows": len(examples) + 7, "questions": len(examples), "left_out": {"repeated": 7}}
    facts = {"model_id": job.config.model.id, "dtype": dtype, "depth": depth, "width": 8, "source": source}
    write_json(folder.facts, {"settings": job.settings, "span_fallbacks": {}} | facts)
    write_table(folder.examples, examples)
    return examples[:n]


def save_cell(sweep, job, cell, ids, clean, cut):
    depth = clean.shape[1]
    table = pd.DataFrame(
        {
            "id": pd.Series(ids).repeat(depth).array,
            "layer": np.tile(np.arange(depth), len(ids)),
            "p_clean": clean.ravel(),
            "p_cut": cut.ravel(),
            "n_cut": 2,
            "n_exact": 2,
        }
    )
    sweep.job(job.name).cut(cell.name).save("knockout", cell.settings, {"": table})


def save_job(sweep, job, n=200, depth=6, dtype="float32", values=planted, best=None):
    """`best` is each fold's best layer; the last but one unless given."""
    folder, kept = sweep.job(job.name), save_answers(sweep, job, n, depth, dtype)
    best = best or [depth - 2] * FOLDS
    choices = [
        (fold, layer, 1.0, 0.8, layer == best[fold]) for fold in range(FOLDS) for layer in range(depth)
    ]
    write_table(
        folder.probe_choices, pd.DataFrame(choices, columns=["fold", "layer", "c", "inner_auc", "best"])
    )
    for cell in job.cuts:
        save_cell(sweep, job, cell, kept["id"], *values(job, cell, kept["correct"].to_numpy(), depth))
    write_json(folder.status, {"state": "done"})


def fail(sweep, job, reason):
    write_json(sweep.job(job.name).status, {"state": "failed", "reason": reason})


def small_sweep(path, model="Tiny", **config):
    """The quickest to tabulate and to export: one cut, and small figures in one format."""
    sweep = make_sweep(path, [make_job(model, anchors=["question"], **config)], n=30, depth=3)
    sweep.register([], [], plot=asdict(QUICK))
    return sweep


def make_sweep(path, jobs=None, swept=(), **options):
    jobs = jobs or [make_job()]
    sweep = register(path, jobs, swept)
    for job in jobs:
        save_job(sweep, job, **options)
    return sweep
