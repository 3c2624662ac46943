"""The exact spans of a question: its subject and property, or else its key words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from anchoring.text.key_words import key_words
from anchoring.text.spans import occurrences, overlapping
from anchoring.text.words import Span, content, span_of, split


@dataclass(frozen=True)
class QuestionSpans:
    subject: tuple[Span, ...]
    """Empty if the row names none, or one that is not in the question."""
    property: tuple[Span, ...]
    """Empty if the row names none."""
    exact: tuple[Span, ...]
    """The subject and the property; without a subject, the key words."""


def question_spans(
    text: str,
    named_subject: str | None = None,
    named_property: str | None = None,
    *,
    every_word: bool = False,
) -> QuestionSpans:
    """Where the subject and the property that a data set names for a question stand in its text.

    Without a subject the key words stand in, or with `every_word` all the content words.
    """
    words = [span_of([word]) for word in content(split(text))]
    # A subject such as "Who" may also be a word of the question's template, which comes first.
    subject = tuple(occurrences(named_subject or "", text)[-1:])
    property = _outside(occurrences(named_property or "", text), subject)[:1]
    if not subject:
        guessed_subject, guessed_property = (words, ()) if every_word else key_words(text)
        return QuestionSpans((), property, _union([*guessed_subject, *(property or guessed_property)]))
    if named_property and not property:
        property = _outside(words, subject)
    return QuestionSpans(subject, property, tuple(sorted(subject + property)))


def with_picks(
    text: str, named: QuestionSpans, subject: Sequence[Span], property: Sequence[Span]
) -> QuestionSpans:
    """Fill what the row does not name with a model's picks, and what is still missing with the key words."""
    guessed_subject, guessed_property = key_words(text)
    subject = named.subject or _union(subject) or guessed_subject
    property = named.property or _outside(property, subject) or _outside(guessed_property, subject)
    return QuestionSpans(subject, property, _union([*subject, *property]))


def marked_by_user(phrases: Sequence[Span], named: QuestionSpans) -> QuestionSpans:
    """The user's phrases are the exact spans. A subject or a property that the row names stays one."""
    return QuestionSpans(named.subject, named.property, _union(phrases))


def _outside(spans: Iterable[Span], taken: Sequence[Span]) -> tuple[Span, ...]:
    return tuple(span for span in spans if not overlapping([span], taken))


def _union(spans: Iterable[Span]) -> tuple[Span, ...]:
    """The spans in order, with those that overlap made one."""
    joined: list[Span] = []
    for start, stop in sorted(spans):
        if joined and start < joined[-1][1]:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return tuple(joined)
