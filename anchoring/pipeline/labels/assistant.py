"""An instruct model that picks the exact spans (`spans=llm`) or judges answers (`grader=llm`)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from anchoring.config import PromptConfig
from anchoring.data.questions import Question
from anchoring.errors import UserError
from anchoring.lm.prompts import Prompter
from anchoring.lm.weights.checkpoint import resolve_dtype
from anchoring.pipeline.answers import answer
from anchoring.pipeline.labels import instructions
from anchoring.pipeline.word_choice import first_choice_probability
from anchoring.pipeline.workspace import Workspace
from anchoring.text.grading import is_refusal
from anchoring.text.question_spans import QuestionSpans
from anchoring.text.spans import Span, locate

_ALIASES_SHOWN = 5


@contextmanager
def assistant_workspace(workspace: Workspace) -> Iterator[Workspace | None]:
    """A workspace for `config.llm`, if the job uses it. Only one of the two models is in memory at a time."""
    commit = workspace.helper_commits.get("llm")
    if commit is None or not workspace.config.uses_llm:
        yield None
        return
    model = replace(workspace.config.llm.model, offload=workspace.config.model.offload)
    dtype = resolve_dtype(model.dtype, workspace.checkpoint.device)
    checkpoint = replace(workspace.checkpoint, model=model, commit=commit, dtype=dtype, gradients=False)
    if checkpoint.identity == workspace.checkpoint.identity:
        yield workspace
        return
    workspace.checkpoint.unload()
    try:
        yield replace(workspace, checkpoint=checkpoint)
    finally:
        checkpoint.unload()


def judge(
    workspace: Workspace, questions: Sequence[Question], responses: Sequence[str], by_rules: Sequence[bool]
) -> list[bool]:
    """The rules' grades, with a second opinion on each attempt that they mark wrong."""
    doubted = [
        i for i, response in enumerate(responses) if response and not by_rules[i] and not is_refusal(response)
    ]
    cases = [
        instructions.case(questions[i].text, questions[i].gold[:_ALIASES_SHOWN], responses[i])
        for i in doubted
    ]
    p_yes = first_choice_probability(
        workspace, "judge", _prompter(workspace, instructions.JUDGE), cases, ("Yes", "No")
    )
    passed = {index for index, p in zip(doubted, p_yes, strict=True) if p > 0.5}
    return [right or index in passed for index, right in enumerate(by_rules)]


def pick(
    workspace: Workspace, kind: str, requests: Sequence[str], texts: Sequence[str]
) -> list[tuple[Span, ...]]:
    """Where in each text the phrase that the model names is; () if it is not there."""
    replies = answer(workspace, requests, _prompter(workspace, instructions.EXTRACT[kind]), f"extract {kind}")
    phrases = [reply.text.strip("\"'") for reply in replies]
    spans = [
        locate(phrase, text) or locate(phrase.rstrip(".?"), text)
        for phrase, text in zip(phrases, texts, strict=True)
    ]
    return [(span,) if span else () for span in spans]


def merge_spans(subject: tuple[Span, ...], property: tuple[Span, ...], rules: QuestionSpans) -> QuestionSpans:
    subject, property = subject or rules.subject, property or rules.property
    # Where the rules cannot tell subject from property, all their words stand in for the missing one.
    exact = {*subject, *property, *(() if subject and property else rules.exact)}
    return QuestionSpans(subject, property, tuple(sorted(exact)))


def _prompter(workspace: Workspace, task: instructions.Task) -> Prompter:
    """A worked conversation that ends with the user's turn. Every request shares it as a prefix."""
    tokenizer = workspace.checkpoint.tokenizer
    if not tokenizer.chat_template:
        raise UserError(f"llm.id={workspace.config.llm.id} has no chat template: choose an instruct model.")
    return Prompter(tokenizer, PromptConfig(chat=True, max_new_tokens=24), conversation=task.conversation())
