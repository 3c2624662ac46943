"""Hallucination detectors. This file registers the built-in ones, and imports no torch."""

from typing import Annotated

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


_METHODS, _FITTED = f"{__name__}.methods", Cost(passes=0, probes=0.2)

register(DetectorMethod("p_true", f"{_METHODS}:P_TRUE", "P(True)"))
register(DetectorMethod("logits_mean", f"{_METHODS}:LOGITS_MEAN", "Mean log-prob.", cost=_FITTED))
register(DetectorMethod("logits_min", f"{_METHODS}:LOGITS_MIN", "Lowest log-prob.", cost=_FITTED))
register(DetectorMethod("probe_default", f"{_METHODS}:PROBE_DEFAULT", "Untuned probe", cost=_FITTED))
register(DetectorMethod("probe", f"{_METHODS}:PROBE", "Probe", cost=_FITTED))
register(DetectorMethod("mop", f"{_METHODS}:MOP", "Mixture-of-Probes", cost=_FITTED))
register(DetectorMethod("mop_random_gate", f"{_METHODS}:MOP_RANDOM_GATE", "MoP, random gate", cost=_FITTED))
register(DetectorMethod("mop_vanilla", f"{_METHODS}:MOP_VANILLA", "MoP, vanilla experts", cost=_FITTED))
register(
    DetectorMethod(
        "pr",
        f"{__name__}.reweighting:Reweighting",
        "Pathway Reweighting",
        settings=ReweightingSettings(2000),
        needs=Needs(gradients=True),
        cost=lambda options: Cost(passes=10 * options.epochs),
    )
)
register(DetectorMethod("stacked", f"{_METHODS}:STACKED", "Stacked", cost=_FITTED))

_SAMPLING = SamplingSettings()


def _sampled(name: str, method: str, label: str) -> None:
    def cost(options: SamplingSettings) -> Cost:
        return Cost(passes=0, answers=options.samples, probes=0.2)

    method = f"{_METHODS}:{method}"
    register(DetectorMethod(name, method, label, settings=_SAMPLING, settings_key="sampling", cost=cost))


register(
    DetectorMethod("question_only", f"{_METHODS}:QUESTION_ONLY", "Question only", cost=Cost(1, probes=1))
)
_sampled("self_consistency", "SelfConsistency", "Self-consistency")
_sampled("semantic_entropy", "SemanticEntropy", "Semantic entropy")
_sampled("stacked_sampled", "StackedSampled", "Stacked with samples")
register(DetectorMethod("portable", f"{__name__}.portable:PORTABLE", "Portable", cost=Cost(passes=0)))
