"""From the questions and responses that a user passes to examples that the model can run."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from anchoring.data.questions import Question
from anchoring.errors import UserError
from anchoring.lm.prompts import Prompter
from anchoring.pipeline.answers import Answer, complete, prompter_for, to_answer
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
    """Check the arguments. A string that is one of the job's questions takes its subject and property."""
    asked = _as_list(questions, "questions", (str, Question), "a string or a Question")
    texts = [one.text if isinstance(one, Question) else one for one in asked]
    if not asked or not all(isinstance(text, str) and text.strip() for text in texts):
        raise UserError("Give at least one question, each of them text that is not empty.")
    given = [None] * len(asked) if responses is None else _as_list(responses, "responses", (str,), "a string")
    if len(given) != len(asked):
        raise UserError(f"There are {len(asked)} questions and {len(given)} responses: give one for each.")

    def as_question(one: str | Question) -> Question:
        if isinstance(one, Question):
            return one
        return job.questions.get(one.strip()) or Question("", one.strip())

    return [Item(as_question(one), response) for one, response in zip(asked, given, strict=True)]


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


def add_examples(job: FittedJob, workspace: Workspace, items: list[Item]) -> None:
    """Answer the items that have no response, and find the spans of all, by the job's own settings."""
    checkpoint = workspace.checkpoint
    prompter = prompter_for(checkpoint, job.config.prompt)
    prompts = prompter.encode([item.question.text for item in items])
    saved = {(_span_inputs(one.question), one.response): one for one, _ in job.scored}
    answers: dict[int, Answer] = {}
    to_generate = []
    for index, (item, prompt) in enumerate(zip(items, prompts, strict=True)):
        own = saved.get((_span_inputs(item.question), (item.response or "").strip()))
        if own and own.input_ids[: own.prompt_length] == prompt.ids:
            item.example = own  # with the very tokens that the model wrote, which encoding may not give back
            continue
        given = None if item.response is None else _encode_response(prompter, item)
        length = len(prompt.ids) + (prompter.config.max_new_tokens if given is None else len(given))
        if checkpoint.context and length > checkpoint.context:
            item.dropped = "longer than the model's context"
        elif given is None:
            to_generate.append(index)
        elif not item.dropped:
            text, offsets = prompter.decode(given)
            answers[index] = Answer(prompt, text, tuple(given), offsets, logprobs=())
    if to_generate:
        completions = complete(checkpoint, prompter, [prompts[index].ids for index in to_generate])
        for index, completion in zip(to_generate, completions, strict=True):
            answers[index] = to_answer(prompter, prompts[index], completion)
            items[index].response = answers[index].text
    if answers:
        _add_spans(workspace, [items[index] for index in answers], list(answers.values()))


def _add_spans(workspace: Workspace, items: list[Item], answers: list[Answer]) -> None:
    with assistant.assistant_workspace(workspace) as llm:
        examples, _ = find_spans(workspace, [item.question for item in items], answers, llm)
    for item, example in zip(items, examples, strict=True):
        item.example, item.dropped = (None if example.dropped else example), example.dropped


def _span_inputs(question: Question) -> Question:
    """The question without the fields that have no bearing on its spans."""
    return replace(Question("", question.text), subject=question.subject, property=question.property)


def _encode_response(prompter: Prompter, item: Item) -> list[int]:
    """The response in the tokens that would follow the prompt. Marks the item if that loses any text."""
    tokenizer, response = prompter.tokenizer, (item.response or "").strip()
    lead = prompter.before + item.question.text + prompter.after
    reply = response if lead[-1:].isspace() or not response else f" {response}"
    start, whole, alone = tokenizer([lead, lead + reply, reply], add_special_tokens=False).input_ids
    # Some tokenizers encode a word differently at the start of a text, so it is encoded in its place.
    ids = whole[len(start) :] if whole[: len(start)] == start else alone
    special = {id for id, token in tokenizer.added_tokens_decoder.items() if token.special}
    if (special - {tokenizer.unk_token_id}).intersection(ids):
        item.dropped = "special token in the response"
    elif "\n" in response and not prompter.chat:
        item.dropped = "several lines, where this job's responses have one"
    return ids
