"""Heads: attribute the question cut's effect to attention heads, and check the ranking by real cuts."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchoring.config import Mode
from anchoring.errors import NotApplicable, UserError
from anchoring.job import StudyRequest
from anchoring.lm.engine.edits import HeadGates
from anchoring.lm.engine.layout import Row
from anchoring.pipeline.probed import Findings, ProbedJob, first
from anchoring.store.cache import Arrays

Gated = Callable[[Tensor], Tensor]
"""From a batch's gates (examples × heads) to its logits. Heads are numbered layer by layer."""


@dataclass(frozen=True)
class _Case:
    row: Row
    fold: int
    seed: str
    """Picks its random heads."""


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    options, config = request.options, request.config
    to_rank, to_check, left_out = _split(probed, options.answers, options.limit)
    gates = _Gates(probed, _probe_layer(probed, options.layer), config.knockout.mode)
    ranked = gates.attribute(to_rank, options.steps)
    ranking = np.argsort(-ranked["effects"].mean(axis=0) * _direction(ranked), kind="stable").tolist()
    counts = [2**power for power in range((gates.count - 1).bit_length())] + [gates.count]
    checked = gates.check(to_check, ranking, counts)

    layers, heads = np.divmod(np.arange(gates.count), probed.heads)
    examples = {
        "id": probed.ids(to_rank + to_check),
        "use": ["rank"] * len(to_rank) + ["check"] * len(to_check),
        **{name: np.concatenate([ranked[name], checked[name]]) for name in ("logit_clean", "logit_cut")},
    }
    effects = _long(probed.ids(to_rank), {"layer": layers, "head": heads}, "effect", ranked["effects"])
    cuts = [
        _long(
            probed.ids(to_check), {"ranking": [name] * len(counts), "k": counts}, "logit_cut", checked[name]
        )
        for name in ("attribution", "random")
    ]
    details = {"probe_layer": gates.layer, "ranking": [divmod(head, probed.heads) for head in ranking]}
    parts = {"effects": effects, "check": pd.concat(cuts, ignore_index=True)}
    return Findings(pd.DataFrame(examples), left_out, details, parts)


def random_ranking(count: int, seed: str) -> list[int]:
    """Each example has its own, so that an interval over examples also covers the draw."""
    return random.Random(seed).sample(range(count), count)


def _split(probed: ProbedJob, answers: str, limit: int | None) -> tuple[list[int], list[int], dict[str, int]]:
    """The examples to rank on, those to check on, and a count of the rest. A subject stays on one side."""
    chosen = [
        at for at, right in enumerate(probed.labels.tolist()) if answers != ("wrong" if right else "right")
    ]
    indices, left_out = first(chosen, limit)
    sides: dict[str, int] = {}
    halves: tuple[list[int], list[int]] = [], []
    for index in indices:
        halves[sides.setdefault(probed.examples[index].question.fold_key, len(sides) % 2)].append(index)
    if not halves[1]:
        raise NotApplicable("it needs examples to rank heads on, and others to check them on")
    return *halves, left_out | {f"not a {answers} answer": len(probed.examples) - len(chosen)}


def _probe_layer(probed: ProbedJob, layer: int | None) -> int:
    """One for all folds, since the map has the heads up to it."""
    if layer is None:
        return int(probed.probes.tensors["inner_auc"].mean(dim=0).argmax())
    if layer >= probed.probes.depth:
        raise UserError(
            f"heads.layer={layer} is past the model's last: choose 0 to {probed.probes.depth - 1}."
        )
    return layer


def _direction(found: Arrays) -> int:
    """−1 if the whole cut raises the logit. The first heads are those that move it the way the cut does."""
    return -1 if (found["logit_clean"] - found["logit_cut"]).mean() < 0 else 1


def _long(ids: list[str], about: dict[str, Any], name: str, values: np.ndarray) -> pd.DataFrame:
    """A row for each cell of `values`, whose rows have `ids` and whose columns `about` describes."""
    table = pd.DataFrame({"id": ids}).merge(pd.DataFrame(about), how="cross")
    return table.assign(**{name: values.ravel()})


