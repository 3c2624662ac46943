"""The one mapping from a table's rows to questions, for files and the hub alike."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from anchoring.config import Columns
from anchoring.config.method import FOLD_GROUPS
from anchoring.data import chats, plausibility, selection
from anchoring.data.columns import (
    NEVER_GUESSED,
    Column,
    describe,
    find_column,
    find_columns,
    nested_names,
    option_for,
    same_name,
)
from anchoring.data.questions import Question, Sample, identity, text_id
from anchoring.data.table import (
    MAX_ROWS,
    NestedCell,
    Record,
    Table,
    as_answers,
    as_label,
    as_lines,
    as_number,
    as_passage,
    as_phrases,
    as_question,
    as_text,
    check_rows,
    holds_options,
    unpack,
)
from anchoring.errors import UserError
from anchoring.store.sheets import without_guard

MAX_QUESTION_CHARS = 2000

_LIKELY_KEYS = ("text", "stem", "mention", "label", "name")

T = TypeVar("T")


@dataclass(frozen=True)
class ParsedRows:
    """What was read from a table, before repeats are merged and a sample is drawn."""

    table: Table
    found: dict[str, Column]
    """The column of each field."""
    sample: Sample
    places: list[str]
    """Where each of the sample's questions is, such as "line 3"."""
    notes: list[str]
    """What the user should know, which does not stop the run."""


def to_questions(
    table: Table,
    columns: Columns,
    *,
    group_by: str = "subject",
    answered: bool = True,
    separator: str | None = None,
    where: Sequence[str] = (),
    trusted: bool = False,
) -> ParsedRows:
    """A question for each usable row, in the table's order. A `trusted` table's columns are not checked."""
    found = find_columns(table, columns, answered=answered)
    if group_by not in FOLD_GROUPS:
        found["fold"] = _fold_column(table, found, group_by)
    conditions = selection.find_conditions(table, where)
    rows = _read_rows(table, found, list(conditions))
    kept = selection.matching(table, rows, conditions)
    reader = _Reader(table, found, answered, plausibility.SEPARATORS.get(separator or "none", separator))
    reader.check_nested_names(rows)

    reasons = [
        reader.reason_to_skip(row) if keep else selection.LEFT_OUT
        for row, keep in zip(rows, kept, strict=True)
    ]
    indices = [index for index, reason in enumerate(reasons) if not reason]
    usable = [rows[index] for index in indices]
    numbers = reader.popularities(usable)
    read = {
        index: reader.question(rows[index], number, group_by)
        for index, number in zip(indices, numbers, strict=True)
    }
    notes = []
    if read and not trusted:
        notes += plausibility.check(table, columns, found, read, answered=answered)
        if separator is None and "answer" in found:
            notes += plausibility.check_lists(table, found["answer"], usable)
    if answered and (disputed := _conflicting_labels(read)):
        places = plausibility.some([rows[index][0] for index in disputed])
        notes.append(
            f"The same response to the same question is both right and wrong, and left out: {places}."
        )
        for index in disputed:
            reasons[index] = "contradictory labels"
            del read[index]

    left_out = dict(sorted(Counter(reason for reason in reasons if reason).items()))
    if not read:
        counts = ", ".join(f"{reason}: {count}" for reason, count in left_out.items()) or "no rows"
        raise UserError(
            f"{table.origin} has no usable question ({counts}): fill in what is missing, "
            "or choose other columns or another file."
        )
    sample = Sample(list(read.values()), len(rows), left_out)
    return ParsedRows(table, found, sample, [rows[index][0] for index in read], notes)


def _read_rows(table: Table, found: dict[str, Column], others: list[Column]) -> list[Record]:
    names = sorted({column.name for column in [*found.values(), *others]})
    rows = list(islice(table.read(names), MAX_ROWS + 1))
    check_rows(len(rows), table.origin)
    # `anchoring answers` and `detect` put an apostrophe before a cell that a spreadsheet would run.
    if table.is_sheet and ("response" in found or set(NEVER_GUESSED) - {"context"} <= set(table.columns)):
        return [(place, {name: without_guard(cell) for name, cell in row.items()}) for place, row in rows]
    return rows


def _fold_column(table: Table, found: dict[str, Column], group_by: str) -> Column:
    column = found.get(group_by) or find_column(table, group_by)
    if column is None:
        raise UserError(
            f"probe.group_by={group_by} names no column of {table.origin} ({describe(table)}): "
            "use subject, question, answer or one of those."
        )
    return column


def _conflicting_labels(questions: dict[int, Question]) -> list[int]:
    """The rows of each example that the user has labelled both ways."""
    labels = defaultdict(set)
    for question in questions.values():
        labels[identity(question)].add(question.correct)
    return [index for index, question in questions.items() if len(labels[identity(question)]) > 1]


