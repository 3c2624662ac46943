"""How results are shown: figures and W&B."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from anchoring.config.base import section
from anchoring.errors import UserError

Inches = Annotated[float, Field(ge=1, le=50)]


@section
class PlotConfig:
    models: tuple[str, ...] = ()
    """The labels of the models to draw, in this order; all when empty."""
    datasets: tuple[str, ...] = ()
    """The labels of the data sets to draw, in this order; all when empty."""
    anchors: tuple[str, ...] = ()
    """The anchors that get a panel in the ΔP figure; all when empty."""
    where: tuple[str, ...] = ()
    """Draw only results with these settings, each as `key:value`, such as `layers:late`."""
    panels: tuple[tuple[str, ...], ...] = ()
    """Lists of model labels; each list gets figures of its own, beside those with every model."""

    grouping: Literal["layer", "reference", "none"] = "layer"
    """Group examples by their pathway at each layer, by their reference pathway, or not at all."""
    delta: Literal["predicted", "correct"] = "predicted"
    """ΔP is the change in the probability of the class predicted on the clean input, or in P(correct)."""
    average_seeds: bool = False
    """Draw the mean over `seed` and `probe.seed`, with a band that spans every seed's interval."""
    share: bool = True
    """Draw each group's share of the examples beside its ΔP."""
    relative_depth: bool = False
    """Put the first layer at 0 and the last at 1."""
    delta_range: tuple[float, float] | None = None
    """The y range of ΔP, in points; fitted to the curves when null."""
    accuracy_range: tuple[float, float] | None = None
    """The y range of accuracy, in percent; 0 to 100 when null."""

    columns: PositiveInt = 4
    """The most panels in a row."""
    width: Inches | None = None
    """The figure's width in inches; it grows with the panels when null."""
    height: Inches | None = None
    """As `width`."""
    font: str = "DejaVu Sans"
    """An installed font, or `serif`, `sans-serif` or `monospace`."""
    font_size: PositiveFloat = 9
    """In points."""
    line_width: PositiveFloat = 1.4
    """In points."""
    palette: str | tuple[str, ...] | None = None
    """A seaborn palette's name, or a list of colours, for the data sets; the paper's colours when null."""

    formats: tuple[Literal["png", "pdf", "svg"], ...] = ("png", "pdf")
    """PNG is written in any case, because the report and W&B show it."""
    dpi: Annotated[int, Field(ge=30, le=1200)] = 200
    """The resolution of PNG files."""
    folder: str | None = None
    """Write `tables/`, `figures/` and `report.html` here, and leave the sweep's own as they are."""

    def __post_init__(self) -> None:
        for key, limits in (("delta_range", self.delta_range), ("accuracy_range", self.accuracy_range)):
            if limits and limits[0] >= limits[1]:
                raise UserError(f"plot.{key}={list(limits)} must be [low,high], with low below high.")
        for condition in self.where:
            if ":" not in condition:
                raise UserError(f"plot.where takes key:value pairs such as [layers:late], not {condition!r}.")


@section
class WandbConfig:
    mode: Literal["offline", "online", "disabled"] = "offline"
    """`offline` keeps runs in the sweep's `wandb/` folder, and needs no account."""
    project: str = "anchoring"
    entity: str | None = None
    """The team or user that owns the project; the login's default when null."""
    examples: Annotated[int, Field(ge=0, le=10_000)] = 200
    """The most examples in each job's table. With 0 there is none, nor any in the artifact."""
