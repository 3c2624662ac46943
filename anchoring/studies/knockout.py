"""Attention knockout: cut the edges that leave the anchor's tokens, and read the probes again."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from anchoring.errors import NotApplicable
from anchoring.job import Cell
from anchoring.lm.edits import Knockout
from anchoring.lm.layout import Row
from anchoring.pipeline.activations import aligned, read_uncut
from anchoring.pipeline.probed import Findings, ProbedJob
from anchoring.plugins import find_anchor

logger = logging.getLogger(__name__)


def run(probed: ProbedJob, cell: Cell) -> Findings:
    rows, left_out = anchored_rows(probed, cell)
    indices, cut, label = list(rows), knockout(probed, cell), f"knockout {cell.name}"

    # Layer k cannot depend on later layers, so one pass that cuts them all gives every probe its own cut.
    if probed.keeps_cut_activations and cell == Cell(mode=cell.mode):
        contrast = probed.contrast(cell.mode)
        p_clean, p_cut = probed.held_out(contrast.uncut), probed.held_out(contrast.cut)
        p_cut = torch.where(_reached(probed, list(rows.values()), cut), p_cut, p_clean)
    elif (shared := _against_shared_uncut_pass(probed, label, rows, cut)) is not None:
        p_clean, p_cut = shared
    else:
        p_clean, p_cut = logits_under(probed, label, indices, list(rows.values()), cut).sigmoid()
    table = probed.by_layer(
        indices,
        p_clean=p_clean,
        p_cut=p_cut,
        n_cut=torch.tensor([[len(row.keys)] for row in rows.values()]),
        n_exact=torch.tensor([[len(probed.examples[index].question_tokens)] for index in indices]),
    )
    return Findings(table, left_out)


def anchored_rows(probed: ProbedJob, cell: Cell) -> tuple[dict[int, Row], dict[str, int]]:
    """By index, each example that has the cell's anchor, with it as the keys; and a count of the rest."""
    anchor, seed = find_anchor(cell.anchor), probed.workspace.config.seed
    if anchor.in_answer:
        probed.require_answer_is_read()
    keys = [example.anchor_tokens(anchor.name, seed) for example in probed.examples]
    rows = {at: probed.examples[at].row(own) for at, own in enumerate(keys) if own or anchor.keep_empty}
    if not rows and anchor.name == "context":
        raise NotApplicable("no question of this data set has a passage: set dataset.columns.context")
    if not rows:
        raise NotApplicable(f"no question of this data set names its {cell.anchor}")
    return rows, {f"no {cell.anchor}": len(keys) - len(rows)}


def knockout(probed: ProbedJob, cell: Cell) -> Knockout:
    depth = probed.probes.depth
    cell.check(depth, probed.heads)
    window = cell.layers.window and min(cell.layers.window, depth)
    layers, paired = cell.layers.resolve(depth), probed.workspace.low_precision
    return Knockout(layers, cell.mode, paired=paired, window=window, heads=cell.head_pairs)


def logits_under(
    probed: ProbedJob, label: str, indices: Sequence[int], rows: Sequence[Row], cut: Knockout
) -> Tensor:
    """The probes' logits for these examples' rows, as (clean, cut) × rows × layers."""
    lanes = probed.logits(label, indices, rows, cut)
    clean = lanes[0] if cut.lanes > 1 else probed.clean_logits[list(indices)]
    return torch.stack([clean, torch.where(_reached(probed, rows, cut), lanes[-1], clean)])


def _against_shared_uncut_pass(
    probed: ProbedJob, label: str, rows: dict[int, Row], cut: Knockout
) -> Tensor | None:
    """Below float32, P(correct) as (clean, cut) × rows × layers, from one uncut pass that all cells share.

    Examples without the anchor run too, to keep the batches alike. None where the cell needs an uncut lane
    of its own, or where that is the cheaper way.
    """
    examples, indices = probed.examples, list(rows)
    if not cut.paired or cut.window or 2 * len(rows) < len(examples):
        return None
    every, plain, edit = range(len(examples)), [one.row() for one in examples], aligned(cut, examples)
    if not edit.fits(list(rows.values())):
        return None
    if probed.keeps_cut_activations:
        p_clean = probed.held_out(read_uncut(probed.workspace, examples))[indices]
    else:
        p_clean = probed.score("uncut", every, plain, aligned(Knockout(range(0)), examples))[0, indices]
    p_cut = probed.score(label, every, [rows.get(at, plain[at]) for at in every], edit)[0, indices]

    reached = _reached(probed, list(rows.values()), cut)
    before_cut = ~reached.any(dim=0)
    if not torch.allclose(p_clean[:, before_cut], p_cut[:, before_cut], rtol=1e-6, atol=0):
        logger.warning(
            "The saved uncut pass rounds otherwise than %s, as on another device or after running out of "
            "memory, so the cell runs again beside an uncut copy.",
            label,
        )
        return None
    return torch.stack([p_clean, torch.where(reached, p_cut, p_clean)])


def _reached(probed: ProbedJob, rows: Sequence[Row], cut: Knockout) -> Tensor:
    """Rows × layers: whether any edge was cut. Elsewhere clean and cut are one number, however they round."""
    has_edges = torch.tensor([row.reads_after_a_key for row in rows])
    layers = set(cut.layers) if cut.heads is None else {layer for layer, _ in cut.heads}
    reach = cut.window or probed.probes.depth
    return has_edges[:, None] & torch.tensor(
        [any(0 <= read - layer < reach for layer in layers) for read in range(probed.probes.depth)]
    )
