"""One spelling for words that mean the same: numbers, dates and plurals."""

import re
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from anchoring.text.words import FUNCTION_WORDS, Word, Words, split, word_map

_CARDINALS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"
)
_ORDINALS = (
    "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth thirtieth fortieth fiftieth "
    "sixtieth seventieth eightieth ninetieth"
)
_ROMANS = "- - ii iii iv - vi vii viii ix - xi xii xiii xiv xv xvi xvii xviii xix xx"
_MONTH_NAMES = "january february march april may june july august september october november december"
_VALUES = [*range(20), *range(20, 100, 10)]

CARDINALS = dict(zip(_CARDINALS.split(), _VALUES, strict=True))
ORDINALS = dict(zip(_ORDINALS.split(), _VALUES, strict=True)) | {
    numeral: value for value, numeral in enumerate(_ROMANS.split()) if numeral != "-"
}
SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
MONTHS = {name[:size]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_STARTS_NUMBER = {*CARDINALS, *ORDINALS, "minus", "negative", "half", "a", "i", "v"}
_DENOMINATORS = {"half": 2, "halve": 2, "quarter": 4} | {
    name: ORDINALS[name] for name in ("third", "fourth", "fifth", "eighth", "tenth")
}
_SHORT_FORMS = word_map(
    "st:saint mt:mount dr:doctor jr:junior bce:bc ce:ad v:vs versus:vs hr:hour hrs:hour yr:year yrs:year "
    "ft:foot lb:pound lbs:pound km:kilometer kg:kilogram cm:centimeter mm:millimeter feet:foot teeth:tooth "
    "men:man women:woman children:child mice:mouse geese:goose grey:gray news:news false:false"
)
_ENDINGS = (
    (r"(?<=..)ies$", "y"),
    (r"(?<=...)ie$", "y"),
    (r"(?<=.[la])ves$", "f"),
    (r"(?<=..[^sui])s$", ""),
    (r"(?<=..[sxzho])e$", ""),
    (r"(?<=...)our$", "or"),
    (r"(?<=..[tb])re$", "er"),
    (r"(?<=...)iz(?=$|ation|ed|ing)", "is"),
)
_SUFFIXES = {"", "n", "an", "y", "ism", "ist", "ing", "er", "ed", "ry", "ure", "al", "ic", "ion", "ation"}
_NUMERIC_DATE = re.compile(r"\b(\d{4}|\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d?)\b")


class Date(NamedTuple):
    year: int | None
    month: int | None
    day: int | None
    place: range
    """The words that spell it."""


def terms(text: str) -> list[Word]:
    """The words of `text` with each number as one word in digits, and plurals as singulars."""
    return list(_terms(text))


@lru_cache(maxsize=2**10)
def _terms(text: str) -> tuple[Word, ...]:
    text = _NUMERIC_DATE.sub(lambda date: _as_iso(date).ljust(len(date[0])), text)  # offsets must hold
    words, result, start = split(text), [], 0
    while start < len(words):
        word = words[start]
        is_plain = word.key.isalpha() and word.key not in _STARTS_NUMBER
        value, stop = (None, start + 1) if is_plain else _signed_number(words, start)
        if value is None:
            result.append(word._replace(key=_stem(word.key)))
        else:
            end = words[stop - 1].stop
            result.append(Word(value, text[word.start : end], word.start, end, word.gap))
        start = stop
    return tuple(result)


def _as_iso(date: re.Match[str]) -> str:
    """31/01/2024 as 2024-1-31. 01/02/2024 could be either of two days, and stays as it is written."""
    first, second, last = int(date[1]), int(date[3]), int(date[4])
    if first > 999:
        return f"{first}-{second}-{last}"
    if last > 999 and (max(first, second) > 12 or first == second):
        return f"{last}-{min(first, second)}-{max(first, second)}"
    return date[0]


def is_ordinal(word: Word) -> bool:
    last = re.split(r"[\s-]", word.raw.lower())[-1]
    return last in ORDINALS or bool(re.search(r"\d(st|nd|rd|th)$", last))


@lru_cache(maxsize=2**16)
def root(key: str) -> str:
    """What "slow" and "slowing" share, or "victory" and "victorious"."""
    stem = re.sub(r"(?<=\w{4})(?:ing|ed|ion|ation|e|al|y|ic|i?ous|ment)$", "", key)
    return re.sub(r"([a-z])\1$", r"\1", stem)


def are_kin(one: str, other: str, *, slip: bool) -> bool:
    """Whether two long words differ only in their suffix or, with `slip`, in one letter.

    A slip in the last three letters tends to make another name: Francis and Frances, Johnson and Johnston.
    """
    if one[:2] != other[:2] or not (one + other).isalpha():
        return False
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))
    if any({one[size:], other[size:]} <= _SUFFIXES for size in range(6, shared + 1)):
        return True
    longest = max(len(one), len(other))
    if shared >= 8 and {one[shared:], other[shared:]} <= {"", "a", "e"}:  # bryophyte and Bryophyta
        return True
    return (
        slip
        and longest >= 7
        and shared < longest - 3
        and one[shared + (len(one) == longest) :] == other[shared + (len(other) == longest) :]
    )


@lru_cache(maxsize=2**16)
def _stem(key: str) -> str:
    if key in FUNCTION_WORDS or key[0].isdigit():
        return re.sub(r"(?<=\d)'", "", key)
    if key in _SHORT_FORMS:
        return _SHORT_FORMS[key]
    stem = key
    for ending, replacement in _ENDINGS:
        stem = re.sub(ending, replacement, stem)
    return key if stem in FUNCTION_WORDS else stem


