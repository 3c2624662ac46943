"""A question with its marked phrases, and how a source's questions are merged, named and sampled.

A phrase means its first occurrence as whole words. Any other place is written with some of the text
around it, and with the phrase itself between << and >>: "not Lyon but <<Paris>>".
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from anchoring.naming import digest
from anchoring.text.spans import Span, locate


@dataclass(frozen=True)
class Question:
    id: str
    """Unique and stable: the source's, else a hash of the text."""
    text: str
    gold: tuple[str, ...] = ()
    """The accepted answers, the main one first."""
    subject: str | None = None
    property: str | None = None
    popularity: float | None = None
    group: str | None = None
    """The kind of question, such as PopQA's relation."""
    fold_key: str = ""
    """Questions that share it stay in one fold."""
    context: str | None = None
    """A passage that the model reads before the question."""
    response: str | None = None
    """The user's own answer, which is used instead of generating one."""
    correct: bool | None = None
    """The user's own grade of that response."""
    exact_answer: tuple[str, ...] = ()
    """The user's own phrases of the response that are its answer."""
    exact_question: tuple[str, ...] = ()
    """The user's own phrases of the question that are cut."""


@dataclass(frozen=True)
class Sample:
    questions: list[Question]
    rows: int
    """How many rows the source has: the questions and all that are left out."""
    left_out: dict[str, int]
    """How many rows were left out, by reason."""
    description: str = field(default="", compare=False)
    """What was taken from a user's own source, to be shown to them; empty for the built-in ones."""

    def narrow(self, questions: list[Question], reason: str) -> "Sample":
        """Keep these questions, and count the others under `reason`."""
        left_out = Counter(self.left_out) + Counter({reason: len(self.questions) - len(questions)})
        return replace(self, questions=questions, left_out=dict(left_out))


def asked(question: Question) -> tuple[str, str]:
    """The model's input: the question and its passage. Several responses may share it."""
    return question.text, question.context or ""


def identity(question: Question) -> tuple[str, ...]:
    """The fields that identify an example."""
    if question.context is None and question.response is None:
        return (question.text,)
    return (*asked(question), question.response or "")


def merge(questions: Sequence[Question]) -> list[Question]:
    """One question for each text, passage and response, which is the most popular of its repeats.

    It accepts the answers of every row that has its text and passage.
    """
    repeats = defaultdict(list)
    for question in questions:
        repeats[asked(question)].append(question)
    merged = []
    for same in repeats.values():
        same.sort(key=lambda q: (-(q.popularity or 0), not q.subject, not q.exact_answer, repr(q)))
        gold = tuple(dict.fromkeys(alias for question in same for alias in question.gold))
        first_of_each = {question.response: question for question in reversed(same)}
        merged += [replace(question, gold=gold) for question in first_of_each.values()]
    return merged


def plain_spelling(text: str) -> str:
    """The text without its letter case, accents, punctuation, spaces and "the". Near duplicates share it."""
    letters = re.sub(r"\bthe\b|[\W_]", "", unicodedata.normalize("NFKD", text).casefold())
    return letters or text


def with_shared_folds(questions: Sequence[Question]) -> list[Question]:
    """Join the fold keys of examples whose questions, or whose keys, differ only in how they are written.

    Otherwise a probe is tested on a copy of what it was fitted on.
    """
    parent: dict[str, str] = {}

    def root(key: str) -> str:
        while key in parent:
            parent[key] = parent.get(parent[key], parent[key])
            key = parent[key]
        return key

    first_key: dict[tuple[str, str], str] = {}
    for question in questions:
        key = question.fold_key
        is_name = any(map(str.isalpha, key))  # but the keys 1.1 and 11, or -1 and 1, are distinct
        for shared in (
            ("question", plain_spelling(question.text)),
            ("key", plain_spelling(key) if is_name else key),
        ):
            keys = sorted({root(first_key.setdefault(shared, key)), root(key)})
            if len(keys) == 2:
                parent[keys[1]] = keys[0]
    return [replace(q, fold_key=root(q.fold_key)) if q.fold_key in parent else q for q in questions]


def draw(questions: Sequence[Question], seed: int, limit: int | None) -> list[Question]:
    """At most `limit` examples, with all of a question's responses or none, unless one has more than that.

    The order depends only on the seed and the texts' letters, so curled quotes keep the sample.
    """
    order = sorted(
        questions, key=lambda q: (digest([seed, re.sub(r"\W", "", "".join(asked(q)))]), identity(q))
    )
    if limit is None or limit >= len(order):
        return order
    return [q for q in order[:limit] if asked(q) != asked(order[limit])] or order[:limit]


def with_unique_ids(questions: Sequence[Question]) -> list[Question]:
    """Add a hash to an id that different examples share, and a count to an exact repeat."""
    sharers = Counter(id for id, _ in {(question.id, identity(question)) for question in questions})
    seen: Counter[str] = Counter()
    unique = []
    for question in questions:
        id = question.id if sharers[question.id] == 1 else f"{question.id}#{text_id(*identity(question))}"
        seen[id] += 1
        unique.append(replace(question, id=id if seen[id] == 1 else f"{id}#{seen[id]}"))
    return unique


def text_id(text: str, *more: str) -> str:
    return "q" + digest([text, *more] if more else text)[:15]


_MARKED = re.compile(r"(.*)<<(.+?)>>(.*)", re.DOTALL)


def find_phrase(phrase: str, text: str) -> Span | None:
    """Where the phrase stands in the text; None if it does not."""
    if "\r" not in text:  # a spreadsheet or an editor may have changed the text's line endings
        phrase = re.sub(r"\r\n?", "\n", phrase)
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
