"""What readers see in place of the saved names of columns and values, on the pages, in LaTeX and in W&B.

The CSV files keep the saved names. A name that is not listed here, such as a plug-in's, is shown as it is.
"""

from collections.abc import Iterable
from typing import Any

from anchoring import plugins

PATHWAYS = {"Q-Anchored": "Q-Anchored", "A-Anchored": "A-Anchored", "All": "Both pathways"}
SOURCES = {
    "kind": "Kind of question",
    "answer": "Answer alone",
    "question": "Question alone",
    "match": "Their match",
}
ROLES = {
    "subject": "Subject",
    "property": "Property",
    "key_word": "Other exact token",
    "other": "Other token",
}

MEASURES = {
    "accuracy": "Accuracy (%)",
    "abstained": "“I don't know” (%)",
    "popularity": "Popularity (percentile)",
    "patching": "Flips under the patch (%)",
    "delta_p": "ΔP (points)",
    "share": "Share (%)",
    "auc": "AUC",
    "gain": "AUC gain",
    # audit
    "flips_exact": "Flips, exact cut (%)",
    "flips_random": "Flips, random cut (%)",
    "flips_excess": "Flips, exact − random",
    "flips_exact_equal": "Flips, exact cut, equal cuts only (%)",
    "flips_random_equal": "Flips, random cut, equal cuts only (%)",
    "flips_excess_equal": "Flips, exact − random, equal cuts only",
    "pathway_auc_activations": "Pathway AUC from the activations",
    "pathway_auc_p_clean": "Pathway AUC from the clean probability",
    "pathway_auc_p_clean_fitted": "Pathway AUC from the clean probability, fitted",
    "pathway_auc_gain": "Pathway AUC beyond the clean probability's",
    "auc_clean": "AUC, clean",
    "auc_cut": "AUC under the cut",
    "auc_refit": "AUC under the cut, refitted",
    "auc_lost": "AUC lost after refitting",
    "auc_text": "AUC from the response's text alone",
    "auc_group": "AUC from the group alone",
    "auc_within_groups": "AUC within groups",
    "seed_changes": "Pathway changes with the probe's seed (%)",
    "seed_changes_q": "Q-Anchored that change with the seed (%)",
    "seed_changes_a": "A-Anchored that change with the seed (%)",
    "flips_rounding": "Flips from other batches alone (%)",
    "float32_verdicts": "Verdicts that differ in float32 (%)",
    "float32_pathways": "Pathways that differ in float32 (%)",
    "float32_effect": "Size of ΔP in float32",
    "float32_error": "Size of ΔP's rounding error",
    "float32_bias": "Rounding error of the mean ΔP",
    "float32_late_effect": "Size of ΔP in float32, late cut",
    "float32_late_error": "Size of ΔP's rounding error, late cut",
    "float32_late_bias": "Rounding error of the mean ΔP, late cut",
    # behaviour
    "logprob_change": "Change in the answer's log-probability",
    "logit_change": "Change in the probe's logit",
    "response_changed": "Responses that change (%)",
    "answer_changed": "Answers that change (%)",
    "same_response": "Commonest response under the cut (%)",
    "accuracy_clean": "Accuracy, clean (%)",
    "accuracy_cut": "Accuracy under the cut (%)",
    "rank_correlation": "Rank correlation of the two changes",
    "auc_moved": "AUC on wrong answers that move more",
    "auc_unmoved": "AUC on wrong answers that move less",
}

