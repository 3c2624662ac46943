"""The built-in studies, detectors and anchors, registered as a user's are. The report keeps this order."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from anchoring.config import Config
from anchoring.config.base import named_if_set, section
from anchoring.plugins.kinds import Anchor, Cost, DetectorMethod, Limit, Needs, Study
from anchoring.plugins.registry import detectors, register


@section
class AuditSettings(Limit):
    seeds: PositiveInt = 3
    """How many further probe seeds test the stability of each example's pathway."""
    float32_limit: NonNegativeInt = named_if_set(200)
    """Below float32, how many examples run again in float32 to measure the rounding error. 0 for none."""


@section
class SourcesSettings(Limit):
    donors: PositiveInt = 2
    """How many pairs of other examples each example is crossed with."""


@section
class HeadsSettings(Limit):
    """Half of the examples within its `limit` rank the heads, and the other half check the ranking."""

    answers: Literal["right", "wrong", "all"] = "right"
    layer: NonNegativeInt | None = None
    """The layer whose probe is read; the best over all folds when null."""
    steps: PositiveInt = 4
    """How many gradients approximate the integral from closed gates to open ones."""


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


@section
class TransferSettings(Limit):
    layers: PositiveInt = 10
    """How many evenly spaced layers' activations each job saves for the step across data sets."""


def _study(name: str, settings: Any = None, **options: Any) -> None:
    """A built-in study is `studies/<name>.py` and `report/sections/<name>.py`."""
    run, report = f"anchoring.studies.{name}:run", f"anchoring.report.sections.{name}:SECTION"
    register(Study(name, run, report, settings=settings, **options))


def chosen_detectors(config: Config) -> list[DetectorMethod]:
    """`probe` always runs: gains are measured against it, and it finds a new answer's pathway."""
    return [detector for detector in detectors() if detector.name in (*config.detectors, "probe")]


_CUT, _GRADIENTS = Needs(cut_activations=True), Needs(gradients=True)

_study("knockout", per_cell=True)
_study("sources", SourcesSettings(2000), cost=lambda options: Cost(passes=1 + options.donors / 2))
_study("tokens", Limit(200), cost=Cost(passes=8))
_study("heads", HeadsSettings(200), needs=_GRADIENTS, cost=lambda options: Cost(passes=8 + options.steps))
_study("behaviour", Limit(500), uses_cut=True, cost=Cost(passes=3, answers=2))
_study("saliency", Limit(500), needs=_GRADIENTS, cost=Cost(passes=3))
_study("patching", Limit(1000), cost=Cost(passes=4))
_study("answer_only", Limit(), cost=Cost(passes=0.3))
_study("boundary", Limit(), cost=Cost(passes=0, answers=1))
_study("awareness", Limit(), needs=_CUT, cost=Cost(passes=0, probes=0.3))
_study(
    "audit",
    AuditSettings(),
    needs=_CUT | Needs(anchors=("random",), studies=("awareness",)),
    cost=lambda options: Cost(passes=0.5, probes=options.seeds + 0.2),
)
_study(
    "detectors",
    Limit(),
    settings_key="detection",  # `detectors` is the list of them
    needs=_CUT,
    parts=chosen_detectors,
    row_selector="detectors",
    cost=Cost(passes=0, probes=0.5),
)
_study("transfer", TransferSettings(2000), across="anchoring.studies.transfer:across", cost=Cost(passes=0))

_METHODS, _FITTED = "anchoring.detection.methods", Cost(passes=0, probes=0.2)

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
        "anchoring.detection.reweighting:Reweighting",
        "Pathway Reweighting",
        settings=ReweightingSettings(2000),
        needs=_GRADIENTS,
        cost=lambda options: Cost(passes=10 * options.epochs),
    )
)
register(DetectorMethod("stacked", f"{_METHODS}:STACKED", "Stacked", cost=_FITTED))

_BASELINES, _SAMPLING = "anchoring.detection.baselines", SamplingSettings()


def _sampled(name: str, method: str, label: str) -> None:
    def cost(options: SamplingSettings) -> Cost:
        return Cost(passes=0, answers=options.samples, probes=0.2)

    method = f"{_BASELINES}:{method}"
    register(DetectorMethod(name, method, label, settings=_SAMPLING, settings_key="sampling", cost=cost))


register(
    DetectorMethod("question_only", f"{_BASELINES}:QUESTION_ONLY", "Question only", cost=Cost(1, probes=1))
)
_sampled("self_consistency", "SelfConsistency", "Self-consistency")
_sampled("semantic_entropy", "SemanticEntropy", "Semantic entropy")
_sampled("stacked_sampled", "StackedSampled", "Stacked with samples")
register(DetectorMethod("portable", "anchoring.detection.portable:PORTABLE", "Portable", cost=Cost(passes=0)))

register(Anchor("question", lambda example, seed: example.question_tokens, "question tokens cut"))
register(
    Anchor(
        "random",
        lambda example, seed: example.random_others(len(example.question_tokens), seed),
        "random control",
        keep_empty=True,  # so that the control covers the same rows as the exact cut
    )
)
register(Anchor("answer", lambda example, seed: example.answer_tokens, "answer tokens cut", in_answer=True))
register(Anchor("subject", lambda example, seed: example.subject_tokens, "subject cut"))
register(Anchor("property", lambda example, seed: example.property_tokens, "property cut"))
register(Anchor("whole_question", lambda example, seed: example.whole_question_tokens, "whole question cut"))
register(Anchor("context", lambda example, seed: example.context_tokens, "passage cut"))
