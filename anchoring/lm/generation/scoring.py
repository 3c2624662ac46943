"""The log-probabilities of given tokens, from the packed forward pass."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from anchoring.errors import UserError
from anchoring.lm.decoder import Decoder
from anchoring.lm.edits import Edit
from anchoring.lm.generation.inputs import Prompts, as_rows, for_logits


def token_logprobs(
    decoder: Decoder, prompts: Prompts, continuations: Sequence[Sequence[int]], edit: Edit | None = None
) -> list[Tensor]:
    """The log-probability of each token of each continuation, given all before it (teacher forcing).

    `prompts` and `edit` mean what they do in `generate`, but the edit may have several lanes. Returns a
    tensor of lanes × continuation tokens for each prompt, in float32 on the CPU, and open to gradients.
    """
    rows, edit = as_rows(prompts), for_logits(edit)
    if len(continuations) != len(rows) or not all(map(len, continuations)):
        raise UserError(f"Give each of the {len(rows)} prompts one continuation, of at least one token.")
    if not rows:
        return []
    whole = [
        replace(row, ids=(*row.ids, *ids), read=tuple(len(row.ids) - 1 + at for at in range(len(ids))))
        for row, ids in zip(rows, continuations, strict=True)
    ]
    prefix = decoder.prefix(whole)

    def run(batch: list[int]) -> tuple[Tensor, ...]:
        logits = decoder.logits(decoder.prepare(rows, edit, prefix, batch=batch, run_as=whole))
        targets = [whole[index].ids[at + 1] for index in batch for at in whole[index].read]
        chosen = torch.tensor(targets, device=logits.device).expand(len(logits), -1)[..., None]
        logprobs = logits.log_softmax(dim=-1).gather(-1, chosen)[..., 0].cpu()
        return logprobs.split([len(whole[index].read) for index in batch], dim=1)

    return decoder.map_edited(rows, run, edit, whole)


def next_logprobs(decoder: Decoder, prompts: Sequence[Sequence[int]], tokens: Sequence[int]) -> Tensor:
    """Prompts × tokens: the log-probability that each of `tokens` comes next."""
    rows = as_rows(prompts)
    prefix = decoder.prefix(rows)

    def run(batch: list[int]) -> Tensor:
        logits = decoder.logits(decoder.prepare(rows, Edit(), prefix, batch=batch))[0]
        return logits.log_softmax(dim=-1)[:, list(tokens)].cpu()

    return torch.stack(decoder.map(rows, run))
