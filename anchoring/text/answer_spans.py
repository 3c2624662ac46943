"""The exact answer in a response, found by rule."""

import re
import unicodedata
from typing import Literal

from anchoring.text.entities import key_phrase
from anchoring.text.words import Span, split


def answer_spans(question: str, response: str, kind: Literal["response", "entity"]) -> tuple[Span, ...]:
    """The response less its punctuation, or its key entity; empty if it has none."""
    if kind == "entity":
        span = key_phrase(question, response)
        return (span,) if span else ()
    kept = [unicodedata.category(character)[0] in "LMNS" for character in response]
    for word in split(response):  # 3.5 and C# keep their marks
        kept[word.start : word.stop] = [True] * len(word.raw)
    return tuple(run.span() for run in re.finditer(b"\x01+", bytes(kept)))
