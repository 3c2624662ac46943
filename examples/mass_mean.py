"""A whole detector in one file: how far an answer lies along the line from wrong answers to right ones.

Copy it anywhere on the import path, say as my_detector.py, and run

    anchoring experiment=demo 'studies=[knockout,detectors]' 'detectors=[logits_min,my_detector]'
    anchoring detect outputs/demo questions.txt --detector my_detector
"""

import torch
from torch import Tensor

from anchoring import DetectorMethod, Evidence, Method, Training, register


class MassMean(Method):
    def fit(self, training: Training) -> dict[str, Tensor]:
        """A direction without each fold, for the examples of that fold; and last, one for new questions."""
        features, right = training.evidence.clean(training.layer), training.labels
        directions, centres = [], []
        for fold in range(int(training.folds.max()) + 2):
            rows = training.among & (training.folds != fold)
            high, low = features[rows & right].mean(dim=0), features[rows & ~right].mean(dim=0)
            directions.append(high - low)
            centres.append((high + low) / 2)
        layer = torch.tensor(training.layer)
        return {"layer": layer, "direction": torch.stack(directions), "centre": torch.stack(centres)}

    def score(self, parameters: dict[str, Tensor], evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        features, own = evidence.clean(int(parameters["layer"])), -1 if folds is None else folds
        return ((features - parameters["centre"][own]) * parameters["direction"][own]).sum(dim=1)


register(DetectorMethod("mass_mean", MassMean()))
