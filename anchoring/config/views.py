"""How results are shown: figures and W&B."""

import os
from dataclasses import field, replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from anchoring.config.base import section
from anchoring.errors import UserError

Inches = Annotated[float, Field(ge=1, le=50)]


def _known_width(width: Any) -> Any:
    """Pydantic's own message would offer only a number."""
    if isinstance(width, str) and width not in ("column", "page") and not width.replace(".", "", 1).isdigit():
        raise ValueError(f"plot.width={width!r} is not valid: give inches, or column or page.")
    return width


_STYLES: dict[str, dict[str, Any]] = {
    "report": {
        "average_seeds": False,
        "share": True,
        "chance_marks": True,
        "font": "DejaVu Sans",
        "line_width": 1.4,
    },
    "paper": {
        "average_seeds": True,
        "share": False,
        "chance_marks": False,
        "font": "STIXGeneral",
        "line_width": 1.0,
    },
}
"""What each style gives the options that are left null."""


@section
class PlotConfig:
    style: Literal["report", "paper"] = "report"
    """`paper` draws plain figures at a printed page's sizes. It fills in only the options that are null."""
    figures: tuple[str, ...] = ()
    """The names of the figures to draw; all when empty."""
    models: tuple[str, ...] = ()
    """The labels of the models to draw, in this order; all when empty."""
    datasets: tuple[str, ...] = ()
    """The labels of the data sets to draw, in this order; all when empty."""
    anchors: tuple[str, ...] = ()
    """The anchors that get a panel in the ΔP figure. When empty: all, or `question` in the paper's style."""
    where: tuple[str, ...] = ()
    """Draw only results with these settings, each as `key:value`, such as `layers:late`."""
    panels: tuple[tuple[str, ...], ...] = ()
    """Lists of model labels; each list gets figures of its own, beside those with every model."""

    grouping: Literal["layer", "reference", "none"] = "layer"
    """Group examples by their pathway at each layer, by their reference pathway, or not at all."""
    delta: Literal["predicted", "correct"] = "predicted"
    """ΔP is the change in the probability of the class predicted on the clean input, or in P(correct)."""
    equal_cuts: bool = False
    """Draw the knockout on only the examples whose random cut took as many tokens as the exact one."""
    average_seeds: bool | None = None
    """Draw the mean over `seed` and `probe.seed`, with their `spread` as the band."""
    spread: Literal["intervals", "range", "sd"] = "intervals"
    """Around a mean of seeds: the span of all their intervals, their range, or one standard deviation."""
    bands: bool = True
    """Draw a band around each line."""
    chance_marks: bool | None = None
    """Mark the layers whose probe is no better than chance."""
    overlay: bool = False
    """In figures by layer, draw all models in one panel for each data set, by relative depth."""
    share: bool | None = None
    """Draw each group's share of the examples beside its ΔP."""
    relative_depth: bool = False
    """Put the first layer at 0 and the last at 1."""
    delta_range: tuple[float, float] | None = None
    """The y range of ΔP, in points; fitted to the curves when null."""
    accuracy_range: tuple[float, float] | None = None
    """The y range of accuracy, in percent; 0 to 100 when null."""

    columns: PositiveInt | None = None
    """The most panels in a row. When null: 4, or as many as fit the width."""
    width: Annotated[Inches | Literal["column", "page"] | None, BeforeValidator(_known_width)] = None
    """The figure's width in inches, or that of a printed column or page. It follows the panels when null."""
    height: Inches | None = None
    """In inches. A figure with too many rows for it keeps its own height, unless `apply_to` names it."""
    xlabel: str | None = None
    """The x axis's label in figures by layer, or in those that `apply_to` names."""
    ylabel: str | None = None
    """The y axis's label in `delta_p`, or in the figures that `apply_to` names."""
    apply_to: tuple[str, ...] = ()
    """The only figures that get `width`, `height`, `xlabel` and `ylabel`."""
    legend: Literal["below", "above", "right", "inside", "none"] = "below"
    """Where the legend goes."""
    font: str | None = None
    """An installed font, or `serif`, `sans-serif` or `monospace`."""
    font_size: PositiveFloat = 9
    """In points."""
    line_width: PositiveFloat | None = None
    """In points."""
    palette: str | tuple[str, ...] | None = None
    """A seaborn palette's name, or a list of colours, for the data sets; the paper's colours when null."""
    model_palette: str | tuple[str, ...] | None = None
    """As `palette`, for the models in an `overlay`."""
    tex_intervals: bool = False
    """Print each estimate's interval in the LaTeX tables."""

    formats: tuple[Literal["png", "pdf", "svg"], ...] = ("png", "pdf")
    """PNG is written in any case, because the report and W&B show it."""
    dpi: Annotated[int, Field(ge=30, le=1200)] = 200
    """The resolution of PNG files."""
    folder: str | None = None
    """Write a copy of the report here. `anchoring plot` then leaves the sweep's own as it is."""
    reveal: tuple[str, ...] = ()
    """Private settings, such as `prompt.system`, whose text may go to W&B, exports and copies after all."""

    def __post_init__(self) -> None:
        for key, limits in (("delta_range", self.delta_range), ("accuracy_range", self.accuracy_range)):
            if limits and limits[0] >= limits[1]:
                raise UserError(f"plot.{key}={list(limits)} must be [low,high], with low below high.")
        for condition in self.where:
            if ":" not in condition:
                raise UserError(f"plot.where takes key:value pairs such as [layers:late], not {condition!r}.")

    @property
    def delta_column(self) -> tuple[str, str]:
        """The tables' column that `delta` selects, and what a label calls it."""
        return ("delta_p", "ΔP") if self.delta == "predicted" else ("delta_p_correct", "ΔP(correct)")

    def filled(self) -> "PlotConfig":
        """These options, with the style's values in place of null."""
        return replace(self, **{k: v for k, v in _STYLES[self.style].items() if getattr(self, k) is None})

    def for_figure(self, name: str) -> "PlotConfig":
        """The options without a size or labels that are meant for other figures."""
        meant = self.apply_to or (self.figures if len(self.figures) == 1 else ())
        if name in meant:
            return replace(self, apply_to=meant)
        if meant:
            return replace(self, width=None, height=None, xlabel=None, ylabel=None)
        return self if name == "delta_p" else replace(self, ylabel=None)


def _default_mode() -> Literal["offline", "disabled"]:
    """W&B's own variable can turn it off. Only `wandb.mode` can start an upload."""
    return "disabled" if os.environ.get("WANDB_MODE", "").lower() == "disabled" else "offline"


@section
class WandbConfig:
    mode: Literal["offline", "online", "disabled"] = field(default_factory=_default_mode)
    """`offline` keeps runs in the sweep's `wandb/` folder, and needs no account."""
    project: str = "anchoring"
    entity: str | None = None
    """The team or user that owns the project; the login's default when null."""
    examples: Annotated[int, Field(ge=0, le=10_000)] = 200
    """The most examples in each job's table. No other question is logged."""
    browser: bool = False
    """Put `examples.html`, which has every question and answer, into the artifact."""
