"""Fonts, rules and file formats, shared by every figure."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib import style as styles
from matplotlib.figure import Figure

from anchoring.config import PlotConfig
from anchoring.errors import UserError
from anchoring.report.tables.saved_job import A_ANCHORED, Q_ANCHORED, UNGROUPED

DASHES: dict[str, Any] = {Q_ANCHORED: "-", A_ANCHORED: "--", UNGROUPED: "-"}
GREY = "#555555"
LINE_SPACING = 1.15
"""Of labels with several lines. Some fonts, STIX among them, would otherwise set them far apart."""

_PRINT: dict[Any, Any] = {
    "axes.linewidth": 0.6,
    "axes.labelpad": 2,
    "axes.titlepad": 3,
    "grid.linewidth": 0.4,
    "legend.handlelength": 1.7,
    "legend.columnspacing": 0.8,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.2,
    "legend.borderpad": 0.1,
    "legend.borderaxespad": 0.2,
    "lines.dashed_pattern": [3, 1.3],
    "figure.constrained_layout.h_pad": 0.025,
    "figure.constrained_layout.w_pad": 0.025,
    **{
        f"{axis}tick.major.{key}": value
        for axis in "xy"
        for key, value in (("size", 2.5), ("width", 0.6), ("pad", 2))
    },
}
"""What the paper's style changes: thinner rules and tighter spacing."""
# Without hinting, text has the same width at every resolution, so what fits once always fits.
_FILES: dict[Any, Any] = {
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "svg.hashsalt": "anchoring",
    "text.hinting": "no_hinting",
}
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


class Sheet(Figure):
    """A figure that embeds TrueType fonts wherever it is saved, and that a notebook shows without pyplot."""

    def __init__(self, *args: Any, plot: PlotConfig | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.plot = plot or PlotConfig()
        """The options that it is drawn with."""
        self.notes: list[str] = []
        """Sentences for its caption that depend on the data or the options."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with mpl.rc_context(_FILES):
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        return render(self, "png", dpi=110)


@contextmanager
def styled(plot: PlotConfig) -> Iterator[None]:
    """Apply the report's style. Labels are plain text, never TeX, and the user's matplotlibrc is ignored."""
    plot = plot.filled()
    try:
        font_manager.findfont(font_manager.FontProperties(family=[str(plot.font)]), fallback_to_default=False)
    except ValueError:
        raise UserError(
            f"plot.font={plot.font} is not installed: name one that is, or serif, sans-serif or monospace."
        ) from None
    settings = {
        "font.family": [plot.font, "DejaVu Sans"],
        "font.size": plot.font_size,
        "text.parse_math": False,
        "lines.linewidth": plot.line_width,
        "axes.titlesize": "medium",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.grid.axis": "y",
        "axes.axisbelow": True,
        "grid.color": "#e6e6e6",
        "grid.linewidth": 0.6,
        "xtick.labelsize": "small",
        "ytick.labelsize": "small",
        "legend.frameon": False,
        "legend.handlelength": 2.4,
        "legend.columnspacing": 1.2,
        "legend.fontsize": "small",
    }
    with styles.context(["default", settings | _FILES, _PRINT if plot.style == "paper" else {}]):
        yield


def render(figure: Figure, suffix: str, dpi: int) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=suffix, dpi=dpi, metadata=_UNDATED.get(suffix))
    return buffer.getvalue()
