"""Text as LaTeX source that prints it. The source is ASCII, and needs no package or font encoding."""

import re
import unicodedata

_SYMBOLS = {sign: f"\\{sign}" for sign in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    # At the start of a row, these would be read as options of the line break before it.
    "[": "{[}",
    "*": "{*}",
    "−": "$-$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "→": r"$\to$",
    "–": "{--}",
    "—": "{---}",
    "“": "{``}",
    "”": "{''}",
    "‘": "{`}",
    "’": "{'}",
    "…": r"\dots{}",
}
_LETTERS = {"ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L"}
_GREEK = {
    letter: name.capitalize() if letter.isupper() else name
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def escape(text: str) -> str:
    """A character that pdfLaTeX's fonts lack is printed as its code point, such as `[U+4E2D]`."""
    line = " ".join(unicodedata.normalize("NFC", text).split())
    # Doubled hyphens, commas and quotes would be joined into one sign.
    runs = re.split(r"(?<=-)(?=-)|(?<=,)(?=,)|(?<=')(?=')", line)
    return "{}".join("".join(map(_character, run)) for run in runs)


def _character(sign: str) -> str:
    if sign in _SYMBOLS:
        return _SYMBOLS[sign]
    if sign.isascii() and sign.isprintable():
        return sign
    if sign in _LETTERS:
        return f"\\{_LETTERS[sign]}{{}}"
    if sign in _GREEK:
        return f"$\\{_GREEK[sign]}$"
    base, *marks = list(unicodedata.normalize("NFD", sign))
    if base.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return f"{{[}}U+{ord(sign):04X}]"
