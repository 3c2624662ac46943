"""The list of settings that may leave a sweep's folder: for W&B, an export or a copy made by `plot`.

Numbers, booleans and null may leave. Text may leave only if it is listed here, so a new key is private until
someone adds it. In place of any other text goes a hash of it, which still tells results apart.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from anchoring.config.method import FOLD_GROUPS
from anchoring.config.prompt import PLAIN_TEMPLATE, SHORT_TEMPLATE
from anchoring.naming import digest

SHARED_KEYS = frozenset(
    {
        # Labels, which the figures show.
        *("model", "dataset", "prompt", "anchor", "layers", "detectors"),
        # Choices among the program's own words.
        *("grader", "spans", "dtype", "model.dtype", "model.quantization"),
        *("llm.dtype", "reader.dtype", "nli.dtype", "prompt.answer_span", "heads.answers"),
        *("probe.site", "probe.token", "probe.kind", "knockout.mode", "knockout.heads"),
        *("restatement.forms", "robustness.choices"),
        # Hashes. A plug-in's version, `<name>.code`, may leave too.
        *("model.commit", "llm.commit", "reader.commit", "nli.commit"),
        # How the figures are drawn.
        *("plot.style", "plot.figures", "plot.models", "plot.datasets", "plot.anchors", "plot.panels"),
        *("plot.grouping", "plot.delta", "plot.spread", "plot.width", "plot.xlabel", "plot.ylabel"),
        *("plot.apply_to", "plot.legend", "plot.font", "plot.palette", "plot.model_palette"),
        *("plot.formats", "plot.reveal"),
    }
)
SHARED_VALUES: dict[str, Collection[str]] = {
    "prompt.template": (SHORT_TEMPLATE, PLAIN_TEMPLATE),
    "probe.group_by": FOLD_GROUPS,
    "dataset.split": ("train", "validation", "test"),
}
"""Keys that may leave only with these values."""
HUB_MODELS = ("llm", "reader", "nli")
"""Keys that may leave only if they name a model on the hub, and not a folder or a server's model."""
BENCHMARKS = (
    "akariasai/PopQA",
    "google-research-datasets/nq_open",
    "hotpotqa/hotpot_qa",
    "mandarjoshi/trivia_qa",
)
"""The presets' data sets. Any other's fingerprint on the hub is private: it has the id, config and split."""

_HUB_COMMIT = re.compile(r"[0-9a-f]{40}")
_STAND_IN = re.compile(r"withheld-[0-9a-f]{8}")


def shared_settings(settings: Mapping[str, Any], reveal: Collection[str] = ()) -> dict[str, Any]:
    """The settings, with a stand-in for each that may not leave. The user allows the keys in `reveal`."""
    return {
        key: value if key in reveal or may_leave(key, settings) else stand_in(value)
        for key, value in settings.items()
    }


def may_leave(key: str, settings: Mapping[str, Any]) -> bool:
    value = settings[key]
    return (
        not _has_text(value)
        or key in SHARED_KEYS
        or key.endswith(".code")
        or value in SHARED_VALUES.get(key, ())
        or (key in HUB_MODELS and bool(_HUB_COMMIT.fullmatch(settings.get(f"{key}.commit", ""))))
        or (key == "dataset.fingerprint" and ("@" not in value or value.partition(":")[0] in BENCHMARKS))
    )


def stand_in(value: Any) -> str:
    """What is written in place of a value. It is the same in every folder, so that exports can be merged."""
    return value if _STAND_IN.fullmatch(str(value)) else f"withheld-{digest(value)[:8]}"


def _has_text(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_text, value))
    return not (value is None or value == "" or isinstance(value, int | float))