def _signed_number(words: Words, start: int) -> tuple[str | None, int]:
    """As `_number`, with "minus five", "3/4", "three quarters", "2 1/2" and "two point five"."""
    if words[start].key in ("minus", "negative") and _next_keys(words, start + 1):
        value, stop = _signed_number(words, start + 1)
        subtracts = words[start].is_joined and words[start - 1].is_number
        return (f"-{value}", stop) if value and not subtracts else (None, start + 1)
    value, stop = _fraction(words, start)
    if value is None:
        value, stop = _number(words, start)
    if value is None or not (after := _next_keys(words, stop)):
        return value, stop
    if "below" in after[:2] and after[after.index("below") + 1 :][:1] == ["zero"]:
        return f"-{value}", stop + after.index("below") + 2
    if not value.lstrip("-").isdigit():
        return value, stop
    if after[0] == "dozen":
        return str(12 * int(value)), stop + 1
    if after[0] == "point" and (
        digits := list(takewhile(lambda key: CARDINALS.get(key, 10) < 10, after[1:]))
    ):
        return f"{value}.{''.join(str(CARDINALS[key]) for key in digits)}", stop + 1 + len(digits)
    part, end = _fraction(words, stop + (after[0] == "and" and len(after) > 1))
    if part and part.startswith("0."):
        return value + part[1:], end
    return (f"{value} {part}", end) if part else (value, stop)


def _next_keys(words: Words, start: int) -> list[str]:
    """The next few words, as far as they run on without punctuation."""
    return [word.key for word in takewhile(lambda word: word.is_joined, words[start : start + 4])]


def _fraction(words: Words, start: int) -> tuple[str | None, int]:
    """A proper fraction in lowest terms becomes a decimal, if it has one. Others, such as 6/8, stay."""
    key, after = words[start].key, [one.removesuffix("s") for one in _next_keys(words, start + 1)]
    spelt = after and after[0] in _DENOMINATORS and 0 < CARDINALS.get(key, 0) < _DENOMINATORS[after[0]]
    if found := re.fullmatch(r"(-?\d+)/(\d+)", key):
        top, bottom, stop = int(found[1]), int(found[2]), start + 1
    elif spelt or (key == "a" and after[:1] == ["half"]):
        top, bottom, stop = CARDINALS.get(key, 1), _DENOMINATORS[after[0]], start + 2
    elif key == "half" and after[:1] in (["a"], ["an"]):
        top, bottom, stop = 1, 2, start + 1
    else:
        return None, start + 1
    is_decimal = abs(top) < bottom and Fraction(top, bottom).denominator == bottom and 1000 % bottom == 0
    return (f"{top / bottom:g}" if is_decimal else f"{top}/{bottom}"), stop


def _number(words: Words, start: int) -> tuple[str | None, int]:
    """The number that starts at this word, if one does, and the index after it."""
    key = words[start].key
    if key in ("i", "v") and _is_regnal(words, start):
        return ("1" if key == "i" else "5"), start + 1
    if key in CARDINALS or key in ORDINALS:
        part = Decimal(CARDINALS.get(key, ORDINALS.get(key, 0)))
    elif digits := re.fullmatch(r"(-?(?!0\d)(?:[\d,]{1,25}(?:\.\d+)?|\.\d+))(?:st|nd|rd|th)?", key):
        part = Decimal(digits[1].replace(",", "")) if words[start].is_number else Decimal(0)
    else:
        return None, start + 1

    total, stop, room = Decimal(0), start + 1, 10 if CARDINALS.get(key, 0) >= 20 else 0
    while stop < len(words) and words[stop].is_joined and words[stop - 1].key not in ORDINALS:
        skip = words[stop].key == "and" and room >= 100 and stop + 1 < len(words)
        key = words[stop + skip].key
        value = CARDINALS.get(key, ORDINALS.get(key, 0))
        if key in SCALES and part and not skip:
            room = SCALES[key]
            total, part = (total, part * room) if room == 100 else (total + part * room, Decimal(0))
        elif 0 < value < room:
            part, room = part + value, 10 if value >= 20 else 0
        else:
            break
        stop += 1 + skip
    return f"{(total + part).normalize():f}", stop


def _is_regnal(words: Words, index: int) -> bool:
    """Whether this I or V numbers a name, and is not the "I" of "I think"."""
    word, after = words[index], words[index + 1 : index + 2]
    if not word.is_joined or any(w.key in ("think", "believe", "guess", "am") for w in after):
        return False
    return words[index - 1].is_content and word.is_capital == words[index - 1].is_capital


def dates(words: Words) -> Iterator[Date]:
    """The dates among `terms`: "5 May 1990", "May 5th, 1990", "May of 1990", "5 May" and "1990-05-05"."""
    indices = [index for index, word in enumerate(words) if word.key not in ("of", "the")]
    numbers = {
        at: int(words[index].key)
        for at, index in enumerate(indices)
        if re.fullmatch(r"\d{1,4}", words[index].key)
    }
    for at, index in enumerate(indices):
        if month := MONTHS.get(words[index].key):
            day = next((near for near in (at - 1, at + 1) if 1 <= numbers.get(near, 0) <= 31), None)
            last = max(at, day or 0)
            year = numbers[last + 1] if numbers.get(last + 1, 0) > 31 else None
            if day is not None or year:
                first = at if day is None else min(at, day)
                place = range(indices[first], indices[last + bool(year)] + 1)
                yield Date(year, month, None if day is None else numbers[day], place)
        elif [word.gap for word in words[index + 1 : index + 3]] == ["-", "-"]:
            year, month, day = (numbers.get(at + step, 0) for step in range(3))
            if year > 999 and 1 <= month <= 12 and 1 <= day <= 31:
                yield Date(year, month, day, range(index, index + 3))
