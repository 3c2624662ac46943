"""Keeping a model in memory from one job to the next. Imports no torch.

Inside `keeping()`, the model that was loaded last stays loaded until another is needed. So there is never
more than one, and jobs that follow each other on one model load it once.
"""

import gc
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

_SHELF: ContextVar[dict[Hashable, Any] | None] = ContextVar("kept model", default=None)


@contextmanager
def keeping() -> Iterator[None]:
    token = _SHELF.set({})
    try:
        yield
    finally:
        drop()
        _SHELF.reset(token)


def find(key: Hashable) -> Any:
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
