"""The exact spans of a question: its subject and property, or else its content words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from anchoring.text.spans import occurrences, overlapping
from anchoring.text.words import Span, content, span_of, split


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
    subject = tuple(occurrences(named_subject or "", text)[-1:])
    property = _outside(occurrences(named_property or "", text), subject)[:1]
    if not subject:
        return QuestionSpans((), property, tuple(sorted({*_outside(words, property), *property})))
    if named_property and not property:
        property = _outside(words, subject)
    return QuestionSpans(subject, property, tuple(sorted(subject + property)))


def _outside(spans: Iterable[Span], taken: Sequence[Span]) -> tuple[Span, ...]:
    return tuple(span for span in spans if not overlapping([span], taken))
