"""Telling the user what was taken from their file, so that they see a misreading before it costs a run."""

from collections.abc import Iterator

from anchoring.data.plausibility import some
from anchoring.data.questions import Question, Sample, find_phrase
from anchoring.data.rows import ParsedRows

_SHOWN_CHARS = 100


def describe_sample(taken: ParsedRows, sample: Sample) -> str:
    """The row counts, the columns, one example, and whatever deserves a second look."""
    questions = sample.questions
    distinct = len({question.text for question in questions})
    counts = _count(distinct, "question")
    if distinct != len(questions):
        counts = f"{len(questions):,} examples of {counts}"
    left_out = ", ".join(f"{reason}: {count:,}" for reason, count in sample.left_out.items())
    lines = [
        f"{taken.table.origin}: took {counts} from {_count(sample.rows, 'row')}"
        + (f" ({left_out})" if left_out else ""),
        "Columns: " + ", ".join(f"{field}={str(column)!r}" for field, column in taken.found.items()),
        _example(taken),
        *_encoding(taken),
        *_gaps(taken),
        *taken.notes,
    ]
    return "\n  ".join(lines)


def _example(taken: ParsedRows) -> str:
    question, place = taken.sample.questions[0], taken.places[0]
    shown = {
        "context": question.context,
        "question": question.text,
        "answers": list(question.gold[:3]) or None,
        "response": question.response,
        "correct": question.correct,
    }
    parts = (f"{name} {_short(repr(value))}" for name, value in shown.items() if value is not None)
    return f"Example ({place}): {', '.join(parts)}"


def _encoding(taken: ParsedRows) -> Iterator[str]:
    """A wrong code page decodes without an error, so show words that it would garble."""
    encoding = taken.table.encoding
    if encoding and encoding.startswith("utf"):
        yield f"Encoding: {encoding}"
    elif encoding:
        words = (word for question in taken.sample.questions for word in _words(question))
        odd = list(dict.fromkeys(word for word in words if not word.isascii()))
        shown = ", ".join(repr(word[:30]) for word in odd[:5])
        name = "Windows-1252 (cp1252)" if encoding == "cp1252" else encoding
        yield (
            f"Encoding: {name}{f', which gives {shown}' if shown else ''}. If that is wrong, "
            "name the file's own with dataset.encoding=NAME, or save it as UTF-8."
        )


def _words(question: Question) -> list[str]:
    return " ".join([question.text, *question.gold, question.response or "", question.context or ""]).split()


def _gaps(taken: ParsedRows) -> Iterator[str]:
    """Rows that lack a passage or a response, and phrases that are not in their text."""
    rows = list(zip(taken.places, taken.sample.questions, strict=True))
    for field in ("context", "response", "exact_answer", "exact_question"):
        if field in taken.found and (empty := [place for place, one in rows if not getattr(one, field)]):
            yield f"{str(taken.found[field])!r} is empty in {_count(len(empty), 'row')}: {some(empty, 3)}."
    for field, text, name in (
        ("exact_answer", "response", "response"),
        ("exact_question", "text", "question"),
    ):
        lost = [
            f"{place} ({_short(phrase)!r})"
            for place, question in rows
            for phrase in getattr(question, field)
            if find_phrase(phrase, getattr(question, text)) is None
        ]
        if lost:
            phrases = f"{_count(len(lost), 'phrase')} of {str(taken.found[field])!r}"
            yield f"{phrases} not found in the {name}: {some(lost)}."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _short(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARS else text[:_SHOWN_CHARS] + "…"
