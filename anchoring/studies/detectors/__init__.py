"""Detectors: comparing ways to tell right answers from wrong, and saving them for use."""

from anchoring.config import Config
from anchoring.plugins import Cost, DetectorMethod, Limit, Needs, Study, detectors, register


def chosen_detectors(config: Config) -> list[DetectorMethod]:
    """`probe` always runs: gains are measured against it, and it finds a new answer's pathway."""
    return [detector for detector in detectors() if detector.name in (*config.detectors, "probe")]


register(
    Study(
        "detectors",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        settings=Limit(),
        settings_key="detection",  # `detectors` is the list of them
        needs=Needs(cut_activations=True),
        parts=chosen_detectors,
        row_selector="detectors",
        cost=Cost(passes=0, probes=0.5),
    )
)
