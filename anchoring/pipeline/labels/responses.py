"""The exact answer in each response, and its grade. The user's own phrases and grades come first."""

from collections.abc import Sequence

from anchoring.data.phrases import find_phrases
from anchoring.data.questions import Question
from anchoring.pipeline.examples import Example
from anchoring.pipeline.labels import assistant, instructions
from anchoring.pipeline.labels.llm_workspace import LlmWorkspace
from anchoring.pipeline.labels.reading import read_answers
from anchoring.pipeline.workspace import Workspace
from anchoring.text.answer_spans import answer_spans
from anchoring.text.grading import GRADERS, is_refusal
from anchoring.text.spans import Span


def find_answer_spans(
    workspace: Workspace, questions: Sequence[Question], responses: Sequence[str], llm: LlmWorkspace | None
) -> tuple[list[tuple[Span, ...]], dict[str, int]]:
    """Each response's spans, and how often the rule had to stand in for a model. No gold answer is read.

    A row whose own phrases are all missing from its response gets no span, and so is dropped.
    """
    config = workspace.config
    rule = "entity" if config.prompt.answer_span == "reader" else config.prompt.answer_span
    spans = [
        find_phrases(question.exact_answer, response)
        if question.exact_answer
        else answer_spans(question.text, response, rule)
        for question, response in zip(questions, responses, strict=True)
    ]
    unmarked = [
        index
        for index, (question, response) in enumerate(zip(questions, responses, strict=True))
        if not question.exact_answer and response.strip() and not is_refusal(response)
    ]
    pairs = [(questions[index].text, responses[index]) for index in unmarked]
    if llm and config.spans == "llm":
        exchanges = [instructions.exchange(*pair) for pair in pairs]
        picked = assistant.pick(llm, "answer", exchanges, [response for _, response in pairs])
    elif "reader" in config.helpers:
        picked = read_answers(workspace, pairs)
    else:
        return spans, {}
    for index, own in zip(unmarked, picked, strict=True):
        spans[index] = own or spans[index]
    return spans, {"answer": picked.count(())}


def grade_examples(workspace: Workspace, examples: Sequence[Example], llm: LlmWorkspace | None) -> list[bool]:
    grader = workspace.config.grader
    grade = GRADERS["rules" if grader == "llm" else grader]
    questions, responses = [one.question for one in examples], [one.response for one in examples]
    correct = [
        grade(response, question.gold, question.text) if question.correct is None else question.correct
        for question, response in zip(questions, responses, strict=True)
    ]
    return assistant.judge(llm, questions, responses, correct) if llm and grader == "llm" else correct
