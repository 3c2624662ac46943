"""What the reader and the entailment model share: loading a small encoder, and running it in batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
import transformers
from transformers import AutoTokenizer

from anchoring import progress
from anchoring.config import ModelConfig
from anchoring.errors import UserError, first_line
from anchoring.lm.engine import cpu
from anchoring.lm.loading import hub
from anchoring.lm.loading.quiet import without_bars

_BATCH_TOKENS = 2048
_SPARE_GPU_BYTES = 2**30


@dataclass
class Encoder(ABC):
    """An encoder at one commit. Its weights load when they are first needed, and always as float32."""

    model: ModelConfig
    commit: str
    device: torch.device
    """The job's device. The encoder stays on the CPU unless that GPU has room to spare."""

    auto_class: ClassVar[Any]
    """The class of transformers that loads the model with its head."""
    head: ClassVar[str]
    """What messages call that head."""

    def unload(self) -> None:
        if self.__dict__.pop("_network", None) is not None:
            torch.cuda.empty_cache()

    @abstractmethod
    def _refusal(self, reason: str) -> UserError:
        """The error for a model that cannot do this work."""

    def _run(self, encoded: Any) -> Iterator[tuple[list[int], Any]]:
        """Yield the indices of each batch of the tokenizer's rows, with the network's output for them."""
        names = [name for name in self._tokenizer.model_input_names if name in encoded]
        batches = list(_batches([len(ids) for ids in encoded["input_ids"]]))
        for done, batch in enumerate(batches):
            progress.report(done / len(batches))
            inputs = self._tokenizer.pad(
                {name: [encoded[name][index] for index in batch] for name in names},
                padding_side="right",
                return_tensors="pt",
                verbose=False,
            )
            network = self._network
            with torch.inference_mode():
                output = network(**inputs.to(network.device))
            yield batch, output

    @property
    def _longest_input(self) -> int:
        """In tokens."""
        positions = getattr(self._network.config, "max_position_embeddings", 0)
        return min(filter(None, (self._tokenizer.model_max_length, positions)))

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = self._load(AutoTokenizer, truncation_side="right")
        if not tokenizer.is_fast or tokenizer.pad_token is None:
            raise self._refusal("its tokenizer gives no offsets, or has no padding token")
        return tokenizer

    @cached_property
    def _network(self) -> Any:
        network, report = self._load(self.auto_class, dtype=torch.float32, output_loading_info=True)
        if missing := sorted(report["missing_keys"]):  # transformers would fill them at random
            raise self._refusal(f"it has no trained {self.head} head: {missing[0]} is missing")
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


def _batches(lengths: list[int]) -> Iterator[list[int]]:
    """Indices in batches of similar length, so that little is padding."""
    waiting = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    while waiting:
        size = max(1, _BATCH_TOKENS // lengths[waiting[0]])
        yield waiting[:size]
        waiting = waiting[size:]
