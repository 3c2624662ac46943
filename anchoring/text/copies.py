"""Copies: the places where a response repeats the exact words of its question."""

from collections.abc import Iterator, Sequence

from anchoring.text.spans import overlapping, union
from anchoring.text.words import Span, Words, content, find_all, keys, span_of, split


def find_copies(
    question: str, question_chars: Sequence[Span], response: str, answer_chars: Sequence[Span]
) -> tuple[Span, ...]:
    """The spans of `response` that repeat the words in `question_chars`, outside its exact answer.

    Case, accents and punctuation make no difference, and one word of a longer name is a copy too. A word
    such as "of" is one only beside its neighbour from the question, as in "Lord of" for "Lord of the Flies".
    """
    asked, said = split(question), split(response)
    in_answer = set(overlapping([span_of([word]) for word in said], answer_chars))
    offsets = [span_of([word]) for word in asked]
    phrases = [[asked[index] for index in overlapping(offsets, [span])] for span in question_chars]
    places = [place for phrase in phrases for place in _repeats(phrase, said, in_answer)]
    return union(span_of(said[place.start : place.stop]) for place in places)


def _repeats(phrase: Words, said: Words, in_answer: set[int]) -> Iterator[range]:
    """Each run of the phrase's words in `said` that has a content word, or is the whole phrase."""
    free = ["" if index in in_answer else word.key for index, word in enumerate(said)]
    yield from find_all(keys(phrase), free)
    for start in range(len(phrase)):
        for stop in range(start + 1, len(phrase) + 1):
            places = list(find_all(keys(phrase[start:stop]), free))
            if not places:
                break
            if content(phrase[start:stop]):
                yield from (place for place in places if content(said[place.start : place.stop]))
