"""The text that a spreadsheet shows for a number, a date or a time, in English.

A format such as `#,##0.00;(#,##0.00)` has sections for positive numbers, negative ones and zero. Each mixes
placeholders with literal text. ECMA-376, part 1, section 18.8.31 defines them.
"""

import calendar
import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction

Moment = datetime.date | datetime.time | datetime.timedelta

_LITERAL = r'"[^"]*"|[\\_*].|\[[^\]]*\]'
_DATE_PART = re.compile(rf"{_LITERAL}|AM/PM|A/P|y+|m+|d+|h+|s+|\.0+|.", re.IGNORECASE)
_NUMBER_PART = re.compile(rf"{_LITERAL}|General|(?:[#0]+\\? +)?[#0?]+/(?:[#?]+|\d+)|E[+-]0+|[#0?,.]+|.", re.I)
_DIGITS = re.compile(r"[,.]*[#0?][#0?,.]*")
_DAY_ZERO = datetime.datetime(1899, 12, 30)


def show_moment(value: Moment, code: str) -> str:
    """A date, a time or a duration under a format such as `mmm-yy`, `h:mm AM/PM` or `[h]:mm`."""
    parts = _DATE_PART.findall(_sections(code)[0])
    if isinstance(value, datetime.timedelta):
        moment = _DAY_ZERO + value
    elif isinstance(value, datetime.time):
        moment = datetime.datetime.combine(_DAY_ZERO, value)
    else:
        moment = datetime.datetime.fromisoformat(value.isoformat())
    twelve_hours = any(part.upper() in ("AM/PM", "A/P") for part in parts)
    hour = (moment.hour % 12 or 12) if twelve_hours else moment.hour
    seconds = int((moment - _DAY_ZERO).total_seconds())
    month, weekday = calendar.month_name[moment.month], calendar.day_name[moment.weekday()]
    numbers = {"y": moment.year % 100, "m": moment.month, "d": moment.day, "h": hour, "s": moment.second}
    numbers |= {"minute": moment.minute, "[h": seconds // 3600, "[m": seconds // 60, "[s": seconds}
    texts = {"yyyy": str(moment.year), "yyy": str(moment.year), "ddd": weekday[:3], "dddd": weekday}
    texts |= {"mmm": month[:3], "mmmm": month, "mmmmm": month[0]}
    texts |= {"am/pm": "AM" if moment.hour < 12 else "PM", "a/p": "A" if moment.hour < 12 else "P"}

    shown = ""
    for at, part in enumerate(parts):
        if part.lower() in texts:
            shown += texts[part.lower()]
        elif (field := re.fullmatch(r"(\[?([ymdhs]))(\2*)\]?", part.lower())) and field[1] in numbers:
            name = "minute" if field[1] == "m" and _means_minutes(parts, at) else field[1]
            shown += f"{numbers[name]:0{2 if field[3] else 1}d}"
        elif part.startswith(".0"):
            shown += f".{moment.microsecond:06d}"[: len(part)]
        else:
            shown += _literal(part)
    return shown.strip()


def shows_whole_date(code: str) -> bool:
    """Whether the format has a day and a year. Under `mmm-yy`, the spreadsheet made up the day."""
    letters = re.sub(_LITERAL, "", code).lower()
    return "d" in letters and "y" in letters


def _means_minutes(parts: list[str], at: int) -> bool:
    """An m is minutes after hours or before seconds, and else the month."""
    before, after = (
        [field[1].lower() for part in side if (field := re.fullmatch(r"\[?([ymdhs])+\]?", part, re.I))]
        for side in (parts[:at], parts[at + 1 :])
    )
    return before[-1:] == ["h"] or after[:1] == ["s"]


def show_number(value: float, code: str) -> str | None:
    """A number under a format such as `0.0%`, `# ?/?` or `"$"#,##0`; None if the format is not understood."""
    sections = _sections(code)
    index = 1 if value < 0 and len(sections) > 1 else 2 if value == 0 and len(sections) > 2 else 0
    parts = _NUMBER_PART.findall(sections[index])
    places = [at for at, part in enumerate(parts) if _DIGITS.fullmatch(part)]
    if re.search(r"\[[<>=]", code) or (len(places) > 1 and any(parts[at].strip("0#") for at in places)):
        return None
    number = abs(Decimal(f"{value:.15g}")) * 100 ** parts.count("%")
    exponent = number.adjusted() if any(re.match("[Ee][+-]", part) for part in parts) else 0
    digits = _fixed(number.scaleb(-exponent), "".join(parts[at] for at in places))

    shown = ""
    for at, part in reversed(list(enumerate(parts))):  # digits fill a format such as 000-00 from the right
        if at in places:
            width = len(digits) if at == places[0] else len(part)
            text, digits = digits[-width:], digits[:-width]
        elif part.lower() == "general" or part == "@":
            text = f"{abs(value):.15g}"
        elif re.match("[Ee][+-]", part):
            text = f"{part[0]}{exponent:+0{len(part) - 1}d}"
        elif re.match("[#0?].*/", part):
            text = _fraction(number, part)
        else:
            text = _literal(part)
        shown = text + shown
    shown = ("-" if value < 0 and index == 0 else "") + shown.strip()
    return shown if re.search(r"\w", shown) else None  # an accountant's dash for 0 is no answer


def _fixed(number: Decimal, pattern: str) -> str:
    """Under `#,##0.0#`, a 0 is always written, and a comma groups thousands or, at the end, drops them."""
    thousands = len(pattern) - len(pattern.rstrip(","))
    whole, _, decimals = pattern.rstrip(",").partition(".")
    step = Decimal(1).scaleb(-len(decimals))
    rounded = number.scaleb(-3 * thousands).quantize(step, ROUND_HALF_UP, Context(prec=400))
    left, _, right = format(rounded, ",f" if "," in whole else "f").partition(".")
    left, right = left.lstrip("0").zfill(whole.count("0")), right.rstrip("0").ljust(decimals.count("0"), "0")
    return f"{left}.{right}" if right else left


def _fraction(number: Decimal, pattern: str) -> str:
    whole = int(number) if " " in pattern else 0
    rest, below = Fraction(number) - whole, pattern.partition("/")[2]
    if below.isdecimal():
        numerator, denominator = round(rest * int(below)), int(below)
    else:
        numerator, denominator = rest.limit_denominator(10 ** len(below) - 1).as_integer_ratio()
    if " " in pattern and numerator in (0, denominator):
        return str(whole + bool(numerator))
    return f"{whole or ''} {numerator}/{denominator}".strip()


def _sections(code: str) -> list[str]:
    sections = [""]
    for part in re.findall(rf"{_LITERAL}|.", code):
        if part == ";":
            sections.append("")
        else:
            sections[-1] += part
    return sections


def _literal(part: str) -> str:
    """Quoted text, an escaped character or a currency. Padding and colours show nothing."""
    if currency := re.fullmatch(r"\[\$([^-\]]*).*", part):
        return currency[1]
    return "" if part[0] in "[_*" else part[1:] if part[0] == "\\" else part.strip('"')
