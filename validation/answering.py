"""A simulated model that chooses its answers and repeats the question, for `candidates` and `restatement`.

It has favourite answers, knows some questions better than others, and gives the answer that it finds
likeliest. An activation holds a signal, the noise of its question, and the noise of its answer, from which a
probe learns to dislike the favourites. Each cut weakens the signal, redraws some noise, and shifts all
examples alike.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from scipy.special import log_softmax
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from anchoring.data.questions import Question
from anchoring.lm.engine.layout import Row
from anchoring.pipeline.examples import Example
from validation.worlds import STRENGTHS, WIDTH, Noise

FAVOURITES, CONFIDENCE, READS_TRUTH = "favourites only", "confidence, idle copies", "truth, needed copies"
WORLDS = (FAVOURITES, CONFIDENCE, READS_TRUTH)
"""The signal is absent, the answer's log-probability, or whether it is right. Copies matter in the last."""

TRUTH = {
    "The probe reads truth beyond the model's confidence": "--+",
    "A-Anchored examples do not need the question's words": "?+-",
}
STUDIES = {"studies": ["knockout", "candidates", "restatement"], "restatement": {"forms": ["own"]}}

_NAMES = [f"{first}{second}ton" for first in "BDFGKLMN" for second in ("al", "er", "im", "on", "us")]
_EXACT, _OTHER, _COPY, _FILLER, _ANSWER = 1, 2, 3, 4, 5
"""The positions after the start: two of the question's, and three of the response's."""
_KEPT = {(): 1.0, (_EXACT,): 0.7, (_OTHER,): 0.9, (_EXACT, _COPY): 0.6, (_EXACT, _FILLER): 0.6}
"""The share of the signal that each cut leaves. Where the copies are needed, their cut leaves none."""


class Answering:
    """A sample of `n` questions from one of `WORLDS`. Samples with other seeds come from the same model."""

    def __init__(self, world: str, n: int, seed: int) -> None:
        model, self._rng = np.random.default_rng(0), np.random.default_rng([WORLDS.index(world), n, seed])
        self.depth, self._noise, rng = len(STRENGTHS), Noise(model, WIDTH, len(STRENGTHS)), self._rng
        direction = np.linalg.qr(model.normal(size=(WIDTH, 1))).Q[:, 0]
        self._direction = np.array(STRENGTHS)[:, None] * direction
        self._shift = 0.35 * model.normal(size=(self.depth, WIDTH)) @ self._noise.mixing
        self._kept = _KEPT | ({(_EXACT, _COPY): 0.0} if world == READS_TRUTH else {})
        self._of_answer, self._of_question = self._noise.draw(model, len(_NAMES)), self._noise.draw(rng, n)

        self._gold = rng.integers(len(_NAMES), size=n)
        is_gold, favourite = np.eye(len(_NAMES))[self._gold], model.normal(size=len(_NAMES))
        liking = favourite + is_gold * rng.normal(2.5, 2, size=(n, 1)) + rng.normal(size=is_gold.shape)
        self._logprobs, self._given = log_softmax(liking, axis=1), liking.argmax(axis=1)
        self.labels = self._given == self._gold
        signals = {FAVOURITES: 0 * is_gold, CONFIDENCE: 1.5 * self._logprobs, READS_TRUTH: 0.8 * is_gold}
        self._signal = signals[world]
        self._of_wrong = self._signal[np.arange(n), self._given][~self.labels].mean()
        self._of_pair: dict[tuple[int, int], np.ndarray] = {}

    def example(self, index: int) -> Example:
        """Its tokens are `index`, but for the start and the answer."""
        text, given = f"Question {index}?", int(self._given[index])
        return Example(
            Question(str(index), text, gold=(_NAMES[self._gold[index]],), group="one kind", fold_key=text),
            response=_NAMES[given],
            input_ids=(0, index, index, index, index, given),
            prompt_length=_COPY,
            logprobs=(-1.0,) * 3,
            question_chars=((0, 8),),
            answer_chars=((0, len(_NAMES[given])),),
            question_tokens=(_EXACT,),
            answer_tokens=(_ANSWER,),
            subject_tokens=(),
            property_tokens=(),
            whole_question_tokens=(_EXACT, _OTHER),
            read_token=_ANSWER,
            dropped=None,
            copy_tokens=(_COPY,),
        )

    @contextmanager
    def parts(self) -> Iterator[dict[str, Any]]:
        """The `decoder` and `tokenizer` of its checkpoint. Log-probabilities are looked up meanwhile."""

        def logprobs(_: Any, rows: Sequence[Row], answers: Sequence[tuple[int]], __: None) -> list[float]:
            return [self._logprobs[row.ids[_EXACT], at] for row, (at,) in zip(rows, answers, strict=True)]

        words = Tokenizer(models.WordLevel({name: at for at, name in enumerate(_NAMES)}))
        words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        with patch("anchoring.studies.candidates.measure.total_logprobs", logprobs):
            yield {
                "decoder": SimpleNamespace(read=self._read),
                "tokenizer": PreTrainedTokenizerFast(tokenizer_object=words),
            }

    def _read(self, rows: Sequence[Row], site: str, edit: Any = None) -> torch.Tensor:
        return torch.from_numpy(np.array([self._activations(row) for row in rows], np.float32))[None]

    def _activations(self, row: Row) -> np.ndarray:
        pair = question, answer = row.ids[_EXACT], row.ids[_ANSWER]
        if pair not in self._of_pair:
            self._of_pair[pair] = self._noise.draw(self._rng, 1)[0]
        noise = 0.7 * self._of_question[question] + 0.4 * self._of_answer[answer] + 0.6 * self._of_pair[pair]
        if row.keys:
            noise = 0.9 * noise + 0.4 * self._noise.draw(self._rng, 1)[0] + self._shift
        return noise + self._kept[row.keys] * (self._signal[pair] - self._of_wrong) * self._direction
