"""How well right answers can be told from wrong ones with no activations at all."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import Tensor


def from_text(responses: Sequence[str], labels: Tensor, folds: Tensor) -> np.ndarray:
    """Held-out P(correct) from the character n-grams of the response."""
    return _held_out(TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4)), list(responses), labels, folds)


def from_group(groups: Sequence[str | None], labels: Tensor, folds: Tensor) -> np.ndarray:
    """Held-out P(correct) from the question's group; NaN unless there are several groups."""
    if len(set(groups)) < 2:
        return np.full(len(groups), np.nan)
    return _held_out(
        OneHotEncoder(handle_unknown="ignore"), [[group or ""] for group in groups], labels, folds
    )


def _held_out(encoder: Any, inputs: list[Any], labels: Tensor, folds: Tensor) -> np.ndarray:
    model = make_pipeline(encoder, LogisticRegression(class_weight="balanced", max_iter=1000))
    split = PredefinedSplit(folds.numpy())
    return cross_val_predict(model, inputs, labels.numpy(), cv=split, method="predict_proba")[:, 1]
