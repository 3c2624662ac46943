"""The questions and responses that a user passes to a `Tracer` or a `Detector`."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from anchoring.data.questions import Question
from anchoring.errors import UserError

log = logging.getLogger(__name__)


def read_questions(
    questions: Any,
    responses: Any = None,
    from_text: Callable[[str], Question] = lambda text: Question("", text),
) -> list[Question]:
    """Check the arguments, and give each question its response. That replaces a `Question`'s own."""
    given = _as_list(questions, "questions", (str, Question), "a string or a Question")
    texts = [one.text if isinstance(one, Question) else one for one in given]
    if not given or not all(isinstance(text, str) and text.strip() for text in texts):
        raise UserError("Give at least one question, each of them text that is not empty.")
    asked = [one if isinstance(one, Question) else from_text(one.strip()) for one in given]
    for index, one in enumerate(asked):
        for name, value in (("context", one.context), ("response", one.response)):
            if not isinstance(value, str | None):
                raise UserError(f"questions[{index}].{name} must be a string, and is {type(value).__name__}.")
    if responses is None:
        return asked
    said = _as_list(responses, "responses", (str,), "a string")
    if len(said) != len(asked):
        raise UserError(f"There are {len(asked)} questions and {len(said)} responses: give one for each.")
    # A grade and marked phrases belong to the response that they came with.
    return [
        replace(one, response=text)
        if one.response in (None, text)
        else replace(one, response=text, correct=None, exact_answer=())
        for one, text in zip(asked, said, strict=True)
    ]


def warn_without_passages(questions: Sequence[Question], fitted_with_passages: bool) -> None:
    """Probes that were fitted on open-book answers say little of closed-book ones, and the reverse."""
    if unlike := sum(bool(one.context) != fitted_with_passages for one in questions):
        log.warning(
            "The probes were fitted on questions %s, and %d of these have %s, so their probabilities may "
            "not hold. A passage is a Question's context.",
            "with passages" if fitted_with_passages else "without passages",
            unlike,
            "none" if fitted_with_passages else "one",
        )


def _as_list(values: Any, name: str, kinds: tuple[type, ...], wanted: str) -> list[Any]:
    if isinstance(values, kinds):
        return [values]
    # Iterating over a table or a dict would give its keys, and a set has no order.
    is_table = isinstance(values, dict | set) or hasattr(values, "columns")
    if is_table or not isinstance(values, Iterable):
        raise UserError(f"{name} must be {wanted}, or a list of them, and got {type(values).__name__}.")
    values = list(values)
    for index, value in enumerate(values):
        if not isinstance(value, kinds):
            raise UserError(f"{name}[{index}] must be {wanted}, and is {type(value).__name__}.")
    return values
