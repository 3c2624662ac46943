"""Heads: which attention heads carry the effect of the cut."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from anchoring.config.base import section
from anchoring.plugins import Cost, Limit, Needs, Study, register


@section
class HeadsSettings(Limit):
    """Half of the examples within its `limit` rank the heads, and the other half check the ranking."""

    answers: Literal["right", "wrong", "all"] = "right"
    layer: NonNegativeInt | None = None
    """The layer whose probe is read; the best over all folds when null."""
    steps: PositiveInt = 4
    """How many gradients approximate the integral from closed gates to open ones."""


register(
    Study(
        "heads",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        settings=HeadsSettings(200),
        needs=Needs(gradients=True),
        cost=lambda options: Cost(passes=8 + options.steps),
    )
)
