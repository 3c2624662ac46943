"""The probe and the cut. Heads are written as `L3H0+L5H2`: head 0 of layer 3 and head 2 of layer 5."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from anchoring.config.base import named_if_set, section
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


Mode = Literal["zero", "renormalize"]
ProbeKind = Literal["tuned", "plain"]
Site = Literal["mlp", "attention", "residual"]
Token = Literal["last_answer", "before_answer", "final"]

FOLD_GROUPS = ("subject", "question", "answer")
"""The values of `probe.group_by` that name no column of the user's."""

_THIRDS = ("early", "middle", "late")


@section
class ProbeConfig:
    kind: ProbeKind = "tuned"
    """`plain` is scikit-learn's default logistic regression: raw activations, no balancing, and C = 1."""
    site: Site = "mlp"
    token: Token = "last_answer"
    folds: Annotated[int, Field(ge=3)] = 5
    """At least 3: one to score, and two to choose among settings without it."""
    group_by: str = "subject"
    """Rows that share this stay in one fold: `subject`, `question`, `answer`, or a column."""
    seed: NonNegativeInt = 0
    """Picks the folds."""
    c: PositiveFloat | None = None
    """A fixed inverse L2 strength (scikit-learn's C). When null, `tuned` searches, and `plain` takes 1."""
    refits: Annotated[int, Field(ge=0, le=100)] = named_if_set(5)
    """How many pairs of half-samples the probes are fitted on again, so that intervals include the fit."""


@section
class AnchorConfig:
    name: str = "question"
    """A registered anchor, or the module that registers one."""


@section
class KnockoutConfig:
    mode: Mode = "zero"
    """Zero the weights after the softmax, or mask the scores before it."""
    heads: Annotated[str | None, BeforeValidator(canonical_heads)] = named_if_set(None)
    """Cut only these heads, such as `L3H0+L5H2`; every head when null or `all`."""


@section
class LayersConfig:
    name: Literal["all", "early", "middle", "late", "window"] = "all"
    start: NonNegativeInt | None = None
    """With `stop`, an explicit range that replaces the preset; 0 when only `stop` is set."""
    stop: PositiveInt | None = None
    """Exclusive; the model's depth when only `start` is set."""
    width: PositiveInt = 5
    """How many layers a `window` cuts, ending at the probe's."""

    def __post_init__(self) -> None:
        if self.stop is not None and (self.start or 0) >= self.stop:
            raise UserError(
                f"layers.start={self.start} must be below layers.stop={self.stop}, which is exclusive."
            )

    @property
    def explicit(self) -> bool:
        return self.start is not None or self.stop is not None

    @property
    def window(self) -> int | None:
        return self.width if self.name == "window" and not self.explicit else None

    @property
    def label(self) -> str:
        if self.explicit:
            return f"{self.start or 0}:{self.stop or 'end'}"
        return self.name

    def resolve(self, depth: int) -> range:
        """The layers in which edges may be cut, in a model of this depth."""
        if self.explicit:
            layers = range(self.start or 0, self.stop or depth)
        elif self.name in _THIRDS:
            third = _THIRDS.index(self.name)
            layers = range(third * depth // 3, (third + 1) * depth // 3)
        else:
            layers = range(depth)
        if not layers or layers.stop > depth:
            raise UserError(
                f"layers={self.label} does not fit a model with {depth} layers: "
                f"choose 0 <= layers.start < layers.stop <= {depth}."
            )
        return layers
