"""What the model answers under an edit, and how likely it then finds a response.

An edit sees only the prompt's `Row`, which is read at the prompt's last token. So an edit at "read" acts
where the answer's first token is chosen, and one at "from_read" acts wherever any of its tokens is chosen.
"""

from collections.abc import Sequence

import numpy as np
import torch

from anchoring.errors import UserError
from anchoring.lm.engine.edits import Edit
from anchoring.lm.engine.generation import token_logprobs
from anchoring.lm.engine.layout import Row
from anchoring.lm.loading.checkpoint import Checkpoint
from anchoring.pipeline.answers import Ids, completions, prompter_for, prompts_for, response_of
from anchoring.pipeline.examples import Example
from anchoring.pipeline.workspace import Workspace
from anchoring.store.cache import Arrays


def prompt_row(example: Example, keys: Sequence[int]) -> Row:
    return Row(example.input_ids[: example.prompt_length], (example.prompt_length - 1,), tuple(keys))


@torch.no_grad()
def total_logprobs(
    checkpoint: Checkpoint, rows: Sequence[Row], responses: Sequence[Ids], edit: Edit | None
) -> list[float]:
    """For each prompt, the sum of its response's token log-probabilities, in the edited lane."""
    found = token_logprobs(checkpoint.decoder, rows, responses, edit)
    return [lanes[-1].double().sum().item() for lanes in found]


def answer_examples(
    workspace: Workspace, label: str, examples: Sequence[Example], edit: Edit | None, anchor: str
) -> list[str]:
    """The greedy response to each example's prompt, ended and read as the job's own answers are. Cached."""
    prompter = prompter_for(workspace.checkpoint, workspace.config.prompt)
    rows = _prompt_rows(workspace, examples, anchor)
    return [response_of(prompter, one)[0] for one in completions(workspace, rows, prompter, label, edit)]


def score_responses(
    workspace: Workspace,
    label: str,
    examples: Sequence[Example],
    responses: Sequence[str],
    edit: Edit | None,
    anchor: str,
) -> torch.Tensor:
    """The log-probability of a response after each example's prompt. Cached."""
    texts = [] if isinstance(responses, str) else [one for one in responses if isinstance(one, str)]
    if not len(examples) == len(responses) == sum(bool(text.strip()) for text in texts):
        raise UserError(f"Give a list of {len(examples)} responses, one for each example, and none empty.")
    prompter = prompter_for(workspace.checkpoint, workspace.config.prompt)
    prompts = prompts_for(prompter, [one.question for one in examples]) if examples else []
    tokens = [tuple(prompter.encode_response(*pair)[0]) for pair in zip(prompts, texts, strict=True)]

    def compute(part: Sequence[tuple[Row, Ids]]) -> Arrays:
        rows, continuations = zip(*part, strict=True)
        return {"logprob": np.array(total_logprobs(workspace.checkpoint, rows, continuations, edit))}

    items = list(zip(_prompt_rows(workspace, examples, anchor), tokens, strict=True))
    shards = workspace.fill(label, workspace.shards("logprobs", [edit], items, compute))
    return torch.tensor([value for arrays in shards for value in arrays["logprob"]], dtype=torch.float64)


def _prompt_rows(workspace: Workspace, examples: Sequence[Example], anchor: str) -> list[Row]:
    rows = [prompt_row(one, one.anchor_tokens(anchor, workspace.config.seed)) for one in examples]
    if any(key >= len(row.ids) for row in rows for key in row.keys):
        raise UserError(f"anchor={anchor} marks tokens of the job's own responses: choose one in the prompt.")
    return rows
