"""Which settings tell results apart, and how they are written and ordered."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Any

Settings = Mapping[str, Any]

SEEDS = ("seed", "probe.seed")
PAPER_DATASETS = ("popqa", "triviaqa", "hotpotqa", "nq")

_LAST_RESORT = {"model.commit", "dataset.fingerprint", "llm.commit", "nli.commit", "dtype"}
_FIRST = (
    *PAPER_DATASETS,
    *("question", "random", "all", "early", "middle", "late", "window"),
    *("zero", "short", "mlp", "last_answer", "rules", "tuned"),
)


def choose(results: Sequence[Settings], given: Collection[str], ignore: Collection[str] = ()) -> list[str]:
    """The settings to show: those in `given`, and the fewest others needed to tell all `results` apart."""
    keys = [key for key in dict.fromkeys(k for result in results for k in result) if key not in ignore]
    chosen = {key for key in keys if key in given}
    if "method_version" in keys and len({result.get("method_version") for result in results}) > 1:
        chosen.add("method_version")
    rows = {tuple(json.dumps(result.get(key)) for key in keys) for result in results}
    differences = set()
    for first, second in combinations(rows, 2):
        differing = frozenset(key for key, a, b in zip(keys, first, second, strict=True) if a != b)
        if not differing & chosen:
            differences.add(frozenset(key for key in differing if not _is_last_resort(key)) or differing)
    candidates = [key for key in keys if any(key in differing for differing in differences)]
    fewest = next(
        extra
        for size in range(len(candidates) + 1)
        for extra in combinations(candidates, size)
        if all(differing.intersection(extra) for differing in differences)
    )
    return [key for key in keys if key in chosen or key in fewest]


def ignoring_selection(results: Sequence[dict[str, Any]], selector: str) -> list[dict[str, Any]]:
    """Each result's settings, as if all had the same value of `selector`, such as the list of `detectors`.

    Leaving a detector out removes its rows and its settings but changes no other rows, so such results can
    share a panel.
    """
    used = {key: value for result in results for key, value in result.items()}
    return [used | result | {selector: used.get(selector)} for result in results]


def text(value: Any) -> str:
    """A setting as one would type it."""
    if isinstance(value, list):
        return f"[{','.join(map(text, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def describe(settings: Settings) -> str:
    """A short label, such as `seed=1, layers=late`."""
    return ", ".join(f"{key}={_short(key, text(value))}" for key, value in settings.items())


def order(value: Any) -> tuple[Any, ...]:
    """A sort key: the paper's data sets and the defaults first, then 360M before 1.7B before 70B."""
    word = text(value).lower()
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?[mb](?![a-z0-9])|[0-9]+)", word)
    natural = [_number(part) if index % 2 else part for index, part in enumerate(parts)]
    return _FIRST.index(word) if word in _FIRST else len(_FIRST), natural, text(value)


def _number(part: str) -> float:
    """The value of some digits, or of a model's size such as `1.7b`."""
    scale = {"m": 1e6, "b": 1e9}.get(part[-1])
    return float(part[:-1]) * scale if scale else int(part)


def _is_last_resort(key: str) -> bool:
    """Hashes and the like say little to a reader, so they label results only if nothing else differs."""
    return key in _LAST_RESORT or key.endswith(".code")


def _short(key: str, value: str) -> str:
    return value[:12] if _is_last_resort(key) else value.replace("\n", "\\n")
