"""Whether a response gives an accepted answer."""

import re
import unicodedata
from collections.abc import Callable, Sequence


def _fold(text: str) -> str:
    letters = (c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))
    return " ".join(re.findall(r"\w+", "".join(letters))) or text.strip()


def _aliases(gold: str | Sequence[str]) -> list[str]:
    return [alias for alias in ([gold] if isinstance(gold, str) else gold) if alias.strip()]


def is_refusal(response: str) -> bool:
    return bool(re.search(r"\bi (don t|do not) know\b|\bi (m|am) not sure\b", _fold(response)))


def grade(response: str, gold: str | Sequence[str], question: str = "") -> bool:
    return any(f" {_fold(alias)} " in f" {_fold(response)} " for alias in _aliases(gold))


def substring(response: str, gold: str | Sequence[str], question: str = "") -> bool:
    return any(alias.lower() in response.lower() for alias in _aliases(gold))


def exact(response: str, gold: str | Sequence[str], question: str = "") -> bool:
    return any(_fold(alias) == _fold(response) for alias in _aliases(gold))


GRADERS: dict[str, Callable[..., bool]] = {"rules": grade, "substring": substring, "exact": exact}
