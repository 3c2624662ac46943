"""What one cell means: a text, a list of answers, or a number. A bad cell raises `ValueError`."""

import ast
import datetime
import json
import math
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

_INVISIBLE = re.compile("[\ufeff\u200b\u00ad]")
_BROKEN = re.compile("[\0\ud800-\udfff]")
_STRUCTURE = re.compile(r"""\[\s*(["'{\[]|\]$|(-?[\d.]+,\s*)*-?[\d.]+\s*\]$)|\{\s*["']""")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_ANSWER_KEYS = ("value", "text", "answer", "aliases")
_MISSING = ("", "na", "n/a", "#n/a", "nan", "none", "null", "-", "–", "—")


def as_text(cell: Any) -> str:
    """The cell on one line, in composed Unicode; empty if it is missing."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, list | tuple | dict):
        raise ValueError("holds a list or an object where one value is needed")
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    elif isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        cell = cell.date()
    text = cell.decode() if isinstance(cell, bytes) else str(cell)
    if _BROKEN.search(text):
        raise ValueError("holds a character that is not text; save the file again as UTF-8")
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def as_question(cell: Any) -> str:
    """As `as_text`, less the CSV quoting that TriviaQA left in some of its questions."""
    text = as_text(cell)
    if re.fullmatch(r'"(?:[^"]|"")+"', text):
        return text[1:-1].replace('""', '"').strip()
    return text


def as_answers(cell: Any) -> tuple[str, ...]:
    """The distinct answers in a value, a list or an object such as TriviaQA's, or in one as text."""
    return tuple(dict.fromkeys(answer for answer in _answers(cell) if answer not in ("", "<unk>")))


def _answers(cell: Any) -> Iterator[str]:
    if isinstance(cell, str) and _STRUCTURE.match(cell.strip()):
        cell = _parse(cell.strip())
    if isinstance(cell, dict):
        parts = {str(key).lower(): part for key, part in cell.items()}
        if not parts.keys() & _ANSWER_KEYS:
            raise ValueError(f"is an object with none of the keys {', '.join(_ANSWER_KEYS)}")
        cell = [parts.get(key) for key in _ANSWER_KEYS]
    if not isinstance(cell, list | tuple):
        yield as_text(cell)
        return
    for part in cell:
        yield from [as_text(part)] if isinstance(part, str) else _answers(part)


def _parse(text: str) -> Any:
    try:
        return json.loads(text, parse_int=str, parse_float=str, strict=False)
    except (ValueError, RecursionError):
        pass
    try:
        # NumPy prints ['a' 'b'], which Python would read as ['ab'].
        if re.fullmatch(r"\[\s*\]", _STRING.sub("", text)):
            return [ast.literal_eval(string) for string in _STRING.findall(text)]
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        raise ValueError('starts as a list but is not one; write it as ["one", "two"]') from None


def as_number(cell: Any, decimal: str = ".") -> float | None:
    """A number with this decimal mark, whose thousands may be grouped; None if it is missing."""
    text = as_text(cell).replace("−", "-")
    if text.lower() in _MISSING:
        return None
    marks = "[ '’" + ("," if decimal == "." else ".") + "]"
    whole = rf"\d*|[1-9]\d{{0,2}}(?:{marks}\d{{2,3}})*{marks}\d{{3}}"
    if re.fullmatch(rf"[+-]?(?=.?\d)(?:{whole})(?:\{decimal}\d*)?(?:[eE][+-]?\d+)?", text):
        number = float(re.sub(marks, "", text).replace(decimal, "."))
        if math.isfinite(number):
            return number
    raise ValueError(f"is {text[:40]!r}, which is not a number; write it like 1234.5")
