"""Checks that a table was read as its author meant. A likely misreading is an error, a possible one a note.

Each error names the setting that resolves it.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from anchoring.config import Columns
from anchoring.data.columns import (
    NEVER_GUESSED,
    SPLIT_STATEMENTS,
    Column,
    describe,
    option_for,
    same_name,
    setting,
)
from anchoring.data.questions import Question, asked
from anchoring.data.table import Record, Table, looks_packed
from anchoring.errors import UserError

SEPARATORS = {"semicolon": ";", "bar": "|", "newline": "\n", "comma": ",", "none": None}
"""The names that `dataset.answer_separator` takes, since a shell and Hydra both read the marks themselves."""

_OPTIONS = re.compile(
    r"b|(mc\d?_?)?(choices|options|endings|targets)|(option|choice|answer|op)[ _]?[a-e1-5]", re.I
)
_OPTION_MARK = re.compile(r"\(?([a-j]|\d)[.)]?", re.I)
_IDENTIFIER = re.compile(r"[^\W\d]{0,4}[-_#]?\d+(\.0)?")
_MAX_SHARE_MERGED = 0.25
"""Of rows that repeat a question with another answer. About a tenth of PopQA's do, and are meant to merge."""


def check(
    table: Table,
    columns: Columns,
    found: dict[str, Column],
    questions: dict[int, Question],
    *,
    answered: bool,
) -> list[str]:
    """Check the guessed columns, and return notes. `questions` are by the index of their row."""
    read = list(questions.values())
    if columns.question is None and all(_IDENTIFIER.fullmatch(question.text) for question in read):
        raise _wrong_column_error(
            table, found, "question", f"holds only numbers or ids, such as {read[0].text!r}", answered
        )
    if not answered:
        return []
    notes = []
    if "answer" in found and (reason := _why_not_answers(table, found["answer"], read)):
        if columns.answer is None:
            raise _wrong_column_error(table, found, "answer", reason, answered)
        notes.append(f"The column {found['answer'].name!r} {reason}.")
    notes += _check_statements(table, columns, found, read)
    notes += _check_repeats(table, found, questions) if columns.context is None else []
    named = [question for question in read if question.subject]
    absent = sum(str(question.subject).casefold() not in question.text.casefold() for question in named)
    if columns.subject is None and absent > len(named) / 2:
        notes.append(
            f"{absent:,} of {len(named):,} subjects are not in their question, so they only group the folds. "
            f'If {found["subject"].name!r} is a topic, set dataset.columns.subject="".'
        )
    used = {column.name for column in found.values()}
    for field, usual in NEVER_GUESSED.items():
        unused = [
            name for name in table.columns if name not in used and any(same_name(name, u) for u in usual)
        ]
        if unused and getattr(columns, field) is None:
            takes = setting(field, unused[0])
            if field in ("correct", "exact_answer") and not columns.response:
                takes += " and a response column"
            notes.append(f"The column {unused[0]!r} is not used: that takes {takes}.")
    return notes


def _wrong_column_error(
    table: Table, found: dict[str, Column], field: str, reason: str, answered: bool
) -> UserError:
    return UserError(
        f"{table.origin}: the column {found[field].name!r} {reason}. Say which column holds the {field} "
        f"({describe(table)}) with {option_for(field, answered)}."
    )


def _why_not_answers(table: Table, column: Column, questions: list[Question]) -> str | None:
    options = [name for name in table.columns if _OPTIONS.fullmatch(name) and name != column.name]
    golds = [gold for question in questions for gold in question.gold]
    if same_name(column.name, "a") and any(same_name(name, "b") for name in options):
        return "seems to be the first option of a multiple-choice question, not its answer"
    if golds and options and all(_OPTION_MARK.fullmatch(gold) for gold in golds):
        return (
            f"seems to hold the letter or number of an option in {options[0]!r}, which the model is never "
            "shown; add a column with the answer's own words if there is none"
        )
    if len(golds) > 3 and set(golds) <= {"0", "1"} and not re.search("^a$|answer", column.name, re.I):
        return "holds only 0 and 1, which seem to be labels"
    return None


def _check_statements(
    table: Table, columns: Columns, found: dict[str, Column], questions: list[Question]
) -> list[str]:
    """Refuse statements that hold their own answer: repeating a false one would count as right."""
    stated = [question for question in questions if _states_its_answer(question)]
    if columns.correct or len(stated) <= len(questions) / 3:
        return []
    answer = str(found["answer"])
    problem = (
        f"{len(stated):,} of {len(questions):,} rows of {str(found['question'])!r} seem to be statements "
        f"that contain their {answer!r}, such as {stated[0].text[:60]!r}"
    )
    labelled = any(same_name(name, label) for name in table.columns for label in NEVER_GUESSED["correct"])
    if columns.answer and (columns.correct == "" or not labelled):
        return [f"{problem}. {SPLIT_STATEMENTS}"]
    override = setting("answer", answer) + ' dataset.columns.correct=""' * labelled
    raise UserError(f"{table.origin}: {problem}. {SPLIT_STATEMENTS} If they are questions, set {override}.")


