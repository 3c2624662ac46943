"""Cross-fitted probes: each example is scored by a model that was fitted and tuned without its fold.

For fold f there is an outer model, fitted without f, and for every other fold g an inner model, fitted
without f and g. The inner models' scores stand in for held-out data inside f's training folds: they choose
f's L2 strength and best layer.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import combinations

import numpy as np
import torch
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor

from anchoring.config.method import ProbeKind
from anchoring.errors import UserError
from anchoring.probes.plain import DEFAULT_C, fit_plain
from anchoring.probes.solver import NotFitted, Solver
from anchoring.probes.tuning import C_GRID, tune

_DRAWS_FOR_A_PAIR = 10


@dataclass(frozen=True)
class Probe:
    """One layer's models, on raw activations."""

    weight: Tensor  # F W
    bias: Tensor  # F
    c: Tensor  # F
    inner_auc: Tensor  # F

    def logits(self, features: Tensor, folds: Tensor) -> Tensor:
        """E: each example's logit from its own fold's model."""
        return (features.double() * self.weight[folds]).sum(dim=1) + self.bias[folds]


@dataclass(frozen=True)
class Probes:
    """A probe for every layer: each of `Probe`'s tensors, with the layer as its second axis."""

    tensors: dict[str, Tensor]

    @classmethod
    def stack(cls, layers: Iterable[Probe]) -> "Probes":
        probes = list(layers)
        return cls(
            {f.name: torch.stack([getattr(probe, f.name) for probe in probes], 1) for f in fields(Probe)}
        )

    def __getitem__(self, layer: int) -> Probe:
        return Probe(**{name: tensor[:, layer] for name, tensor in self.tensors.items()})

    @property
    def depth(self) -> int:
        return self.tensors["bias"].shape[1]

    @property
    def best_layer(self) -> Tensor:
        """F: the layer with the highest AUC within each fold's training folds."""
        return self.tensors["inner_auc"].argmax(dim=1)


def fit_probe(
    features: Tensor, labels: Tensor, folds: Tensor, c: float | None = None, kind: ProbeKind = "tuned"
) -> Probe:
    """Fit one layer's models on the device of `features` (E W). Without `c`, the kind's own is used."""
    count, device = int(folds.max()) + 1, features.device
    features, labels, folds = features.float(), labels.to(device), folds.to(device)
    pairs = list(combinations(range(count), 2))
    outside = folds != torch.arange(count, device=device)[:, None]  # F E
    train = torch.stack([outside[f] & outside[g] for f, g in pairs] + [*outside])

    # Models f–g and g–f see the same examples, so one serves for both.
    model_of = torch.zeros(count, count, dtype=torch.long, device=device)
    for index, (f, g) in enumerate(pairs):
        model_of[f, g] = model_of[g, f] = index

    if kind == "plain":
        weight, bias = fit_plain(features, labels, train, c)
        inner = (weight @ features.T + bias[:, None])[model_of]
        weight, bias, chosen = weight[-count:], bias[-count:], torch.full((count,), c or DEFAULT_C)
    else:
        weight, bias, chosen, inner = _fit_tuned(Solver(features, labels, train), model_of, labels, folds, c)
    nested = inner[:, folds, torch.arange(len(folds))]
    auc = [_auc(row[rows], labels[rows]) for row, rows in zip(nested, outside, strict=True)]
    return Probe(weight.cpu(), bias.cpu(), chosen.cpu(), torch.stack(auc).cpu())


def _fit_tuned(
    solver: Solver, model_of: Tensor, labels: Tensor, folds: Tensor, c: float | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The outer models' weight, bias and strength, and the inner models' logits (F F E) at that strength."""
    count, device = len(model_of), folds.device
    outside = folds != torch.arange(count, device=device)[:, None]
    others, below = ~torch.eye(count, dtype=torch.bool, device=device), torch.inf
    while True:
        chosen, inner = tune(solver, model_of, labels, folds, outside, c, below=below)
        start = (inner * others[..., None]).sum(dim=1) / (count - 1)
        try:
            outer = solver.solve(chosen, start, slice(-count, None))
            break
        except NotFitted:  # search again, among the strengths below the largest that was chosen
            below = 0.99 * float(chosen.max())
            if c is not None or below < C_GRID[0]:
                raise
    logits = solver.logits(inner.flatten(0, 1)).unflatten(0, (count, count))
    return *solver.on_raw_features(outer), chosen, logits


def _auc(scores: Tensor, labels: Tensor) -> Tensor:
    """The share of (right, wrong) pairs that are in order, with a tie as half."""
    right, wrong = scores[labels], scores[~labels].sort().values
    in_order = torch.searchsorted(wrong, right) + torch.searchsorted(wrong, right, right=True)
    return in_order.sum().double() / (2 * len(right) * len(wrong))


def assign_folds(labels: Sequence[bool], groups: Sequence[str], count: int, seed: int) -> Tensor:
    """Each example's fold: stratified, with no group in two folds, and whatever the examples' order."""
    names, codes = np.unique(np.asarray(groups, dtype=object), return_inverse=True)
    truth = np.asarray(labels, dtype=bool)
    folds = np.zeros(len(truth), dtype=np.int64)
    if len(names) >= count and max(truth.sum(), (~truth).sum()) >= count:
        shuffled = np.random.default_rng(seed).permutation(len(names))[codes]
        for fold, (_, held_out) in enumerate(StratifiedGroupKFold(count).split(truth, truth, shuffled)):
            folds[held_out] = fold
    if len(set(folds)) < count or not is_learnable(torch.tensor(truth), torch.from_numpy(folds)):
        raise UserError(
            f"{len(names)} groups cannot fill {count} folds with right and wrong answers in at least three: "
            "choose a finer probe.group_by, fewer probe.folds or a larger dataset.limit."
        )
    return torch.from_numpy(folds)


def is_learnable(labels: Tensor, folds: Tensor) -> bool:
    """Whether both classes remain when any two folds are set aside."""
    return all(len(folds[labels == value].unique()) >= 3 for value in (False, True))


@dataclass(frozen=True)
class Half:
    """A random half of the examples, with folds of its own."""

    among: Tensor
    """E: true for its examples."""
    folds: Tensor
    """E: their folds. Those of the other examples mean nothing."""

    def first(self, limit: int | None) -> "Half":
        return Half(self.among[:limit], self.folds[:limit])


def draw_halves(
    labels: Tensor, questions: Sequence[str], groups: Sequence[str], folds: int, pairs: int, seed: int
) -> list[Half]:
    """Up to `pairs` pairs of complementary halves, each half followed by its partner.

    Responses to one question stay in one half. Halves are not stratified, since the share of right answers
    also varies between samples. A draw in which probes cannot be fitted is replaced by another.
    """
    names, codes = np.unique(np.asarray(questions, dtype=object), return_inverse=True)
    keys, rng = np.asarray(groups, dtype=object), np.random.default_rng(seed)
    halves: list[Half] = []
    for _ in range(_DRAWS_FOR_A_PAIR * pairs):
        side = torch.from_numpy(rng.permutation(len(names))[codes] % 2 == 0)
        assigned = torch.zeros(len(labels), dtype=torch.long)
        try:
            for among in (side, ~side):
                assigned[among] = assign_folds(labels[among].tolist(), list(keys[among.numpy()]), folds, seed)
        except UserError:
            continue
        halves += [Half(side, assigned), Half(~side, assigned)]
        if len(halves) == 2 * pairs:
            break
    return halves
