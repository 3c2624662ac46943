"""Attention knockout: cut the edges that leave the anchor's tokens, and read the probes again."""

import logging
from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor

from anchoring.errors import NotApplicable
from anchoring.job import Cut
from anchoring.lm.engine.edits import Knockout
from anchoring.lm.engine.layout import Row
from anchoring.pipeline.activations import aligned, read_uncut
from anchoring.pipeline.probed import Findings, ProbedJob
from anchoring.plugins import find_anchor

logger = logging.getLogger(__name__)


def run(probed: ProbedJob, cut: Cut) -> Findings:
    rows, left_out = anchored_rows(probed, cut)
    indices = list(rows)
    clean, changed = logits_of_examples(probed, f"knockout {cut.name}", rows, cut)
    table = probed.by_layer(
        indices,
        p_clean=clean.sigmoid(),
        p_cut=changed.sigmoid(),
        logit_clean=clean,
        logit_cut=changed,
        n_cut=torch.tensor([[len(row.keys)] for row in rows.values()]),
        n_exact=torch.tensor([[len(probed.examples[index].question_tokens)] for index in indices]),
    )
    if probed.half is None:
        return Findings(table, left_out)
    # The job's own folds and best layers are in its other files.
    folds = probed.folds[indices]
    choices = {"id": probed.ids(indices), "fold": folds, "best_layer": probed.probes.best_layer[folds]}
    return Findings(table, left_out, parts={"folds": pd.DataFrame(choices)})


def anchored_rows(probed: ProbedJob, cut: Cut) -> tuple[dict[int, Row], dict[str, int]]:
    """By index, each example that has the cut's anchor, with it as the keys; and a count of the rest."""
    anchor, seed = find_anchor(cut.anchor), probed.workspace.config.seed
    if anchor.in_answer:
        probed.require_answer_is_read()
    keys = [example.anchor_tokens(anchor.name, seed) for example in probed.examples]
    rows = {at: probed.examples[at].row(own) for at, own in enumerate(keys) if own or anchor.keep_empty}
    if not rows and anchor.name == "context":
        raise NotApplicable("no question of this data set has a passage: set dataset.columns.context")
    if not rows:
        raise NotApplicable(f"no question of this data set names its {cut.anchor}")
    return rows, {f"no {cut.anchor}": len(keys) - len(rows)}


def knockout(probed: ProbedJob, cut: Cut) -> Knockout:
    depth = probed.probes.depth
    cut.check(depth, probed.heads)
    window = cut.layers.window and min(cut.layers.window, depth)
    layers, paired = cut.layers.resolve(depth), probed.workspace.low_precision
    return Knockout(layers, cut.mode, paired=paired, window=window, heads=cut.head_pairs)


def logits_of_examples(probed: ProbedJob, label: str, rows: dict[int, Row], cut: Cut) -> Tensor:
    """As `logits_under`, for one row of each example, by index. It reuses the job's passes where it can."""
    indices, edit, examples = list(rows), knockout(probed, cut), probed.examples
    of_question = all(row.keys == examples[at].question_tokens for at, row in rows.items())

    # Layer k cannot depend on later layers, so one pass that cuts them all gives every probe its own cut.
    if probed.keeps_cut_activations and of_question and cut == Cut(mode=cut.mode):
        contrast = probed.contrast(cut.mode)
        clean, changed = (probed.held_out_logits(side)[indices] for side in (contrast.uncut, contrast.cut))
        reached = edit.reaches(list(rows.values()), probed.probes.depth)
        return torch.stack([clean, torch.where(reached, changed, clean)])
    if (shared := _against_shared_uncut_pass(probed, label, rows, edit)) is not None:
        return shared
    return logits_under(probed, label, indices, list(rows.values()), edit)


def logits_under(
    probed: ProbedJob, label: str, indices: Sequence[int], rows: Sequence[Row], edit: Knockout
) -> Tensor:
    """The probes' logits for these examples' rows, as (clean, cut) × rows × layers."""
    lanes = probed.logits(label, indices, rows, edit)
    clean = lanes[0] if edit.lanes > 1 else probed.clean_logits[list(indices)]
    return torch.stack([clean, torch.where(edit.reaches(rows, probed.probes.depth), lanes[-1], clean)])


def _against_shared_uncut_pass(
    probed: ProbedJob, label: str, rows: dict[int, Row], edit: Knockout
) -> Tensor | None:
    """Below float32, the logits as (clean, cut) × rows × layers, from one uncut pass that all cuts share.

    Examples without the anchor run too, to keep the batches alike. None where the cut needs an uncut lane
    of its own, or where that is the cheaper way.
    """
    examples, indices = probed.examples, list(rows)
    if not edit.paired or edit.window or 2 * len(rows) < len(examples):
        return None
    every, plain, shared_edit = range(len(examples)), [one.row() for one in examples], aligned(edit, examples)
    if not shared_edit.fits(list(rows.values())):
        return None
    if probed.keeps_cut_activations:
        clean = probed.held_out_logits(read_uncut(probed.workspace, examples))[indices]
    else:
        clean = probed.logits("uncut", every, plain, aligned(Knockout(range(0)), examples))[0, indices]
    changed = probed.logits(label, every, [rows.get(at, plain[at]) for at in every], shared_edit)[0, indices]

    reached = edit.reaches(list(rows.values()), probed.probes.depth)
    before_cut = ~reached.any(dim=0)
    if not torch.allclose(clean[:, before_cut], changed[:, before_cut], rtol=0, atol=1e-6):
        logger.warning(
            "The saved uncut pass rounds otherwise than %s, as on another device or after running out of "
            "memory, so the cut runs again beside an uncut copy.",
            label,
        )
        return None
    return torch.stack([clean, torch.where(reached, changed, clean)])
