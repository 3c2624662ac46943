"""Multiple choice: the lettered options in a question, and the one that a response picks."""

import re
from string import ascii_uppercase

from anchoring.text.choices import denied
from anchoring.text.spelling import terms
from anchoring.text.words import ARTICLES, Span, Words, find_all, keys, span_of, split

_LABEL = re.compile(r"(?<!\S)\(?([A-Ja-j])[.):]\s+")
_ANNOUNCEMENT = re.compile(
    r"\b(?:answer|(?:correct|right|best) (?:option|choice))(?: is\b|\**:)|\\boxed\{", re.IGNORECASE
)

Options = dict[str, list[str]]
"""The keys of each option's words, under its letter in lower case."""


def lettered_options(question: str) -> Options:
    """The options in "Which is a tree? A. pike B. oak"; none unless the letters run from A."""
    labels: list[re.Match[str]] = []
    for label in _LABEL.finditer(question):
        if label[1].upper() == ascii_uppercase[len(labels)]:
            labels.append(label)
        elif label[1].upper() == "A" and len(labels) < 2:
            labels = [label]
    stops = [*(label.start() for label in labels[1:]), len(question)]
    options = {
        label[1].lower(): _spelling(terms(question[label.end() : stop].partition("\n")[0]))
        for label, stop in zip(labels, stops, strict=False)
    }
    has_text = all(question[label.end() : stop].strip() for label, stop in zip(labels, stops, strict=False))
    return options if len(options) > 1 and has_text else {}  # "A. B. Lee" offers nothing


def option_named(options: Options, answer: str) -> str | None:
    """The letter of the option that an accepted answer is: "B", "(B)", "B. oak" or "oak"."""
    said = _spelling(terms(answer))
    written = keys(split(answer))
    if len(written) == 1 and written[0] in options:
        return written[0]
    if written and options.get(written[0]) == _spelling(terms(answer)[1:]):
        return written[0]
    return next((letter for letter, text in options.items() if text and text == said), None)


def picked_option(options: Options, response: str) -> tuple[str | None, Span] | None:
    """The letter that the response picks, and where; None if it names no option.

    It is the first option that is named, by letter or text, and not denied: after the last "The answer is",
    if there is one. The letter is None for a pick that is unclear: "A or B", or a letter with another
    option's text.
    """
    words = terms(response)
    start = max((found.end() for found in _ANNOUNCEMENT.finditer(response)), default=0)
    rejected = denied(words, [])
    mentions = [(letter, place) for letter, place in _mentions(options, words) if place.start not in rejected]
    mentions = [one for one in mentions if words[one[1].start].start >= start] or mentions
    if not mentions:
        return None
    letter, place = mentions[0]
    for other, later in mentions[1:]:
        between = set(keys(words[place.stop : later.start])) - ARTICLES
        runs_on = any(word.is_joined for word in words[later.stop : later.stop + 1])
        explains = words[place.stop].opens_sentence and runs_on  # "B. oak. A pike is a fish."
        explains |= "\n" in words[place.stop].gap and (letter, other) != ("a", "b")  # unless it lists them
        if explains or not between <= {"or", "and"}:
            break
        place = range(place.start, later.stop)
        if other != letter:
            return None, span_of(words[place.start : place.stop])
    return letter, span_of(words[place.start : place.stop])


def _spelling(words: Words) -> list[str]:
    """An option's words, without an opening article."""
    return keys(words[len(words) > 1 and words[0].key in ARTICLES :])


def _mentions(options: Options, words: Words) -> list[tuple[str, range]]:
    """Where each option's letter or text stands, in order. Of two that overlap, the longer is kept."""
    found = [
        (word.key, range(at, at + 1))
        for at, word in enumerate(words)
        if word.key in options and _is_label(words, at)
    ]
    found += [(letter, place) for letter, text in options.items() for place in find_all(text, keys(words))]
    mentions: list[tuple[str, range]] = []
    for letter, place in sorted(found, key=lambda one: (one[1].start, -len(one[1]))):
        if not mentions or place.start >= mentions[-1][1].stop:
            mentions.append((letter, place))
    return mentions


def _is_label(words: Words, index: int) -> bool:
    """Whether a letter names an option, unlike the article in "A pike" and the pronoun "I"."""
    word = words[index]
    after = [one.key for one in words[index + 1 : index + 2] if one.is_joined]
    if word.raw == "I" or not word.is_capital or (word.raw == "A" and word.opens_sentence):
        return after in ([], ["is"], ["or"], ["and"], ["because"])
    return True
