"""How far a long computation has come, told to whoever shows it, without a callback in every signature.

Work calls `report` with the share of it that is done. A caller that splits its work wraps each piece in
`part`, and a progress bar wraps the whole in `listening`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Progress = Callable[[str, int, int], None]
"""Told a stage's name, how much of it is done, and its total."""

Listener = Callable[[float], None]

_listener: ContextVar[Listener] = ContextVar("progress", default=lambda share: None)


def report(share: float) -> None:
    """Say that this share of the current work, from 0 to 1, is done."""
    _listener.get()(share)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Inside, `listener` gets every report. Work that starts again may report less than it did before."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def part(start: float, stop: float) -> Iterator[None]:
    """The work inside takes the current work from the share `start` to the share `stop`."""
    outer = _listener.get()
    with listening(lambda share: outer(start + share * (stop - start))):
        yield
    outer(stop)
