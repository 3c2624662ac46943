"""The edit that a trace's arguments describe."""

from math import inf
from typing import Any

from anchoring.config import LayersConfig, parse
from anchoring.errors import UserError
from anchoring.lm.engine.edits import Edit, Knockout


def choose_edit(depth: int, layers: Any, heads: Any, mode: Any, edit: Any) -> Edit:
    """The user's own `edit`, or else a knockout whose first lane runs uncut."""
    if edit is not None:
        if any(value is not None for value in (layers, heads, mode)):
            raise UserError("layers=, heads= and mode= describe a knockout, which edit= replaces: give one.")
        return require_edit(edit)
    chosen = _layers(layers)
    window = chosen.window and min(chosen.window, depth)
    cut = Knockout(chosen.resolve(depth), mode or "zero", paired=True, window=window, heads=heads)
    if cut.heads is not None and not (cut.heads and all(layer in cut.layers for layer, _ in cut.heads)):
        raise UserError(
            f"heads={heads!r} must name at least one head, and only in the layers that are cut: "
            f"{min(cut.layers)} to {max(cut.layers)}."
        )
    return cut


def first_cut_layer(cut: Knockout) -> float:
    """Earlier layers are untouched by the knockout. Infinite if it cuts nothing."""
    layers = cut.layers if cut.heads is None else [layer for layer, _ in cut.heads if layer in cut.layers]
    return min(layers, default=inf)


def require_edit(edit: Any) -> Edit:
    if not isinstance(edit, Edit):
        raise UserError(f"edit= must be an Edit, such as Knockout or AddVector, and got {edit!r}.")
    return edit


def _layers(layers: Any) -> LayersConfig:
    if layers is None or isinstance(layers, str):
        return parse(LayersConfig, {"name": layers or "all"})
    if isinstance(layers, range) and layers.step == 1:
        return parse(LayersConfig, {"start": layers.start, "stop": layers.stop})
    if isinstance(layers, dict):
        return parse(LayersConfig, layers)
    raise UserError(
        f'layers={layers!r} is not valid: give a name such as "late", a range such as range(4, 12), '
        'or the layers.* keys, such as {"name": "window", "width": 3}.'
    )
