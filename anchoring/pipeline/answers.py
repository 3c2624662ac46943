"""The model's greedy answers to questions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from anchoring.config import PromptConfig
from anchoring.errors import UserError
from anchoring.lm.edits import Edit
from anchoring.lm.generation import Completion, Prompts, generate
from anchoring.lm.prompts import Prompt, Prompter
from anchoring.lm.weights.checkpoint import Checkpoint
from anchoring.pipeline.workspace import Workspace
from anchoring.store.cache import Arrays


@dataclass(frozen=True)
class Answer:
    prompt: Prompt
    text: str
    ids: tuple[int, ...]
    offsets: list[tuple[int, int]]
    """Each token's characters in `text`."""
    logprobs: tuple[float, ...]
    truncated: bool = False
    """It ran out of tokens before it ended."""


def answer(
    workspace: Workspace, questions: Sequence[str], prompter: Prompter, label: str = "generate"
) -> list[Answer]:
    """Cached by the prompts' tokens alone, so a change of grader, spans or probes generates nothing."""
    prompts = encode(workspace.checkpoint, prompter, questions)
    found = completions(workspace, [prompt.ids for prompt in prompts], prompter, label)
    return [to_answer(prompter, *pair) for pair in zip(prompts, found, strict=True)]


def completions(
    workspace: Workspace, prompts: Prompts, prompter: Prompter, label: str, edit: Edit | None = None
) -> list[Completion]:
    """`complete`, in cached shards."""
    config, checkpoint = prompter.config, workspace.checkpoint
    shards = workspace.shards(
        "generate",
        [config.max_new_tokens, prompter.chat, config.skip_blank_lines, *([edit] if edit else [])],
        prompts,
        lambda part: _to_arrays(complete(checkpoint, prompter, part, edit)),
    )
    return [completion for arrays in workspace.fill(label, shards) for completion in _from_arrays(arrays)]


def prompter_for(checkpoint: Checkpoint, config: PromptConfig) -> Prompter:
    return Prompter(checkpoint.tokenizer, config, checkpoint.model.chat)


def encode(checkpoint: Checkpoint, prompter: Prompter, questions: Sequence[str]) -> list[Prompt]:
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
    checkpoint: Checkpoint, prompter: Prompter, prompts: Prompts, edit: Edit | None = None
) -> list[Completion]:
    def stops(ids: list[int]) -> bool:
        return ids[-1] in checkpoint.end_tokens or prompter.ends_line(ids)

    return generate(checkpoint.decoder, prompts, prompter.config.max_new_tokens, stops, edit)


def response_of(prompter: Prompter, completion: Completion) -> tuple[str, list[tuple[int, int]]]:
    """The response's text, and each token's characters in it."""
    ends_line = completion.stop is not None and prompter.ends_line([*completion.ids, completion.stop])
    return prompter.decode(completion.ids, completion.stop if ends_line else None)


def to_answer(prompter: Prompter, prompt: Prompt, completion: Completion) -> Answer:
    text, offsets = response_of(prompter, completion)
    return Answer(
        prompt, text, tuple(completion.ids), offsets, tuple(completion.logprobs), completion.stop is None
    )


def _to_arrays(completions: list[Completion]) -> Arrays:
    return {
        "bounds": np.cumsum([0, *(len(one.ids) for one in completions)]),
        "ids": np.array([id for one in completions for id in one.ids], dtype=np.int64),
        "logprobs": np.array([value for one in completions for value in one.logprobs], dtype=np.float32),
        "stop": np.array([-1 if one.stop is None else one.stop for one in completions]),
    }


def _from_arrays(arrays: Arrays) -> list[Completion]:
    return [
        Completion(arrays["ids"][a:b].tolist(), arrays["logprobs"][a:b].tolist(), None if stop < 0 else stop)
        for (a, b), stop in zip(pairwise(arrays["bounds"]), arrays["stop"].tolist(), strict=True)
    ]
