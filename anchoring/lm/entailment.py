"""A natural language inference (NLI) model, which says whether one text follows from another."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from anchoring.errors import UserError
from anchoring.lm.encoder import Encoder

WINDOW = 512
"""Tokens in one pass, for a premise and its hypothesis together."""


class Entailment(Encoder):
    auto_class, head = AutoModelForSequenceClassification, "classification"

    def probabilities(self, pairs: Sequence[tuple[str, str]]) -> Tensor:
        """P(entailment) for each (premise, hypothesis).

        A long premise loses its end. A hypothesis that would fill half of the window gets NaN, because
        cutting it short would make it easier to entail.
        """
        label, size = self._entailment_label(), min(WINDOW, self._longest_input)
        hypotheses = self._tokenizer([hypothesis for _, hypothesis in pairs], verbose=False)["input_ids"]
        fitting = [index for index, ids in enumerate(hypotheses) if len(ids) <= size // 2]
        found = torch.full((len(pairs),), torch.nan)
        if fitting:
            encoded = self._tokenizer([pairs[at] for at in fitting], truncation="only_first", max_length=size)
            for batch, output in self._run(encoded):
                found[[fitting[at] for at in batch]] = output.logits.softmax(-1)[:, label].cpu()
        return found

    def _entailment_label(self) -> int:
        """Models order their labels differently."""
        for index, name in self._network.config.id2label.items():
            if name.lower().startswith("entail"):
                return int(index)
        raise self._refusal("none of its labels is entailment")

    def _refusal(self, reason: str) -> UserError:
        return UserError(
            f"Cannot use nli.id={self.model.id} ({reason}): name a model that was tuned for natural language "
            "inference, as on MNLI, or set grader=rules."
        )
