"""A model and token sequences to time."""

from dataclasses import dataclass
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from anchoring.config import Config
from anchoring.data.load import load_questions
from anchoring.errors import UserError
from anchoring.lm.engine.layout import Row
from anchoring.lm.loading import hub
from anchoring.lm.loading.checkpoint import Checkpoint, adopt, resolve_device, resolve_dtype
from anchoring.lm.prompting.prompts import Prompter
from anchoring.text.question_spans import question_spans
from anchoring.text.spans import overlapping
from benchmarks.clock import Clock


@dataclass
class Workload:
    clock: Clock
    checkpoint: Checkpoint
    prompter: Prompter
    prompts: list[tuple[int, ...]]
    rows: list[Row]
    """Each prompt with its gold answer, which has an answer's length even under random weights."""

    @property
    def model(self) -> Any:
        return self.checkpoint.decoder.model

    def without_prefix(self) -> list[Row]:
        """The rows less the template's opening, so that not even a first token is common to all."""
        drop = len(self.prompter.tokenizer(self.prompter.before.rstrip()).input_ids)
        return [
            Row(r.ids[drop:], (r.read[0] - drop,), tuple(key - drop for key in r.keys)) for r in self.rows
        ]

    def agree(self, name: str, actual: torch.Tensor, expected: torch.Tensor) -> None:
        error = float((actual.float() - expected.float()).norm() / expected.float().norm())
        if not error < (1e-4 if self.checkpoint.dtype == "float32" else 0.1):
            raise AssertionError(f"{name} differs from anchoring's result by {error:.2g}")


def load_workload(config: Config, count: int, clock: Clock, *, random_weights: bool) -> Workload:
    questions = load_questions(config.dataset, config.data_dir, seed=config.seed).questions[:count]
    device = resolve_device(config.device)
    commit = "random" if random_weights else hub.resolve_commit(config.model)
    checkpoint = Checkpoint(
        config.model, commit, device, resolve_dtype(config.model.dtype, device), config.batch_tokens
    )
    if random_weights:
        texts = [
            config.prompt.template.replace("{question}", one.text) + f" {one.gold[0]}" for one in questions
        ]
        _randomise(checkpoint, texts)
    prompter = Prompter(checkpoint.tokenizer, config.prompt)
    prompts, rows = prompter.encode([question.text for question in questions]), []
    for question, prompt in zip(questions, prompts, strict=True):
        ids = (*prompt.ids, *checkpoint.tokenizer(f" {question.gold[0]}", add_special_tokens=False).input_ids)
        rows.append(
            Row(
                ids,
                (len(ids) - 1,),
                tuple(
                    overlapping(
                        prompt.offsets,
                        question_spans(question.text, question.subject, question.property).exact,
                    )
                ),
            )
        )
    return Workload(clock, checkpoint, prompter, [prompt.ids for prompt in prompts], rows)


def _randomise(checkpoint: Checkpoint, texts: list[str]) -> None:
    """A preset's real shape on one device, and a tokenizer trained on the spot: nothing is downloaded."""
    if not (shape := checkpoint.model.shape):
        raise UserError("--random-weights needs a preset's shape: choose one with model=…")
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        min_frequency=3, initial_alphabet=alphabet, special_tokens=["</s>"], show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    checkpoint.tokenizer = PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>")
    checkpoint.end_tokens = frozenset([0])
    checkpoint.config = AutoConfig.for_model(**shape)
    torch.manual_seed(0)
    with checkpoint.device:
        model = AutoModelForCausalLM.from_config(checkpoint.config, dtype=checkpoint.dtype)
    checkpoint.decoder = adopt(model, checkpoint.batch_tokens)
