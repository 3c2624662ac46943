"""Which of a source's columns holds each field of a question."""

import re
from dataclasses import asdict

from anchoring.config import Columns
from anchoring.data.files import Table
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
        matches = [column for name in names(field, columns) if (column := find_column(table, name))]
        if len(matches) > 1 and field in ("question", "answer"):
            raise UserError(
                f"{table.origin} has both {matches[0]!r} and {matches[1]!r}: "
                f"say which holds the {field} with dataset.columns.{field}=NAME."
            )
        if matches:
            found[field] = matches[0]
        elif field in ("question", "answer") or (mapped and answered):
            raise UserError(
                f"{table.origin} has no {repr(mapped) if mapped else field} column ({describe(table)}): "
                f"name the right one with dataset.columns.{field}=NAME."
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


def names(field: str, columns: Columns) -> tuple[str, ...]:
    mapped = getattr(columns, field)
    return (mapped,) if mapped else USUAL_NAMES[field]


def same_name(one: str, other: str) -> bool:
    return re.sub(r"[\W_]", "", one).casefold() == re.sub(r"[\W_]", "", other).casefold()


def describe(table: Table) -> str:
    if not table.columns:
        return "it is empty"
    return "its columns are " + ", ".join(repr(column[:40]) for column in table.columns[:20])
