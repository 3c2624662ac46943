"""A question, and how a source's questions are merged, named and sampled."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from anchoring.job import digest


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
    """How many rows are not among the questions, by reason."""

    def narrow(self, questions: list[Question], reason: str) -> "Sample":
        """Keep these questions, and count the others under `reason`."""
        left_out = Counter(self.left_out) + Counter({reason: len(self.questions) - len(questions)})
        return Sample(questions, self.rows, dict(left_out))


def merge(questions: Sequence[Question]) -> list[Question]:
    """One question for each text. It accepts every repeat's answers, and is otherwise the most popular."""
    repeats = defaultdict(list)
    for question in questions:
        repeats[question.text].append(question)
    merged = []
    for same in repeats.values():
        same.sort(key=lambda question: (-(question.popularity or 0), not question.subject, repr(question)))
        gold = dict.fromkeys(alias for question in same for alias in question.gold)
        merged.append(replace(same[0], gold=tuple(gold)))
    return merged


def shuffle(questions: Sequence[Question], seed: int) -> list[Question]:
    """An order that depends only on the seed and the texts' letters, so curled quotes keep the sample."""
    return sorted(questions, key=lambda q: (digest([seed, re.sub(r"\W", "", q.text)]), q.text))


def with_unique_ids(questions: Sequence[Question]) -> list[Question]:
    """Add the text's hash to an id that different questions share, and a count to an exact repeat."""
    texts = Counter(id for id, _ in {(question.id, question.text) for question in questions})
    seen: Counter[str] = Counter()
    unique = []
    for question in questions:
        id = question.id if texts[question.id] == 1 else f"{question.id}#{text_id(question.text)}"
        seen[id] += 1
        unique.append(replace(question, id=id if seen[id] == 1 else f"{id}#{seen[id]}"))
    return unique


def text_id(text: str) -> str:
    return "q" + digest(text)[:15]
