"""The exact spans of a question and of a response, as character offsets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from anchoring.data.questions import Question

Span = tuple[int, int]
_STOP = {"what", "who", "which", "is", "the", "a", "of", "in", "was", "when", "where", "how", "s"}


@dataclass(frozen=True)
class QuestionSpans:
    subject: tuple[Span, ...]
    property: tuple[Span, ...]
    exact: tuple[Span, ...]


def question_spans(question: Question) -> QuestionSpans:
    found = [locate(phrase or "", question.text) for phrase in (question.subject, question.property)]
    subject, property = ((span,) if span else () for span in found)
    content = [word.span() for word in re.finditer(r"\w+", question.text) if word[0].lower() not in _STOP]
    return QuestionSpans(subject, property, tuple(sorted(subject + property) or content))


def answer_spans(question: str, response: str, kind: Literal["response", "entity"]) -> tuple[Span, ...]:
    return tuple(word.span() for word in re.finditer(r"\w+", response))


def locate(phrase: str, text: str) -> Span | None:
    pattern = rf"(?<!\w){re.escape(phrase)}(?!\w)"
    found = phrase and (re.search(pattern, text) or re.search(pattern, text, re.IGNORECASE))
    return found.span() if found else None


def overlapping(offsets: Sequence[Span], spans: Sequence[Span]) -> list[int]:
    return [i for i, (a, b) in enumerate(offsets) if any(max(a, c) < min(b, d) for c, d in spans)]
