"""Which row and column each panel takes, where not every model was run with the same settings."""

from collections.abc import Sequence

from anchoring.report.tables import facets

Panel = dict[str, str]
"""A model and the value of each facet. A panel that compares models names none."""


def tied_to_models(panels: Sequence[Panel]) -> list[str]:
    """The settings whose values differ from model to model, as when each has its own prompt."""
    models = {panel.get("model") for panel in panels}
    keys = [key for key in (panels[0] if panels else ()) if key not in ("model", "dataset")]

    def values(key: str, model: str | None) -> frozenset[str]:
        return frozenset(panel[key] for panel in panels if panel.get("model") == model)

    return [key for key in keys if len({values(key, model) for model in models}) > 1]


def series_of(panels: Sequence[Panel]) -> list[tuple[str | None, ...]]:
    """For each panel, what its column stands for: a model, with the settings that are tied to it."""
    keys = ["model", *tied_to_models(panels)]
    return [tuple(map(panel.get, keys)) for panel in panels]


def places(panels: Sequence[Panel], columns: int, order: Sequence[str]) -> list[tuple[int, int]]:
    """Each panel's row and column. `order` is that of the models.

    A model keeps its column, with a gap where it has no result, unless gaps would be half of the figure.
    """
    series, tied = series_of(panels), {"model", *tied_to_models(panels)}
    others = [tuple(value for key, value in panel.items() if key not in tied) for panel in panels]
    across, down = list(dict.fromkeys(series)), list(dict.fromkeys(others))
    if len(across) == 1 or len(across) != columns or len(down) * columns >= 2 * len(panels):
        return [divmod(index, columns) for index in range(len(panels))]
    across.sort(key=lambda one: (order.index(str(one[0])), [facets.order(value) for value in one[1:]]))
    return [(down.index(row), across.index(column)) for row, column in zip(others, series, strict=True)]
