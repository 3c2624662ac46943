"""A whole job as a competent user writes it: batched `generate`, nnsight, scikit-learn and matplotlib."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from anchoring.lm.engine.layout import Row
from benchmarks import peers


def read(model: Any, rows: Sequence[Row], batch_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Examples × layers × width, without and with the cut: two passes that end at the token read."""
    one_pass = peers.with_nnsight(model)
    clean, cut = (peers.run(one_pass, model, rows, batch_size, cut=cut) for cut in (False, True))
    return clean.float().numpy(), cut.float().numpy()


def probabilities(
    clean: np.ndarray, cut: np.ndarray, labels: np.ndarray, folds: np.ndarray, c: np.ndarray
) -> np.ndarray:
    """(clean, cut) × examples × layers: P(correct), out of fold. `c` is the L2 strength by fold and layer."""
    found = np.zeros((2, *clean.shape[:2]))
    for (fold, layer), strength in np.ndenumerate(c):
        held_out = folds == fold
        model = LogisticRegression(C=float(strength), class_weight="balanced", max_iter=1000)
        probe = make_pipeline(StandardScaler(), model).fit(clean[~held_out, layer], labels[~held_out])
        for lane, activations in enumerate((clean, cut)):
            found[lane, held_out, layer] = probe.predict_proba(activations[held_out, layer])[:, 1]
    return found


def draw(p_clean: np.ndarray, p_cut: np.ndarray, path: Path) -> None:
    """ΔP by layer, for the verdicts that flip and for the others."""
    figure = Figure()
    axes, flips = figure.subplots(), (p_clean > 0.5) != (p_cut > 0.5)
    for name, group in (("Q-Anchored", flips), ("A-Anchored", ~flips)):
        axes.plot(100 * np.ma.masked_array(p_cut - p_clean, ~group).mean(axis=0), label=name)
    axes.legend()
    figure.savefig(path)