_HEADERS = {
    "model": "Model",
    "dataset": "Data set",
    "anchor": "Cut",
    "layers": "Layers cut",
    "seed": "Seed",
    "layer": "Layer",
    "pathway": "Pathway",
    "source": "Source",
    "detector": "Detector",
    "measure": "Measure",
    "value": "Value",
    "claim": "Claim",
    "verdict": "Verdict",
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
    "span_fallbacks": "Spans left to the rules",
    "best_layers": "Best layer of each fold",
    "stage": "Stage",
    "auc": "AUC",
    "share": "Share (%)",
    "delta_p": "ΔP",
    "delta_p_correct": "ΔP(correct)",
    "n_cut": "Tokens cut",
    "n_exact": "Exact tokens",
    "role": "Token's role",
    "answers": "Answers",
    "clean_verdict": "Probe's clean verdict",
    "truth": "Grade",
    "n_q": "Q-Anchored examples",
    "n_a": "A-Anchored examples",
    "q": "Q-Anchored",
    "a": "A-Anchored",
    "gap": "Gap, Q − A",
    "q_share": "Q-Anchored (%)",
    "point": "Point",
    "abstained": "“I don't know” (%)",
    "random_delta_p": "ΔP, random cut",
    "patch": "Patch",
    "flips": "Flips (%)",
    "n_replaced": "Tokens replaced",
    "n_equal": "Equal patches",
    "exact_less_control": "Flips, exact − control",
    "predictor": "Predictor",
    "gain": "AUC gain",
    "ap_wrong": "Average precision for wrong answers",
    "accuracy_abstain_20": "Accuracy, 20% withheld",
    "accuracy_abstain_50": "Accuracy, 50% withheld",
    "ece": "Calibration error",
    "passes": "Extra passes",
    "tokens": "Tokens computed",
    "train": "Fitted on",
    "n_train": "Examples fitted on",
    "trained_on": "Training sets",
    "own_probe_auc": "AUC of its own probe",
    "shared": "Shared questions",
    "parameters": "Parameters",
    "seeds": "Seeds",
    "mean": "Mean",
    "sd": "SD",
    "min": "Lowest",
    "max": "Highest",
    "band_low": "Intervals from",
    "band_high": "Intervals to",
    "quantity": "Quantity",
    "scale": "Scale",
    "n_zero": "Zeros",
    "dip": "Dip",
    "dip_p": "Dip test's p",
    "rho_error": "Correlation with the probe's error",
    "head": "Head",
    "ranking": "Heads",
    "k": "Heads cut",
    "heads": "Which",
    "effect": "Effect (logit)",
    "probe_layer": "Probe's layer",
    "n_heads": "Heads",
    "whole_effect": "Whole effect (logit)",
    "summed_effects": "Sum of the heads' effects",
}
_SOURCES_HEADERS = {"gap": "Right − wrong (logit)", "total": "All four sources (logit)"}
_HEADERS_IN = {
    "jobs": {"auc": "Probe AUC"},
    "dropped": {"reason": "Reason", "n": "Rows"},
    "detectors": {"gain": "Gain over the probe"},
    "transfer": {"gain": "Gain over the lowest log-prob."},
    "sources": _SOURCES_HEADERS,
    "sources_best": _SOURCES_HEADERS,
}
"""Headers for columns that mean something else in one table."""

_VALUES = {
    "pathway": PATHWAYS,
    "source": SOURCES,
    "role": ROLES,
    "measure": MEASURES,
    "stage": {"source": "Before answering", "answers": "After answering"},
    "clean_verdict": {"all": "either", "within": "within each, pooled"},
    "patch": {"exact": "Exact tokens", "control": "Control"},
    "ranking": {"attribution": "Top-ranked", "random": "Random"},
    "train": {"others": "The other data sets"},
    "predictor": {
        "activations": "Activations",
        "p_clean": "Clean probability",
        "p_clean_fitted": "Clean probability, fitted",
    },
    "quantity": {
        "to_answer": "To the answer",
        "to_all": "To all later tokens",
        "to_answer_per_error": "To the answer, per unit of error",
        "to_all_per_error": "To all later tokens, per unit of error",
        "error": "The probe's error",
    },
}


def header(column: str, table: str = "") -> str:
    """A column's heading: `header("kept_right")` is `Right, in the curves`."""
    return _HEADERS_IN.get(table, {}).get(column) or _HEADERS.get(column, column)


def value(column: str, saved: Any) -> Any:
    """A cell of this column: `value("source", "match")` is `Their match`. Numbers stay as they are."""
    if not isinstance(saved, str):
        return saved
    if column == "anchor":
        return anchor(saved)
    if column == "detector":
        return detector(saved)
    return _VALUES.get(column, {}).get(saved, saved)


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
