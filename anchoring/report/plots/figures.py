"""Drawing every figure, and keeping `figures/` free of those from an earlier build."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from matplotlib.figure import Figure

from anchoring.errors import NotApplicable
from anchoring.report import registry
from anchoring.report.plots.style import render, styled
from anchoring.report.plots.view import View
from anchoring.report.section import Chart
from anchoring.report.tables import facets
from anchoring.store.io import read_json, write_bytes, write_json

log = logging.getLogger(__name__)

_DRAWN = ".drawn.json"


@dataclass(frozen=True)
class Picture:
    chart: Chart
    name: str
    """The file's name, without its suffix."""
    caption: str
    files: dict[str, bytes] = field(default_factory=dict)
    """The content for each suffix; none if the figure is not applicable, and the caption then says why."""


def draw(chart: Chart, view: View) -> Figure:
    with styled(view.plot):
        figure = chart.draw(view)
        if engine := figure.get_layout_engine():
            engine.execute(figure)  # ticks take their fonts only now
    return figure


def draw_all(view: View) -> list[Picture]:
    known = {label.lower() for label in view.values("model")}
    if unknown := [label for labels in view.plot.panels for label in labels if label.lower() not in known]:
        log.warning("plot.panels names models that are not in these results: %s", ", ".join(unknown))
    pictures: list[Picture] = []
    for chart in registry.charts():
        for suffix, scope, page in _variants(chart, view):
            name = f"{chart.name}{suffix}"
            if any(picture.name == name for picture in pictures):
                name += f"-{len(pictures)}"
            try:
                pictures.append(Picture(chart, name, f"{scope}{chart.caption}", _files(chart, page)))
            except NotApplicable as reason:
                pictures.append(Picture(chart, name, f"{scope}No figure {name}: {reason}"))
    return pictures


def write(folder: Path, pictures: list[Picture]) -> None:
    """Only files that an earlier build wrote are removed: a user's own stay."""
    files = {f"{p.name}.{suffix}": content for p in pictures for suffix, content in p.files.items()}
    record = folder / _DRAWN
    earlier = read_json(record) if record.exists() else []
    for name, content in files.items():
        write_bytes(folder / name, content)
    for path in folder.glob("*"):
        if path.name in earlier and path.name not in files:
            path.unlink(missing_ok=True)
    write_json(record, sorted(files))


def _files(chart: Chart, view: View) -> dict[str, bytes]:
    figure = draw(chart, view)
    with styled(view.plot):
        figure.set_layout_engine(None)  # the layout is done, and would be done again for each format
        return {
            suffix: render(figure, suffix, view.plot.dpi) for suffix in sorted({"png", *view.plot.formats})
        }


def _variants(chart: Chart, view: View) -> Iterator[tuple[str, str, View]]:
    """The file name's suffix, the caption's opening and the view of each figure of a chart."""
    labels = {label.lower(): label for label in view.selected("model")}
    lists = [[labels[m.lower()] for m in models if m.lower() in labels] for models in view.plot.panels]
    for models in [[], *filter(None, lists)]:
        chosen = view.only(model=models) if models else view
        if not chosen.has(chart.table):
            continue
        for number, (settings, page) in enumerate(chosen.pages(chart.table)):
            words = [*models, *(f"{key}-{value}" for key, value in settings.items() if number)]
            scope = ", ".join(filter(None, [*models, facets.describe(settings)]))
            suffix = "".join(f"_{re.sub(r'[^a-z0-9.]+', '-', word.lower())[:40]}" for word in words)
            yield suffix[:150], f"{scope}. " if scope else "", page
