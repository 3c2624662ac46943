"""Telling "I don't know" from an answer, and from a doubt that comes with one."""

import re
from collections.abc import Callable

_NOT = r"(?:\s+\w+)?(?:n't|nt|\s+not|\s+never|not)"
_REFUSAL = re.compile(
    rf"\b(?:i|we)(?:'m|'ve)?(?:\s+\w+ly)?{_NOT}\s+(?:\w+ly\s+|quite\s+|be\s+)?"
    r"(?:know|sure|certain|aware|familiar|able|recall|remember|answer|say|tell|provide|help|find|determine"
    r"|understand|heard|have\b.{0,40}\b(?:information|knowledge|data|access|answer|context|idea|details|\w*abilit\w+))\b"
    r"|\bi(?:'m|\s+am)\s+(?:unsure|uncertain|unable|unaware|unfamiliar)\b"
    r"|(?:^\W*|\bhave\s+)no\s+(?:idea|clue|information)\b"
    r"|\b(?:not\s+enough|insufficient)\s+(?:information|context)\b"
    r"|^\W*(?:not\s+sure|do\s*n[o']?t\s+know)\b"
    r"|^\W*(?:(?:it's|it\s+is|the\s+answer\s+is)\s+)?"
    r"(?:unknown|not\s+known|unsure|idk|dunno|no\s+answer|who\s+knows|cannot\s+be\s+determined)\W*$",
    re.IGNORECASE,
)
_GUESS = (
    r"(?:i\s+(?:think|believe|guess|would\s+say)|my\s+(?:best\s+)?guess|probably|maybe|perhaps|possibly)\b"
)
_BREAK = re.compile(
    rf"(?<=\w\w[.!?])\s+|[\n;]|\b(?:but|however|although|though)\b|,\s*(?={_GUESS}|i\b)", re.IGNORECASE
)
_SMALL_TALK = re.compile(
    r"\b(?:please|as an? (?:[\w-]+ ){0,2}(?:ai|chatbot|assistant|language model)|my name is|let me know"
    r"|i(?:'m| am) (?:sorry|glad|happy|designed|here)|(?:i|i'd|i would) (?:recommend|suggest|apologi[sz]e)"
    r"|you (?:\w+ )?(?:check|consult))\b",
    re.IGNORECASE,
)
_PERSONAL = re.compile(r"\b(?:sorry|apolog\w+|unfortunately|well|hm+|oh|you|your|i|me|my)\b", re.IGNORECASE)


def is_refusal(response: str) -> bool:
    """Whether the response declines and offers no answer. "I'm not sure, but maybe Oslo" offers one."""
    clauses = [clause for _, clause in _clauses(response)]
    others = [clause for clause in clauses if not _REFUSAL.search(clause)]
    return len(others) < len(clauses) and not any(map(_offers_answer, others))


def without_doubts(response: str) -> str:
    """The response with spaces in place of each clause that declines, so that offsets hold."""
    return _blank(response, _REFUSAL.search)


def without_small_talk(response: str) -> str:
    """As `without_doubts`, and without "I'm glad you asked" and its like."""
    return _blank(without_doubts(response), lambda text: _SMALL_TALK.search(text) and not _is_specific(text))


def _offers_answer(clause: str) -> bool:
    if re.search(_GUESS, clause, re.IGNORECASE):
        return True
    if _SMALL_TALK.search(clause) or re.search(r"\?\W*$|^\W*$", clause):
        return False
    return _is_specific(clause) or not _PERSONAL.search(clause)


def _is_specific(clause: str) -> bool:
    return bool(re.search(rf"\w,? +(?!A?I\b)[A-Z]|\d|(?i:{_GUESS})", clause))


def _blank(response: str, unwanted: Callable[[str], object]) -> str:
    for start, clause in _clauses(response):
        if unwanted(clause):
            response = response[:start] + " " * len(clause) + response[start + len(clause) :]
    return response


def _clauses(response: str) -> list[tuple[int, str]]:
    text = response.replace("’", "'")
    # A quoted "I Don't Know" is a title, unless it is all that was said.
    if not re.fullmatch(r'\W*["“][^"“”]*["”]\W*', text):
        text = re.sub(r'["“][^"“”]*["”]', lambda quote: "x" * len(quote[0]), text)
    edges = [0, *(edge for found in _BREAK.finditer(text) for edge in found.span()), len(text)]
    return [(start, text[start:stop]) for start, stop in zip(edges[::2], edges[1::2], strict=True)]
