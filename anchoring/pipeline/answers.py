"""Answers to questions: the model's greedy ones, or those that the user supplies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch

from anchoring.config import PromptConfig
from anchoring.data.questions import Question
from anchoring.errors import UserError
from anchoring.lm.engine.edits import Edit
from anchoring.lm.engine.generation import (
    Choose,
    Completion,
    Prompts,
    generate,
    next_logprobs,
    token_logprobs,
)
from anchoring.lm.loading.checkpoint import Checkpoint
from anchoring.lm.prompting.prompts import Prompt, Prompter
from anchoring.lm.prompting.replies import Offsets
from anchoring.pipeline import drops
from anchoring.pipeline.workspace import Workspace
from anchoring.store.cache import Arrays

Ids = tuple[int, ...]


@dataclass(frozen=True)
class Answer:
    prompt: Prompt
    text: str
    """The response, after any reasoning."""
    ids: Ids
    """All its tokens, with those of the reasoning."""
    offsets: Offsets
    """Each token's characters in `text`."""
    logprobs: tuple[float, ...]
    truncated: bool = False
    """It ran out of tokens before it ended."""
    dropped: str | None = None
    """Why it cannot be used, whatever its text."""
    lead: str = ""
    """What was written before `text`, such as reasoning. Its tokens have negative `offsets`."""


def answer(
    workspace: Workspace, questions: Sequence[str | Question], prompter: Prompter, label: str = "generate"
) -> list[Answer]:
    """Cached by tokens alone, so a change of grader, spans or probes runs the model on nothing.

    A `Question` is asked after its passage, and its own response is scored instead of generating one. If it
    does not fit the model, its answer is marked as dropped. A string that does not fit raises.
    """
    checkpoint = workspace.checkpoint
    encode(checkpoint, prompter, [one for one in questions if isinstance(one, str)])
    asked = [Question("", one) if isinstance(one, str) else one for one in questions]
    answers = assemble(checkpoint, prompter, asked, lambda ids: completions(workspace, ids, prompter, label))
    given = [at for at, one in enumerate(answers) if asked[at].response and one.ids and not one.dropped]
    pairs = [(answers[at].prompt.ids, answers[at].ids) for at in given]
    for at, logprobs in zip(given, _teacher_forced(workspace, pairs), strict=True):
        answers[at] = replace(answers[at], logprobs=logprobs)
    return answers


def assemble(
    checkpoint: Checkpoint,
    prompter: Prompter,
    questions: Sequence[Question],
    complete: Callable[[list[Ids]], list[Completion]],
) -> list[Answer]:
    """Each question's own response, without log-probabilities, or else the one that `complete` gives."""
    answers, to_generate = [], []
    for at, (question, prompt) in enumerate(zip(questions, prompts_for(prompter, questions), strict=True)):
        found = _supplied(prompter, prompt, question.response or "")
        length = prompter.config.max_new_tokens if question.response is None else len(found.ids)
        if checkpoint.context and len(prompt.ids) + length > checkpoint.context:
            found = replace(found, dropped=drops.TOO_LONG)
        elif question.response is None:
            to_generate.append(at)
        answers.append(found)
    if to_generate:
        generated = complete([answers[at].prompt.ids for at in to_generate])
        for at, completion in zip(to_generate, generated, strict=True):
            answers[at] = to_answer(prompter, answers[at].prompt, completion)
    return answers


def completions(
    workspace: Workspace, prompts: Prompts, prompter: Prompter, label: str, edit: Edit | None = None
) -> list[Completion]:
    """`complete`, in cached shards."""
    checkpoint = workspace.checkpoint
    shards = workspace.shards(
        "generate",
        [prompter.config.max_new_tokens, checkpoint.end_tokens, prompter.stop_rule, edit],
        prompts,
        lambda part: to_arrays(complete(checkpoint, prompter, part, edit)),
    )
    return [completion for arrays in workspace.fill(label, shards) for completion in from_arrays(arrays)]


def prompter_for(checkpoint: Checkpoint, config: PromptConfig) -> Prompter:
    return Prompter(checkpoint.tokenizer, config, checkpoint.model.chat)


def prompts_for(prompter: Prompter, questions: Sequence[Question]) -> list[Prompt]:
    return prompter.encode([one.text for one in questions], [one.context for one in questions])


def encode(checkpoint: Checkpoint, prompter: Prompter, questions: Sequence[str]) -> list[Prompt]:
    """The prompts, which must all fit the model with their answers."""
    prompts = prompter.encode(questions)
    for question, prompt in zip(questions, prompts, strict=True):
        needed = len(prompt.ids) + prompter.config.max_new_tokens
        if checkpoint.context and needed > checkpoint.context:
            raise UserError(
                f"The question {question[:60]!r} needs {needed} tokens with its prompt and answer, and "
                f"{checkpoint.model.name} takes {checkpoint.context}: "
                "shorten it or lower prompt.max_new_tokens."
            )
    return prompts


