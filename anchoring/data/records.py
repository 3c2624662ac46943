"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from anchoring.data.table import Table
from anchoring.errors import UserError


def read_json(text: str, origin: str) -> Table:
    """JSON Lines, a list of objects, an object that holds such a list, or an object of columns."""
    values = list(_json_values(text, origin))
    if len(values) == 1 and (records := _records(values[0][1])) is not None:
        values = [(f"record {number}", record) for number, record in enumerate(records, 1)]
    for place, value in values:
        if not isinstance(value, dict):
            raise UserError(f'{origin}, {place}: expected an object, such as {{"question": …, "answer": …}}.')
    columns = list(dict.fromkeys(key for _, value in values for key in value))
    return Table(origin, columns, lambda _: iter(values))


def _json_values(text: str, origin: str) -> Iterator[tuple[str, Any]]:
    # Numbers stay as they are written, so that 1.50 is the same answer here as in a CSV file.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
    visible = re.compile(r"[^\s\ufeff]")
    start, stop, line = 0, 0, 1
    while found := visible.search(text, stop):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, stop = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            since = f", in the value that starts on line {line}" if error.lineno != line else ""
            raise UserError(f"{origin}, line {error.lineno}: not valid JSON ({error.msg}{since}).") from None
        except RecursionError:
            raise UserError(f"{origin}, line {line}: the JSON is nested too deeply to be read.") from None
        yield f"line {line}", value


def _records(value: Any) -> list[Any] | None:
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    held = [part for part in value.values() if isinstance(part, list) and part and isinstance(part[0], dict)]
    if len(held) == 1:
        return held[0]
    if all(isinstance(part, dict) for part in value.values()):  # pandas' default form
        index = dict.fromkeys(key for part in value.values() for key in part)
        return [{name: part.get(key) for name, part in value.items()} for key in index]
    if all(isinstance(part, list) for part in value.values()) and len(set(map(len, value.values()))) == 1:
        return [dict(zip(value, cells, strict=True)) for cells in zip(*value.values(), strict=True)]
    return None
