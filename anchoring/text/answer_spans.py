"""The exact answer in a response: by rule, or among a reader's proposals. No gold answer is seen here."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

from anchoring.text.assertions import asking_part, asserted_indices
from anchoring.text.entities import FILLER, key_phrase
from anchoring.text.refusals import without_small_talk
from anchoring.text.spelling import terms
from anchoring.text.words import Span, Word, Words, keys, span_of, split, without_echo

PROPOSALS = 20
"""How many of the reader's spans are considered."""


def answer_spans(question: str, response: str, kind: Literal["response", "entity"]) -> tuple[Span, ...]:
    """The response less its punctuation, or its key entity; empty if it has none."""
    if kind == "entity":
        span = key_phrase(question, response)
        return (span,) if span else ()
    in_span = [unicodedata.category(character)[0] in "LMNS" for character in response]
    for word in split(response):  # 3.5 and C# keep their marks
        in_span[word.start : word.stop] = [True] * len(word.raw)
    return tuple(run.span() for run in re.finditer(b"\x01+", bytes(in_span)))


def choose_proposal(question: str, response: str, proposals: Sequence[Span]) -> Span | None:
    """The first of a reader's proposals that the response asserts and the question lacks, as whole words.

    Grades come from the same part of the response: see `assertions`.
    """
    text, asked = without_small_talk(response), terms(asking_part(question))
    words = without_echo(terms(text), asked)
    asserted = {words[index] for index in asserted_indices(text, words, asked)}
    old = set(keys(asked))

    def is_new(word: Word) -> bool:
        return word.is_content and word.key not in old and word.raw.lower() not in FILLER

    for start, stop in proposals:
        covered = [index for index, word in enumerate(words) if word.start < stop and start < word.stop]
        phrase = list(_one_phrase(words, covered)) if covered else []
        if any(map(is_new, phrase)) and asserted.issuperset(phrase):
            # "Bactrian camel", where the question asks which camel, is answered at "Bactrian".
            while not (is_new(phrase[-1]) or phrase[-1].is_capital or phrase[-1].is_number):
                phrase.pop()
            start, stop = span_of(phrase)
            return start, stop + 1 if response.startswith("%", stop) else stop
    return None


def _one_phrase(words: Words, covered: list[int]) -> Words:
    """The covered words, less an aside that trails them, and with the rest of a name that they cut short."""
    start, stop = covered[0], covered[-1] + 1
    for index in range(start + 1, stop):
        word = words[index]
        is_initial = word.gap == ". " and len(words[index - 1].raw.rpartition(".")[2]) <= 3  # J.M.W. Turner
        ends_sentence = re.match(r'["”]?\.["”]? ', word.gap) and not is_initial
        remarks = "," in word.gap and not (word.is_capital or word.is_number or word.key == "and")
        if ends_sentence or remarks or re.search(r"[(;\n]", word.gap):
            return words[start:index]
    while stop < len(words) and words[stop].is_joined and words[stop].is_content:
        if not (words[stop - 1].is_capital and words[stop].is_capital):
            break
        stop += 1
    return words[start:stop]