def complete(
    checkpoint: Checkpoint, prompter: Prompter, prompts: Prompts, edit: Edit | None = None, **options: Choose
) -> list[Completion]:
    """Continue each prompt to the end of its answer. `options` may give `generate` a `choose`."""

    def stops(ids: list[int]) -> bool:
        return ids[-1] in checkpoint.end_tokens or prompter.ends(ids)

    return generate(checkpoint.decoder, prompts, prompter.config.max_new_tokens, stops, edit, **options)


def response_of(prompter: Prompter, completion: Completion) -> tuple[str, Offsets]:
    """The response's text, and each token's characters in it."""
    return prompter.read(completion.ids, completion.stop)


def to_answer(prompter: Prompter, prompt: Prompt, completion: Completion) -> Answer:
    text, offsets = response_of(prompter, completion)
    stop = () if completion.stop is None else (completion.stop,)
    ids = (*completion.ids, *stop)[: len(offsets)]
    logprobs = (*completion.logprobs, completion.stop_logprob)[: len(offsets)]
    dropped = drops.UNFINISHED_REASONING if not text and prompter.is_reasoning(ids) else None
    lead = prompter.text(ids)[: -offsets[0][0]] if offsets else ""
    return Answer(prompt, text, ids, offsets, logprobs, completion.stop is None, dropped, lead)


def _supplied(prompter: Prompter, prompt: Prompt, response: str) -> Answer:
    ids, text, offsets = prompter.encode_response(prompt, response)
    dropped = None
    if prompter.has_special(ids):
        dropped = drops.SPECIAL_IN_RESPONSE
    elif text is None:
        dropped = drops.UNFINISHED_REASONING
    lead = response.strip().removesuffix(text or "")
    return Answer(prompt, text or "", tuple(ids), offsets, logprobs=(), dropped=dropped, lead=lead)


def _teacher_forced(workspace: Workspace, pairs: Sequence[tuple[Ids, Ids]]) -> list[tuple[float, ...]]:
    """For each prompt and response, the log-probability of each of the response's tokens."""

    @torch.no_grad()
    def compute(part: Sequence[tuple[Ids, Ids]]) -> Arrays:
        prompts, responses = zip(*part, strict=True)
        found = token_logprobs(workspace.checkpoint.decoder, prompts, responses)
        return {
            "bounds": np.cumsum([0, *map(len, responses)]),
            "logprobs": torch.cat([lanes[0] for lanes in found]).numpy(),
        }

    if not pairs:
        return []
    shards = workspace.shards("responses", [], pairs, compute)
    return [
        tuple(arrays["logprobs"][start:stop].tolist())
        for arrays in workspace.fill("score responses", shards)
        for start, stop in pairwise(arrays["bounds"])
    ]


def to_arrays(completions: list[Completion]) -> Arrays:
    return {
        "bounds": np.cumsum([0, *(len(one.ids) for one in completions)]),
        "ids": np.array([id for one in completions for id in one.ids], dtype=np.int64),
        "logprobs": np.array([value for one in completions for value in one.logprobs], dtype=np.float32),
        "stop": np.array([-1 if one.stop is None else one.stop for one in completions]),
        "stop_logprob": np.array([one.stop_logprob for one in completions], dtype=np.float32),
    }


def from_arrays(arrays: Arrays) -> list[Completion]:
    ids, logprobs = arrays["ids"].tolist(), arrays["logprobs"].tolist()
    ends = zip(arrays["stop"].tolist(), arrays["stop_logprob"].tolist(), strict=True)
    return [
        Completion(ids[a:b], logprobs[a:b], None if stop < 0 else stop, stop_logprob)
        for (a, b), (stop, stop_logprob) in zip(pairwise(arrays["bounds"]), ends, strict=True)
    ]


def first_choice_probability(
    workspace: Workspace, label: str, prompter: Prompter, texts: Sequence[str], words: tuple[str, str]
) -> list[float]:
    """For each text, the probability that the reply is the first word, given that it is one of the two."""
    if not texts:
        return []
    tokens = [prompter.first_token(word) for word in words]
    if tokens[0] == tokens[1]:
        raise UserError(
            f"The model's tokenizer begins {words[0]!r} and {words[1]!r} alike: choose another model."
        )

    def compute(part: Sequence[tuple[int, ...]]) -> Arrays:
        return {
            "p": next_logprobs(workspace.checkpoint.decoder, part, tokens)
            .double()
            .softmax(dim=1)[:, 0]
            .numpy()
        }

    prompts = [prompt.ids for prompt in encode(workspace.checkpoint, prompter, texts)]
    shards = workspace.shards("choice", tokens, prompts, compute)
    return [p for arrays in workspace.fill(label, shards) for p in arrays["p"].tolist()]
