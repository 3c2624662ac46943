"""Checking the arguments that a user passes to a `Tracer` or a `Detector`."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from anchoring.config import LayersConfig, parse
from anchoring.data.questions import Question
from anchoring.errors import UserError
from anchoring.lm.engine.edits import Edit, Knockout

log = logging.getLogger(__name__)

Questions = str | Question | Sequence[str | Question]


def read_questions(
    questions: Any,
    responses: Any = None,
    from_text: Callable[[str], Question] = lambda text: Question("", text),
) -> list[Question]:
    """The arguments as a list of `Question`s. `responses` replace any that the `Question`s have."""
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
    """Warn if the questions have passages and the probes' training questions had none, or the reverse."""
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


def choose_edit(depth: int, layers: Any, heads: Any, mode: Any, edit: Any) -> Edit:
    """The user's own `edit`, or else a knockout whose first lane runs uncut."""
    if edit is not None:
        if any(value is not None for value in (layers, heads, mode)):
            raise UserError("layers=, heads= and mode= describe a knockout, which edit= replaces: give one.")
        return require_edit(edit)
    chosen = _layers(layers)
    window = chosen.window and min(chosen.window, depth)
    cut = Knockout(chosen.resolve(depth), mode or "zero", paired=True, window=window, heads=heads)
    if cut.heads is not None and not (cut.heads and all(layer in cut.layers for layer, _ in cut.heads)):
        raise UserError(
            f"heads={heads!r} must name at least one head, and only in the layers that are cut: "
            f"{min(cut.layers)} to {max(cut.layers)}."
        )
    return cut


def require_edit(edit: Any) -> Edit:
    if not isinstance(edit, Edit):
        raise UserError(f"edit= must be an Edit, such as Knockout or AddVector, and got {edit!r}.")
    return edit


def _layers(layers: Any) -> LayersConfig:
    if layers is None or isinstance(layers, str):
        return parse(LayersConfig, {"name": layers or "all"})
    if isinstance(layers, range) and layers.step == 1:
        return parse(LayersConfig, {"start": layers.start, "stop": layers.stop})
    if isinstance(layers, dict):
        return parse(LayersConfig, layers)
    raise UserError(
        f'layers={layers!r} is not valid: give a name such as "late", a range such as range(4, 12), '
        'or the layers.* keys, such as {"name": "window", "width": 3}.'
    )


def require_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise UserError(f"{name}={value!r} is not valid: choose from {', '.join(choices)}.")


def require_folder(path: Any, job: Any) -> Path:
    """Check the `path` and `job` arguments of `load`, and return the path."""
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"path must be a results folder, and got {type(path).__name__}.")
    if not isinstance(job, str | None):
        raise UserError(f"job must be a part of a job's name, and got {type(job).__name__}.")
    return Path(path).expanduser()
