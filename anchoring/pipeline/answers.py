"""The model's greedy answers to questions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from anchoring.config import PromptConfig
from anchoring.errors import UserError
from anchoring.lm.generation import Completion, generate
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
    config, checkpoint = prompter.config, workspace.checkpoint
    prompts = encode(checkpoint, prompter, questions)
    shards = workspace.shards(
        "generate",
        [config.max_new_tokens, prompter.chat, config.skip_blank_lines],
        [prompt.ids for prompt in prompts],
        lambda part: _to_arrays(complete(checkpoint, prompter, part)),
    )
    completions = [
        completion for arrays in workspace.fill(label, shards) for completion in _from_arrays(arrays)
    ]
    return [to_answer(prompter, *pair) for pair in zip(prompts, completions, strict=True)]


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
    checkpoint: Checkpoint, prompter: Prompter, prompts: Sequence[Sequence[int]]
) -> list[Completion]:
    def stops(ids: list[int]) -> bool:
        return ids[-1] in checkpoint.end_tokens or prompter.ends_line(ids)

    return generate(checkpoint.decoder, prompts, prompter.config.max_new_tokens, stops)


def to_answer(prompter: Prompter, prompt: Prompt, completion: Completion) -> Answer:
    ends_line = completion.stop is not None and prompter.ends_line([*completion.ids, completion.stop])
    text, offsets = prompter.decode(completion.ids, completion.stop if ends_line else None)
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
