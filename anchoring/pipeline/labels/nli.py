"""`grader=nli`: an entailment model's second opinion on the responses that the rules fail."""

import logging
import math
from collections.abc import Sequence
from functools import partial

from anchoring.data.questions import Question
from anchoring.lm.entailment import Entailment
from anchoring.pipeline.workspace import Workspace
from anchoring.store.cache import Arrays, Shard
from anchoring.text.grading import rules_decide

logger = logging.getLogger(__name__)

ALIASES = 2
"""How many accepted answers are tried. Later ones are often loose, and each costs a pass."""
THRESHOLD = 0.5

Pair = tuple[str, str]
"""A premise and a hypothesis."""


def second_opinion(
    workspace: Workspace, questions: Sequence[Question], responses: Sequence[str], by_rules: Sequence[bool]
) -> list[bool]:
    """Each grade: right if the rules pass the response, or if it entails an accepted answer."""
    pairs = [
        [] if right else _pairs(question, response)
        for question, response, right in zip(questions, responses, by_rules, strict=True)
    ]
    entailment = _probabilities(workspace, list(dict.fromkeys(pair for own in pairs for pair in own)))
    if too_long := sum(any(math.isnan(entailment[pair]) for pair in own) for own in pairs):
        logger.warning(
            "%d questions are too long for the entailment model, and keep the rules' grade. Give a passage "
            "as dataset.columns.context, not as a part of the question.",
            too_long,
        )
    return [
        right or any(entailment[pair] > THRESHOLD for pair in own)
        for right, own in zip(by_rules, pairs, strict=True)
    ]


def _pairs(question: Question, response: str) -> list[Pair]:
    if question.correct is not None or rules_decide(response, question.gold, question.text):
        return []
    opening = f"Question: {question.text} Answer: "
    return [(opening + response, opening + alias) for alias in question.gold[:ALIASES] if alias.strip()]


def _probabilities(workspace: Workspace, pairs: Sequence[Pair]) -> dict[Pair, float]:
    """P(entailment) for each pair. They are cached by the texts, whichever model wrote them."""
    config, size = workspace.config, workspace.config.shard_size
    model = Entailment(config.nli.model, workspace.helper_commits["nli"], workspace.checkpoint.device)

    def compute(part: Sequence[Pair]) -> Arrays:
        return {"entailment": model.probabilities(part).numpy()}

    shards = [
        (Shard.of(config.cache, "nli", [model.commit, part], partial(compute, part)), len(part))
        for part in (pairs[start : start + size] for start in range(0, len(pairs), size))
    ]
    try:
        found = [
            p for arrays in workspace.fill("grade", shards, "pair") for p in arrays["entailment"].tolist()
        ]
    finally:
        model.unload()
    return dict(zip(pairs, found, strict=True))
