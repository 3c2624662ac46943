"""The detector for new kinds of question, which the `transfer` study fits on several data sets."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from anchoring.detection.methods import Method
from anchoring.detection.training import Evidence, Parameters, Training, flatten, linear
from anchoring.errors import NotApplicable
from anchoring.probes.tuning import Linear

_DEPTHS = (0.3, 1.0)
"""The part of the model's depth whose probes it averages."""


class Portable(Method):
    """The mean logit of several layers' probes plus the lowest log-probability, each standardised.

    The two are weighted equally: learnt weights would favour the probes, which do worse on new data sets.
    """

    def fit(self, training: Training) -> Parameters:
        raise NotApplicable("it is fitted on several data sets: add transfer to studies")

    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        logits = [linear(parameters, str(k)).logits(evidence.clean(k)) for k in parameters["layers"].tolist()]
        return combine(parameters, logits, torch.stack([one.min() for one in evidence.logprobs]))


PORTABLE = Portable()


def layers_to_average(layers: Sequence[int], depth: int) -> list[int]:
    """Those of the saved `layers` whose probes `portable` averages."""
    low, high = _DEPTHS
    return [layer for layer in layers if low <= (layer + 0.5) / depth <= high] or list(layers)


def assemble(probes: Mapping[int, Linear], logits: Sequence[Tensor], lowest: Tensor) -> Parameters:
    """The parameters of `portable`: its probes, and the mean and scale of its inputs in training."""
    inputs = _inputs(logits, lowest)
    spread = inputs.std(dim=0)
    named = flatten({str(layer): probe for layer, probe in probes.items()})
    scale = torch.where(spread > 0, 1 / spread, 0.0)
    return named | {"layers": torch.tensor(list(probes)), "mean": inputs.mean(dim=0), "scale": scale}


def combine(parameters: Parameters, logits: Sequence[Tensor], lowest: Tensor) -> Tensor:
    """The score, from its probes' logits in each layer and the answers' lowest token log-probabilities."""
    return (_inputs(logits, lowest) - parameters["mean"]) @ parameters["scale"]


def _inputs(logits: Sequence[Tensor], lowest: Tensor) -> Tensor:
    return torch.column_stack([torch.stack(list(logits)).mean(dim=0), lowest.double()])
