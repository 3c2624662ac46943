"""Attention knockout: cut the edges that leave the anchor's tokens, and read the probes again."""

import torch

from anchoring.errors import NotApplicable
from anchoring.job import Cell
from anchoring.lm.edits import Knockout
from anchoring.pipeline.probed import Findings, ProbedJob
from anchoring.plugins import find_anchor


def run(probed: ProbedJob, cell: Cell) -> Findings:
    anchor, seed = find_anchor(cell.anchor), probed.workspace.config.seed
    if anchor.in_answer:
        probed.require_answer_is_read()
    keys = [example.anchor_tokens(anchor.name, seed) for example in probed.examples]
    indices = [index for index, tokens in enumerate(keys) if tokens or anchor.keep_empty]
    if not indices:
        raise NotApplicable(f"no question of this data set names its {cell.anchor}")

    # Layer k cannot depend on later layers, so one pass that cuts them all gives every probe its own cut.
    rows = [probed.examples[index].row(keys[index]) for index in indices]
    cut = knockout(probed, cell)
    if probed.keeps_cut_activations and cell == Cell(mode=cell.mode):
        contrast = probed.contrast(cell.mode)
        p = torch.stack([probed.held_out(contrast.uncut), probed.held_out(contrast.cut)])
    else:
        p = probed.score(f"knockout {cell.name}", indices, rows, cut)
    p_clean = p[0] if cut.lanes > 1 else probed.p_clean[indices]

    # Where no edge was cut the two are the same number, whatever the rounding of their passes.
    has_edges = torch.tensor([any(key < row.read[0] for key in row.keys) for row in rows])
    reached = has_edges[:, None] & (torch.arange(probed.probes.depth) >= cut.layers.start)
    table = probed.by_layer(
        indices,
        p_clean=p_clean,
        p_cut=torch.where(reached, p[-1], p_clean),
        n_cut=torch.tensor([[len(row.keys)] for row in rows]),
        n_exact=torch.tensor([[len(probed.examples[index].question_tokens)] for index in indices]),
    )
    return Findings(table, {f"no {cell.anchor}": len(keys) - len(indices)})


def knockout(probed: ProbedJob, cell: Cell) -> Knockout:
    depth = probed.probes.depth
    window = cell.layers.window and min(cell.layers.window, depth)
    return Knockout(
        cell.layers.resolve(depth), cell.mode, paired=probed.workspace.low_precision, window=window
    )
