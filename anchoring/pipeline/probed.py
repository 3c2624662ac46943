"""A job's usable examples with their activations and probes: where every study starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchoring.config import Mode
from anchoring.errors import NotApplicable
from anchoring.lm.engine.edits import Edit
from anchoring.lm.engine.layout import Row
from anchoring.naming import digest
from anchoring.pipeline.activations import Activations, read_contrast
from anchoring.pipeline.examples import Example
from anchoring.pipeline.workspace import Workspace
from anchoring.probes.crossfit import Probe, Probes, fit_probe, is_learnable
from anchoring.probes.pathways import Contrast, Layers
from anchoring.probes.tuning import Parameters
from anchoring.store.cache import Arrays
from anchoring.store.jobs import JobFolder
from anchoring.store.keys import value_key


@dataclass(frozen=True)
class Findings:
    """What a cut or a study saves."""

    table: pd.DataFrame
    """Rows about single examples, each with the example's `id`."""
    left_out: dict[str, int] = field(default_factory=dict)
    """Usable examples that it did not use, by reason."""
    details: dict[str, Any] = field(default_factory=dict)
    """Anything else that JSON can hold."""
    parts: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Further tables, by name."""


@dataclass
class ProbedJob:
    """What a study is given. Every per-example list and tensor is in the order of `examples`."""

    workspace: Workspace
    """The model (`workspace.checkpoint.decoder`), the job's config, the cache and progress bars."""
    folder: JobFolder
    examples: list[Example]
    """Those that were not dropped, in a seeded random order."""
    labels: Tensor
    """True for a right answer."""
    folds: Tensor
    """The fold whose probes score each example; they were fitted without it."""
    clean: Activations
    """`clean(layer)` gives the unedited activations at the probes' site and token: examples × width."""
    probes: Probes
    keeps_cut_activations: bool = False
    """Whether a study will ask for `contrast`, so that the knockout should leave it in the cache."""

    @cached_property
    def p_clean(self) -> Tensor:
        """Examples × layers: P(correct) on the unedited input."""
        return self.clean_logits.sigmoid()

    @cached_property
    def clean_logits(self) -> Tensor:
        """Examples × layers: the probes' logits on the unedited input."""
        return self._held_out_logits(self.clean)

    @property
    def heads(self) -> int:
        """How many query heads each of the model's layers has."""
        return self.workspace.checkpoint.config.get_text_config().num_attention_heads

    def held_out(self, activations: Layers) -> Tensor:
        """Examples × layers: P(correct) from the probes of each example's fold."""
        return self._held_out_logits(activations).sigmoid()

    def _held_out_logits(self, activations: Layers) -> Tensor:
        layers = [self.probes[k].logits(activations(k), self.folds) for k in range(self.probes.depth)]
        return torch.stack(layers, dim=1)

    @cached_property
    def key(self) -> str:
        """Identifies the probes in a cache key."""
        return value_key([self.workspace.config.probe.site, self.probes.tensors])

    def fitted(self, key: Any, fit: Callable[[], list[Parameters]]) -> list[Parameters]:
        """The sets of parameters that `fit` gives on these examples, cached under `key`."""

        def compute() -> Arrays:
            sets = fit()
            arrays = {
                f"{at}/{name}": tensor.numpy() for at, own in enumerate(sets) for name, tensor in own.items()
            }
            return arrays | {"sets": np.array(len(sets))}

        data = [
            self.key,
            self.examples,
            self.labels.tolist(),
            self.folds.tolist(),
            self.workspace.config.probe.c,
        ]
        arrays = self.workspace.shard("fitted", [data, key], compute).read()
        sets: list[Parameters] = [{} for _ in range(arrays.pop("sets"))]
        for name, array in arrays.items():
            at, _, part = name.partition("/")
            sets[int(at)][part] = torch.from_numpy(array)
        return sets

    def contrast(self, mode: Mode) -> Contrast:
        """The activations without and with the exact question tokens cut in all layers."""
        return read_contrast(self.workspace, self.examples, self.clean, mode)

    def first(self, limit: int | None) -> tuple["ProbedJob", dict[str, int]]:
        """The examples within the limit of a study that fits on them, and a count of the rest."""
        indices, left_out = first(range(len(self.examples)), limit)
        labels, folds = self.labels[indices], self.folds[indices]
        if len(folds.unique()) < len(self.folds.unique()) or not is_learnable(labels, folds):
            raise NotApplicable(f"its limit of {limit} leaves too few right or wrong answers to fit on")
        fewer = replace(
            self, examples=self.examples[:limit], labels=labels, folds=folds, clean=self.clean.first(limit)
        )
        return fewer, left_out

    def require_answer_is_read(self) -> None:
        """Raise `NotApplicable` for a job whose probes read a token before the answer."""
        if self.workspace.config.probe.token == "before_answer":
            raise NotApplicable("with probe.token=before_answer the probe reads nothing of the answer")

    def ids(self, indices: Sequence[int]) -> list[str]:
        return [self.examples[index].question.id for index in indices]

    def at_best_layer(self, values: Tensor, indices: Sequence[int]) -> Tensor:
        """From `values` (those examples × layers), each one's at its fold's best layer."""
        return values[torch.arange(len(indices)), self.probes.best_layer[self.folds[list(indices)]]]

    def by_layer(self, indices: Sequence[int], **columns: Tensor) -> pd.DataFrame:
        """A row per example and layer, from columns that are examples × layers, or examples × 1."""
        shape = (len(indices), self.probes.depth)
        table = {
            "id": np.repeat(self.ids(indices), shape[1]),
            "layer": np.tile(np.arange(shape[1]), shape[0]),
        }
        return pd.DataFrame(
            table | {name: values.expand(shape).flatten().numpy() for name, values in columns.items()}
        )

    def score(
        self, label: str, indices: Sequence[int], rows: Sequence[Row], edit: Edit | None = None
    ) -> Tensor:
        """Run `rows` under `edit`, and give P(correct) as lanes × rows × layers.

        Row i is read by the probes of the example at `indices[i]`. The last lane is the edited one. The work
        is cached in shards, so the edit must be the same for all rows. `label` names the progress bar.
        """
        return self.logits(label, indices, rows, edit).sigmoid()

    def logits(
        self, label: str, indices: Sequence[int], rows: Sequence[Row], edit: Edit | None = None
    ) -> Tensor:
        """As `score`, but the probes' logits."""

        def compute(part: Sequence[tuple[Row, int]]) -> Arrays:
            lanes = self.workspace.checkpoint.decoder.read(
                [row for row, _ in part], self.workspace.config.probe.site, edit
            )
            folds = torch.tensor([fold for _, fold in part])
            layers = [
                torch.stack([self.probes[k].logits(lane[:, k], folds) for lane in lanes])
                for k in range(self.probes.depth)
            ]
            return {"logits": torch.stack(layers, dim=2).numpy()}

        items = list(zip(rows, self.folds[list(indices)].tolist(), strict=True))
        shards = self.workspace.shards("score", [self.key, edit, "logits"], items, compute)
        return torch.cat(
            [torch.from_numpy(arrays["logits"]) for arrays in self.workspace.fill(label, shards)], dim=1
        )


def fit_probes(
    workspace: Workspace, activations: Activations, labels: Tensor, folds: Tensor, label: str
) -> Probes:
    """A probe for every layer, on the job's device. One layer's activations are in memory at a time."""
    c = workspace.config.probe.c
    key = digest([[shard.path.name for shard in activations.shards], labels.tolist(), folds.tolist(), c])

    def compute(layer: int) -> Arrays:
        probe = fit_probe(activations(layer).to(workspace.checkpoint.device), labels, folds, c)
        return {name: tensor.numpy() for name, tensor in vars(probe).items()}

    shards = [
        (workspace.shard("probe", [key, layer], partial(compute, layer)), 1)
        for layer in range(workspace.checkpoint.depth)
    ]
    return Probes.stack(
        Probe(**{name: torch.from_numpy(array) for name, array in arrays.items()})
        for arrays in workspace.fill(label, shards, unit="layer")
    )


def first(indices: Sequence[int], limit: int | None) -> tuple[list[int], dict[str, int]]:
    """Those within a study's limit, and a count of the rest. Examples come in a seeded random order."""
    kept = list(indices[:limit])
    return kept, {"past the study's limit": len(indices) - len(kept)}
