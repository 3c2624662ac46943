"""Answer spans from the reader (`prompt.answer_span=reader`)."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from anchoring.lm.reader import Reader
from anchoring.pipeline.workspace import Workspace
from anchoring.store.cache import Arrays, Shard
from anchoring.text.answer_spans import PROPOSALS, choose_proposal
from anchoring.text.entities import closed_answer
from anchoring.text.spans import Span


def read_answers(workspace: Workspace, pairs: Sequence[tuple[str, str]]) -> list[tuple[Span, ...]]:
    """The answer in each (question, response); () where nothing that the reader proposes is asserted.

    A yes or no, and an option picked from "X or Y", are found by rule.
    """
    closed = [closed_answer(*pair) for pair in pairs]
    proposals = iter(
        _proposals(workspace, [pair for pair, span in zip(pairs, closed, strict=True) if not span])
    )
    spans = [
        span or choose_proposal(*pair, next(proposals)) for pair, span in zip(pairs, closed, strict=True)
    ]
    return [(span,) if span else () for span in spans]


def _proposals(workspace: Workspace, pairs: Sequence[tuple[str, str]]) -> list[list[Span]]:
    """The reader's likeliest spans, best first. They are cached by the texts, whichever model wrote them."""
    config, size = workspace.config, workspace.config.shard_size
    reader = Reader(config.reader.model, workspace.helper_commits["reader"], workspace.checkpoint.device)

    def compute(part: Sequence[tuple[str, str]]) -> Arrays:
        found = reader.read([question for question, _ in part], [response for _, response in part], PROPOSALS)
        spans = np.zeros((len(part), PROPOSALS, 2), dtype=np.int64)  # empty spans fill a short list
        for row, own in zip(spans, found, strict=True):
            row[: len(own)] = np.reshape([(one.start, one.stop) for one in own], (-1, 2))
        return {"spans": spans}

    shards = [
        (
            Shard.of(config.cache, "reader", [reader.commit, PROPOSALS, part], partial(compute, part)),
            len(part),
        )
        for part in (pairs[start : start + size] for start in range(0, len(pairs), size))
    ]
    try:
        rows = [row for arrays in workspace.fill("find answers", shards) for row in arrays["spans"].tolist()]
    finally:
        reader.unload()
    return [[(start, stop) for start, stop in row if start < stop] for row in rows]
