"""From the questions and responses that a user passes to examples that the model can run."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from anchoring.data.questions import Question
from anchoring.pipeline.answers import Answer, assemble, complete, prompter_for, prompts_for
from anchoring.pipeline.arguments import read_questions, warn_without_passages
from anchoring.pipeline.drops import TOO_LONG
from anchoring.pipeline.examples import Example
from anchoring.pipeline.labels import assistant
from anchoring.pipeline.prepare import find_spans
from anchoring.pipeline.workspace import Workspace
from anchoring.tracing.saved import FittedJob


@dataclass
class Item:
    """One question on its way through a trace. It ends with an example, or a reason in `dropped`."""

    question: Question
    response: str | None = None
    example: Example | None = None
    dropped: str | None = None


def read_items(job: FittedJob, questions: Any, responses: Any) -> list[Item]:
    """A string that is one of the job's questions takes its subject, property, phrases and passage."""
    asked = read_questions(questions, responses, job.question)
    warn_without_passages(asked, job.has_passages)
    return [Item(question, question.response) for question in asked]


def add_examples(job: FittedJob, workspace: Workspace, items: list[Item]) -> None:
    """Answer the items that have no response, and find the spans of all, by the job's own settings."""
    checkpoint = workspace.checkpoint
    prompter = prompter_for(checkpoint, job.config.prompt)
    saved = {(_span_inputs(one.question), one.response): one for one, _ in job.scored}
    new = []
    for item, prompt in zip(items, prompts_for(prompter, [item.question for item in items]), strict=True):
        own = saved.get((_span_inputs(item.question), (item.response or "").strip()))
        if (
            own
            and own.input_ids[: own.prompt_length] == prompt.ids
            and item.question.exact_answer in ((), own.question.exact_answer)
        ):
            item.example = own  # with the very tokens that the model wrote, which encoding may not give back
        else:
            new.append(item)
    if new:
        questions = [item.question for item in new]
        _add_spans(
            workspace, new, assemble(checkpoint, prompter, questions, partial(complete, checkpoint, prompter))
        )


def _add_spans(workspace: Workspace, items: list[Item], answers: list[Answer]) -> None:
    with assistant.assistant_workspace(workspace) as llm:
        examples, _ = find_spans(workspace, [item.question for item in items], answers, llm)
    for item, example in zip(items, examples, strict=True):
        item.example, item.dropped = (None if example.dropped else example), example.dropped
        if item.response is None and item.dropped != TOO_LONG:
            item.response = example.response


def _span_inputs(question: Question) -> tuple[Any, ...]:
    """The fields that decide a question's prompt and spans."""
    return question.text, question.context, question.subject, question.property, question.exact_question
