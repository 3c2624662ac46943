"""How many panels stand side by side, and how large their figure is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from anchoring.config import PlotConfig

WIDTHS = {"column": 3.03, "page": 6.3}
"""In inches: 7.7 cm and 16 cm, as in ACL's two-column format."""

_MOST_COLUMNS = 4
_PANEL_INCHES = {"report": (2.9, 2.0), "paper": (2.5, 1.3)}
_LABEL_INCHES = 0.6
"""Room for the y axis's ticks and label."""
_LEAST_ROW_INCHES = 0.7


@dataclass(frozen=True)
class Layout:
    columns: int
    beside: bool
    """Whether the rows of a lone panel stand side by side."""
    heights: list[float]
    """The relative height of each row of axes."""
    width: float
    height: float
    """In inches. Unless it is `plot.height`, the legend's height is still to be added."""


def arrange(plot: PlotConfig, panels: int, models: int, heights: Sequence[float], least: float) -> Layout:
    """Lay out `panels` panels, each with rows of these relative heights and at least `least` inches wide."""
    paper = plot.style == "paper"
    asked = WIDTHS[plot.width] if isinstance(plot.width, str) else plot.width
    room = asked or (WIDTHS["page"] if paper else math.inf)
    least *= plot.font_size / 9
    most = plot.columns or max(1, int(min(_MOST_COLUMNS, (room - _LABEL_INCHES) / least)))
    beside = panels == 1 and len(heights) <= most and len(heights) * (least + 0.4) <= room
    columns = len(heights) if beside else min(most, models if models > 1 else panels)
    blocks = math.ceil(panels / columns)
    if paper and not (beside or plot.columns) and models == panels:
        columns = math.ceil(panels / blocks)  # five models stand as 3 and 2, not as 4 and 1
    tallest = max(heights)
    rows = [max(tallest, 1.2 * min(tallest, 1))] if beside else list(heights) * blocks

    across, down = _PANEL_INCHES[plot.style]
    if paper:
        natural = WIDTHS["column" if columns == 1 and least + _LABEL_INCHES <= WIDTHS["column"] else "page"]
    else:
        natural = max(4.2, _LABEL_INCHES + max(across, least) * columns)
    height = 0.3 + down * (sum(rows) + 0.25 * blocks)
    crowded = len(rows) > 1 and (plot.height or 0) < 0.6 + _LEAST_ROW_INCHES * (sum(rows) + 0.25 * blocks)
    if plot.height and (plot.apply_to or not crowded):
        height = plot.height
    return Layout(columns, beside, rows, asked or natural, height)