def _states_its_answer(question: Question) -> bool:
    """The answers to "True or false: …" and "2 times 1" are in their questions too, and do not count."""
    if not question.gold or "?" in question.text:
        return False
    answer = question.gold[0]
    is_verdict = answer.lower() in ("true", "false", "yes", "no")
    is_name = re.search(r"[^\W\d]{2}|^\d{4}$", answer) and not is_verdict
    return bool(is_name and re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", question.text, re.IGNORECASE))


def check_lists(table: Table, column: Column, rows: list[Record]) -> list[str]:
    """Refuse answer cells that seem to be lists, such as "Oslo; Christiania". A few are only noted."""
    values = [(place, column.value(cells)) for place, cells in rows]
    plain = [
        (place, cell.strip()) for place, cell in values if isinstance(cell, str) and not looks_packed(cell)
    ]
    plural = bool(re.search(r"answers|aliases|golds|list", str(column), re.I))
    notes = []
    for name, mark in SEPARATORS.items():
        if mark is None or (mark == "," and not plural):  # "Lyon, France" is a common single answer
            continue
        lists = [(place, cell) for place, cell in plain if re.search(rf"\S\s*{re.escape(mark)}\s*\S", cell)]
        if not lists:
            continue
        place, example = lists[0]
        problem = f"{str(column)!r} has a {name} in {len(lists):,} of {len(rows):,} rows: {example[:60]!r}"
        key = f"dataset.answer_separator={name}"
        if len(lists) > _lists_expected_by_chance(mark, plural, len(rows)):
            raise UserError(
                f"{table.origin}, {place}: {problem}. Set {key} if such a cell lists several answers, "
                "or dataset.answer_separator=none if it is one."
            )
        notes.append(f"{problem} ({place}). Each is read as one answer; {key} splits them.")
    return notes


def _lists_expected_by_chance(mark: str, plural: bool, rows: int) -> float:
    """How many single answers may have this mark by chance, as the title "Steins;Gate" does."""
    if plural and mark in ";|":
        return 0.05 * rows
    return max(1, (0.5 if mark == "," else 0.25) * rows)


def _check_repeats(table: Table, found: dict[str, Column], questions: dict[int, Question]) -> list[str]:
    """Refuse many repeats of a question with different answers, if another column looks like a passage."""
    by_question = defaultdict(list)
    for index, question in questions.items():
        by_question[asked(question)].append(index)
    groups = [same for same in by_question.values() if len({questions[at].gold for at in same} - {()}) > 1]
    if not groups:
        return []
    count = sum(map(len, groups))
    merged = f"{count:,} rows repeat a question with other answers"
    if count > _MAX_SHARE_MERGED * len(questions) and (column := _guess_context_column(table, found, groups)):
        raise UserError(
            f"{table.origin}: {merged}, such as {questions[groups[0][0]].text[:60]!r}, and differ in "
            f"{column!r}. If the model needs that to answer, set {setting('context', column)}. To merge "
            'the repeats, so that any of their answers is right, set dataset.columns.context="".'
        )
    return [f"{merged}. Each such question accepts the answers of all its rows."]


def _guess_context_column(table: Table, found: dict[str, Column], groups: list[list[int]]) -> str | None:
    """The wordiest other column that differs within most groups, and is no id or short list of tags."""
    used = {column.name for field, column in found.items() if field not in ("subject", "property", "fold")}
    others = [name for name in table.columns if name and name not in used and table.columns.count(name) == 1]
    rows = [cells for _, cells in table.read(others)] if others else []
    wordiness = {}
    for name in others:
        texts = [[_text(rows[index].get(name)) for index in group] for group in groups]
        every = [text for group in texts for text in group]
        words = sum(len(text.split()) for text in every) / len(every)
        differs = sum(len(set(group)) > 1 for group in texts) > len(groups) / 2
        is_id = all(" " not in text and re.search(r"\d", text) for text in every if text)
        if differs and not is_id and (words >= 3 or len(set(every)) >= max(4, len(every) / 2)):
            wordiness[name] = words
    return max(wordiness, key=wordiness.__getitem__, default=None)


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def some(places: Sequence[str], limit: int = 10) -> str:
    """The first places, and how many more there are."""
    return "; ".join(places[:limit]) + (f" and {len(places) - limit:,} more" if len(places) > limit else "")
