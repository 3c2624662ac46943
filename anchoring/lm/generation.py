"""Generation and token log-probabilities on the packed forward pass, with or without an edit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from anchoring.errors import UserError
from anchoring.lm.attention import Pass
from anchoring.lm.decoder import Decoder
from anchoring.lm.edits import Edit
from anchoring.lm.layout import Row, pack_next

Prompts = Sequence[Sequence[int] | Row]
Choose = Callable[[Tensor, list[int], int], Tensor]
"""From logits (rows × vocabulary), those rows' indices among the prompts, and the step, to a token each."""


@dataclass
class Completion:
    """The tokens generated after one prompt, and the log-probability of each."""

    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    stop: int | None = None
    """The token that ended it, which is not in `ids`; None if it ran out of tokens."""


@torch.no_grad()
def generate(
    decoder: Decoder,
    prompts: Prompts,
    max_new_tokens: int,
    stops: Callable[[list[int]], bool],
    edit: Edit | None = None,
    choose: Choose = lambda logits, rows, step: logits.argmax(dim=-1),
) -> list[Completion]:
    """Continue each prompt, greedily unless `choose` picks the tokens.

    Args:
        prompts: token ids, or `Row`s, which are continued after all their `ids`. Token ids count as a row
            that is read at its last token and has no keys.
        stops: gets a prompt's new tokens after each step, and returns True if the last one ends the answer.
        edit: applies to the prompt and to the generated tokens. It must have one lane.
        choose: picks each step's tokens, on the device of the logits.
    """
    rows, edit = _as_rows(prompts), _for_logits(edit)
    if edit.lanes != 1:
        raise UserError(
            f"Generation follows one lane, and this {type(edit).__name__} has {edit.lanes}: use "
            "paired=False, and generate again without the edit to compare."
        )
    if not rows:
        return []
    whole = [replace(row, read=(len(row.ids) - 1,)) for row in rows]
    prefix = decoder.prefix(whole)

    def run(batch: list[int]) -> list[Completion]:
        state = decoder.prepare(rows, edit, prefix.fork(), batch=batch, run_as=whole)
        return _generate(decoder, replace(state, keep=True), batch, max_new_tokens, stops, choose)

    return decoder.map_edited(rows, run, edit, whole, generated=max_new_tokens)


def token_logprobs(
    decoder: Decoder, prompts: Prompts, continuations: Sequence[Sequence[int]], edit: Edit | None = None
) -> list[Tensor]:
    """The log-probability of each token of each continuation, given all before it (teacher forcing).

    `prompts` and `edit` mean what they do in `generate`, but the edit may have several lanes. Returns a
    tensor of lanes × continuation tokens for each prompt, in float32 on the CPU, and open to gradients.
    """
    rows, edit = _as_rows(prompts), _for_logits(edit)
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
    rows = _as_rows(prompts)
    prefix = decoder.prefix(rows)

    def run(batch: list[int]) -> Tensor:
        logits = decoder.logits(decoder.prepare(rows, Edit(), prefix, batch=batch))[0]
        return logits.log_softmax(dim=-1)[:, list(tokens)].cpu()

    return torch.stack(decoder.map(rows, run))


def _as_rows(prompts: Prompts) -> list[Row]:
    return [one if isinstance(one, Row) else Row(tuple(one), (len(one) - 1,)) for one in prompts]


def _for_logits(edit: Edit | None) -> Edit:
    if edit is not None and edit.per_layer:
        raise UserError(
            f"This {type(edit).__name__} reads each layer under a different edit, so it cannot generate or "
            "score tokens. In place of a window, give the layers to cut."
        )
    return edit or Edit()


def _generate(
    decoder: Decoder,
    state: Pass,
    batch: list[int],
    max_new_tokens: int,
    stops: Callable[[list[int]], bool],
    choose: Choose,
) -> list[Completion]:
    """Run the prompts' pass, and then one pass for each new token. Finished rows leave the batch."""
    completions = going = [Completion() for _ in batch]
    for step in range(max_new_tokens):
        logits = decoder.logits(state)[0]
        tokens = choose(logits, batch, step)
        logprobs = logits.log_softmax(dim=-1).gather(-1, tokens[:, None])[:, 0]
        for completion, token, logprob in zip(going, tokens.tolist(), logprobs.tolist(), strict=True):
            if stops([*completion.ids, token]):
                completion.stop = token
            else:
                completion.ids.append(token)
                completion.logprobs.append(logprob)
        alive = [index for index, completion in enumerate(going) if completion.stop is None]
        if not alive:
            break
        going, batch = [going[index] for index in alive], [batch[index] for index in alive]
        rows = [state.rows[index] for index in batch]
        positions = torch.tensor([len(row.ids) + step for row in rows])
        layout = pack_next(rows, state.layout.paths[alive], positions, tokens.cpu()[alive], state.past.size)
        state = Pass(layout.for_batch(batch), state.edit, state.past, keep=True, rows=state.rows)
    return completions
