"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from anchoring.data.chats import is_chat
from anchoring.data.table import Numeral, Rate, Record, Table
from anchoring.errors import UserError

_MAX_NESTED_FIELDS = 50

_Found = tuple[list[Record], tuple[str, ...]]


def read_json(text: str, origin: str, rate: Rate) -> Table:
    """JSON Lines, a list of objects, an object that holds such a list, or an object of columns or rows.

    Questions may lie in lists within those objects, as in SQuAD. Each then also has its parents' fields.
    """
    rows = list(_json_values(text, origin))
    nesting: tuple[str, ...] = ()
    if len(rows) == 1 and (records := _records(rows[0][1], origin, rate)) is not None:
        nesting = tuple(_lists_of_objects(rows))
        rows = [(f"record {number}", record) for number, record in enumerate(records, 1)]
    for place, value in rows:
        if not isinstance(value, dict):
            raise UserError(f'{origin}, {place}: expected an object, such as {{"question": …, "answer": …}}.')
    if found := _find_questions(rows, origin, rate):
        rows, nesting = found[0], nesting + found[1]
    columns = list(dict.fromkeys(key for _, value in rows for key in value))
    return Table(origin, columns, lambda _: iter(rows), nesting=nesting)


def _json_values(text: str, origin: str) -> Iterator[tuple[str, Any]]:
    # Numbers stay as they are written, so that 1.50 is the same answer here as in a CSV file.
    decoder = json.JSONDecoder(parse_int=str, parse_float=Numeral, strict=False)
    visible = re.compile(r"[^\s\ufeff]")
    start, stop, line = 0, 0, 1
    while found := visible.search(text, stop):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, stop = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            since = f", in the value that starts on line {line}" if error.lineno != line else ""
            near = text[max(error.pos - 15, error.pos - error.colno + 1) : error.pos + 15].partition("\n")[0]
            raise UserError(
                f"{origin}, line {error.lineno}: not valid JSON near {near!r} ({error.msg}{since}); "
                "correct it. JSON has no comments, single quotes or comma before a closing bracket."
            ) from None
        except RecursionError:
            raise UserError(f"{origin}, line {line}: the JSON is nested too deeply to be read.") from None
        yield f"line {line}", value


def _records(value: Any, origin: str, rate: Rate) -> list[Any] | None:
    """The records in a file's only value; None if the value is itself one."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    held = _lists_of_objects([("", value)])
    if rate([key for key, part in value.items() if isinstance(part, str) or is_chat(part)] + _indexed(held)):
        return None
    if found := _find_under([("", {key: value[key] for key in held})], held, origin, rate):
        return list(value[found[1][0]])
    if len(held) == 1:
        return list(value[held[0]])
    if all(isinstance(part, dict) for part in value.values()):
        if not rate(list(value)) and _find_questions(list(value.items()), origin, rate):
            return list(value.values())  # rows under their ids
        index = dict.fromkeys(key for part in value.values() for key in part)
        return [{name: part.get(key) for name, part in value.items()} for key in index]  # pandas' default
    if all(isinstance(part, list) for part in value.values()) and len(set(map(len, value.values()))) == 1:
        return [dict(zip(value, cells, strict=True)) for cells in zip(*value.values(), strict=True)]
    return None


def _find_questions(rows: list[Record], origin: str, rate: Rate, above: Sequence[str] = ()) -> _Found | None:
    """The outermost rows that have a question column, and the keys that lead to them.

    `above` are the parents' nested fields, which the rows have inherited and which are searched there.
    """
    lists = _lists_of_objects(rows)
    if rate(list({key for _, row in rows for key in row} - set(lists)) + _indexed(lists)):
        return rows, ()
    objects = (key for _, row in rows for key in row if isinstance(row[key], dict))
    keys = [key for key in dict.fromkeys([*lists, *objects]) if key not in above]
    return (
        _find_under(rows, keys, origin, rate, above) if len(above) + len(keys) <= _MAX_NESTED_FIELDS else None
    )


def _find_under(
    rows: list[Record], keys: list[str], origin: str, rate: Rate, above: Sequence[str] = ()
) -> _Found | None:
    found = [
        (inner[0], (key, *inner[1]))
        for key in keys
        if (inner := _find_questions(_children(rows, key), origin, rate, [*above, *keys]))
    ]
    if len(found) > 1:
        raise UserError(
            f"{origin} has questions under both {found[0][1][0]!r} and {found[1][1][0]!r}: "
            "save those that you want as a file of their own."
        )
    return found[0] if found else None


def _children(rows: list[Record], key: str) -> list[Record]:
    """A row for each object under `key`. A parent that has none stays, so that it is counted."""
    children: list[Record] = []
    for place, row in rows:
        inherited = {name: cell for name, cell in row.items() if name != key}
        items = row[key] if _is_list_of_objects(row.get(key)) else [row.get(key)]
        children += [
            (f"{place}, {key} {number}", inherited | (item if isinstance(item, dict) else {}))
            for number, item in enumerate(items, 1)
        ]
    return children


def _lists_of_objects(rows: list[Record]) -> list[str]:
    objects = (row for _, row in rows if isinstance(row, dict))
    return list(dict.fromkeys(key for row in objects for key in row if _is_list_of_objects(row[key])))


def _indexed(lists: list[str]) -> list[str]:
    """A list is a column only for a name that picks one of its items. `Rate` knows it by these headers."""
    return [f"{key}[]" for key in lists]


def _is_list_of_objects(value: Any) -> bool:
    """Whether the value may hold rows. The turns of a chat are one row's."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict) and not is_chat(value)