@dataclass(frozen=True)
class _Gates:
    """Runs examples with a gate on each head's edges from the exact question tokens, up to the probe's layer.

    A gate of 0 is that head's cut. All of an example's passes run in the same batch, so they round alike.
    """

    probed: ProbedJob
    layer: int
    mode: Mode

    @property
    def count(self) -> int:
        return (self.layer + 1) * self.probed.heads

    def attribute(self, indices: Sequence[int], steps: int) -> Arrays:
        """`effects`, examples × heads: the logit's gradient, integrated from all gates closed to all open."""
        nodes, weights = np.polynomial.legendre.leggauss(steps)

        def measure(cases: Sequence[_Case], gated: Gated) -> dict[str, Tensor]:
            effects = torch.zeros(len(cases), self.count, dtype=torch.float64)
            for opening, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
                gates = torch.full(effects.shape, opening, dtype=torch.float32, requires_grad=True)
                effects += weight * torch.autograd.grad(gated(gates).sum(), gates)[0]
            return {"effects": effects}

        return self._measure("rank heads", steps, indices, measure, gradients=True)

    def check(self, indices: Sequence[int], ranking: list[int], counts: list[int]) -> Arrays:
        """`attribution` and `random`, examples × counts: the logit with that many of the first heads cut."""

        def measure(cases: Sequence[_Case], gated: Gated) -> dict[str, Tensor]:
            orders = {
                "attribution": [ranking] * len(cases),
                "random": [random_ranking(self.count, case.seed) for case in cases],
            }
            places = {name: torch.tensor(order).argsort(dim=1) for name, order in orders.items()}
            return {
                name: torch.stack([gated((place >= k).float()) for k in counts], dim=1)
                for name, place in places.items()
            }

        return self._measure("check heads", [ranking, counts], indices, measure, gradients=False)

    def _measure(
        self,
        label: str,
        key: object,
        indices: Sequence[int],
        measure: Callable[[Sequence[_Case], Gated], dict[str, Tensor]],
        gradients: bool,
    ) -> Arrays:
        """What `measure` gives for each batch, with `logit_clean` and `logit_cut`, in cached shards."""
        probed, workspace = self.probed, self.probed.workspace

        def compute(part: Sequence[_Case]) -> Arrays:
            decoder, rows = workspace.checkpoint.decoder, [case.row for case in part]
            past = decoder.prefix(rows)

            def run_batch(batch: list[int]) -> list[dict[str, Tensor]]:
                cases = [part[at] for at in batch]

                def gated(gates: Tensor) -> Tensor:
                    edit = HeadGates(gates.unflatten(1, (self.layer + 1, -1)), self.mode)
                    own, site = [case.row for case in cases], workspace.config.probe.site
                    features = decoder.activations(own, site, edit, past, self.layer + 1)[0, :, -1].cpu()
                    return probed.probes[self.layer].logits(
                        features, torch.tensor([case.fold for case in cases])
                    )

                ones = torch.ones(len(cases), self.count)
                found = {"logit_clean": gated(ones), "logit_cut": gated(0 * ones)} | measure(cases, gated)
                return [{name: values[at] for name, values in found.items()} for at in range(len(cases))]

            found = decoder.map(rows, run_batch, cost=decoder.gradient_cost if gradients else 1)
            return {name: torch.stack([one[name] for one in found]).numpy() for name in found[0]}

        examples, seed = [probed.examples[at] for at in indices], workspace.config.seed
        cases = [
            _Case(one.row(one.question_tokens), fold, f"{seed} {one.question.id}")
            for one, fold in zip(examples, probed.folds[list(indices)].tolist(), strict=True)
        ]
        shards = workspace.shards("heads", [probed.key, self.layer, self.mode, label, key], cases, compute)
        filled = list(workspace.fill(label, shards))
        return {name: np.concatenate([arrays[name] for arrays in filled]) for name in filled[0]}
