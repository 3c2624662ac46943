"""How results are shown: figures and W&B."""

from typing import Literal

from anchoring.config.base import section


@section
class PlotConfig:
    panels: tuple[tuple[str, ...], ...] = ()
    """Lists of model labels; each list gets figures of its own, beside those with every model."""


@section
class WandbConfig:
    mode: Literal["offline", "online", "disabled"] = "offline"
    project: str = "anchoring"
    entity: str | None = None
