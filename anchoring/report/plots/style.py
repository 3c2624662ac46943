"""Fonts, colours and file formats, shared by every figure."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib import style as styles
from matplotlib.colors import is_color_like
from matplotlib.figure import Figure

from anchoring.config import PlotConfig
from anchoring.errors import UserError
from anchoring.report.plots.view import View
from anchoring.report.tables.facets import PAPER_DATASETS
from anchoring.report.tables.saved_job import A_ANCHORED, Q_ANCHORED, UNGROUPED

DASHES: dict[str, Any] = {Q_ANCHORED: "-", A_ANCHORED: "--", UNGROUPED: "-"}
GREY = "#555555"

_PAPER = dict(zip(PAPER_DATASETS, ("#1f6fb4", "#2a9d4a", "#8456b8", "#d62f2f"), strict=True))
_OWN = _PAPER | {"cities": "#e07b00"}
_OTHERS = ("#17a5b5", "#8c564b", "#d961b4", "#4d4d4d", "#a3a416", "#1b2a6b")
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

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with mpl.rc_context(_FILES):
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        return render(self, "png", dpi=110)


@contextmanager
def styled(plot: PlotConfig) -> Iterator[None]:
    """Apply the report's style. Labels are plain text, never TeX, and the user's matplotlibrc is ignored."""
    try:
        font_manager.findfont(font_manager.FontProperties(family=[plot.font]), fallback_to_default=False)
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
        "legend.fontsize": "small",
    }
    with styles.context(["default", settings | _FILES]):
        yield


def colours(view: View) -> dict[str, Any]:
    """Each data set's colour, in the legend's order."""
    palette, names = view.plot.palette, view.selected("dataset")
    if palette is None:
        others = [name for name in view.values("dataset") if name.lower() not in _OWN]
        spare = _OTHERS if len(others) <= len(_OTHERS) else _named("husl", len(others))
        assigned = dict(zip(others, cycle(spare)))
        return {name: assigned.get(name) or _OWN[name.lower()] for name in names}
    chosen = _named(palette, len(names)) if isinstance(palette, str) else palette
    if len(chosen) < len(names) or not all(map(is_color_like, chosen)):
        raise UserError(
            f"plot.palette needs {len(names)} colours, one for each data set, such as [navy,teal]."
        )
    return dict(zip(names, chosen, strict=False))


def render(figure: Figure, suffix: str, dpi: int) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=suffix, dpi=dpi, metadata=_UNDATED.get(suffix))
    return buffer.getvalue()


def _named(palette: str, count: int) -> list[Any]:
    import seaborn  # a second to import, and only a named palette needs it

    try:
        return list(seaborn.color_palette(palette, count))
    except ValueError:
        raise UserError(
            f"plot.palette={palette} is not a seaborn palette: try colorblind, or a list such as [navy,teal]."
        ) from None
