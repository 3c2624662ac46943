"""Each example's exact spans and its grade. The user's own phrases and grades come first."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from anchoring.data.questions import Question, find_phrases
from anchoring.lm.reader import Reader
from anchoring.pipeline.examples import Example
from anchoring.pipeline.labels import assistant, instructions, nli
from anchoring.pipeline.workspace import LlmWorkspace, Workspace
from anchoring.store.cache import Arrays, Shard
from anchoring.text.answer_spans import PROPOSALS, answer_spans, choose_proposal
from anchoring.text.entities import closed_answer
from anchoring.text.grading import GRADERS, earliest_answer, is_refusal, matching_span
from anchoring.text.maths import final_answer
from anchoring.text.question_spans import QuestionSpans, marked_by_user, question_spans, with_picks
from anchoring.text.spans import Span


def find_question_spans(
    workspace: Workspace, questions: Sequence[Question], llm: LlmWorkspace | None
) -> tuple[list[QuestionSpans], dict[str, int]]:
    """Each question's spans, and how often the rule had to stand in for the `llm`, by kind of span.

    The user's phrases come first, then the subject and property that the row names, then the `llm`'s picks,
    and last the rule.
    """
    every_word = workspace.config.spans == "content_words"
    spans = [question_spans(one.text, one.subject, one.property, every_word=every_word) for one in questions]
    for at, one in enumerate(questions):
        if one.exact_question:
            spans[at] = marked_by_user(find_phrases(one.exact_question, one.text), spans[at])
    if not (llm and workspace.config.spans == "llm"):
        return spans, {}

    unmarked = {at: one.text for at, one in enumerate(questions) if not one.exact_question}
    subjects = _pick(llm, "subject", {at: text for at, text in unmarked.items() if not spans[at].subject})
    properties = _pick(llm, "property", {at: text for at, text in unmarked.items() if not spans[at].property})
    for at, text in unmarked.items():
        spans[at] = with_picks(text, spans[at], subjects.get(at, ()), properties.get(at, ()))
    return spans, {"subject": [*subjects.values()].count(()), "property": [*properties.values()].count(())}


def _pick(llm: LlmWorkspace, kind: str, texts: dict[int, str]) -> dict[int, tuple[Span, ...]]:
    """The `llm`'s pick in each text. A question that has several responses is asked once."""
    distinct = list(dict.fromkeys(texts.values()))
    picked = assistant.pick(llm, kind, [instructions.asking(text) for text in distinct], distinct)
    by_text = dict(zip(distinct, picked, strict=True))
    return {at: by_text[text] for at, text in texts.items()}


def read_answers(workspace: Workspace, pairs: Sequence[tuple[str, str]]) -> list[tuple[Span, ...]]:
    """The answer in each (question, response); () where nothing that the reader proposes is asserted.

    A yes or no, and an option picked from "X or Y", are found by rule.
    """
    closed = [closed_answer(*pair) for pair in pairs]
    proposals = iter(
        _proposals(workspace, [pair for pair, span in zip(pairs, closed, strict=True) if not span])
    )
    spans = [
        span or choose_proposal(*pair, next(proposals)) for pair, span in zip(pairs, closed, strict=True)
    ]
    return [(span,) if span else () for span in spans]


def _proposals(workspace: Workspace, pairs: Sequence[tuple[str, str]]) -> list[list[Span]]:
    """The reader's likeliest spans, best first. They are cached by the texts, whichever model wrote them."""
    config, size = workspace.config, workspace.config.shard_size
    reader = Reader(config.reader.model, workspace.helper_commits["reader"], workspace.checkpoint.device)

    def compute(part: Sequence[tuple[str, str]]) -> Arrays:
        found = reader.read([question for question, _ in part], [response for _, response in part], PROPOSALS)
        spans = np.zeros((len(part), PROPOSALS, 2), dtype=np.int64)  # empty spans fill a short list
        for row, proposed in zip(spans, found, strict=True):
            row[: len(proposed)] = np.reshape([(one.start, one.stop) for one in proposed], (-1, 2))
        return {"spans": spans}

    shards = [
        (
            Shard.of(config.cache, "reader", [reader.commit, PROPOSALS, part], partial(compute, part)),
            len(part),
        )
        for part in (pairs[start : start + size] for start in range(0, len(pairs), size))
    ]
    try:
        rows = [row for arrays in workspace.fill("find answers", shards) for row in arrays["spans"].tolist()]
    finally:
        reader.unload()
    return [[(start, stop) for start, stop in row if start < stop] for row in rows]


