"""Phrases that a user marks in a question or a response, to and from character offsets.

A phrase means its first occurrence as whole words. Any other place is written with some of the text
around it, and with the phrase itself between << and >>: "not Lyon but <<Paris>>".
"""

import re
from collections.abc import Iterable

from anchoring.text.spans import Span, locate

_MARKED = re.compile(r"(.*)<<(.+?)>>(.*)", re.DOTALL)


def find_phrase(phrase: str, text: str) -> Span | None:
    """Where the phrase stands in the text; None if it does not."""
    if phrase not in text and (marked := _MARKED.fullmatch(phrase)):
        before, inner, after = marked.groups()
        start = text.find(before + inner + after)
        return None if start < 0 else (start + len(before), start + len(before) + len(inner))
    return locate(phrase, text)


def find_phrases(phrases: Iterable[str], text: str) -> tuple[Span, ...]:
    """The spans of those phrases that are in the text, in the text's order."""
    return tuple(sorted({span for phrase in phrases if (span := find_phrase(phrase, text))}))


def as_phrase(span: Span, text: str) -> str:
    """A phrase that `find_phrase` finds at this span, with no more words around it than that takes."""
    start, stop = span
    phrase = text[start:stop]
    starts = [word.start() for word in re.finditer(r"\S+", text[:start])]
    stops = [stop + word.end() for word in re.finditer(r"\S+", text[stop:])]
    first, last = start, stop
    while find_phrase(phrase.strip(), text) != span and (starts or stops or "<<" not in phrase):
        first, last = starts.pop() if starts else first, stops.pop(0) if stops else last
        phrase = f"{text[first:start]}<<{text[start:stop]}>>{text[stop:last]}"
    return phrase
