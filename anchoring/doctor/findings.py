"""What a check found, and how it is shown."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from anchoring.errors import UserError


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warn", "fail"]
    subject: str
    text: str
    """What was found. A warning or a failure ends with its remedy."""

    def __str__(self) -> str:
        return f"{self.level:<5} {self.subject:<11} {' '.join(self.text.split())}"


def attempt(subject: str, check: Callable[[], Iterable[Finding]], remedy: str) -> Iterator[Finding]:
    """The check's findings. If it raises, that is a failure too, and the other checks still run."""
    try:
        yield from check()
    except UserError as error:
        yield Finding("fail", subject, str(error))
    except Exception as error:
        yield Finding("fail", subject, f"{type(error).__name__}: {str(error)[:300].rstrip('.')}. {remedy}")