def find_answer_spans(
    workspace: Workspace, questions: Sequence[Question], responses: Sequence[str], llm: LlmWorkspace | None
) -> tuple[list[tuple[Span, ...]], dict[str, int]]:
    """Each response's spans, and how often the rule had to stand in for a model.

    Accepted answers are read only under `prompt.answer_span=gold`. A row whose own phrases are all missing
    from its response gets no span, and so is dropped.
    """
    spans, fallbacks = _label_free_spans(workspace, questions, responses, llm)
    if workspace.config.prompt.answer_span != "gold":
        return spans, fallbacks
    uncounted = llm and replace(llm, verdicts=[], unanswered=[])  # the job counts them when it grades
    correct = grade_responses(workspace, questions, responses, uncounted)
    fallbacks["gold"] = 0
    for index, (question, response) in enumerate(zip(questions, responses, strict=True)):
        if correct[index] and not question.exact_answer:
            span = _gold_span(question, response, workspace.config.grader)
            spans[index] = (span,) if span else spans[index]
            fallbacks["gold"] += span is None
    return spans, fallbacks


def _gold_span(question: Question, response: str, grader: str) -> Span | None:
    """The earliest accepted answer, as the grader finds it; None if the response words it otherwise."""
    written = earliest_answer(response, question.gold)
    matched = matching_span(response, question.gold, question.text)
    return written or matched if grader == "substring" else matched or written


def _label_free_spans(
    workspace: Workspace, questions: Sequence[Question], responses: Sequence[str], llm: LlmWorkspace | None
) -> tuple[list[tuple[Span, ...]], dict[str, int]]:
    config = workspace.config
    rule: Literal["response", "entity"] = "response" if config.prompt.answer_span == "response" else "entity"
    spans, unmarked = [], []
    for index, (question, response) in enumerate(zip(questions, responses, strict=True)):
        if question.exact_answer:
            spans.append(find_phrases(question.exact_answer, response))
        elif calculated := final_answer(question.text, response):
            spans.append((calculated,))
        else:
            spans.append(answer_spans(question.text, response, rule))
            if response.strip() and not is_refusal(response):
                unmarked.append(index)
    pairs = [(questions[index].text, responses[index]) for index in unmarked]
    if llm and config.spans == "llm":
        exchanges = [instructions.exchange(*pair) for pair in pairs]
        picked = assistant.pick(llm, "answer", exchanges, [response for _, response in pairs])
    elif "reader" in config.helpers:
        picked = read_answers(workspace, pairs)
    else:
        return spans, {}
    for index, found in zip(unmarked, picked, strict=True):
        spans[index] = found or spans[index]
    return spans, {"answer": picked.count(())}


def grade_examples(workspace: Workspace, examples: Sequence[Example], llm: LlmWorkspace | None) -> list[bool]:
    questions, responses = [one.question for one in examples], [one.response for one in examples]
    return grade_responses(workspace, questions, responses, llm)


def grade_responses(
    workspace: Workspace, questions: Sequence[Question], responses: Sequence[str], llm: LlmWorkspace | None
) -> list[bool]:
    grader = workspace.config.grader
    grade = GRADERS["rules" if grader in ("nli", "llm") else grader]
    correct = [
        grade(response, question.gold, question.text) if question.correct is None else question.correct
        for question, response in zip(questions, responses, strict=True)
    ]
    if grader == "nli":
        return nli.second_opinion(workspace, questions, responses, correct)
    return assistant.judge(llm, questions, responses, correct) if llm and grader == "llm" else correct
