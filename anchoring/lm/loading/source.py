"""The model behind saved probes: the one they were fitted on, or one that the user gives instead."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from anchoring.config import Device, ModelConfig
from anchoring.errors import UserError
from anchoring.lm.engine import torch_settings
from anchoring.lm.loading import hub, in_memory
from anchoring.lm.loading.checkpoint import Checkpoint, resolve_device
from anchoring.lm.loading.fingerprint import same_model
from anchoring.lm.loading.loaded import LoadedModel, require_model


class ModelSource:
    """Gives a `Checkpoint` for the length of each call.

    Args:
        saved: The model that the probes were fitted on, with the dtype that it ran in.
        commit: Its saved commit or fingerprint.
        model: None for that model, a hub id or folder, or a loaded model.
        tokenizer: A loaded model's tokenizer; by default the saved model's.
    """

    def __init__(
        self, saved: ModelConfig, commit: str, device: Device, model: Any = None, tokenizer: Any = None
    ) -> None:
        self._loaded: LoadedModel | None = None
        self._snapshot: tuple[Any, ...] = ()
        self._checkpoint = Checkpoint(saved, commit, resolve_device(device), saved.dtype)
        self.is_same: bool | None = True
        """Whether this is the saved model. None if that cannot be told, as when just one was loaded."""
        self.name = saved.id
        if model is None or isinstance(model, str | Path):
            if tokenizer is not None:
                raise UserError("tokenizer= goes with a loaded model: pass model= too, or leave it out.")
            self._use_files(str(model or saved.id))
        else:
            self._use_loaded(model, tokenizer)

    @contextmanager
    def open(self) -> Iterator[Checkpoint]:
        """Do not keep the checkpoint: a loaded model is given back at the end, with torch's settings."""
        with torch_settings.applied():
            if self._loaded is None:
                yield self._checkpoint
                return
            # No result outlives the call, so a random name serves, and the weights are not hashed again.
            name = uuid4().hex
            try:
                with self._loaded.borrowed(name) as model:
                    model = replace(model, chat=self._checkpoint.model.chat)
                    yield replace(self._checkpoint, model=model, commit=name, dtype=model.dtype)
            finally:  # a long input can change a model's rotary frequencies, which is no edit
                self._snapshot = self._loaded.snapshot()

    def was_edited(self) -> bool:
        """Whether a loaded model has changed since it was given or last opened."""
        return self._loaded is not None and self._loaded.snapshot() != self._snapshot

    def require_fit(self, *, layers: int, width: int, exact: bool = False) -> None:
        """Refuse a model that lacks the probes' width or layers; with `exact`, also one with more layers."""
        if self.is_same:
            return
        with self.open() as checkpoint:
            depth, found_width = checkpoint.depth, checkpoint.width
        if found_width != width or depth < layers or (exact and depth != layers):
            raise UserError(
                f"The probes read {layers} layers of width {width}, and {self.name} has {depth} of width "
                f"{found_width}: give the model that they were fitted on, or run a job with this one."
            )

    def _use_files(self, id: str) -> None:
        saved, commit = self._checkpoint.model, self._checkpoint.commit
        given = hub.moved(saved, commit, id)
        # The hub's main branch may move on, so a saved hub id always loads at the saved commit.
        found = hub.resolve_commit(given, hub.pins_of(saved, commit))
        self.is_same = None if in_memory.is_loaded(saved) else found == commit
        self._checkpoint = replace(self._checkpoint, model=given, commit=found)
        self.name = f"{given.id} with the adapter {given.adapter}" if given.adapter else id

    def _use_loaded(self, model: Any, tokenizer: Any) -> None:
        require_model(model)
        was_loaded = in_memory.is_loaded(self._checkpoint.model)
        if tokenizer is None and not was_loaded:
            tokenizer = self._checkpoint.tokenizer
        self._loaded = LoadedModel(model, tokenizer)
        self.is_same = same_model(self._checkpoint.commit, self._loaded.fingerprint()) if was_loaded else None
        self._snapshot = self._loaded.snapshot()
        self.name = f"the loaded {self._loaded.label}"
