"""The exact spans of a question and of a response as character offsets, and the tokens that they cover."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from anchoring.text.entities import key_phrase
from anchoring.text.words import Span, content, find_all, keys, span_of, split

__all__ = ["QuestionSpans", "Span", "answer_spans", "locate", "overlapping", "question_spans"]


@dataclass(frozen=True)
class QuestionSpans:
    subject: tuple[Span, ...]
    """Empty if the row names none, or one that is not in the question."""
    property: tuple[Span, ...]
    """Empty if the row names none."""
    exact: tuple[Span, ...]
    """The subject and the property; without a subject, the content words."""


def question_spans(
    text: str, named_subject: str | None = None, named_property: str | None = None
) -> QuestionSpans:
    """Where the subject and the property that a data set names for a question stand in its text."""
    words = [span_of([word]) for word in content(split(text))]
    # A subject such as "Who" may also be a word of the question's template, which comes first.
    subject = tuple(_occurrences(named_subject or "", text)[-1:])
    property = _outside(_occurrences(named_property or "", text), subject)[:1]
    if not subject:
        return QuestionSpans((), property, tuple(sorted({*_outside(words, property), *property})))
    if named_property and not property:
        property = _outside(words, subject)
    return QuestionSpans(subject, property, tuple(sorted(subject + property)))


def answer_spans(question: str, response: str, kind: Literal["response", "entity"]) -> tuple[Span, ...]:
    """The response less its punctuation, or its key entity; empty if it has none."""
    if kind == "entity":
        span = key_phrase(question, response)
        return (span,) if span else ()
    kept = [unicodedata.category(character)[0] in "LMNS" for character in response]
    for word in split(response):  # 3.5 and C# keep their marks
        kept[word.start : word.stop] = [True] * len(word.raw)
    return tuple(run.span() for run in re.finditer(b"\x01+", bytes(kept)))


def locate(phrase: str, text: str) -> Span | None:
    """The first place where `phrase` stands in `text` as whole words, in the same case if there is one."""
    return next(iter(_occurrences(phrase, text)), None)


def overlapping(offsets: Sequence[Span], spans: Sequence[Span]) -> list[int]:
    """The indices of the tokens that overlap a span. A token of no width counts only strictly inside one."""
    return [
        index
        for index, (start, stop) in enumerate(offsets)
        if any(start < last and first < stop and first < last for first, last in spans)
    ]


def _occurrences(phrase: str, text: str) -> list[Span]:
    """Whole-word matches as written, else in any case, else whatever the accents and punctuation."""
    phrase, words = phrase.strip(), split(text)
    if not phrase:
        return []
    inside = {index for word in words for index in range(word.start + 1, word.stop)}
    for flags in (re.NOFLAG, re.IGNORECASE):
        matches = (found.span(1) for found in re.finditer(f"(?=({re.escape(phrase)}))", text, flags))
        if spans := [span for span in matches if inside.isdisjoint(span)]:
            return spans
    return [span_of(words[place.start : place.stop]) for place in find_all(keys(split(phrase)), keys(words))]


def _outside(spans: Iterable[Span], taken: Sequence[Span]) -> tuple[Span, ...]:
    return tuple(span for span in spans if not overlapping([span], taken))
