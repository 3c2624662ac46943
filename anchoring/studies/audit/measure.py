"""The controls behind the audit that need activations or fitting. The report works out the rest."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from anchoring.job import StudyRequest
from anchoring.pipeline.probed import Findings, ProbedJob, fit_probes
from anchoring.probes.crossfit import assign_folds
from anchoring.probes.pathways import Contrast, at_best_layers, refit_on_cut


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    config = request.config
    probed, left_out = probed.first(request.options.limit)
    examples, labels, folds = probed.examples, probed.labels, probed.folds
    contrast, device = probed.contrast(config.knockout.mode), probed.workspace.checkpoint.device
    table = {
        "id": probed.ids(range(len(examples))),
        "p_refit": refit_on_cut(
            contrast.cut, probed.probes, labels, folds, probed.training, device, config.probe.kind
        ).numpy(),
        "p_text": from_text([example.response for example in examples], probed),
        "p_group": from_group([example.question.group for example in examples], probed),
        # Below float32 a cut's p_clean comes from its own batches, so this is a second rounding of it.
        "p_rebatched": at_best_layers(probed.clean, probed.probes, folds).numpy()
        if probed.workspace.low_precision
        else np.nan,
    }
    if probed.half is not None:  # the other parts describe the job's own probes
        return Findings(pd.DataFrame(table))
    seeds = [
        _under_seed(probed, contrast, config.probe.seed + 1 + count) for count in range(request.options.seeds)
    ]
    return Findings(pd.DataFrame(table), left_out, parts={"seeds": pd.concat(seeds, ignore_index=True)})


def _under_seed(probed: ProbedJob, contrast: Contrast, seed: int) -> pd.DataFrame:
    keys = [example.question.fold_key for example in probed.examples]
    folds = assign_folds(probed.labels.tolist(), keys, probed.workspace.config.probe.folds, seed)
    probes = fit_probes(probed.workspace, probed.clean, probed.labels, folds, f"probe seed {seed}")
    p_clean, p_cut = (
        at_best_layers(activations, probes, folds).numpy() for activations in (contrast.uncut, contrast.cut)
    )
    return pd.DataFrame(
        {"id": probed.ids(range(len(keys))), "seed": seed, "p_clean": p_clean, "p_cut": p_cut}
    )


def from_text(responses: Sequence[str], probed: ProbedJob) -> np.ndarray:
    """Held-out P(correct) from the character n-grams of the response."""
    return _held_out(TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4)), list(responses), probed)


def from_group(groups: Sequence[str | None], probed: ProbedJob) -> np.ndarray:
    """Held-out P(correct) from the question's group; NaN unless there are several groups."""
    if len(set(groups)) < 2:
        return np.full(len(groups), np.nan)
    return _held_out(OneHotEncoder(handle_unknown="ignore"), [[group or ""] for group in groups], probed)


def _held_out(encoder: Any, inputs: list[Any], probed: ProbedJob) -> np.ndarray:
    model = make_pipeline(encoder, LogisticRegression(class_weight="balanced", max_iter=1000))
    among, found = probed.among.numpy(), np.full(len(inputs), np.nan)
    labels, split = probed.labels.numpy()[among], PredefinedSplit(probed.folds.numpy()[among])
    chosen = list(compress(inputs, among))
    found[among] = cross_val_predict(model, chosen, labels, cv=split, method="predict_proba")[:, 1]
    return found
