"""What readers see in place of the saved names of columns and values, on the pages, in LaTeX and in W&B.

The CSV files keep the saved names. These are the words that studies share, and each study's section adds its
own. A name that neither lists is shown as it is.
"""

from collections.abc import Iterable

from anchoring import plugins
from anchoring.report import registry
from anchoring.report.section import Section

_HEADERS = {
    "model": "Model",
    "dataset": "Data set",
    "anchor": "Cut",
    "layers": "Layers cut",
    "seed": "Seed",
    "layer": "Layer",
    "pathway": "Pathway",
    "detector": "Detector",
    "measure": "Measure",
    "value": "Value",
    "claim": "Claim",
    "verdict": "Verdict",
    "intervals": "Intervals",
    "evidence": "Evidence",
    "reason": "Note",
    "warning": "Warning",
    "n": "Examples",
    "left_out": "Left out",
    "depth": "Layers",
    "questions": "Questions",
    "right": "Right",
    "wrong": "Wrong",
    "accuracy": "Accuracy (%)",
    "kept_right": "Right, in the curves",
    "kept_wrong": "Wrong, in the curves",
    "responses": "Responses",
    "span_fallbacks": "Spans left to the rules",
    "best_layers": "Best layer of each fold",
    "stage": "Stage",
    "auc": "AUC",
    "share": "Share (%)",
    "delta_p": "ΔP",
    "delta_p_correct": "ΔP(correct)",
    "n_cut": "Tokens cut",
    "n_exact": "Exact tokens",
    "answers": "Answers",
    "clean_verdict": "Probe's clean verdict",
    "n_q": "Q-Anchored examples",
    "n_a": "A-Anchored examples",
    "q": "Q-Anchored",
    "a": "A-Anchored",
    "gap": "Gap, Q − A",
    "gain": "AUC gain",
    "seeds": "Seeds",
    "mean": "Mean",
    "sd": "SD",
    "min": "Lowest",
    "max": "Highest",
    "band_low": "Intervals from",
    "band_high": "Intervals to",
}
_HEADERS_IN = {"jobs": {"auc": "Probe AUC"}, "dropped": {"reason": "Reason", "n": "Rows"}}
"""Headers for columns that mean something else in one table."""

_LABELS = {
    "pathway": {"All": "Both pathways"},
    "measure": {
        "accuracy": "Accuracy (%)",
        "abstained": "“I don't know” (%)",
        "popularity": "Popularity (percentile)",
        "patching": "Flips under the patch (%)",
        "delta_p": "ΔP (points)",
        "share": "Share (%)",
        "auc": "AUC",
        "gain": "AUC gain",
    },
    "stage": {"source": "Before answering", "answers": "After answering"},
    "clean_verdict": {"all": "either", "within": "within each, pooled"},
}


def header(column: str, table: str = "") -> str:
    """A column's heading: `header("kept_right")` is `Right, in the curves`."""
    section = _section_of(table)
    particular = section.headers if section else _HEADERS_IN.get(table, {})
    return particular.get(column) or _HEADERS.get(column, column)


def labels(column: str, table: str = "") -> dict[str, str]:
    """What readers see in place of a column's values, such as `Both pathways` for `All`."""
    if column == "anchor":
        return {one.saved_name: anchor(one.saved_name) for one in plugins.anchors()}
    if column == "detector":
        return {one.name: detector(one.name) for one in plugins.detectors()}
    section = _section_of(table)
    return _LABELS.get(column, {}) | dict(section.labels.get(column, {}) if section else {})


def _section_of(table: str) -> Section | None:
    name = table.removesuffix("_seeds")
    return next((section for section in registry.sections().values() if name in section.tables), None)


def anchor(saved_name: str) -> str:
    """What a cut is called, such as `question tokens cut` or `random control`."""
    labels = {one.saved_name: one.label for one in plugins.anchors()}
    return labels.get(saved_name) or f"{saved_name} cut"


def detector(name: str) -> str:
    """The label that a detector was registered with."""
    return next((one.label for one in plugins.detectors() if one.name == name), "") or name


def detector_labels(names: Iterable[str]) -> dict[str, str]:
    """What readers call each of these detectors, in the report's order. One with no label keeps its name."""
    return {name: detector(name) for name in detectors_in_order(names)}


def detectors_in_order(names: Iterable[str]) -> list[str]:
    """The built-in detectors in their order, then any others by name, whether or not they are loaded."""
    present, builtin = set(names), [one.name for one in plugins.detectors() if one.builtin]
    return [name for name in builtin if name in present] + sorted(present.difference(builtin))
