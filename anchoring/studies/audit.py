"""The controls behind the audit that need activations or fitting. The report works out the rest."""

import numpy as np
import pandas as pd

from anchoring.errors import NotApplicable
from anchoring.job import StudyRequest
from anchoring.pipeline.probed import Findings, ProbedJob, fit_probes
from anchoring.probes import shortcuts
from anchoring.probes.folds import assign_folds
from anchoring.probes.pathways import Contrast, at_best_layers, refit_on_cut
from anchoring.studies.rounding import compare_with_float32


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    config = request.config
    probed, left_out = probed.first(request.options.limit)
    examples, labels, folds = probed.examples, probed.labels, probed.folds
    contrast, device = probed.contrast(config.knockout.mode), probed.workspace.checkpoint.device
    table = {
        "id": probed.ids(range(len(examples))),
        "p_refit": refit_on_cut(contrast.cut, probed.probes, labels, folds, device).numpy(),
        "p_text": shortcuts.from_text([example.response for example in examples], labels, folds),
        "p_group": shortcuts.from_group([example.question.group for example in examples], labels, folds),
        # Below float32 a cell's p_clean comes from its own batches, so this is a second rounding of it.
        "p_rebatched": at_best_layers(probed.clean, probed.probes, folds).numpy()
        if probed.workspace.low_precision
        else np.nan,
    }
    seeds = [
        _under_seed(probed, contrast, config.probe.seed + 1 + count) for count in range(request.options.seeds)
    ]
    parts, details = {"seeds": pd.concat(seeds, ignore_index=True)}, {}
    try:
        parts["float32"] = compare_with_float32(probed, config.knockout.mode, request.options.float32_limit)
    except NotApplicable as reason:
        details["no_float32"] = str(reason)
    return Findings(pd.DataFrame(table), left_out, details, parts)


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
