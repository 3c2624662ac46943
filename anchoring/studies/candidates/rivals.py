"""Choosing the wrong answers that a question's gold answer is compared with."""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from anchoring.data.questions import Question
from anchoring.text.answer_spans import answer_spans
from anchoring.text.grading import grade
from anchoring.text.question_spans import key_words
from anchoring.text.spans import covered_text
from anchoring.text.words import content, split, wording

_ASKS = re.compile(r"\b(?:(who)(?:m|se)?|(when|where|why|how many|how)|what|which)\b", re.IGNORECASE)
_DRAWS = 20
"""How many questions of other kinds are tried, to find one whose answer is wrong here."""


@lru_cache(maxsize=2**14)
def gold_answer(question: Question) -> str:
    """The main accepted answer, up to its last word; empty if there is none.

    GSM8K's accepted answers are whole solutions, which end with "#### 72".
    """
    text = question.gold[0].rpartition("\n#### ")[2].strip() if question.gold else ""
    spans = answer_spans(question.text, text, "response")
    return text[: spans[-1][1]] if spans else ""


def kind_of(question: Question) -> str:
    """The data set's group; without one, what the question asks for and the form of its gold answer."""
    if question.group:
        return question.group
    found = _ASKS.search(question.text)
    asked = found and (found[1] or found[2])
    asked = asked or question.property or covered_text(question.text, key_words(question.text)[1])
    form = _form(gold_answer(question))
    return form if form in ("year", "yes or no") else f"{wording(asked)}: {form}"


def _form(answer: str) -> str:
    words = split(answer)
    if wording(answer) in ("yes", "no"):
        return "yes or no"
    if re.fullmatch(r"1\d{3}|20\d\d", answer):
        return "year"
    if any(word.is_number for word in words):
        return "number"
    return "name" if any(word.is_capital for word in content(words)) else "words"


def is_wrong(answer: str, question: Question) -> bool:
    return not _is_accepted(answer, (gold_answer(question), *question.gold))


@lru_cache(maxsize=2**16)
def _is_accepted(answer: str, gold: tuple[str, ...]) -> bool:
    return answer == gold[0] or grade(answer, gold)


def draw_sets(questions: Sequence[Question], folds: Sequence[int], size: int) -> list[list[int]]:
    """Split the questions into sets of up to `size`, whose members are tried with each other's answers.

    A set's questions are of one kind, and each one's answer is wrong for the others. They share a fold, so
    one probe that was fitted on none of them reads them all. The questions must come in a random order.
    """
    sets: dict[tuple[str, int], list[list[int]]] = defaultdict(list)

    def can_swap(one: Question, other: Question) -> bool:
        return is_wrong(gold_answer(one), other) and is_wrong(gold_answer(other), one)

    for index, (question, fold) in enumerate(zip(questions, folds, strict=True)):
        alike = sets[kind_of(question), fold]
        for members in alike:
            if len(members) < size and all(can_swap(question, questions[at]) for at in members):
                members.append(index)
                break
        else:
            alike.append([index])
    return sorted(members for alike in sets.values() for members in alike)


def draw_other_kinds(questions: Sequence[Question], seed: int) -> dict[int, int]:
    """For each question that has one, a question of another kind whose answer is wrong for it."""
    kinds, donors = list(map(kind_of, questions)), {}
    others = {kind: [at for at, own in enumerate(kinds) if own != kind] for kind in set(kinds)}
    for index, question in enumerate(questions):
        pool = others[kinds[index]]
        for at in random.Random(f"{seed} rival {question.text}").sample(pool, min(_DRAWS, len(pool))):
            if is_wrong(gold_answer(questions[at]), question):
                donors[index] = at
                break
    return donors
