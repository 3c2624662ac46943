"""An instruct model that picks the exact spans (`spans=llm`) or judges answers (`grader=llm`)."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from anchoring.config import PromptConfig
from anchoring.data.questions import Question
from anchoring.errors import UserError
from anchoring.lm.loading.checkpoint import resolve_dtype
from anchoring.lm.prompting.chat import chat_template
from anchoring.lm.prompting.prompts import Prompter
from anchoring.pipeline.answers import answer, first_choice_probability
from anchoring.pipeline.labels import instructions
from anchoring.pipeline.workspace import LlmWorkspace, Workspace
from anchoring.text.grading import exact, grade, is_refusal, matching_span
from anchoring.text.spans import Span, locate

_ALIASES_SHOWN = 5
_VERDICT = re.compile(
    r"\W*(?:(?:the |my )?(?:final )?(?:answer|verdict|judge?ment|decision)(?: is(?=\W+\w+\W*$))?\W+)?"
    r"(yes|no)[*_\"'` ]*(?:$|[\r\n.,:;!(<}–—]|(?<= )-)",
    re.IGNORECASE,
)


@contextmanager
def assistant_workspace(workspace: Workspace) -> Iterator[LlmWorkspace | None]:
    """A workspace for `config.llm`, if the job uses it.

    The job's own model is unloaded only if the `llm` has to load, which it need not for cached replies.
    """
    config, studied = workspace.config, workspace.checkpoint
    commit, llm = workspace.helper_commits.get("llm"), LlmWorkspace(**vars(workspace))
    if not (config.uses_llm and (commit or config.llm.url)):
        yield None
        return
    dtype = resolve_dtype(config.llm.dtype, studied.device)
    if commit is None or (commit, dtype) == studied.identity:
        yield llm
        return

    @contextmanager
    def in_its_place() -> Iterator[None]:
        studied.unload()
        with studied.loading():
            yield

    model = replace(config.llm.model, offload=config.model.offload)
    llm.checkpoint = replace(
        studied, model=model, commit=commit, dtype=dtype, gradients=False, loading=in_its_place
    )
    try:
        yield llm
    finally:
        llm.checkpoint.unload()


def judge(
    llm: LlmWorkspace, questions: Sequence[Question], responses: Sequence[str], by_rules: Sequence[bool]
) -> list[bool]:
    """The judge's grade of each attempt, whether the rules pass it or fail it.

    `by_rules` stands for the user's own grades, refusals, responses that are nothing but an accepted answer,
    and replies that are neither yes nor no.
    """
    doubted = [
        i
        for i, response in enumerate(responses)
        if response and questions[i].correct is None and not is_refusal(response)
        if not (by_rules[i] and exact(response, questions[i].gold))
    ]
    said = verdicts(llm, [questions[i] for i in doubted], [responses[i] for i in doubted])
    judged = {index: verdict for index, verdict in zip(doubted, said, strict=True) if verdict is not None}
    return [judged.get(index, right) for index, right in enumerate(by_rules)]


def verdicts(llm: LlmWorkspace, questions: Sequence[Question], responses: Sequence[str]) -> list[bool | None]:
    """Whether the judge calls each response right; None where a server's reply is neither yes nor no."""
    cases = [
        instructions.case(question.text, _aliases_shown(question, response), response)
        for question, response in zip(questions, responses, strict=True)
    ]
    said: list[bool | None]
    if llm.config.llm.url:
        replies = _replies(llm, "judge", instructions.JUDGE, cases)
        said = [read_verdict(reply) for reply in replies]
        llm.verdicts += [verdict for verdict, reply in zip(said, replies, strict=True) if reply]
    else:
        prompter = _prompter(llm, instructions.JUDGE)
        said = [p > 0.5 for p in first_choice_probability(llm, "judge", prompter, cases, ("Yes", "No"))]
    return said


def _aliases_shown(question: Question, response: str) -> Sequence[str]:
    """The first few accepted answers, and the one for which the rules pass the response."""
    shown = question.gold[:_ALIASES_SHOWN]
    if span := matching_span(response, question.gold, question.text):
        words = response[slice(*span)]
        matched = next((alias for alias in question.gold if grade(words, alias)), shown[0])
        return list(dict.fromkeys([*shown, matched]))
    return shown


def read_verdict(reply: str) -> bool | None:
    """The yes or no that opens the reply, or else its last line. "No idea" and "Yes and no" are neither."""
    found = _VERDICT.match(reply) or _VERDICT.match(reply.rpartition("\n")[2])
    return found[1].lower() == "yes" if found else None


def pick(
    llm: LlmWorkspace, kind: str, requests: Sequence[str], texts: Sequence[str]
) -> list[tuple[Span, ...]]:
    """Where in each text the phrases that the model names are; () if none is there."""
    replies = _replies(llm, f"extract {kind}", instructions.EXTRACT[kind], requests)
    picked = []
    for reply, text in zip(replies, texts, strict=True):
        spans = [_find(reply, text)]
        if kind == "subject" and spans == [None]:
            spans = [_find(phrase, text) for phrase in reply.split(instructions.SEPARATOR)]
        picked.append(tuple(sorted({span for span in spans if span})))
    return picked


def _find(phrase: str, text: str) -> Span | None:
    phrase = phrase.strip("\"'")
    return locate(phrase, text) or locate(phrase.rstrip(".?"), text)


def _replies(llm: LlmWorkspace, label: str, task: instructions.Task, requests: Sequence[str]) -> list[str]:
    if not requests:
        return []
    if llm.config.llm.url:
        from anchoring.pipeline.labels import server

        return server.replies(llm, label, task, requests)
    return [reply.text for reply in answer(llm, requests, _prompter(llm, task), label)]


def _prompter(llm: LlmWorkspace, task: instructions.Task) -> Prompter:
    """A worked conversation that ends with the user's turn. Every request shares it as a prefix."""
    tokenizer = llm.checkpoint.tokenizer
    if not chat_template(tokenizer):
        raise UserError(f"llm.id={llm.config.llm.model.id} has no chat template: choose an instruct model.")
    config = PromptConfig(chat=True, max_new_tokens=24)
    return Prompter(tokenizer, config, conversation=task.conversation()).without_reasoning()
