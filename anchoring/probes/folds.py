"""Splitting examples into folds."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor

from anchoring.errors import UserError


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
