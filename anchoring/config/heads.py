"""How a set of attention heads is written: `L3H0+L5H2` is head 0 of layer 3 and head 2 of layer 5."""

import re
from collections.abc import Iterable
from typing import Any

from anchoring.errors import UserError

Head = tuple[int, int]
"""A layer and one of its query heads, both counted from 0."""


def format_heads(heads: Iterable[Head]) -> str:
    return "+".join(f"L{layer}H{head}" for layer, head in heads)


def parse_heads(value: Any) -> list[Head]:
    """The heads, sorted, in `L3H0+L5H2`, `[L3H0,L5H2]` or `[[3,0],[5,2]]`."""
    items = value if isinstance(value, list | tuple) else str(value).split("+")
    names = [
        format_heads([tuple(item)]) if isinstance(item, list | tuple) and len(item) == 2 else str(item)
        for item in items
    ]
    matches = [re.fullmatch(r"L([0-9]+)H([0-9]+)", name.strip().upper()) for name in names]
    if not matches or not all(matches):
        raise UserError(
            f"knockout.heads={value!r} is not valid: write each head as its layer and number, from 0, and "
            "join them with +, as in L3H0+L5H2. `all` cuts every head."
        )
    return sorted({(int(match[1]), int(match[2])) for match in matches if match})


def canonical_heads(value: Any) -> str | None:
    """The one spelling of a value of `knockout.heads`; None for every head."""
    return None if value in (None, "all") else format_heads(parse_heads(value))
