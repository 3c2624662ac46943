"""The exact answer in each response, and its grade."""

from collections.abc import Sequence

from anchoring.data.questions import Question
from anchoring.pipeline.examples import Example
from anchoring.pipeline.labels import assistant, instructions
from anchoring.pipeline.workspace import Workspace
from anchoring.text.answer_spans import answer_spans
from anchoring.text.grading import GRADERS
from anchoring.text.spans import Span


def find_answer_spans(
    workspace: Workspace, questions: Sequence[Question], responses: Sequence[str], llm: Workspace | None
) -> tuple[list[tuple[Span, ...]], dict[str, int]]:
    """Each response's spans, and how often the rule had to stand in for a model. No gold answer is read."""
    config, pairs = workspace.config, list(zip(questions, responses, strict=True))
    by_rule = [
        answer_spans(question.text, response, config.prompt.answer_span) for question, response in pairs
    ]
    if not (llm and config.spans == "llm"):
        return by_rule, {}
    exchanges = [instructions.exchange(question.text, response) for question, response in pairs]
    picked = assistant.pick(llm, "answer", exchanges, responses)
    return [own or rule for own, rule in zip(picked, by_rule, strict=True)], {"answer": picked.count(())}


def grade_examples(workspace: Workspace, examples: Sequence[Example], llm: Workspace | None) -> list[bool]:
    grader = workspace.config.grader
    grade = GRADERS["rules" if grader == "llm" else grader]
    correct = [grade(one.response, one.question.gold, one.question.text) for one in examples]
    if llm and grader == "llm":
        return assistant.judge(
            llm, [one.question for one in examples], [one.response for one in examples], correct
        )
    return correct
