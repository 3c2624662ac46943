"""The one mapping from a table's rows to questions, for files and the hub alike."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from anchoring.config import Columns
from anchoring.data.cells import as_answers, as_number, as_question, as_text
from anchoring.data.columns import describe, find_column, find_columns, same_name
from anchoring.data.questions import Question, Sample, text_id
from anchoring.data.table import MAX_ROWS, Row, Table, check_rows
from anchoring.errors import UserError

MAX_QUESTION_CHARS = 2000

T = TypeVar("T")


def to_questions(
    table: Table, columns: Columns, *, group_by: str = "subject", answered: bool = True
) -> Sample:
    """A question for each usable row, in the table's order."""
    found = find_columns(table, columns, answered=answered)
    if group_by not in ("subject", "question", "answer"):
        found["fold"] = _fold_column(table, found, group_by)
    rows = list(islice(table.read(sorted(set(found.values()))), MAX_ROWS + 1))
    check_rows(len(rows), table.origin)
    reader = _Reader(table, found)

    reasons = [reader.reason_to_skip(row) for row in rows]
    left_out = Counter(reason for reason in reasons if reason)
    usable = [row for row, reason in zip(rows, reasons, strict=True) if not reason]
    if not usable:
        counts = ", ".join(f"{reason}: {count}" for reason, count in left_out.items()) or "no rows"
        raise UserError(f"{table.origin} has no usable question ({counts}): choose another file or split.")
    numbers = reader.popularities(usable)
    questions = [reader.question(row, number, group_by) for row, number in zip(usable, numbers, strict=True)]
    return Sample(questions, len(rows), dict(sorted(left_out.items())))


def _fold_column(table: Table, found: dict[str, str], group_by: str) -> str:
    column = found.get(group_by) or find_column(table, group_by)
    if column is None:
        raise UserError(
            f"probe.group_by={group_by} names no column of {table.origin} ({describe(table)}): "
            "use subject, question, answer or one of those."
        )
    return column


class _Reader:
    def __init__(self, table: Table, found: dict[str, str]) -> None:
        self.table, self.found = table, found

    def cell(self, row: Row, field: str, convert: Callable[[Any], T]) -> T:
        place, cells = row
        try:
            return convert(cells.get(self.found[field]) if field in self.found else None)
        except ValueError as error:
            raise UserError(f"{self.table.origin}, {place}: {self.found[field]!r} {error}.") from None

    def reason_to_skip(self, row: Row) -> str | None:
        text = self.cell(row, "question", as_question)
        if not text:
            empty = all(cell is None or not str(cell).strip() for cell in row[1].values())
            return "empty row" if empty else "no question"
        if len(text) > MAX_QUESTION_CHARS:
            raise UserError(
                f"{self.table.origin}, {row[0]}: the question has {len(text):,} characters, and the limit is "
                f"{MAX_QUESTION_CHARS:,}; shorten or remove it."
            )
        if self.table.delimiter and same_name(text, self.found["question"]):
            return "repeated header"
        if "answer" in self.found and not self.cell(row, "answer", as_answers):
            return "no answer"
        return None

    def popularities(self, rows: list[Row]) -> list[float | None]:
        """The whole column under one decimal mark, since 1,234 alone could be read in two ways."""
        readings, errors = [], []
        for decimal in ".,":
            try:
                readings.append(
                    [self.cell(row, "popularity", partial(as_number, decimal=decimal)) for row in rows]
                )
            except UserError as error:
                errors.append(error)
        if not readings:
            raise errors[0]
        # Spreadsheets separate cells with semicolons where the decimal mark is a comma.
        for row, one, other in zip(rows, readings[0], readings[-1], strict=True):
            if one != other and self.table.delimiter == ";":
                raise UserError(
                    f"{self.table.origin}, {row[0]}: the popularity could be {one:g} or {other:g}; "
                    "save the file with commas between cells and a point as the decimal mark."
                )
        return readings[0]

    def question(self, row: Row, popularity: float | None, group_by: str) -> Question:
        text = self.cell(row, "question", as_question)
        gold = self.cell(row, "answer", as_answers)
        id, subject, property, group, fold = (
            self.cell(row, field, as_text) or None for field in ("id", "subject", "property", "group", "fold")
        )
        shared = {"subject": subject, "answer": gold[0] if gold else None}.get(group_by, fold)
        return Question(
            id or text_id(text), text, gold, subject, property, popularity, group, (shared or text).casefold()
        )
