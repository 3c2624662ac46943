"""Which of a source's columns holds each field of a question."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import takewhile
from typing import Any

from anchoring.config import Columns
from anchoring.data.chats import is_chat, role_of
from anchoring.data.table import Table, unpack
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

NEVER_GUESSED = {
    "context": ("context", "contexts", "passage", "passages", "paragraph"),
    "response": ("response", "model_answer", "model_response", "prediction", "generation", "completion"),
    "correct": ("correct", "is_correct", "correctness", "label"),
    "exact_answer": ("exact_answer",),
    "exact_question": ("exact_question",),
}
"""Fields that change what a run means. A column with one of these names is only pointed out."""

SPLIT_STATEMENTS = (
    "A true or false statement must be split into a question and a response: write 'Lyon lies in Spain.' as "
    "'Where does Lyon lie?' and 'Spain' in two columns, and name those and the label with "
    "dataset.columns.question=NAME dataset.columns.response=NAME dataset.columns.correct=NAME."
)


@dataclass(frozen=True)
class Column:
    """A column of the table, and the keys that lead to a value nested in its cells."""

    name: str
    keys: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ".".join((self.name, *self.keys))

    def value(self, cells: dict[str, Any]) -> Any:
        value = cells.get(self.name)
        for key in self.keys:
            value = _inside(unpack(value), key)
        return value

    def turn(self, cells: dict[str, Any]) -> Any:
        """The object that holds the value, which may be a turn of a chat."""
        return Column(self.name, self.keys[:-1]).value(cells)


def _inside(value: Any, key: str) -> Any:
    """An object's field, a list's item by number, a chat's turn by role, or a field of a list's objects."""
    if isinstance(value, dict):
        return value.get(
            key if key in value else next((name for name in value if same_name(str(name), key)), key)
        )
    if isinstance(value, list) and _is_index(key):
        return value[int(key)] if -len(value) <= int(key) < len(value) else None
    if is_chat(value) and (turns := [turn for turn in value if role_of(turn) == key.lower()]):
        return turns[0] if len(turns) == 1 else turns
    if isinstance(value, list):
        return [found for item in value if (found := _inside(item, key)) is not None] or None
    return None


def _is_index(key: str) -> bool:
    return key.removeprefix("-").isdecimal()


def nested_names(name: str, value: Any) -> Iterator[str]:
    """The dotted name of each plain value within a cell."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from nested_names(f"{name}.{key}", part)
    elif isinstance(value, list):
        for item in value[:1]:
            yield from nested_names(name, item)
    else:
        yield name


def option_for(field: str, answered: bool = True) -> str:
    """How the user names this field's column: in a run, or for `anchoring detect`."""
    return f"dataset.columns.{field}=NAME" if answered else f"--{field}-column NAME"


def setting(field: str, column: str) -> str:
    """The argument that names this column, as it is typed in a shell."""
    return f"dataset.columns.{field}=" + shlex.quote(column.replace(",", "\\,"))


def find_columns(table: Table, columns: Columns, *, answered: bool) -> dict[str, Column]:
    """The column of each field that the table has."""
    if not table.columns:
        raise UserError(f"{table.origin} has no question column, because it is empty: choose another file.")
    reserved = [find_column(table, name) for field in NEVER_GUESSED if (name := getattr(columns, field))]
    required = {"question", "answer"} if answered and not columns.correct else {"question"}
    found = {}
    for field, mapped in asdict(columns).items():
        if field == "answer" and not answered:
            continue
        option = option_for(field, answered)
        matches = [column for name in names(field, columns) if (column := find_column(table, name))]
        matches = [column for column in matches if mapped or column not in reserved]
        if len(matches) > 1 and field in ("question", "answer"):
            raise UserError(
                f"{table.origin} has both {matches[0].name!r} and {matches[1].name!r}: "
                f"say which holds the {field} with {option}."
            )
        if matches:
            found[field] = matches[0]
        elif field in required or (mapped and (answered or field in NEVER_GUESSED)):
            if field == "answer" and columns.response and not mapped:
                option += f", or give your own grades with {option_for('correct')}"
            raise UserError(
                f"{table.origin} has no {repr(mapped) if mapped else field} column ({describe(table)}): "
                f"name the right one with {option}.{_statement_advice(table) if answered else ''}"
            )
    return found


def _statement_advice(table: Table) -> str:
    has_statements = any(_plain(name) in ("statement", "statements", "claim") for name in table.columns)
    return f" {SPLIT_STATEMENTS}" if has_statements else ""


def find_column(table: Table, name: str) -> Column | None:
    """The column called `name`, whatever its letter case, spaces and underscores. Dots lead into a column."""
    parts = name.split(".")
    while len(parts) > 1 and parts[0] in table.nesting:
        parts.pop(0)
    for length in range(len(parts), 0, -1):
        head = ".".join(parts[:length])
        matches = list(dict.fromkeys(column for column in table.columns if same_name(column, head)))
        if len(matches) > 1 and head not in matches:
            raise UserError(f"{table.origin} has both {matches[0]!r} and {matches[1]!r}: rename one of them.")
        if matches:
            return Column(head if head in matches else matches[0], tuple(parts[length:]))
    return None


def rate_header(cells: list[str], columns: Columns) -> int:
    """How many fields these cells name; 0 unless the question is one."""
    plain = set(map(_plain, cells))
    named = [
        field
        for field in (*USUAL_NAMES, *NEVER_GUESSED)
        if any(_plain(part) in plain for name in names(field, columns) for part in _headers_for(name))
    ]
    return len(named) if "question" in named else 0


def _headers_for(name: str) -> list[str]:
    """The headers under which a dotted name may lie. `turns.0.text` reads one item of the list `turns[]`."""
    parts = name.split(".")
    above = parts[:1] + list(takewhile(lambda part: not _is_index(part), parts[1:]))
    return [name, *above, *([f"{above[-1]}[]"] if above != parts else [])]


def names(field: str, columns: Columns) -> tuple[str, ...]:
    mapped = getattr(columns, field)
    if mapped is None:
        return USUAL_NAMES.get(field, ())
    return (mapped,) if mapped else ()


def same_name(one: str, other: str) -> bool:
    return _plain(one) == _plain(other)


@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    return re.sub(r"[\s_:*\ufeff\u200b-]", "", name).casefold()


def describe(table: Table) -> str:
    read_as = f"read as {table.encoding}, which dataset.encoding=NAME changes; " if table.encoding else ""
    return f"{read_as}its columns are " + ", ".join(repr(column[:40]) for column in table.columns[:20])
