"""RAUQ (Vazhentsev et al. 2025, arXiv 2505.20045): confidence that is carried along by attention.

Some heads attend less to the previous token where the model is wrong. RAUQ needs no labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil

import torch
from torch import Tensor

from anchoring.detection.methods import Method
from anchoring.detection.training import Evidence, Parameters
from anchoring.lm.engine.edits import Edit
from anchoring.lm.engine.layout import Block, Row
from anchoring.pipeline.examples import Example
from anchoring.pipeline.workspace import Workspace
from anchoring.store.cache import Arrays

_ALPHA = 0.2
"""The weight of a token's own probability, against that of the confidence carried over to it."""


class Rauq(Method):
    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        pairs = zip(evidence.logprobs, evidence.attention_to_previous(), strict=True)
        return torch.stack([confidence(logprobs.double(), weights.double()) for logprobs, weights in pairs])


RAUQ = Rauq()


def confidence(logprobs: Tensor, attention: Tensor) -> Tensor:
    """The mean log-confidence of an answer's tokens, in the least confident of the middle layers.

    `attention` is tokens × layers × heads: each token's weight on the one before it. In each layer, the
    head with the most such weight is used. The first token has only its own probability.
    """
    depth = attention.shape[1]
    middle = attention[1:, depth // 3 : ceil(2 * depth / 3) + 1]
    heads = middle.sum(dim=0).argmax(dim=1)
    by_token = [logprobs[0].exp().expand(len(heads))]
    for logprob, weights in zip(logprobs[1:], middle[:, torch.arange(len(heads)), heads], strict=True):
        by_token.append(_ALPHA * logprob.exp() + (1 - _ALPHA) * weights * by_token[-1])
    return torch.stack(by_token).log().mean(dim=0).min()


def read_attention_to_previous(workspace: Workspace, examples: Sequence[Example]) -> list[Tensor]:
    """For each example, exact answer tokens × layers × heads: the weight on the token just before."""
    rows = [Row(one.input_ids, (one.answer_tokens[-1],), queries=one.answer_tokens) for one in examples]

    def compute(part: Sequence[Row]) -> Arrays:
        recorder = _Recorder()
        workspace.checkpoint.decoder.read(part, workspace.config.probe.site, recorder)
        return {"weights": recorder.at_queries(part, workspace.checkpoint.depth).numpy()}

    shards = workspace.fill("read attention", workspace.shards("attention", [], rows, compute))
    weights = torch.cat([torch.from_numpy(arrays["weights"]) for arrays in shards])
    return list(weights.split([len(one.answer_tokens) for one in examples]))


@dataclass
class _Recorder(Edit):
    """Changes nothing, and keeps the attention of each token to the one before it."""

    seen: list[tuple[int, Tensor, Tensor, Tensor]] = field(default_factory=list)
    """A layer, and for one block its rows (B), their positions (B Q) and the weights (B Q heads)."""

    def first_position(self, row: Row) -> int:
        return min(row.queries or ())

    def weights(self, layer: int, weights: Tensor, block: Block) -> Tensor:
        previous = (block.positions - 1).clamp(min=0)[:, :, None, None].expand(*weights.shape[1:-1], 1)
        found = weights[0].gather(-1, previous)[..., 0].permute(1, 2, 0, 3).flatten(2)
        self.seen.append((layer, block.rows, block.positions, found))
        return weights

    def at_queries(self, rows: Sequence[Row], depth: int) -> Tensor:
        """All the rows' queries, in order × layers × heads."""
        queries = torch.tensor([(index, at) for index, row in enumerate(rows) for at in row.queries or ()])
        place = torch.full((len(rows), max(len(row.ids) for row in rows)), -1)
        place[queries[:, 0], queries[:, 1]] = torch.arange(len(queries))
        # A layer with fewer heads than the others gets zeros for the rest, which are never chosen.
        kept = torch.zeros(len(queries), depth, max(found.shape[-1] for *_, found in self.seen))
        for layer, indices, positions, found in self.seen:
            places = place[indices.cpu()[:, None], positions.cpu()]
            kept[places[places >= 0], layer, : found.shape[-1]] = found.float().cpu()[places >= 0]
        return kept
