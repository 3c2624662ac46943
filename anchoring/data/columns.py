"""Which of a source's columns holds each field of a question."""

import re
from dataclasses import asdict
from functools import lru_cache

from anchoring.config import Columns
from anchoring.data.table import Table
from anchoring.errors import UserError

USUAL_NAMES = {
    "question": ("question", "questions", "question_text", "query", "prompt", "q", "input"),
    "answer": (
        *("answer", "answers", "possible_answers", "gold", "gold_answer", "gold_answers", "golden_answers"),
        *("correct_answer", "correct_answers", "ground_truth", "target", "a"),
    ),
    "subject": ("subject", "subj"),
    "property": ("property", "prop", "relation"),
    "popularity": ("popularity", "s_pop"),
    "group": ("group", "prop", "relation", "type", "category"),
    "id": ("id", "question_id", "qid"),
}


def find_columns(table: Table, columns: Columns, *, answered: bool) -> dict[str, str]:
    """The column of each field that the table has."""
    found = {}
    for field, mapped in asdict(columns).items():
        if field == "answer" and not answered:
            continue
        option = f"dataset.columns.{field}=NAME" if answered else "--question-column NAME"
        matches = [column for name in names(field, columns) if (column := find_column(table, name))]
        if len(matches) > 1 and field in ("question", "answer"):
            raise UserError(
                f"{table.origin} has both {matches[0]!r} and {matches[1]!r}: "
                f"say which holds the {field} with {option}."
            )
        if matches:
            found[field] = matches[0]
        elif field in ("question", "answer") or (mapped and answered):
            raise UserError(
                f"{table.origin} has no {repr(mapped) if mapped else field} column ({describe(table)}): "
                f"name the right one with {option}."
            )
    return found


def find_column(table: Table, name: str) -> str | None:
    """The column called `name`, whatever its letter case, spaces and underscores."""
    if name in table.columns:
        return name
    matches = list(dict.fromkeys(column for column in table.columns if same_name(column, name)))
    if len(matches) > 1:
        raise UserError(f"{table.origin} has both {matches[0]!r} and {matches[1]!r}: rename one of them.")
    return matches[0] if matches else None


def rate_header(cells: list[str], columns: Columns) -> int:
    """How many fields these cells name; 0 unless the question is one."""
    named = [
        f for f in USUAL_NAMES if any(same_name(cell, name) for name in names(f, columns) for cell in cells)
    ]
    return len(named) if "question" in named else 0


def names(field: str, columns: Columns) -> tuple[str, ...]:
    mapped = getattr(columns, field)
    if mapped is None:
        return USUAL_NAMES[field]
    return (mapped,) if mapped else ()


def same_name(one: str, other: str) -> bool:
    return _plain(one) == _plain(other)


@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    return re.sub(r"[\s_:*\ufeff\u200b-]", "", name).casefold()


def describe(table: Table) -> str:
    if not table.columns:
        return "it is empty"
    return "its columns are " + ", ".join(repr(column[:40]) for column in table.columns[:20])
