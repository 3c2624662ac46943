"""Detectors: comparing ways to tell right answers from wrong, and saving them for use."""

from anchoring.config import Config
from anchoring.plugins import Cost, DetectorMethod, Limit, Needs, Study, detectors, register

BASELINES = ("probe", "logits_min")


def chosen_detectors(config: Config) -> list[DetectorMethod]:
    """The baselines always run: gains are measured against them. `probe` also finds an answer's pathway."""
    return [detector for detector in detectors() if detector.name in (*config.detectors, *BASELINES)]


register(
    Study(
        "detectors",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        settings=Limit(),
        settings_key="detection",  # `detectors` is the list of them
        needs=Needs(cut_activations=True),
        refits=True,
        parts=chosen_detectors,
        row_selector="detectors",
        cost=Cost(passes=0, probes=0.5),
    )
)
