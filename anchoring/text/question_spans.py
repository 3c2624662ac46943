"""The exact spans of a question: its subject and property, or else its key words.

The subject is the question's names and quotations. In a question without any, such as one in lower case, it
is the longest phrases of content words, less those that only frame the question. The word lists are English.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from anchoring.text.spans import occurrences, overlapping, union
from anchoring.text.words import AUXILIARIES, Span, Word, Words, content, span_of, split, word_set

_EMPTY = word_set(
    "name names named called known term word type types kind kinds sort form part one give given explain "
    "following located situated found used use take takes place come comes go goes get gets got make makes "
    "made put out up off over under after before through since according although better best commonly "
    "usually originally famous other another first last most only well now else like"
)
"""Words that say neither what a question is about nor what it asks."""
_ASKING = word_set(
    "play plays sing sings sang sung write writes wrote written win wins won say says said mean means "
    "meaning start starts begin begins began end ends die dies live lives lie lies become becomes became "
    "happen occur appear air stop leave left built held born sold led run runs ran own originate work film "
    "voice actor actress singer author origin purpose role function definition difference number year time"
)
"""Common verbs and nouns that say what is asked. Regular past tenses are known by their ending."""
_INSIDE_NAMES = word_set("of the de la le du van von der")
_QUOTATION = re.compile(r"""(?<!\w)(?:["“](\w[^"“”]*)["”]|['‘](\w.*?)['’](?!\w))""")


def key_words(text: str) -> tuple[tuple[Span, ...], tuple[Span, ...]]:
    """The spans of the subject, and of the property's one word if there is one."""
    words = split(text)
    head = _asked_for(words)
    subject = _names(text, words) or _topic(words, head) or content(words)
    rest = [word for word in content(words) if word not in subject and word.key not in _EMPTY]
    asked = [word for word in head if word in rest] or next(iter(_runs(words, rest)), [])
    return tuple(map(span_of, _runs(words, subject))), tuple(span_of([word]) for word in asked[-1:])


def _names(text: str, words: Words) -> list[Word]:
    """The words that are quoted or capitalised, with what joins them, and the numbers."""
    quoted = [found.span(found.lastindex or 0) for found in _QUOTATION.finditer(text)]

    def is_name(word: Word) -> bool:
        if any(start <= word.start < stop for start, stop in quoted):
            return True
        return (
            word.is_capital and word.is_content and not (word.opens_sentence and _only_frames_question(word))
        )

    names = {at for at, word in enumerate(words) if is_name(word)}
    if all(words[at].opens_sentence for at in names):  # a first word has a capital anyway
        return []
    names |= {at for at, word in enumerate(words) if word.is_number}
    for at, word in enumerate(words):
        between = word.key in _INSIDE_NAMES and at + 1 in names
        if at - 1 in names and (between or word.gap in ("-", "'", "’")):
            names.add(at)
    return [words[at] for at in sorted(names)]


def _topic(words: Words, head: Words) -> list[Word]:
    """The longest runs of content words, until they make up half of the question's letters."""
    ends = {run[-1] for run in _runs(words, content(words))}
    plain = [
        word
        for word in content(words)
        if word not in head and not _only_frames_question(word) and not (word in ends and _is_past(word))
    ]
    chosen: list[Word] = []
    for run in sorted(_runs(words, plain), key=_letters, reverse=True):
        if 2 * _letters(chosen) < _letters(words):
            chosen += run
    return chosen


def _asked_for(words: Words) -> list[Word]:
    """The words that say what is wanted: "German city" in "Which German city…", "wrote" in "Who wrote…"."""
    at = next((at for at, word in enumerate(words) if word.key in ("what", "which", "who", "how")), None)
    if at is None:
        return []
    rest = list(words[at + 1 :])
    if len(rest) > 2 and rest[0].key in AUXILIARIES and rest[1].key == "the":
        noun, after = _split_run(rest[2:])
        return noun if after == "of" else []  # "What is the capital of…", but not "What is the water cycle?"
    if rest and rest[0].key in ("many", "much"):
        rest = rest[1:]
    elif words[at].key in ("who", "how"):
        return content(rest[:1])
    while len(rest) > 1 and rest[0].key in _EMPTY and rest[1].key == "of":  # "What type of…"
        rest = rest[2:]
    run, after = _split_run(rest)
    reaches_a_name = any(word.is_capital and not before.is_capital for before, word in pairwise(run))
    if not reaches_a_name and (after in ("of", *AUXILIARIES) or (after is None and at > 0)):
        return run
    # The run holds the verb too, as in "Which river flows through…".
    verb = (i for i, word in enumerate(run) if i and (_is_past(word) or word.key.endswith("s")))
    return run[: next(verb, max(1, len(run) - 1))]


def _split_run(words: Words) -> tuple[list[Word], str | None]:
    """The content words with which `words` begin, and the word after them."""
    run = list(takewhile(lambda word: word.is_content, words))
    return run, words[len(run)].key if len(run) < len(words) else None


def _runs(words: Words, chosen: Sequence[Word]) -> list[list[Word]]:
    """The chosen words in the text's order, grouped where they follow each other with no comma between."""
    runs: list[list[Word]] = []
    wanted = set(chosen)
    for before, word in zip([None, *words], words, strict=False):
        if word in wanted and before in wanted and (word.is_joined or word.gap in (". ", "'s ", "’s ")):
            runs[-1].append(word)
        elif word in wanted:
            runs.append([word])
    return runs


def _only_frames_question(word: Word) -> bool:
    return word.key in _EMPTY or word.key in _ASKING


def _is_past(word: Word) -> bool:
    return len(word.key) > 4 and word.key.endswith("ed") and not word.key.endswith("eed")


def _letters(words: Words) -> int:
    return sum(len(word.raw) for word in words)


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
        return QuestionSpans((), property, union([*guessed_subject, *(property or guessed_property)]))
    if named_property and not property:
        property = _outside(words, subject)
    return QuestionSpans(subject, property, tuple(sorted(subject + property)))


def with_picks(
    text: str, named: QuestionSpans, subject: Sequence[Span], property: Sequence[Span]
) -> QuestionSpans:
    """Fill what the row does not name with a model's picks, and what is still missing with the key words."""
    guessed_subject, guessed_property = key_words(text)
    subject = named.subject or union(subject) or guessed_subject
    property = named.property or _outside(property, subject) or _outside(guessed_property, subject)
    return QuestionSpans(subject, property, union([*subject, *property]))


def marked_by_user(phrases: Sequence[Span], named: QuestionSpans) -> QuestionSpans:
    """The user's phrases are the exact spans. A subject or a property that the row names stays one."""
    return QuestionSpans(named.subject, named.property, union(phrases))


def _outside(spans: Iterable[Span], taken: Sequence[Span]) -> tuple[Span, ...]:
    return tuple(span for span in spans if not overlapping([span], taken))
