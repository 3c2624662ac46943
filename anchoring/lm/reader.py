"""An extractive question-answering model, which marks the answer to a question in a text.

Letters in shapes: w windows, t tokens.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

from anchoring import progress
from anchoring.config import ModelConfig
from anchoring.errors import UserError, first_line
from anchoring.lm.engine import cpu
from anchoring.lm.loading import hub
from anchoring.lm.loading.quiet import without_bars

WINDOW = 384
"""Tokens in one pass, as in training on SQuAD. A longer text is read in overlapping windows."""
LONGEST_ANSWER = 30
"""In tokens. Windows overlap by more, so every possible answer lies whole in one of them."""
_BATCH_TOKENS = 2048
_SPARE_GPU_BYTES = 2**30


@dataclass(frozen=True)
class Candidate:
    """A possible answer, as character offsets in the text."""

    start: int
    stop: int
    score: float


@dataclass
class Reader:
    """A reader at one commit. Its weights load at the first `read`, and always as float32."""

    model: ModelConfig
    commit: str
    device: torch.device
    """The job's device. The reader stays on the CPU unless that GPU has room to spare."""

    def read(self, questions: Sequence[str], texts: Sequence[str], count: int) -> list[list[Candidate]]:
        """For each text, the `count` likeliest answers to its question, best first.

        There is no "no answer": a text gets none only if it has no tokens.
        """
        if not texts:
            return []
        windows = self._windows(questions, texts)
        found: list[list[Candidate]] = [[] for _ in texts]
        batches = list(_batches([len(ids) for ids in windows["input_ids"]]))
        for done, batch in enumerate(batches):
            progress.report(done / len(batches))
            for index, starts, ends in zip(batch, *self._logits(windows, batch), strict=True):
                owner = windows["overflow_to_sample_mapping"][index]
                found[owner] += _best(windows.encodings[index], starts, ends, count)
        return [
            sorted(proposals, key=lambda one: (-one.score, one.start, one.stop))[:count]
            for proposals in found
        ]

    def unload(self) -> None:
        if self.__dict__.pop("_network", None) is not None:
            torch.cuda.empty_cache()

    def _windows(self, questions: Sequence[str], texts: Sequence[str]) -> Any:
        limits = (
            self._tokenizer.model_max_length,
            getattr(self._network.config, "max_position_embeddings", 0),
        )
        size = min(WINDOW, *filter(None, limits))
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

    @torch.inference_mode()
    def _logits(self, windows: Any, batch: list[int]) -> tuple[Tensor, Tensor]:
        """How likely each token is to start the answer, and to end it: two of (w, t)."""
        names = [name for name in self._tokenizer.model_input_names if name in windows]
        inputs = self._tokenizer.pad(
            {name: [windows[name][index] for index in batch] for name in names},
            padding_side="right",
            return_tensors="pt",
            verbose=False,
        )
        output = self._network(**inputs.to(self._network.device))
        return output.start_logits.cpu(), output.end_logits.cpu()

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = self._load(AutoTokenizer, truncation_side="right")
        if not tokenizer.is_fast or tokenizer.pad_token is None:
            raise self._refusal("its tokenizer gives no offsets, or has no padding token")
        return tokenizer

    @cached_property
    def _network(self) -> Any:
        network, report = self._load(
            AutoModelForQuestionAnswering, dtype=torch.float32, output_loading_info=True
        )
        if missing := sorted(report["missing_keys"]):  # transformers would fill them at random
            raise self._refusal(f"it has no trained question-answering head: {missing[0]} is missing")
        needed = network.get_memory_footprint() + _SPARE_GPU_BYTES
        if self.device.type == "cuda" and torch.cuda.mem_get_info(self.device)[0] > needed:
            return network.to(self.device)
        if cpu.prefers_onednn():
            cpu.use_onednn(network)
        return network

    def _load(self, kind: Any, **options: Any) -> Any:
        folder = hub.download(self.model, self.commit)
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # missing weights are reported as an error of our own
        try:
            with without_bars():
                return kind.from_pretrained(folder, trust_remote_code=False, **options)
        except Exception as error:
            raise self._refusal(first_line(error)) from error
        finally:
            transformers.logging.set_verbosity(verbosity)

    def _refusal(self, reason: str) -> UserError:
        return UserError(
            f"Cannot use reader.id={self.model.id} ({reason}): name a model that was tuned for extractive "
            "question answering, as on SQuAD, or set prompt.answer_span=entity."
        )


def _batches(lengths: list[int]) -> Iterator[list[int]]:
    """Indices in batches of similar length, so that little is padding."""
    waiting = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    while waiting:
        size = max(1, _BATCH_TOKENS // lengths[waiting[0]])
        yield waiting[:size]
        waiting = waiting[size:]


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
