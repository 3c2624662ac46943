"""A claim about a study's result, and the checks that decide it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Find = Callable[..., dict[str, Any]]
"""`find(table, column=value, ...)` gives the first matching row of the result being judged.

It sees only the tables that have no `layer` column.
"""


@dataclass(frozen=True)
class Check:
    """One condition of a claim. A claim is supported if all its checks pass."""

    evidence: str
    """The numbers that were looked at, as text."""
    passed: bool | None
    """None when there are too few examples to tell."""
    otherwise: str
    """The reason to print if it did not pass."""


@dataclass(frozen=True)
class Claim:
    """A row of `claims.csv` for each result of the study whose section lists it."""

    text: str
    checks: Callable[[Find], list[Check]]
    """May raise `NotApplicable`."""
    headline: bool = False
    """List it before the other claims."""
