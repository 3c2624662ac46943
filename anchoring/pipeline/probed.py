"""A job's usable examples with their activations and probes: where every study starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchoring.config import Mode
from anchoring.errors import NotApplicable
from anchoring.lm.engine.edits import Edit
from anchoring.lm.engine.layout import Row
from anchoring.naming import digest
from anchoring.pipeline import responding
from anchoring.pipeline.activations import Activations, read_contrast
from anchoring.pipeline.examples import Example
from anchoring.pipeline.workspace import Workspace
from anchoring.probes.crossfit import Half, Probe, Probes, fit_probe, is_learnable
from anchoring.probes.pathways import Contrast, Layers
from anchoring.probes.tuning import Parameters
from anchoring.store.cache import Arrays, Shard
from anchoring.store.jobs import JobFolder
from anchoring.store.keys import value_key

Refit = tuple[Half, Probes]
Scored = tuple[Row, int, tuple[int, ...]]
"""A row, the index of the example whose probes read it, and that example's fold in each fit."""
T = TypeVar("T")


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
    refits: Sequence[Refit] = ()
    """The probes of each half-sample. Every pass is read by them too."""
    whole: "ProbedJob | None" = None
    """In a view that `in_half` made, the job that it is a view of."""
    half: int | None = None
    """In such a view, its place among the whole job's `refits`."""
    siblings: "Sequence[ProbedJob]" = ()
    """Other jobs' probes on the same activations. Each pass leaves their scores in the cache too."""

    def in_half(self, half: int) -> "ProbedJob":
        """The same examples, with the folds and probes of one half-sample. Only its own examples count."""
        sample, probes = self.refits[half]
        return replace(self, folds=sample.folds, probes=probes, refits=(), whole=self, half=half)

    @property
    def among(self) -> Tensor:
        """True for the examples that count: all of them, but in a view of a half-sample."""
        if self.whole is None or self.half is None:
            return torch.ones_like(self.labels)
        return self.whole.refits[self.half][0].among

    def training(self, fold: int) -> Tensor:
        """True for the examples that this fold's models may learn from."""
        return self.among & (self.folds != fold)

    @cached_property
    def p_clean(self) -> Tensor:
        """Examples × layers: P(correct) on the unedited input."""
        return self.clean_logits.sigmoid()

    @cached_property
    def clean_logits(self) -> Tensor:
        """Examples × layers: the probes' logits on the unedited input."""
        return self.held_out_logits(self.clean)

    @property
    def heads(self) -> int:
        """How many query heads each of the model's layers has."""
        return self.workspace.checkpoint.config.get_text_config().num_attention_heads

    def held_out(self, activations: Layers) -> Tensor:
        """Examples × layers: P(correct) from the probes of each example's fold."""
        return self.held_out_logits(activations).sigmoid()

    def held_out_logits(self, activations: Layers) -> Tensor:
        """As `held_out`, but the probes' logits."""
        return (self.whole or self)._held_out_by_fit(activations)[self._fit]

    def _held_out_by_fit(self, activations: Layers) -> Tensor:
        """Fits × examples × layers. Cached activations are read once for all of the fits."""
        key = _key_of(activations) if isinstance(activations, Activations) else None
        if key is None or key not in self._logits_of:
            layers = [self._read(k, activations(k), slice(None)) for k in range(self.probes.depth)]
            self._logits_of[key] = torch.stack(layers, dim=2)
        return self._logits_of[key]

    @cached_property
    def _logits_of(self) -> dict[str | None, Tensor]:
        return {}

    @property
    def _fit(self) -> int:
        """The place of its probes among all that read a pass: the job's own, and then each half-sample's."""
        return 0 if self.half is None else 1 + self.half

    def _read(self, layer: int, features: Tensor, indices: list[int] | slice) -> Tensor:
        """Fits × rows: the logits of these examples' probes."""
        fits = [(self.folds, self.probes), *((half.folds, probes) for half, probes in self.refits)]
        exact = features.double()
        return torch.stack([probes[layer].logits(exact, folds[indices]) for folds, probes in fits])

    @cached_property
    def key(self) -> str:
        """Identifies the probes in a cache key."""
        every = [self.probes, *(probes for _, probes in self.refits)]
        return value_key(
            [self.workspace.config.probe.site, *(sorted(probes.tensors.items()) for probes in every)]
        )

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
            self.among.tolist(),
            self.workspace.config.probe.c,
            self.workspace.config.probe.kind,
        ]
        arrays = self.workspace.shard("fitted", [data, key], compute).read()
        sets: list[Parameters] = [{} for _ in range(arrays.pop("sets"))]
        for name, array in arrays.items():
            at, _, part = name.partition("/")
            sets[int(at)][part] = torch.from_numpy(array)
        return sets

    def once(self, name: str, make: "Callable[[ProbedJob], T]") -> T:
        """What `make` gives for the whole job. It is kept, so that its half-samples do not make it again."""
        whole = self.whole or self
        if name not in whole._made:
            whole._made[name] = make(whole)
        return whole._made[name]

    @cached_property
    def _made(self) -> dict[str, Any]:
        return {}

    def contrast(self, mode: Mode) -> Contrast:
        """The activations without and with the exact question tokens cut in all layers."""
        return read_contrast(self.workspace, self.examples, self.clean, mode)

    def first(self, limit: int | None) -> tuple["ProbedJob", dict[str, int]]:
        """The examples within the limit of a study that fits on them, and a count of the rest."""
        indices, left_out = first(range(len(self.examples)), limit)
        among = self.among[indices]
        labels, folds = self.labels[indices][among], self.folds[indices][among]
        if len(folds.unique()) < len(self.folds.unique()) or not is_learnable(labels, folds):
            raise NotApplicable(f"its limit of {limit} leaves too few right or wrong answers to fit on")
        if self.whole is not None and self.half is not None:
            return self.whole.first(limit)[0].in_half(self.half), left_out
        if len(indices) == len(self.examples):
            return self, left_out
        fewer = replace(
            self,
            examples=self.examples[:limit],
            labels=labels,
            folds=folds,
            clean=self.clean.first(limit),
            refits=[(half.first(limit), probes) for half, probes in self.refits],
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
        if self.whole is None:
            return self._logits_by_fit(label, indices, rows, edit)[0]
        key, passes = (tuple(map(int, indices)), tuple(rows), value_key(edit)), self.whole.passes_of_halves
        if key not in passes:
            passes[key] = self.whole._logits_by_fit(label, indices, rows, edit)
        return passes[key][self._fit].clone()

    @cached_property
    def passes_of_halves(self) -> dict[Any, Tensor]:
        """The logits that one half-sample asked for. The others ask for the same, and need not look again."""
        return {}

    def answer(
        self, label: str, indices: Sequence[int], edit: Edit | None = None, anchor: str = "question"
    ) -> list[str]:
        """The model's greedy response to these examples' questions while `edit` acts. It is cached.

        The edit's `keys` are the anchor's tokens, and its `read` position is the prompt's last token.
        """
        examples = [self.examples[index] for index in indices]
        return responding.answer_examples(self.workspace, label, examples, edit, anchor)

    def logprobs(
        self,
        label: str,
        indices: Sequence[int],
        responses: Sequence[str],
        edit: Edit | None = None,
        anchor: str = "question",
    ) -> Tensor:
        """The log-probability of one response to each of these examples, under an edit as in `answer`."""
        examples = [self.examples[index] for index in indices]
        return responding.score_responses(self.workspace, label, examples, responses, edit, anchor)

    def _logits_by_fit(
        self, label: str, indices: Sequence[int], rows: Sequence[Row], edit: Edit | None
    ) -> Tensor:
        """Fits × lanes × rows × layers."""

        def compute(part: Sequence[Scored]) -> Arrays:
            passed, owners, _ = map(list, zip(*part, strict=True))
            lanes = self.workspace.checkpoint.decoder.read(passed, self.workspace.config.probe.site, edit)
            for other in siblings:
                ((shard, _),) = self._score_shards(other, owners, passed, edit, partial(other._scores, lanes))
                shard.read()
            return self._scores(lanes, part)

        # A study's copy of the job may hold other examples, which the siblings know nothing of.
        siblings = [other for other in self.siblings if other.clean.shards is self.clean.shards]
        shards = self._score_shards(self, indices, rows, edit, compute)
        return torch.cat(
            [torch.from_numpy(arrays["logits"]) for arrays in self.workspace.fill(label, shards)], dim=2
        )

    def _score_shards(
        self,
        reader: "ProbedJob",
        indices: Sequence[int],
        rows: Sequence[Row],
        edit: Edit | None,
        compute: Callable[[Sequence[Scored]], Arrays],
    ) -> list[tuple[Shard, int]]:
        """The shards of this model's pass, as the probes of `reader` score it."""
        folds = torch.stack([reader.folds, *(half.folds for half, _ in reader.refits)], dim=1).tolist()
        items = [(row, int(at), tuple(folds[at])) for row, at in zip(rows, indices, strict=True)]
        return self.workspace.shards("score", [reader.key, edit, "logits"], items, compute)

    def _scores(self, lanes: Tensor, part: Sequence[Scored]) -> Arrays:
        """From the activations of these rows (lanes × rows × layers × width) to their shard's arrays."""
        owners = [owner for _, owner, _ in part]
        layers = [
            torch.stack([self._read(k, lane[:, k], owners) for lane in lanes], dim=1)
            for k in range(self.probes.depth)
        ]
        return {"logits": torch.stack(layers, dim=3).numpy()}


def fit_probes(
    workspace: Workspace,
    activations: Activations,
    labels: Tensor,
    folds: Tensor,
    label: str,
    among: Tensor | None = None,
) -> Probes:
    """A probe for every layer, from all the examples or from those `among`."""
    sample = Half(torch.ones_like(labels) if among is None else among, folds)
    return fit_on_samples(workspace, activations, labels, [sample], label)[0]


def fit_on_samples(
    workspace: Workspace,
    activations: Activations,
    labels: Tensor,
    samples: Sequence[Half],
    label: str,
    layers: Sequence[int] | None = None,
) -> list[Probes]:
    """Each sample's probes, fitted on the job's device. One layer's activations are in memory at a time.

    With `layers`, only those are fitted, and the probes are numbered by their place in that list.
    """
    c, kind = workspace.config.probe.c, workspace.config.probe.kind
    key = value_key([_key_of(activations), labels, [vars(sample) for sample in samples], c, kind])

    def compute(layer: int) -> Arrays:
        features = activations(layer).to(workspace.checkpoint.device)
        probes = [
            fit_probe(features[one.among], labels[one.among], one.folds[one.among], c, kind)
            for one in samples
        ]
        return {name: np.stack([vars(probe)[name] for probe in probes]) for name in vars(probes[0])}

    shards = [
        (workspace.shard("probe", [key, layer], partial(compute, layer)), 1)
        for layer in layers or range(workspace.checkpoint.depth)
    ]
    fitted = list(workspace.fill(label, shards, unit="layer"))
    return [
        Probes.stack(Probe(**{name: torch.from_numpy(x[at]) for name, x in own.items()}) for own in fitted)
        for at in range(len(samples))
    ]


def _key_of(activations: Activations) -> str:
    return digest(vars(activations) | {"shards": [shard.path.name for shard in activations.shards]})


def first(indices: Sequence[int], limit: int | None) -> tuple[list[int], dict[str, int]]:
    """Those within a study's limit, and a count of the rest. Examples come in a seeded random order."""
    kept = list(indices[:limit])
    return kept, {"past the study's limit": len(indices) - len(kept)}
