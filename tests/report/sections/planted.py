"""Jobs with every study, from per-example values that a test chooses."""

import numpy as np
import pandas as pd
from scipy.special import expit

from anchoring.report import inputs
from anchoring.report.collect import collect
from anchoring.store.io import read_table, write_table
from tests.report.synthetic import make_job, make_sweep

STUDIES = ["knockout", "saliency", "patching", "answer_only", "boundary", "awareness", "audit", "detectors"]
N, DEPTH = 400, 4

# Example i is right if i % 4 == 0. The probe says right if i % 2 == 0, and the cut flips it if i % 8 < 3.
INDEX = np.arange(N)
IDS = np.array([f"q{i}" for i in INDEX])
CORRECT, SAYS_RIGHT, Q = INDEX % 4 == 0, INDEX % 2 == 0, INDEX % 8 < 3
CLEAN = np.where(SAYS_RIGHT, 0.8, 0.3)


def flip(where, clean=CLEAN):
    return np.where(where, 1 - clean, clean)


def layered(values, depth=DEPTH):
    return np.repeat(np.asarray(values, float)[:, None], depth, axis=1)


def cells(clean=CLEAN, cut=None, random=None):
    """The same probabilities at every layer."""
    cuts = {
        "question": flip(Q, clean) if cut is None else cut,
        "random": flip(INDEX % 40 == 0, clean) if random is None else random,
    }
    return lambda job, cell, correct, depth: (layered(clean, depth), layered(cuts[cell.anchor], depth))


def studies(depth=DEPTH, seed=0):
    """Each study's tables, by part."""
    rng = np.random.default_rng(seed)
    saliency = np.abs(CLEAN - CORRECT) * 10 ** (np.where(Q, -3, -5) + 0.2 * rng.normal(size=N))
    scores = {name: gain * CORRECT + rng.normal(size=N) for name, gain in (("probe", 1), ("mop", 3))}
    patches = {"exact": flip(Q), "control": CLEAN}
    frame = pd.DataFrame
    return {
        "saliency": {"": frame({"id": IDS, "to_answer": saliency, "to_all": saliency / 3})},
        "patching": {
            "": pd.concat(
                frame({"id": IDS, "patch": name, "n_replaced": 2, "p_clean": CLEAN, "p_patched": p})[CORRECT]
                for name, p in patches.items()
            )
        },
        "answer_only": {
            "": pd.concat(
                frame({"id": IDS, "layer": k, "p_clean": CLEAN, "p_alone": CLEAN - 0.05 * k * Q})
                for k in range(depth)
            )
        },
        "boundary": {"": frame({"id": IDS, "response": "No idea", "abstained": ~Q})},
        "awareness": {"": frame({"id": IDS, "p_q_anchored": expit(4 * Q - 2 + rng.normal(size=N))})},
        "audit": {
            "": frame(
                {"id": IDS, "p_refit": 0.5, "p_text": 1.0 * CORRECT, "p_group": 0.5, "p_rebatched": np.nan}
            ),
            "seeds": pd.concat(
                frame({"id": IDS, "seed": k, "p_clean": CLEAN, "p_cut": flip(Q & (k != INDEX % 40))})
                for k in (1, 2)
            ),
        },
        "detectors": {
            "": pd.concat(
                frame({"id": IDS, "detector": name, "score": score, "p_correct": expit(score - 2)})
                for name, score in scores.items()
            )
        },
    }


def save_studies(sweep, job, tables, details=None):
    """A study given as a string is not applicable for that reason, and one that is absent is missing."""
    detectors = {"passes": {"probe": 0, "mop": 0}, "not_applicable": {"pr": "nothing is read"}}
    details = {"left_out": {}} | detectors | (details or {})
    for study in job.studies:
        result, own = sweep.job(job.name).study(study.name), tables.get(study.kind)
        if isinstance(own, str):
            result.save(study.kind, study.settings, {}, not_applicable=own)
        elif own:
            result.save(study.kind, study.settings, own, details=details)


def set_examples(sweep, job, **columns):
    path = sweep.job(job.name).examples
    write_table(path, read_table(path).assign(**columns))


def plant(path, values=None, asked=STUDIES, n=N, details=None, **tables):
    """One job. `tables` replace those of `studies`."""
    job = make_job(studies=asked)
    sweep = make_sweep(path, [job], n=n, depth=DEPTH, values=values or cells())
    save_studies(sweep, job, studies() | tables, details)
    return sweep, job


def tables_of(sweep):
    return inputs.labelled(collect(sweep))


def one(table, **where):
    (row,) = [row for row in table.to_dict("records") if where.items() <= row.items()]
    return row


def claim(tables, words):
    (row,) = [row for row in tables["claims"].to_dict("records") if words in row["claim"]]
    return row
