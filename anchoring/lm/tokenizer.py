"""A model's tokenizer without its weights, to show a prompt before any job runs."""

from typing import Any

import torch
from transformers import AutoTokenizer

from anchoring.config import ModelConfig
from anchoring.errors import UserError, first_line
from anchoring.lm.loading import hub
from anchoring.lm.loading.checkpoint import Checkpoint


def load_tokenizer(model: ModelConfig, commit: str) -> Any:
    """The tokenizer that a job would use. From the hub, only its own files are downloaded."""
    if hub.on_disk(model, commit):
        return Checkpoint(model, commit, torch.device("cpu"), "float32").tokenizer
    if "+" in commit:  # the adapter may bring a tokenizer of its own
        raise UserError(f"The tokenizer of {model.name} is not on disk: `anchoring prefetch` downloads it.")
    try:
        return AutoTokenizer.from_pretrained(model.id, revision=commit, trust_remote_code=False)
    except Exception as error:  # the hub's client and the tokenizers raise errors of many kinds
        raise UserError(
            f"Cannot load the tokenizer of {model.id} ({first_line(error)}): try `anchoring prefetch`."
        ) from error
