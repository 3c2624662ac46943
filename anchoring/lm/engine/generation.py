"""Generation and token log-probabilities, with or without an edit. Shape letters are in `layout`."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from anchoring import progress
from anchoring.errors import UserError
from anchoring.lm.engine.decoder import Decoder, require_smaller_batch
from anchoring.lm.engine.edits import Edit
from anchoring.lm.engine.kv_cache import Bucket, Prefill, Step, form_buckets
from anchoring.lm.engine.layout import Row

logger = logging.getLogger(__name__)

Prompts = Sequence[Sequence[int] | Row]

Choose = Callable[[Tensor, list[int], list[int]], Tensor]
"""Picks a token for each row of a pass, on the device of the logits.

It gets the logits (rows × vocabulary), the indices of the rows' prompts, and how many tokens each has
generated so far. A row starts again if memory runs out, so a choice should depend on these alone.
"""

_LEAST_ROOM_BYTES = 2 * 2**30
_USUAL_ANSWER_TOKENS = 128
"""With no memory plan, a row starts with room for at most this many new tokens, and gets more as it needs."""


@dataclass
class Completion:
    """The tokens generated after one prompt, and the log-probability of each."""

    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    stop: int | None = None
    """The token that ended it, which is not in `ids`; None if it ran out of tokens."""
    stop_logprob: float = 0.0


def _greedy(logits: Tensor, rows: list[int], steps: list[int]) -> Tensor:
    return logits.max(dim=-1).indices


@torch.no_grad()
def generate(
    decoder: Decoder,
    prompts: Prompts,
    max_new_tokens: int,
    stops: Callable[[list[int]], bool],
    edit: Edit | None = None,
    choose: Choose = _greedy,
) -> list[Completion]:
    """Continue each prompt, greedily unless `choose` picks the tokens.

    Args:
        prompts: token ids, or `Row`s, which are continued after all their `ids`. Token ids count as a row
            that is read at its last token and has no keys. A prompt that is repeated is computed once.
        stops: gets a prompt's new tokens after each step, and returns True if the last one ends the answer.
        edit: applies to the prompt and to the generated tokens. It must have one lane.
        choose: see `Choose`.
    """
    rows, edit = _as_rows(prompts), _require_logits(edit)
    if edit.lanes != 1:
        raise UserError(
            f"Generation follows one lane, and this {type(edit).__name__} has {edit.lanes}: use "
            "paired=False, and generate again without the edit to compare."
        )
    if not rows or max_new_tokens < 1:
        return [Completion() for _ in rows]
    return _Generation(decoder, rows, max_new_tokens, stops, edit, choose).run()


class _Generation:
    """One call of `generate`. Each row is waiting, running in a bucket of the KV cache, or finished."""

    def __init__(
        self,
        decoder: Decoder,
        rows: list[Row],
        max_new_tokens: int,
        stops: Callable[[list[int]], bool],
        edit: Edit,
        choose: Choose,
    ) -> None:
        self.decoder, self.rows, self.edit = decoder, rows, edit
        self.max_new_tokens, self.stops, self.choose = max_new_tokens, stops, choose
        self.lengths = [len(row.ids) for row in rows]
        self.whole = [replace(row, read=(len(row.ids) - 1,)) for row in rows]
        self.prefix = decoder.prefix(self.whole)
        self.shared = min(self.prefix.size, *map(edit.first_position, rows)) if len(rows) > 1 else 0
        """How many tokens' keys and values are stored once for all rows."""
        self.completions = [Completion() for _ in rows]
        self.waiting = self._sorted_by_tokens(range(len(rows)))
        self.buckets: list[Bucket] = []
        self.work = self._work_of(self.waiting)
        self.done = 0
        """Of the `work`: tokens that have been run, and those that an ended row did not need."""

    def run(self) -> list[Completion]:
        ran_out = False
        while self.waiting or self.buckets:
            starting = self._next_to_start(alone=ran_out)
            try:
                self._start(starting) if starting else self._step()
                ran_out = False
            except RuntimeError as error:
                self._retry_with_smaller_cache(error, starting)
                ran_out = True
            progress.report(self.done / self.work)
        return self.completions

    def _next_to_start(self, *, alone: bool) -> list[Bucket]:
        """As many waiting rows as fit, once half of the room is free: a few at a time would be slow."""
        if not self.waiting:
            return []
        room, running = self._cache_capacity - self.shared, len(self._running)
        free = room - self._tokens(self.buckets)
        if running and (2 * free < room or 2 * running > self.decoder.batch_tokens):
            return []
        # The last token is never run, and so needs no room.
        new_tokens = self.max_new_tokens - 1
        if not self.decoder.generation_tokens:
            new_tokens = min(new_tokens, _USUAL_ANSWER_TOKENS)

        def first(count: int) -> list[Bucket]:
            return form_buckets(self.waiting[:count], self.lengths, self.shared, new_tokens)

        if alone:
            return first(1)
        counts = range(1, min(len(self.waiting), self.decoder.batch_tokens - running) + 1)
        count = bisect_right(counts, free, key=lambda count: self._tokens(first(count)))
        return first(count if running else max(count, 1))

    def _start(self, buckets: list[Bucket]) -> None:
        """Run the prompts of these buckets, which gives each row its first token."""
        count, running = sum(len(bucket.rows) for bucket in buckets), self.buckets
        starting, self.waiting = self.waiting[:count], self.waiting[count:]
        self.buckets = running + buckets
        for bucket in running:
            bucket.resize(bucket.capacity)
        rows, whole = [self.rows[index] for index in starting], [self.whole[index] for index in starting]
        for places in self.decoder.batches(rows, self.edit, whole):
            batch = [starting[place] for place in places]
            packed = self.decoder.prepare(self.rows, self.edit, self.prefix, batch=batch, run_as=self.whole)
            state = Prefill(
                packed.layout,
                self.edit,
                self.prefix,
                keep=False,
                rows=self.rows,
                batch=batch,
                buckets=buckets if self.max_new_tokens > 1 else [],
                shared=self.shared,
            )
            self._advance(state, batch, sum(self.lengths[index] - self.shared for index in batch))
        self._remove_ended()

    def _step(self) -> None:
        for bucket in self.buckets:
            if max(bucket.lengths) == bucket.capacity:
                left = self.max_new_tokens - len(self.completions[bucket.rows[0]].ids)
                bucket.resize(bucket.capacity + min(left, bucket.capacity // 2 + 1))
        batch = self._running
        tokens = [self.completions[index].ids[-1] for index in batch]
        state = Step.of(self.buckets, tokens, self.rows, self.edit, self.prefix, self.shared)
        self._advance(state, batch, len(batch))
        for bucket in self.buckets:
            bucket.lengths = [length + 1 for length in bucket.lengths]
        self._remove_ended()

    def _advance(self, state: Prefill | Step, batch: list[int], work: int) -> None:
        """Run one pass, and give each row of `batch` its next token."""
        with progress.part(self.done / self.work, (self.done + work) / self.work):
            logits = self.decoder.logits(state)[0]
        self.done += work
        completions = [self.completions[index] for index in batch]
        tokens = self.choose(logits, batch, [len(one.ids) for one in completions])
        logprobs = logits.log_softmax(dim=-1).gather(-1, tokens[:, None])[:, 0]
        both = torch.stack([tokens.double(), logprobs.double()], dim=1).tolist()  # one wait for the device
        for completion, (token, logprob) in zip(completions, both, strict=True):
            if self.stops([*completion.ids, int(token)]):
                completion.stop, completion.stop_logprob = int(token), logprob
                self.done += self.max_new_tokens - 1 - len(completion.ids)
            else:
                completion.ids.append(int(token))
                completion.logprobs.append(logprob)

    def _remove_ended(self) -> None:
        ended = set(filter(self._has_ended, self._running))
        for bucket in self.buckets:
            bucket.remove(ended)
        self.buckets = [bucket for bucket in self.buckets if bucket.rows]

    def _retry_with_smaller_cache(self, error: RuntimeError, starting: list[Bucket]) -> None:
        """After running out of memory, halve the KV cache from now on, and restart the unfinished rows."""
        decoder, running = self.decoder, self._running
        require_smaller_batch(error, [self.whole[index] for index in running])
        decoder.generation_tokens = max(
            min(self._cache_capacity, self.shared + self._tokens(self.buckets)) // 2, 1
        )
        if starting:
            decoder.batch_tokens = max(decoder.batch_tokens // 2, 1)
        logger.warning(
            "Out of memory; going on with batch_tokens=%d, and the keys and values of %d tokens.",
            decoder.batch_tokens,
            decoder.generation_tokens,
        )
        for bucket in self.buckets:
            bucket.stores.clear()
        unfinished = [index for index in running if not self._has_ended(index)]
        for index in unfinished:
            self.completions[index] = Completion()
        self.buckets, self.waiting = [], self._sorted_by_tokens([*unfinished, *self.waiting])
        if self.waiting:  # the longest goes next, alone: if it does not fit, no size of cache will help
            longest = max(self.waiting, key=lambda index: self.lengths[index])
            self.waiting = [longest, *(index for index in self.waiting if index != longest)]
        self.done = self.work - self._work_of(self.waiting)

    def _work_of(self, indices: Sequence[int]) -> int:
        """The most tokens that these rows can run."""
        return sum(self.lengths[index] - self.shared + self.max_new_tokens - 1 for index in indices)

    def _has_ended(self, index: int) -> bool:
        completion = self.completions[index]
        return completion.stop is not None or len(completion.ids) == self.max_new_tokens

    def _sorted_by_tokens(self, indices: Iterable[int]) -> list[int]:
        """Rows that begin alike come together, so that they share those tokens."""
        return sorted(indices, key=lambda index: (self.rows[index].ids, index))

    def _tokens(self, buckets: Sequence[Bucket]) -> int:
        """The room that the buckets' rows take, with padding and spare places."""
        spare = self.decoder.query_group if self.shared else 0
        return sum(len(bucket.rows) * (spare + bucket.capacity) for bucket in buckets)

    @property
    def _running(self) -> list[int]:
        return [index for bucket in self.buckets for index in bucket.rows]

    @property
    def _cache_capacity(self) -> int:
        """For keys and values, in tokens: as planned, or else half the size of the weights."""
        decoder = self.decoder
        return (
            decoder.generation_tokens
            or max(_LEAST_ROOM_BYTES, decoder.weight_bytes // 2) // decoder.token_bytes
        )


def token_logprobs(
    decoder: Decoder, prompts: Prompts, continuations: Sequence[Sequence[int]], edit: Edit | None = None
) -> list[Tensor]:
    """The log-probability of each token of each continuation, given all before it (teacher forcing).

    `prompts` and `edit` mean what they do in `generate`, but the edit may have several lanes. Returns a
    tensor of lanes × continuation tokens for each prompt, in float32 on the CPU, and open to gradients.
    """
    rows, edit = _as_rows(prompts), _require_logits(edit)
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


def _require_logits(edit: Edit | None) -> Edit:
    """The edit to run, which must give one set of logits."""
    if edit is not None and edit.per_layer:
        raise UserError(
            f"This {type(edit).__name__} reads each layer under a different edit, so it cannot generate or "
            "score tokens. In place of a window, give the layers to cut."
        )
    return edit or Edit()
