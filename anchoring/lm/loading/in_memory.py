"""The models in this process's memory: borrowed from the user, or cached for the next job. Imports no torch.

A model that a user passes in from Python has no hub id and no folder. While a call lasts it gets an id of the
form `loaded:<fingerprint>/<label>`, which the rest of the package resolves here.

Inside `caching_model()`, the model that was loaded last stays loaded until another is needed. So there is
never more than one, and jobs that follow each other on one model load it once.
"""

import gc
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from anchoring.config import ModelConfig
from anchoring.errors import UserError


@dataclass(frozen=True)
class Borrowed:
    """A user's model, for the length of one call."""

    model: Any
    tokenizer: Any
    end_tokens: frozenset[int]
    fingerprint: str
    """Stands in for its commit."""


PREFIX = "loaded:"
BORROWED: dict[str, Borrowed] = {}
"""By id."""


def is_loaded(model: ModelConfig) -> bool:
    """Whether the id names a model that was passed in from Python, in this process or an earlier one."""
    return model.id.startswith(PREFIX)


def find_borrowed(model: ModelConfig) -> Borrowed:
    if model.id not in BORROWED:
        raise UserError(
            f"The model {model.name} was passed in from Python, so there are no files to load it "
            "from: load it again, and pass it in Python as model=model, tokenizer=tokenizer."
        )
    return BORROWED[model.id]


_CACHE: ContextVar[dict[Hashable, Any] | None] = ContextVar("model cache", default=None)


@contextmanager
def caching_model() -> Iterator[None]:
    token = _CACHE.set({})
    try:
        yield
    finally:
        clear_cache()
        _CACHE.reset(token)


def cached_model(key: Hashable) -> Any:
    """The cached model if it has this key, or None."""
    return (_CACHE.get() or {}).get(key)


def cache_model(key: Hashable, model: Any) -> None:
    """Replace the cached model. Outside `caching_model()` this does nothing."""
    if (cache := _CACHE.get()) is not None:
        cache.clear()
        cache[key] = model


def clear_cache() -> None:
    """Unload the cached model, if there is one, and free its memory."""
    if cache := _CACHE.get():
        cache.clear()
        free_memory()


def free_memory() -> None:
    """Run the garbage collector, since hooks put a model in reference cycles, and empty CUDA's cache."""
    gc.collect()
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        with suppress(RuntimeError):  # a CUDA fault in a job fails every later call
            torch.cuda.empty_cache()
