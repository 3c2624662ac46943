"""Worked solutions and LaTeX: where the final answer stands, and whether it equals an accepted one.

`final_answer` never sees an accepted answer. So the probe can read the very words that are graded, and their
place does not leak the label. math-verify does the parsing and comparing, but tells no positions.
"""

import re
import threading
from functools import lru_cache
from typing import Any

from anchoring.text.choices import asks_yes_or_no, verdict
from anchoring.text.entities import WANTS_NUMBER
from anchoring.text.letters import lettered_options
from anchoring.text.spelling import terms
from anchoring.text.words import Span, Word, keys

TIMEOUT = 5
"""Seconds for parsing one formula, and for comparing two."""

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_DELIMITED = (
    r"\$\$[^$]+\$\$|\\\[.+?\\\]|\\\(.+?\\\)"
    r"|(?<![\\\w])\$(?: [^$\n]*\\[^$\n]* |(?!\s)(?:\\\$|[^$\n])+(?<![\s\\]))\$(?!\d)"  # not "$5 and $6"
)
_BARE = r"-?\d*(?:\\(?:[dt]?frac|sqrt|pi)(?:\{(?:[^{}]|\{[^{}]*\})*\})*)+"
_LATEX = re.compile(rf"(?:{_DELIMITED})(?:(?:,? (?:and|or) |, )(?:{_DELIMITED}))*|{_BARE}", re.DOTALL)
"""Formulas that are listed, as two roots are, make one answer."""
_ARITHMETIC = re.compile(
    r"\d[^=\n\d]{0,20}(?:[-+*/×÷^−]|\b(?:x|plus|minus|times|divided by)\b)[\s$(]*\.?\d[^=\n]{0,40}?"
    r"(?:=|\b(?:is|equals)\b)[\s$-]*\.?\d|\b[a-z] ?= ?-?\d"
)
_ANNOUNCEMENT = re.compile(
    r"(?:\b[Aa]nswer(?: is\b|\**:)|\bANSWER:|(?:####|^A:) (?=[-$]*[\d.,/]+\s*$))[\s:*]*", re.MULTILINE
)
_CONCLUSION = re.compile(
    r"\W*(?:so|therefore|thus|hence|altogether|in total|that (?:leaves|makes))\b", re.IGNORECASE
)
_BOLD = re.compile(r"\*\*([^*\n]+)\*\*(?!:)")
_SENTENCE_END = re.compile(r"[.!?](?=\s|$)|\n")
_WORDS = re.compile(r"[^\W\d_]{3}|\d [^\W\d_]{2}|\b(?:is|it|so|we|or|of|to|in|at)\b", re.IGNORECASE)
_NAMES_IN_FORMULAS = re.compile(
    r"\\(?:text|mathrm|mbox|begin|end)\{[^{}]*\}|\\[a-zA-Z]+|sqrt|sin|cos|tan|log"
)


@lru_cache(maxsize=2**10)
def final_answer(question: str, response: str) -> Span | None:
    """Where a response that is worked out, or in LaTeX, gives its answer; None for any other response.

    It is the last box, else what follows the last "The answer is", else the last result.
    """
    if box := _last_box(response):
        return box
    asked = terms(question)
    sentences = [span for span in _sentences(response) if re.search(r"[\d\\$]", response[slice(*span)])]
    if not sentences or _wants_no_value(question, response):
        return None
    given = {word.key for word in asked if word.is_number}
    shows_working = _is_latex(question, response, given, sentences) or _is_worked_out(
        question, response, given, sentences
    )
    if (announced := _announced(response)) and "=" not in response[slice(*announced)]:
        follows_numbers = sentences[0][1] <= announced[0]
        return (
            _value(response, *announced, given, announced=True) if shows_working or follows_numbers else None
        )
    if not shows_working:
        return None
    start, stop = sentences[-1]
    bold = [found for found in _BOLD.finditer(response) if found.end() > start and re.search(r"\d", found[1])]
    return _value(response, *(bold[-1].span(1) if bold else (start, stop)), given, announced=False)


def plain_answer(question: str, response: str) -> Span | None:
    """The number or formula in a response that shows no working."""
    given = {word.key for word in terms(question) if word.is_number}
    span = _announced(response) or next(iter(_sentences(response)), None)
    return span and _value(response, *span, given, announced=False)


def _wants_no_value(question: str, response: str) -> bool:
    """Whether the question asks for a person, a place, a time, an option's letter, or a yes or no."""
    asked = terms(question)
    words = set(keys(asked))
    return bool(
        (words & {"who", "where", "when"} and not words & {"how", "what"})
        or lettered_options(question)
        or (asks_yes_or_no(asked) and verdict(terms(response)))
    )


def _is_latex(question: str, response: str, given: set[str], sentences: list[Span]) -> bool:
    """Whether the response answers in LaTeX, and does not just go on to mention a formula."""
    has_latex = _LATEX.search(response) or ("\\" in response and is_formula(response))
    return bool(has_latex and (given or _LATEX.search(question) or len(sentences) == 1))


def _is_worked_out(question: str, response: str, given: set[str], sentences: list[Span]) -> bool:
    """Whether the response calculates, or takes several steps to answer a problem."""
    wants_number = WANTS_NUMBER.search(question)
    if _ARITHMETIC.search(response) and (given or wants_number):
        return True
    years = {key for key in given if re.fullmatch(r"(1[5-9]|20)\d\d", key)}
    is_word_problem = wants_number and len(given) > 1 and not years and len(_sentences(question)) > 1
    concludes = given - years and _CONCLUSION.match(response, sentences[-1][0])
    return len(sentences) > 1 and bool(is_word_problem or concludes)


