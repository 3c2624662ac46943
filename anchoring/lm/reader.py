"""An extractive question-answering model, which marks the answer to a question in a text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForQuestionAnswering

from anchoring.errors import UserError
from anchoring.lm.encoder import Encoder

WINDOW = 384
"""Tokens in one pass, as in training on SQuAD. A longer text is read in overlapping windows."""
LONGEST_ANSWER = 30
"""In tokens. Windows overlap by more, so every possible answer lies whole in one of them."""


@dataclass(frozen=True)
class Candidate:
    """A possible answer, as character offsets in the text."""

    start: int
    stop: int
    score: float


class Reader(Encoder):
    auto_class, head = AutoModelForQuestionAnswering, "question-answering"

    def read(self, questions: Sequence[str], texts: Sequence[str], count: int) -> list[list[Candidate]]:
        """For each text, the `count` likeliest answers to its question, best first.

        There is no "no answer": a text gets none only if it has no tokens.
        """
        if not texts:
            return []
        windows = self._windows(questions, texts)
        found: list[list[Candidate]] = [[] for _ in texts]
        for batch, output in self._run(windows):
            logits = output.start_logits.cpu(), output.end_logits.cpu()
            for index, starts, ends in zip(batch, *logits, strict=True):
                owner = windows["overflow_to_sample_mapping"][index]
                found[owner] += _best(windows.encodings[index], starts, ends, count)
        return [
            sorted(proposals, key=lambda one: (-one.score, one.start, one.stop))[:count]
            for proposals in found
        ]

    def _windows(self, questions: Sequence[str], texts: Sequence[str]) -> Any:
        size = min(WINDOW, self._longest_input)
        # A question must leave room for the text. Its end is kept, since that is where it asks.
        offsets = self._tokenizer(
            list(questions), add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )["offset_mapping"]
        starts = [
            question_offsets[-(size // 3)][0] if len(question_offsets) > size // 3 else 0
            for question_offsets in offsets
        ]
        return self._tokenizer(
            [question[start:] for question, start in zip(questions, starts, strict=True)],
            list(texts),
            truncation="only_second",
            max_length=size,
            stride=size // 3,
            return_overflowing_tokens=True,
        )

    def _refusal(self, reason: str) -> UserError:
        return UserError(
            f"Cannot use reader.id={self.model.id} ({reason}): name a model that was tuned for extractive "
            "question answering, as on SQuAD, or set prompt.answer_span=entity."
        )


def _best(window: Any, starts: Tensor, ends: Tensor, count: int) -> list[Candidate]:
    """A window's best spans of the text, scored by the sum of their start's and their end's logit."""
    inside = [
        at
        for at, (part, (start, stop)) in enumerate(zip(window.sequence_ids, window.offsets, strict=True))
        if part == 1 and start < stop
    ]
    offsets = window.offsets
    first, last = torch.triu_indices(len(inside), len(inside))
    short = last - first < LONGEST_ANSWER
    first, last = (torch.tensor(inside, dtype=torch.long)[edge[short]] for edge in (first, last))
    scores, order = (starts[first] + ends[last]).topk(min(count, len(first)))
    return [
        Candidate(offsets[start][0], offsets[end][1], score)
        for start, end, score in zip(
            first[order].tolist(), last[order].tolist(), scores.tolist(), strict=True
        )
    ]
