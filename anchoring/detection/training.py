"""What a detector is trained on, and what it is given to score."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import torch
from torch import Tensor

from anchoring.config.method import ProbeKind
from anchoring.detection import SamplingSettings
from anchoring.detection.sampling import Samples
from anchoring.errors import NotApplicable
from anchoring.pipeline.activations import Activations
from anchoring.probes.pathways import Contrast, Layers, fit_gate
from anchoring.probes.tuning import Linear, Parameters, fit_linear


def _no_model(*_: object) -> NoReturn:
    raise NotApplicable("this evidence was gathered without a model")


@dataclass(frozen=True)
class Evidence:
    """A detector's inputs for some examples. None uses the gold answer. The callables may run the model."""

    clean: Layers
    contrast: Contrast
    logprobs: list[Tensor]
    """Each example's log-probabilities of its exact answer tokens."""
    coins: Tensor
    """E: a fair coin, tossed once for each question."""
    p_true: Callable[[], Tensor]
    reweighted: Callable[[Tensor], Tensor]
    """From scales (E, layers up to the probe's) to the activations (E W) at the probe's layer."""
    samples: Callable[[SamplingSettings], Samples] = _no_model
    """How further answers, sampled for the same question, compare with each example's and with each other."""
    prompt_end: Callable[[], Activations] = _no_model
    """The activations at the prompt's last token."""
    attention_to_previous: Callable[[], list[Tensor]] = _no_model
    """Each example's exact answer tokens × layers × heads: the attention to the token just before."""


@dataclass
class Training:
    """The examples that one set of detectors may learn from, and the probes that they share."""

    evidence: Evidence
    labels: Tensor
    folds: Tensor
    among: Tensor
    """True for the examples of the training set."""
    layer_auc: Tensor
    """Each layer's AUC, measured within `among`."""
    c: float | None
    device: torch.device
    kind: ProbeKind = "tuned"

    def __post_init__(self) -> None:
        self.labels = self.labels & self.among  # hides the labels of held-out examples

    @property
    def layer(self) -> int:
        return int(self.layer_auc.argmax())

    @property
    def features(self) -> Tensor:
        return self.evidence.clean(self.layer).to(self.device)

    def fit(self, features: Tensor) -> Linear:
        return fit_linear(features.to(self.device), self.labels, self.folds, self.among, self.c, self.kind)

    @cached_property
    def probe(self) -> Linear:
        return self.fit(self.features)

    @cached_property
    def q_anchored(self) -> Tensor:
        return self.evidence.contrast.flips(self.probe, self.layer, self.folds)

    @cached_property
    def gate(self) -> Linear:
        return fit_gate(self.features, self.q_anchored, self.folds, self.among)

    def parameters(self, **models: Linear) -> Parameters:
        """The best layer and these models' tensors, in the form that a detector saves."""
        return flatten(models) | {"layer": torch.tensor(self.layer)}


def flatten(models: Mapping[str, Linear]) -> Parameters:
    """The tensors of these models, under the names by which `linear` finds them."""
    return {f"{name}.{part}": value for name, model in models.items() for part, value in vars(model).items()}


def linear(parameters: Parameters, name: str) -> Linear:
    return Linear(parameters[f"{name}.weight"], parameters[f"{name}.bias"])
