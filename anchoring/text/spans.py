"""Spans as character offsets: finding a phrase in a text, and the tokens that a span covers."""

import re
from collections.abc import Iterable, Sequence

from anchoring.text.words import Span, find_all, keys, span_of, split

__all__ = ["Span", "covered_text", "locate", "occurrences", "overlapping", "union"]


def locate(phrase: str, text: str) -> Span | None:
    """The first place where `phrase` stands in `text` as whole words, in the same case if there is one."""
    return next(iter(occurrences(phrase, text)), None)


def overlapping(offsets: Sequence[Span], spans: Sequence[Span]) -> list[int]:
    """The indices of the tokens that overlap a span. A token of no width counts only strictly inside one."""
    return [
        index
        for index, (start, stop) in enumerate(offsets)
        if any(start < last and first < stop and first < last for first, last in spans)
    ]


def union(spans: Iterable[Span]) -> tuple[Span, ...]:
    """The spans in order, with those that overlap made one."""
    joined: list[Span] = []
    for start, stop in sorted(spans):
        if joined and start < joined[-1][1]:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return tuple(joined)


def occurrences(phrase: str, text: str) -> list[Span]:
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


def covered_text(text: str, spans: Sequence[Span]) -> str:
    """The text from the start of the first span to the end of the last; empty if there is none."""
    return text[min(start for start, _ in spans) : max(stop for _, stop in spans)] if spans else ""
