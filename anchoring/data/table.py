"""The table that every source is read into, and what a cell means. A bad cell raises `ValueError`."""

import ast
import datetime
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from anchoring.errors import UserError

MAX_ROWS = 1_000_000
MAX_TITLE_LINES = 50

Record = tuple[str, dict[str, Any]]
"""Where a row is, such as "line 3", and its cells by column."""

Rate = Callable[[list[str]], int]
"""How much these names look like the header; 0 unless one names the question."""


class Numeral(str):
    """A number with a fraction or an exponent, as the file spells it."""


@dataclass(frozen=True)
class Shown:
    """A workbook's number or date under a format, such as `1/2` for 0.5."""

    text: str
    value: Any
    """What the cell holds; None for a date of which the sheet shows only a part."""

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Unreadable:
    """A cell without a value. It stops the run only if its column is used."""

    reason: str


@dataclass(frozen=True)
class Table:
    origin: str
    """The file or data set, for messages."""
    columns: list[str]
    read: Callable[[Sequence[str]], Iterator[Record]]
    """The rows, with at least these columns."""
    delimiter: str | None = None
    is_sheet: bool = False
    """Whether the rows stand under a header, as in a CSV file or a workbook."""
    encoding: str | None = None
    """What a text file was read as, unless that is UTF-8."""
    nesting: tuple[str, ...] = ()
    """The keys of the lists that the rows were found in, outermost first."""


def check_rows(count: int, origin: str) -> None:
    if count > MAX_ROWS:
        raise UserError(f"{origin} has more than {MAX_ROWS:,} rows: keep a part of them in a smaller file.")


def check_distinct(header: list[str], wanted: Sequence[str], place: str) -> None:
    if twice := [name for name in wanted if header.count(name) > 1]:
        raise UserError(f"{place}: two columns are called {twice[0]!r}; rename one.")


def header_rank(cells: list[str], rate: Rate) -> tuple[int, int]:
    """How likely a row is to be the header: by its rating, and then several cells beat one."""
    return rate(cells), min(sum(map(bool, cells)), 2)


_INVISIBLE = re.compile("[\ufeff\u200b\u00ad]")
_BROKEN = re.compile("[\ud800-\udfff]")
_STRUCTURE = re.compile(r"""\[\s*(["'{\[]|\]$|(-?[\d.]+,\s*)*-?[\d.]+\s*\]$)|\{\s*["']""")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_ANSWER_KEYS = ("value", "text", "answer", "aliases")
_MISSING = ("", "na", "n/a", "#n/a", "nan", "none", "null", "-", "–", "—")
_LABELS = dict.fromkeys(("1", "1.0", "true", "yes", "right", "correct"), True) | dict.fromkeys(
    ("0", "0.0", "false", "no", "wrong", "incorrect"), False
)
_MARKS = ("1", "1.0", "true", "0", "0.0", "false")
_MARK_KEYS = ("correct", "is_correct", "isCorrect", "label", "score")
_NOT_TEXT = "holds a character that is not text; save the file again as UTF-8"


class NestedCell(ValueError):
    """The cell holds an object, and the value that is wanted may be inside it."""


def as_text(cell: Any) -> str:
    """The cell on one line, in composed Unicode; empty if it is missing."""
    text = as_lines(cell)
    if "\0" in text:
        raise ValueError(_NOT_TEXT)
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def as_lines(cell: Any) -> str:
    """The cell with its line breaks and inner spaces, which a model's answer or a passage needs."""
    if isinstance(cell, Unreadable):
        raise ValueError(cell.reason)
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, list | tuple | dict):
        raise NestedCell("holds a list or an object where one value is needed")
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    elif isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        cell = cell.date()
    text = cell.decode() if isinstance(cell, bytes) else str(cell)
    if _BROKEN.search(text):
        raise ValueError(_NOT_TEXT)
    return unicodedata.normalize("NFC", text).strip()


def as_question(cell: Any) -> str:
    """As `as_text`, less the CSV quoting that TriviaQA left in some of its questions."""
    text = as_text(cell)
    if re.fullmatch(r'"(?:[^"]|"")+"', text):
        return text[1:-1].replace('""', '"').strip()
    return text


def as_answers(cell: Any, separator: str | None = None) -> tuple[str, ...]:
    """The distinct answers in a value, a list or an object such as TriviaQA's, or in one as text."""
    cell = unpack(cell)
    if isinstance(cell, Shown) and re.fullmatch(r"-?\d+\.0+", cell.text):
        cell = Numeral(cell.text)
    if isinstance(cell, str) and not isinstance(cell, Numeral):
        parts = cell.split(separator) if separator else [cell]
        cell = [Numeral(part) if re.fullmatch(r"\s*-?\d+\.00?\s*", part) else part for part in parts]
    return tuple(dict.fromkeys(answer for answer in _answers(cell) if answer not in ("", "<unk>")))


def _answers(cell: Any) -> Iterator[str]:
    if (marked := _marked_options(cell)) is not None:
        cell = marked
    elif holds_options(cell):
        raise NestedCell("holds options, and does not mark the right ones with 1 and the others with 0")
    if isinstance(cell, dict):
        parts = {str(key).lower(): part for key, part in cell.items()}
        if not parts.keys() & _ANSWER_KEYS:
            raise NestedCell("is an object whose answer is not plain to see")
        cell = [parts.get(key) for key in _ANSWER_KEYS]
    if isinstance(cell, list | tuple):
        for part in cell:
            yield from _answers(part)
        return
    yield (text := as_text(cell))
    # A program that keeps its numbers as floats writes 12 as 12.0, and a model says 12.
    if isinstance(cell, Numeral) and abs(float(text)) < 1e18 and Decimal(text) == int(Decimal(text)):
        yield str(int(Decimal(text)))
    if isinstance(cell, Shown) and isinstance(cell.value, datetime.date):
        yield as_text(cell.value)


