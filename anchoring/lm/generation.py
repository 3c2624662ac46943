"""Greedy generation and next-token probabilities, on the packed forward pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from anchoring.lm.decoder import Decoder
from anchoring.lm.layout import Row, pack, pack_next
from anchoring.lm.past import Past


@dataclass
class Completion:
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    stop: int | None = None
    """The token that ended it, which is not in `ids`; None if it ran out of tokens."""


def generate(
    decoder: Decoder,
    prompts: Sequence[Sequence[int]],
    max_new_tokens: int,
    stops: Callable[[list[int]], bool],
) -> list[Completion]:
    """Continue each prompt until `stops` accepts its new tokens. Finished rows leave the batch."""
    rows = _at_last_token(prompts)
    prefix = decoder.prefix(rows)
    return decoder.map(
        rows, lambda batch: _generate(decoder, [rows[i] for i in batch], prefix.fork(), max_new_tokens, stops)
    )


def next_logprobs(decoder: Decoder, prompts: Sequence[Sequence[int]], tokens: Sequence[int]) -> Tensor:
    """Prompts × tokens: the log-probability that each of `tokens` comes next."""
    rows = _at_last_token(prompts)
    prefix = decoder.prefix(rows)

    def run(batch: list[int]) -> Tensor:
        layout = pack([rows[index] for index in batch], prefix.nodes, prefix.size)
        return decoder.logits(layout, prefix).log_softmax(dim=-1)[:, list(tokens)].cpu()

    return torch.stack(decoder.map(rows, run))


def _at_last_token(prompts: Sequence[Sequence[int]]) -> list[Row]:
    return [Row(tuple(ids), (len(ids) - 1,)) for ids in prompts]


def _generate(
    decoder: Decoder, rows: list[Row], past: Past, max_new_tokens: int, stops: Callable[[list[int]], bool]
) -> list[Completion]:
    completions = going = [Completion() for _ in rows]
    layout = pack(rows, past.nodes, past.size)
    lengths = torch.tensor([len(row.ids) for row in rows])
    for step in range(max_new_tokens):
        logits = decoder.logits(layout, past, keep=True)
        tokens = logits.argmax(dim=-1)
        logprobs = logits.log_softmax(dim=-1).amax(dim=-1)
        for completion, token, logprob in zip(going, tokens.tolist(), logprobs.tolist(), strict=True):
            if stops([*completion.ids, token]):
                completion.stop = token
            else:
                completion.ids.append(token)
                completion.logprobs.append(logprob)
        alive = [index for index, completion in enumerate(going) if completion.stop is None]
        if not alive:
            break
        going, lengths = [going[index] for index in alive], lengths[alive]
        layout = pack_next(layout.paths[alive], lengths + step, tokens.cpu()[alive], past.size)
    return completions
