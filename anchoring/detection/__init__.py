"""Hallucination detectors. This file registers the built-in ones, and imports no torch."""

from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt

from anchoring.config.base import section
from anchoring.plugins import Cost, DetectorMethod, Limit, Needs, register


@section
class ReweightingSettings(Limit):
    """Training of the `pr` detector. Its `limit` bounds the examples it trains on; it scores them all."""

    epochs: PositiveInt = 3
    lr: PositiveFloat = 0.05
    """Adam's step size for the α."""


@section
class SamplingSettings:
    """The samples of `semantic_entropy`, `self_consistency` and `stacked_sampled`, which share them."""

    samples: Annotated[int, Field(ge=2)] = 5
    temperature: PositiveFloat = 1.0


_FITTED = Cost(passes=0, probes=0.2)
_SAMPLED: dict[str, Any] = {
    "settings": SamplingSettings(),
    "settings_key": "sampling",
    "cost": lambda options: Cost(passes=0, answers=options.samples, probes=0.2),
}


def _add(name: str, method: str, label: str, description: str, **more: Any) -> None:
    """`method` is `module:attribute` within this package."""
    options: dict[str, Any] = {"cost": _FITTED} | more
    register(DetectorMethod(name, f"{__name__}.{method}", label, description=description, **options))


_add(
    "p_true",
    "methods:P_TRUE",
    "P(True)",
    "The model's reply when asked whether its answer is true.",
    cost=Cost(),
)
_add(
    "logits_mean", "methods:LOGITS_MEAN", "Mean log-prob.", "The mean log-probability of the answer's tokens."
)
_add(
    "logits_min",
    "methods:LOGITS_MIN",
    "Lowest log-prob.",
    "The log-probability of the answer's least likely token.",
)
_add(
    "rauq",
    "rauq:RAUQ",
    "RAUQ",
    "Token probabilities, carried along the answer by each token's attention to the one before.",
    cost=Cost(passes=1),
)
_add(
    "probe_default",
    "methods:PROBE_DEFAULT",
    "Untuned probe",
    "scikit-learn's default logistic regression, at the probe's layer.",
)
_add("probe", "methods:PROBE", "Probe", "A logistic regression on the activations of the best layer.")
_add(
    "mop",
    "methods:MOP",
    "Mixture-of-Probes",
    "A probe for each pathway, mixed by a gate that predicts the pathway.",
)
_add(
    "mop_random_gate",
    "methods:MOP_RANDOM_GATE",
    "MoP, random gate",
    "A control: the same two probes, with a coin as the gate.",
)
_add(
    "mop_vanilla",
    "methods:MOP_VANILLA",
    "MoP, vanilla experts",
    "A control: the same gate, with probes fitted on random halves.",
)
_add(
    "pr",
    "reweighting:Reweighting",
    "Pathway Reweighting",
    "The probe, read after the answer's attention to the question is scaled by learnt factors.",
    settings=ReweightingSettings(2000),
    needs=Needs(gradients=True),
    cost=lambda options: Cost(passes=10 * options.epochs),
)
_add(
    "probe_logprobs",
    "methods:PROBE_LOGPROBS",
    "Probe + log-probs",
    "A logistic regression on the probe's logit and the answer's log-probabilities.",
)
_add(
    "stacked",
    "methods:STACKED",
    "Stacked",
    "A logistic regression on ten layers' probes, without and with the cut, and on log-probabilities.",
)
_add(
    "question_only",
    "methods:QUESTION_ONLY",
    "Question only",
    "A probe that reads the end of the prompt, and so knows only how hard the question is.",
    cost=Cost(passes=1, probes=1),
)
_add(
    "self_consistency",
    "methods:SelfConsistency",
    "Self-consistency",
    "The share of further, sampled answers that agree with this one.",
    **_SAMPLED,
)
_add(
    "semantic_entropy",
    "methods:SemanticEntropy",
    "Semantic entropy",
    "How little further, sampled answers differ from each other in meaning.",
    **_SAMPLED,
)
_add(
    "stacked_sampled",
    "methods:StackedSampled",
    "Stacked with samples",
    "Stacked, with self-consistency and semantic entropy as further inputs.",
    **_SAMPLED,
)
_add(
    "portable",
    "portable:PORTABLE",
    "Portable",
    "The mean of several layers' probes, fitted on other data sets, plus the lowest log-probability.",
    cost=Cost(passes=0),
)
