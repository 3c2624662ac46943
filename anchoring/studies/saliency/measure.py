"""Saliency: |A · ∂loss/∂A| of the attention that leaves the exact question tokens, under the probe's loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from anchoring.job import StudyRequest
from anchoring.lm.engine.edits import Saliency
from anchoring.lm.engine.layout import Row
from anchoring.pipeline.probed import Findings, ProbedJob, first
from anchoring.store.cache import Arrays


@dataclass(frozen=True)
class _Case:
    row: Row
    answer: tuple[int, ...]
    correct: bool
    fold: int


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    probed.require_answer_is_read()
    indices, left_out = first(range(len(probed.examples)), request.options.limit)
    labels, folds = probed.labels.tolist(), probed.folds.tolist()
    cases = [
        _Case(one.row(one.question_tokens), one.answer_tokens, labels[at], folds[at])
        for at, one in enumerate(probed.examples[: len(indices)])
    ]

    def compute(part: Sequence[_Case]) -> Arrays:
        means = np.zeros((len(part), 2))
        layers = probed.probes.best_layer[[case.fold for case in part]]
        for layer in layers.unique().tolist():
            members = (layers == layer).nonzero()[:, 0].tolist()
            means[members] = _at_layer(probed, [part[index] for index in members], layer)
        return {"means": means}

    shards = probed.workspace.shards("saliency", probed.key, cases, compute)
    means = np.concatenate([arrays["means"] for arrays in probed.workspace.fill("saliency", shards)])
    return Findings(
        pd.DataFrame({"id": probed.ids(indices), "to_answer": means[:, 0], "to_all": means[:, 1]}), left_out
    )


def _at_layer(probed: ProbedJob, cases: list[_Case], layer: int) -> list[list[float]]:
    """Each case's mean saliency to its answer and to all later tokens, over heads and layers 0..layer."""
    decoder, site = probed.workspace.checkpoint.decoder, probed.workspace.config.probe.site
    rows = [case.row for case in cases]
    past = decoder.prefix(rows)

    def run_batch(batch: list[int]) -> list[list[float]]:
        own, edit = [cases[index] for index in batch], Saliency()
        features = decoder.activations([rows[at] for at in batch], site, edit, past, layer + 1)[
            0, :, -1
        ].cpu()
        logits = probed.probes[layer].logits(features, torch.tensor([case.fold for case in own]))
        labels = torch.tensor([case.correct for case in own]).double()
        loss = binary_cross_entropy_with_logits(logits, labels, reduction="sum")
        by_query = edit.by_query(loss, len(own), max(len(case.row.ids) for case in own)) / (layer + 1)
        return [
            [_mean(sums, case.row.keys, queries) for queries in (case.answer, range(len(case.row.ids)))]
            for case, sums in zip(own, by_query, strict=True)
        ]

    return decoder.map(rows, run_batch, cost=decoder.gradient_cost)


def _mean(by_query: Tensor, keys: Sequence[int], queries: Sequence[int]) -> float:
    return float(by_query[list(queries)].sum()) / sum(key < query for key in keys for query in queries)
