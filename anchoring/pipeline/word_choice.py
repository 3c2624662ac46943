"""Asking a model to choose between two words."""

from collections.abc import Sequence

from anchoring.errors import UserError
from anchoring.lm.generation import next_logprobs
from anchoring.lm.prompts import Prompter
from anchoring.pipeline.answers import encode
from anchoring.pipeline.workspace import Workspace
from anchoring.store.cache import Arrays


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
