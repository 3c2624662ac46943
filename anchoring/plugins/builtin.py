"""The built-in studies, detectors and anchors, registered as a user's are. The report keeps this order."""

from typing import Any

from pydantic import PositiveFloat, PositiveInt

from anchoring.config import Config
from anchoring.config.base import section
from anchoring.plugins.kinds import Anchor, DetectorMethod, Limit, Needs, Study
from anchoring.plugins.registry import detectors, register


@section
class AuditSettings(Limit):
    seeds: PositiveInt = 3
    """How many further probe seeds test the stability of each example's pathway."""


@section
class ReweightingSettings(Limit):
    """Training of the `pr` detector. Its `limit` bounds the examples it trains on; it scores them all."""

    epochs: PositiveInt = 3
    lr: PositiveFloat = 0.05
    """Adam's step size for the α."""


def _study(name: str, settings: Any = None, **options: Any) -> None:
    """A built-in study is `studies/<name>.py` and `report/sections/<name>.py`."""
    run, report = f"anchoring.studies.{name}:run", f"anchoring.report.sections.{name}:SECTION"
    register(Study(name, run, report, settings=settings, **options))


def chosen_detectors(config: Config) -> list[DetectorMethod]:
    """`probe` always runs: gains are measured against it, and it finds a new answer's pathway."""
    return [detector for detector in detectors() if detector.name in (*config.detectors, "probe")]


_CUT, _GRADIENTS = Needs(cut_activations=True), Needs(gradients=True)

_study("knockout", per_cell=True)
_study("saliency", Limit(500), needs=_GRADIENTS)
_study("patching", Limit(1000))
_study("answer_only", Limit())
_study("boundary", Limit())
_study("awareness", Limit(), needs=_CUT)
_study("audit", AuditSettings(), needs=_CUT | Needs(anchors=("random",), studies=("awareness",)))
_study(
    "detectors",
    Limit(),
    settings_key="detection",  # `detectors` is the list of them
    needs=_CUT,
    parts=chosen_detectors,
    row_selector="detectors",
)

_METHODS = "anchoring.detection.methods"

register(DetectorMethod("p_true", f"{_METHODS}:P_TRUE"))
register(DetectorMethod("logits_mean", f"{_METHODS}:LOGITS_MEAN"))
register(DetectorMethod("logits_min", f"{_METHODS}:LOGITS_MIN"))
register(DetectorMethod("probe_default", f"{_METHODS}:PROBE_DEFAULT"))
register(DetectorMethod("probe", f"{_METHODS}:PROBE"))
register(DetectorMethod("mop", f"{_METHODS}:MOP"))
register(DetectorMethod("mop_random_gate", f"{_METHODS}:MOP_RANDOM_GATE"))
register(DetectorMethod("mop_vanilla", f"{_METHODS}:MOP_VANILLA"))
register(
    DetectorMethod(
        "pr",
        "anchoring.detection.reweighting:Reweighting",
        settings=ReweightingSettings(2000),
        needs=_GRADIENTS,
    )
)
register(DetectorMethod("stacked", f"{_METHODS}:STACKED"))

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
