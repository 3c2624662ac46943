"""What the terminal shows."""

import io
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "console", True):
            from tqdm import tqdm

            tqdm.write(self.format(record), file=sys.stderr)  # above any progress bar


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger("anchoring")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()


def logging_to_console() -> AbstractContextManager[None]:
    """Show the package's log. A record with `extra={"console": False}` goes to the job's file only."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every locale has a Δ
        sys.stdout.reconfigure(errors="backslashreplace")
    return logging_to(_Console())


def complain(message: str) -> None:
    sys.stdout.flush()
    print(f"error: {message}", file=sys.stderr)


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