@dataclass(frozen=True)
class _Reader:
    table: Table
    found: dict[str, Column]
    answered: bool
    separator: str | None

    def cell(self, row: Record, field: str, convert: Callable[[Any], T]) -> T:
        place, values = row
        if (column := self.found.get(field)) is None:
            return convert(None)
        try:
            if column.keys and chats.is_wrong_turn(turn := column.turn(values), field):
                raise NestedCell(f"is a turn of the role {chats.role_of(turn)!r}, and not the {field}")
            return convert(column.value(values))
        except ValueError as error:
            advice = self._advice(field, values) if isinstance(error, NestedCell) else ""
            if self.answered and field in ("subject", "property", "popularity", "group", "id"):
                advice += f', or ignore the column with dataset.columns.{field}=""'
            raise UserError(f"{self.table.origin}, {place}: {str(column)!r} {error}{advice}.") from None

    def _advice(self, field: str, values: dict[str, Any]) -> str:
        """How to name one of the values in a nested cell."""
        column = self.found[field]
        try:
            value = unpack(values.get(column.name))
        except ValueError:
            value = None
        option = "probe.group_by=NAME" if field == "fold" else option_for(field, self.answered)
        if chats.is_chat(value) and (name := chats.name_for(value, field)):
            return f"; name the turn with {option.replace('NAME', f'{column.name}.{name}')}"
        if field == "answer" and holds_options(value):
            return f"; name the column that has the right option's own words with {option}"
        names = list(nested_names(column.name, value))
        if isinstance(value, list) and len(value) > 1 and field in ("question", "response"):
            return f"; give each {field} a row of its own"
        if isinstance(value, list) and field != "answer":
            names = [name.replace(column.name, f"{column.name}.0", 1) for name in names]
        if names in ([], [column.name]):
            return f"; name another column with {option}"
        likely = min(names, key=lambda name: (name.rpartition(".")[2] not in _LIKELY_KEYS, name.count(".")))
        return f"; name one of {', '.join(names[:20])}, as in {option.replace('NAME', likely)}"

    def check_nested_names(self, rows: list[Record]) -> None:
        """Refuse a dotted name that leads to nothing in any row."""
        for field, column in self.found.items():
            if column.keys and rows and all(self.cell(row, field, lambda cell: cell is None) for row in rows):
                values = next((values for _, values in rows if values.get(column.name)), {})
                raise UserError(f"{self.table.origin} has no {str(column)!r}{self._advice(field, values)}.")

    def gold(self, row: Record) -> tuple[str, ...]:
        return self.cell(row, "answer", partial(as_answers, separator=self.separator))

    def reason_to_skip(self, row: Record) -> str | None:
        text = self.cell(row, "question", as_question)
        if not text:
            empty = all(cell is None or not str(cell).strip() for cell in row[1].values())
            return "empty row" if empty else "no question"
        if len(text) > MAX_QUESTION_CHARS:
            passage = ", or move its passage to a column for dataset.columns.context" if self.answered else ""
            raise UserError(
                f"{self.table.origin}, {row[0]}: the question has {len(text):,} characters, and the limit is "
                f"{MAX_QUESTION_CHARS:,}; shorten or remove it{passage}."
            )
        if self.table.is_sheet and same_name(text, self.found["question"].name):
            return "repeated header"
        if "correct" in self.found:
            return "no label" if self.cell(row, "correct", as_label) is None else None
        return "no answer" if "answer" in self.found and not self.gold(row) else None

    def popularities(self, rows: list[Record]) -> list[float | None]:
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

    def question(self, row: Record, popularity: float | None, group_by: str) -> Question:
        text, gold = self.cell(row, "question", as_question), self.gold(row)
        id, subject, property, group = (
            self.cell(row, field, as_text) or None for field in ("id", "subject", "property", "group")
        )
        context = self.cell(row, "context", as_passage) or None
        shared = {"subject": subject, "answer": gold[0] if gold else None}.get(group_by)
        if "fold" in self.found:
            is_context = self.found["fold"] == self.found.get("context")
            shared = context if is_context else self.cell(row, "fold", as_text)
        question = Question(
            *("", text, gold, subject, property, popularity, group, (shared or text).casefold()),
            context=context,
            response=self.cell(row, "response", as_lines) if "response" in self.found else None,
            correct=self.cell(row, "correct", as_label),
            exact_answer=self.cell(row, "exact_answer", as_phrases),
            exact_question=self.cell(row, "exact_question", as_phrases),
        )
        return replace(question, id=id or text_id(*identity(question)))
