"""Attention knockout: cut the edges that leave the anchor's tokens, and read the probes again."""

import torch

from anchoring.errors import NotApplicable
from anchoring.job import Cell
from anchoring.lm.edits import Knockout
from anchoring.pipeline.probed import Findings, ProbedJob


def run_cell(probed: ProbedJob, cell: Cell, *, keep: bool = False) -> Findings:
    """With `keep`, the reference cell's activations are cached for the studies that fit something on them."""
    config = probed.workspace.config
    if cell.anchor == "answer":
        require_answer_is_read(probed)
    keys = [example.anchor_tokens(cell.anchor, config.seed) for example in probed.examples]
    # The control keeps a question with no other tokens, so that it covers the same rows as the exact cut.
    indices = [index for index, tokens in enumerate(keys) if tokens or cell.anchor == "random"]
    if not indices:
        raise NotApplicable(f"no question of this data set names its {cell.anchor}")

    # Layer k cannot depend on later layers, so one pass that cuts them all gives every probe its own cut.
    rows = [probed.examples[index].row(keys[index]) for index in indices]
    cut = knockout(probed, cell)
    if keep and cell == Cell(mode=cell.mode):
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


def require_answer_is_read(probed: ProbedJob) -> None:
    if probed.workspace.config.probe.token == "before_answer":
        raise NotApplicable("with probe.token=before_answer the probe reads nothing of the answer")
