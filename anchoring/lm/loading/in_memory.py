"""The models in this process's memory: borrowed from the user, or held for the next job. Imports no torch.

A model that a user passes in from Python has no hub id and no folder. While a call lasts it gets an id of the
form `loaded:<fingerprint>/<label>`, which the rest of the package resolves here.

Inside `keeping()`, the model that was loaded last stays loaded until another is needed. So there is never
more than one, and jobs that follow each other on one model load it once.
"""

import gc
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from anchoring.config import ModelConfig
from anchoring.errors import UserError

if TYPE_CHECKING:
    from anchoring.lm.loading.loaded import LoadedModel


PREFIX = "loaded:"
ACTIVE: "dict[str, tuple[LoadedModel, str]]" = {}
"""Each borrowed model, with the fingerprint that stands in for its commit."""


def is_loaded(model: ModelConfig) -> bool:
    """Whether the id names a model that was passed in from Python, in this process or an earlier one."""
    return model.id.startswith(PREFIX)


def find(model: ModelConfig) -> "tuple[LoadedModel, str]":
    if model.id not in ACTIVE:
        raise UserError(
            f"The model {model.name} was passed in from Python, so there are no files to load it "
            "from: load it again, and pass it in Python as model=model, tokenizer=tokenizer."
        )
    return ACTIVE[model.id]


_SHELF: ContextVar[dict[Hashable, Any] | None] = ContextVar("kept model", default=None)


@contextmanager
def keeping() -> Iterator[None]:
    token = _SHELF.set({})
    try:
        yield
    finally:
        drop()
        _SHELF.reset(token)


def held(key: Hashable) -> Any:
    """What was kept under this key, or None."""
    return (_SHELF.get() or {}).get(key)


def keep(key: Hashable, model: Any) -> None:
    """Outside `keeping()` this does nothing."""
    if (shelf := _SHELF.get()) is not None:
        shelf.clear()
        shelf[key] = model


def drop() -> None:
    """Let go of the kept model, if there is one, and give its memory back."""
    if shelf := _SHELF.get():
        shelf.clear()
        free_memory()


def free_memory() -> None:
    """Hooks put a model in reference cycles, which need the collector."""
    gc.collect()
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        with suppress(RuntimeError):  # a CUDA fault in a job fails every later call
            torch.cuda.empty_cache()