def _marked_options(cell: Any) -> list[Any] | None:
    """The right ones, if the cell holds options that are each marked 1 or 0, or true or false."""
    match cell:
        case {"choices": [*options], "labels": [*marks]} if len(options) == len(marks):
            pairs = list(zip(options, marks, strict=True))
        case dict() if not any(_is_answer_key(key) or _is_option_letter(key) for key in cell):
            pairs = [pair for pair in cell.items() if pair[1] is not None]  # Parquet adds other rows' keys
            if len(pairs) < 2:
                return None
        case [dict(), *_] if all(isinstance(option, dict) for option in cell):
            key = next((key for key in _MARK_KEYS if key in cell[0]), None)
            pairs = [({k: part for k, part in one.items() if k != key}, one.get(key)) for one in cell]
        case _:
            return None
    if not all(str(mark).lower() in _MARKS for _, mark in pairs):
        return None
    return [option for option, mark in pairs if _LABELS[str(mark).lower()]]


def holds_options(cell: Any) -> bool:
    """Whether the cell lists the options of a multiple-choice question, by letter or with scores."""
    if not isinstance(cell, dict):
        return False
    letters = cell["label"] if isinstance(cell.get("label"), list) else list(cell)
    scored = all(re.fullmatch(r"-?[\d.]+|none", str(part), re.IGNORECASE) for part in cell.values())
    if len(letters) < 2:
        return False
    return all(map(_is_option_letter, letters)) or (scored and not any(map(_is_answer_key, cell)))


def _is_answer_key(key: Any) -> bool:
    return str(key).lower() in _ANSWER_KEYS


def _is_option_letter(key: Any) -> bool:
    return bool(re.fullmatch("[A-Ja-j]", str(key)))


def as_phrases(cell: Any) -> tuple[str, ...]:
    """One phrase, or a list of them."""
    cell = _unpack_if_valid(cell)
    phrases = map(as_lines, cell if isinstance(cell, list | tuple) else [cell])
    return tuple(dict.fromkeys(filter(None, phrases)))


def as_label(cell: Any) -> bool | None:
    """Right or wrong; None if the cell is empty."""
    text = as_text(_held_number(cell))
    if text and text.lower() not in _LABELS:
        raise ValueError(
            f"is {text[:40]!r}, which is not a label; write 1/0, true/false, yes/no or right/wrong"
        )
    return _LABELS.get(text.lower())


def as_passage(cell: Any) -> str:
    """A text, or several as a line each: a list of texts, or titled paragraphs as HotpotQA has them."""
    cell = _unpack_if_valid(cell)
    if isinstance(cell, dict) and isinstance(cell.get("title"), list) and "sentences" in cell:
        cell = list(zip(cell["title"], cell["sentences"], strict=True))
    parts = cell if isinstance(cell, list | tuple) else [cell]
    return "\n".join(filter(None, map(_paragraph, parts)))


def _paragraph(part: Any) -> str:
    match part:
        case [title, [*sentences]]:
            text = as_text(" ".join(map(as_text, sentences)))
        case {"text": text}:
            title = part.get("title")
        case _:
            return as_lines(part)
    return ": ".join(filter(None, (as_text(title), as_lines(text))))


def looks_packed(cell: Any) -> bool:
    """Whether the cell is text that starts as a list or an object."""
    return isinstance(cell, str) and bool(_STRUCTURE.match(cell.strip()))


def unpack(cell: Any) -> Any:
    """The list or object that the cell spells out, or else the cell."""
    return _parse(cell.strip()) if looks_packed(cell) else cell


def _unpack_if_valid(cell: Any) -> Any:
    """For prose, which may well start with a bracket."""
    try:
        return unpack(cell)
    except ValueError:
        return cell


def _parse(text: str) -> Any:
    try:
        return json.loads(text, parse_int=str, parse_float=Numeral, strict=False)
    except (ValueError, RecursionError):
        pass
    try:
        # NumPy prints ['a' 'b'], which Python would read as ['ab'].
        if re.fullmatch(r"\[\s*\]", _STRING.sub("", text)):
            return [ast.literal_eval(string) for string in _STRING.findall(text)]
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        raise ValueError('starts as a list but is not one; write it as ["one", "two"]') from None


def _held_number(cell: Any) -> Any:
    """The number behind a format, which may round it or add a unit."""
    return cell.value if isinstance(cell, Shown) and isinstance(cell.value, int | float) else cell


def as_number(cell: Any, decimal: str = ".") -> float | None:
    """A number with this decimal mark, whose thousands may be grouped; None if it is missing."""
    text = as_text(_held_number(cell)).replace("−", "-")
    if text.lower() in _MISSING:
        return None
    marks = "[ '’" + ("," if decimal == "." else ".") + "]"
    whole = rf"\d*|[1-9]\d{{0,2}}(?:{marks}\d{{2,3}})*{marks}\d{{3}}"
    if re.fullmatch(rf"[+-]?(?=.?\d)(?:{whole})(?:\{decimal}\d*)?(?:[eE][+-]?\d+)?", text):
        number = float(re.sub(marks, "", text).replace(decimal, "."))
        if math.isfinite(number):
            return number
    raise ValueError(f"is {text[:40]!r}, which is not a number; write it like 1234.5")
