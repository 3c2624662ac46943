"""The audit's measure of rounding error: some examples again in float32, under the same probes."""

from dataclasses import replace

import pandas as pd
import torch

from anchoring.config import LayersConfig, Mode
from anchoring.errors import NotApplicable
from anchoring.lm.edits import Knockout
from anchoring.lm.weights import loans
from anchoring.lm.weights.planner import DoesNotFit
from anchoring.pipeline.probed import ProbedJob


def compare_with_float32(probed: ProbedJob, mode: Mode, limit: int) -> pd.DataFrame:
    """P(correct) by example and layer, as the job has it and (`…_float32`) as float32 gives it.

    `p_cut` is under the question's cut in all layers. `p_late` is under that cut in the late third, whose
    smaller effect rounding distorts more, and `p_late_clean` is the uncut lane of the same batches.

    Raises:
        NotApplicable: with the reason why float32 was not run.
    """
    workspace, checkpoint = probed.workspace, probed.workspace.checkpoint
    if not workspace.low_precision:
        raise NotApplicable("the model ran in float32")
    if not limit:
        raise NotApplicable("audit.float32_limit is 0")
    if loans.is_loaded(checkpoint.model):
        raise NotApplicable("a model passed in from Python is never converted to float32")
    exact = replace(
        checkpoint, dtype="float32", gradients=False, model=replace(checkpoint.model, offload=False)
    )
    try:
        exact.require_room()
    except DoesNotFit as misfit:
        raise NotApplicable(misfit.reason) from None

    indices = range(len(probed.examples))[:limit]
    rows = [example.row(example.question_tokens) for example in probed.examples[:limit]]
    depth, contrast = checkpoint.depth, probed.contrast(mode)
    late = LayersConfig("late").resolve(depth)
    p_clean, p_cut = (probed.held_out(lane)[:limit] for lane in (contrast.uncut, contrast.cut))
    p_late_clean, p_late = probed.score("late cut", indices, rows, Knockout(late, mode, paired=True))

    checkpoint.unload()
    again = replace(probed, workspace=replace(workspace, checkpoint=exact))
    try:
        exact_clean, exact_cut = again.score(
            "float32", indices, rows, Knockout(range(depth), mode, paired=True)
        )
        (exact_late,) = again.score("float32, late cut", indices, rows, Knockout(late, mode))
    except DoesNotFit as misfit:  # something else has taken the memory
        raise NotApplicable(misfit.reason) from None
    finally:
        exact.unload()
    layers = torch.arange(depth)
    return probed.by_layer(
        indices,
        is_best=layers == probed.probes.best_layer[probed.folds[:limit], None],
        is_late=(layers >= late.start)[None],
        p_clean=p_clean,
        p_cut=p_cut,
        p_late_clean=p_late_clean,
        p_late=p_late,
        p_clean_float32=exact_clean,
        p_cut_float32=exact_cut,
        p_late_float32=exact_late,
    )
