"""The figure that `Tracer.plot` draws."""

from textwrap import fill, shorten

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from anchoring.config import PlotConfig
from anchoring.report.plots.style import GREY, Sheet, styled

_CLEAN, _CUT = "#1f6fb4", "#d62f2f"


def draw(table: pd.DataFrame, label: str) -> Figure:
    """Two panels from one question's rows of a trace: both probabilities, and ΔP. `label` names the edit."""
    first = table.iloc[0]
    with styled(PlotConfig()):
        figure = Sheet(figsize=(8, 3.4), layout="constrained")
        left, right = figure.subplots(1, 2)
        left.axhline(0.5, color=GREY, linewidth=0.6)
        left.plot(table["layer"], table["p_clean"], color=_CLEAN, label="clean")
        left.plot(table["layer"], table["p_cut"], color=_CUT, linestyle="--", label=shorten(label, 80))
        left.set(ylabel="P(correct)", ylim=(-0.02, 1.02))
        right.axhline(0, color=GREY, linewidth=0.6)
        right.plot(table["layer"], table["delta_p"], color="black")
        right.set(ylabel="ΔP (points)")
        for axes in (left, right):
            axes.set_xlabel("Layer")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="outside lower center", ncols=2)
        title = f"{shorten(first['question'], 160)} → {shorten(first['response'], 80)}"
        figure.suptitle(fill(title, 80))
    return figure
