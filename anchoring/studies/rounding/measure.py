"""The job's probes on the same examples and cuts, in the job's precision and in float32."""

import logging
from dataclasses import replace

import torch

from anchoring.config import LayersConfig
from anchoring.errors import NotApplicable, UserError
from anchoring.job import StudyRequest
from anchoring.lm.engine.edits import Knockout
from anchoring.lm.loading import in_memory
from anchoring.lm.loading.checkpoint import Checkpoint
from anchoring.lm.loading.planner import DoesNotFit
from anchoring.pipeline.probed import Findings, ProbedJob, first
from anchoring.studies.rounding import LIMIT_KEY

log = logging.getLogger(__name__)


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    """P(correct) by example and layer, as the job has it and (`…_float32`) as float32 gives it.

    `p_cut` is under the question's cut in all layers. `p_late` is under that cut in the late third, whose
    smaller effect rounding distorts more, and `p_late_clean` is the uncut lane of the same batches.
    """
    workspace, checkpoint = probed.workspace, probed.workspace.checkpoint
    limit, mode = request.settings[LIMIT_KEY], request.config.knockout.mode
    if not workspace.low_precision:
        raise NotApplicable("the model ran in float32")
    if not limit:
        raise NotApplicable(f"{LIMIT_KEY} is 0")
    exact = _in_float32(checkpoint)

    indices, left_out = first(range(len(probed.examples)), limit)
    rows = [example.row(example.question_tokens) for example in probed.examples[:limit]]
    depth = checkpoint.depth
    late = LayersConfig("late").resolve(depth)
    whole_cut = Knockout(range(depth), mode, paired=True)
    p_clean, p_cut = probed.score("rounding", indices, rows, whole_cut)
    p_late_clean, p_late = probed.score(
        "rounding, late cut", indices, rows, Knockout(late, mode, paired=True)
    )

    checkpoint.unload()
    again = replace(probed, workspace=replace(workspace, checkpoint=exact))
    try:
        exact_clean, exact_cut = again.score("float32", indices, rows, whole_cut)
        (exact_late,) = again.score("float32, late cut", indices, rows, Knockout(late, mode))
    except (UserError, torch.OutOfMemoryError) as error:  # nobody asked for this study, so it fails no job
        log.warning("The rounding error is not measured. In float32: %s", error)
        raise NotApplicable("the model could not run in float32, and the job's log says why") from None
    finally:
        exact.unload()
    layers = torch.arange(depth)
    table = probed.by_layer(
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
    return Findings(table, left_out)


def _in_float32(checkpoint: Checkpoint) -> Checkpoint:
    """The same model in float32, not yet loaded. Raises `NotApplicable` if there is no room for it."""
    if in_memory.is_loaded(checkpoint.model):
        raise NotApplicable("a model passed in from Python is never converted to float32")
    model = replace(checkpoint.model, offload=False)
    exact = replace(checkpoint, dtype="float32", gradients=False, model=model)
    try:
        exact.require_room()
    except DoesNotFit as misfit:
        raise NotApplicable(misfit.reason) from None
    return exact
