"""The colours of data sets, of their pathways, and of overlaid models."""

from itertools import cycle
from typing import Any

from matplotlib.colors import is_color_like

from anchoring.errors import UserError
from anchoring.report.plots.view import View
from anchoring.report.tables.facets import PAPER_DATASETS

_REPORT = dict(zip(PAPER_DATASETS, ("#1f6fb4", "#2a9d4a", "#8456b8", "#d62f2f"), strict=True))
_REPORT |= {"cities": "#e07b00"}
_OTHERS = ("#17a5b5", "#8c564b", "#d961b4", "#4d4d4d", "#a3a416", "#1b2a6b")
_PAIRS = (
    *(("#1f77b4", "#ff7f0e"), ("#2ca02c", "#d62728"), ("#9467bd", "#8c564b"), ("#e377c2", "#7f7f7f")),
    *(("#1b2a6b", "#b5a800"), ("#00a7b5", "#000000")),
)
"""In the paper's style, a data set's Q-Anchored and A-Anchored colours: first for `PAPER_DATASETS`."""
_MODELS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000", "#56b4e9")


def colours(view: View) -> dict[str, Any]:
    """Each data set's colour, in the legend's order."""
    return {name: q for name, (q, _) in pathway_colours(view).items()}


def pathway_colours(view: View) -> dict[str, tuple[Any, Any]]:
    """The colours of each data set's Q-Anchored and A-Anchored lines. They differ in the paper's style."""
    palette, names, paper = view.plot.palette, view.selected("dataset"), view.plot.style == "paper"
    if palette is None:
        found = _own_pairs(view) if paper else {name: (c, c) for name, c in _own_colours(view).items()}
        return {name: found[name] for name in names}
    if paper and (isinstance(palette, str) or len(palette) >= 2 * len(names)):
        each = _chosen("palette", palette, 2 * len(names), "line")
        return {name: (each[2 * at], each[2 * at + 1]) for at, name in enumerate(names)}
    each = _chosen("palette", palette, len(names), "data set")
    return {name: (colour, colour) for name, colour in zip(names, each, strict=True)}


def model_colours(view: View) -> dict[str, Any]:
    """Each model's colour. Without a palette it does not depend on which others are drawn."""
    palette = view.plot.model_palette
    names = view.selected("model") if palette else view.values("model")
    default = _MODELS if len(names) <= len(_MODELS) else "turbo"
    found = dict(zip(names, _chosen("model_palette", palette or default, len(names), "model"), strict=True))
    return {name: found[name] for name in view.selected("model")}


def _own_colours(view: View) -> dict[str, Any]:
    names = view.values("dataset")
    others = [name for name in names if name.lower() not in _REPORT]
    spare = _chosen("palette", _OTHERS if len(others) <= len(_OTHERS) else "husl", len(others), "data set")
    return {name: _REPORT.get(name.lower()) for name in names} | dict(zip(others, cycle(spare)))


def _own_pairs(view: View) -> dict[str, tuple[Any, Any]]:
    names = view.values("dataset")
    fixed = {
        name: _PAIRS[PAPER_DATASETS.index(name.lower())] for name in names if name.lower() in PAPER_DATASETS
    }
    others = [name for name in names if name not in fixed]
    spare = [pair for pair in _PAIRS if pair not in fixed.values()]
    if len(others) > len(spare):
        each = _chosen("palette", "husl", 2 * len(others), "line")
        spare = list(zip(each[: len(others)], each[len(others) :], strict=True))
    return fixed | dict(zip(others, spare, strict=False))


def _chosen(key: str, palette: str | tuple[str, ...], count: int, thing: str) -> list[Any]:
    """`count` colours from a list, or from the seaborn palette of that name."""
    if not isinstance(palette, str):
        if len(palette) < count or not all(map(is_color_like, palette)):
            raise UserError(f"plot.{key} needs {count} colours, one for each {thing}, such as [navy,teal].")
        return list(palette[:count])
    import seaborn  # a second to import, and only a named palette needs it

    try:
        return list(seaborn.color_palette(palette, count))
    except ValueError:
        raise UserError(
            f"plot.{key}={palette} is not a seaborn palette: try colorblind, or a list such as [navy,teal]."
        ) from None
