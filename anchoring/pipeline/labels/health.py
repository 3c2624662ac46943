"""The health of a job's inputs while it runs: what only the job can count, and its warnings."""

import logging
from collections.abc import Sequence

from anchoring.config import Token
from anchoring.pipeline.answers import Answer
from anchoring.pipeline.examples import Example
from anchoring.pipeline.workspace import LlmWorkspace
from anchoring.store.health import PROMPT, measure_health, warning
from anchoring.store.io import read_table
from anchoring.store.jobs import JobFolder
from anchoring.text.grading import matching_span
from anchoring.text.spans import overlapping

logger = logging.getLogger(__name__)


def count_health(
    examples: Sequence[Example],
    answers: Sequence[Answer],
    correct: Sequence[bool],
    token: Token,
    llm: LlmWorkspace | None,
) -> dict[str, dict[str, int]]:
    """The measures that the saved examples cannot give, for `job.json`."""
    flags = {}
    if token != "before_answer":  # which reads before every match, on purpose
        right = [(one, answer) for one, answer, ok in zip(examples, answers, correct, strict=True) if ok]
        flags["late_match"] = [late for pair in right if (late := _matches_late(*pair)) is not None]
    if llm and llm.verdicts:
        flags["unclear_verdict"] = [verdict is None for verdict in llm.verdicts]
    if llm and llm.unanswered:
        flags["unanswered"] = llm.unanswered
    return {name: {"n": sum(values), "of": len(values)} for name, values in flags.items()}


def log_health(folder: JobFolder) -> None:
    """Warn as soon as the examples are saved, so that a user can stop before the costly stages."""
    for row in measure_health(read_table(folder.examples), folder.read_facts()).to_dict("records"):
        if row["warning"] and row["measure"] != PROMPT:  # those were logged before generating
            logger.warning("Check this job's inputs: %s", warning(row))


def _matches_late(example: Example, answer: Answer) -> bool | None:
    """Whether the words that the rules accept end after the token that is read; None if either is lacking."""
    span = matching_span(example.response, example.question.gold, example.question.text)
    tokens = overlapping(answer.offsets, [span]) if span else []
    if example.read_token is None or not tokens:
        return None
    return example.prompt_length + tokens[-1] > example.read_token