def _announced(response: str) -> Span | None:
    """The rest of the sentence after the last "The answer is"."""
    for found in list(_ANNOUNCEMENT.finditer(response))[-1:]:
        return next(((found.end(), stop) for _, stop in _sentences(response) if stop > found.end()), None)
    return None


def is_formula(text: str) -> bool:
    """Whether `text` is a number or a formula and no more: "1,200", "x^2 + 1", but not "nine years"."""
    has_words = _WORDS.search(_NAMES_IN_FORMULAS.sub("#", text))
    return bool(re.search(r"[\d\\^]|^\$.+\$$|\w [-+] \w", text)) and not has_words


def are_equal(accepted: str, answer: str) -> bool:
    """Whether two numbers or formulas have the same value."""

    def bare(text: str) -> str:
        return re.sub(r"(?<!\d)\s|\s(?!\d)|[$_]|\\?%", "", text)

    # A percent sign is often left off, and "H_2O" is no formula to compute.
    if bare(accepted) == bare(answer):
        return True
    from math_verify import verify  # it is slow to import, and most data sets never need it

    return verify(_parse(accepted), _parse(answer), timeout_seconds=_timeout())


def _parse(text: str) -> list[Any]:
    from math_verify import LatexExtractionConfig, parse

    text = text.strip()
    if not re.match(_DELIMITED, text, re.DOTALL):
        numbers = terms(text)
        if len(numbers) == 1 and numbers[0].is_number and re.fullmatch(r"[$€£]?[-−\w ,./¼-¾]+", text):
            text = numbers[0].key.replace(" ", "+")  # "seventeen", "1,200" and "2 million" in plain digits
        text = re.sub(r"(?<!\\)sqrt\(([^()]*)\)", r"\\sqrt{\1}", text.replace("**", "^"))
        text = re.sub(r"\\?[$€£]", "", text).replace("\n", " ")
        value, percent, _ = text.replace("\\%", "%").partition("%")
        text = f"${value}${percent}"  # math-verify reads a percent sign only outside the formula
    return parse(text, [LatexExtractionConfig()], parsing_timeout=_timeout())


def _timeout() -> Any:
    """math-verify keeps time with a signal, which Python allows only in the main thread."""
    return TIMEOUT if threading.current_thread() is threading.main_thread() else None


def _last_box(response: str) -> Span | None:
    """The inside of the last `\\boxed{...}`, if that is closed and not empty."""
    for box in list(_BOX.finditer(response))[-1:]:
        depth = 1
        for at in range(box.end(), len(response)):
            depth += {"{": 1, "}": -1}.get(response[at], 0)
            if not depth:
                return _trimmed(response, box.end(), at)
    return None


def _sentences(text: str) -> list[Span]:
    """Lines and sentences that are not blank. None ends inside a formula."""
    masked = _LATEX.sub(lambda formula: "x" * len(formula[0]), text)
    edges = [0, *(edge for end in _SENTENCE_END.finditer(masked) for edge in end.span()), len(text)]
    spans = (_trimmed(text, start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True))
    return [span for span in spans if span]


def _trimmed(text: str, start: int, stop: int) -> Span | None:
    found = re.search(r"[^\s*](?:.*[^\s*])?", text[start:stop], re.DOTALL)
    return (start + found.start(), start + found.end()) if found else None


def _value(response: str, start: int, stop: int, given: set[str], *, announced: bool) -> Span | None:
    """The number or formula that one sentence gives. `given` holds the question's numbers.

    That is what follows its last "=". Without one, it is the first value if it was `announced`, else the
    last that the question lacks.
    """
    formulas = [found.span() for found in _LATEX.finditer(response, start, stop)]
    outside = _LATEX.sub(lambda formula: " " * len(formula[0]), response)
    if (equals := outside.rfind("=", start, stop)) >= 0:
        start, announced = equals + 1, True
    whole = _trimmed(response, start, stop)
    if whole and is_formula(response[slice(*whole)]) and not re.search(r">>|\bor\b", response[start:stop]):
        return whole if whole not in formulas else _inside(response, whole)
    numbers = [word for word in terms(outside) if start <= word.start < stop and word.is_number]
    in_digits = [word for word in numbers if not word.raw[0].isalpha()]
    new = [word for word in in_digits if word.key not in given]
    chosen = in_digits or numbers if announced else new or ([] if formulas else in_digits or numbers)
    values = sorted(
        [*(span for span in formulas if span[0] >= start), *(_with_marks(response, word) for word in chosen)]
    )
    if not values:
        return None
    value = values[0] if announced else values[-1]
    if re.search(r"(?:\bnot|n't) \W*$", response[start : value[0]]):
        return None
    if hedge := re.search(r"\d[\d.,]* or \$?$", response[start : value[0]]):  # "17 or 18" equals neither
        return start + hedge.start(), value[1]
    if hedge := re.match(r" or \$?\d+", response[value[1] :]):
        return value[0], value[1] + hedge.end()
    return _inside(response, value)


def _with_marks(response: str, number: Word) -> Span:
    """The number with its percent sign, and with the minus of "-$5"."""
    start = number.start - 2 if response.endswith(" -$", 0, number.start) else number.start
    return start, number.stop + response.startswith("%", number.stop)


def _inside(response: str, span: Span) -> Span:
    """A single formula without its delimiters, so that the probe reads its last symbol."""
    found = re.fullmatch(
        r"(?:\$\$?|\\[(\[])((?:(?!\$|\\[)\]]).)+)(?:\$\$?|\\[)\]])", response[slice(*span)], re.DOTALL
    )
    return (found and _trimmed(response, span[0] + found.start(1), span[0] + found.end(1))) or span
