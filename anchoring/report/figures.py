"""Drawing every figure, and checking `plot.*` before any result is computed."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from matplotlib.figure import Figure

from anchoring import plugins
from anchoring.config import PlotConfig
from anchoring.errors import NotApplicable, UserError
from anchoring.report import registry
from anchoring.report.contract import SectionError, section_errors
from anchoring.report.plots.panels import TOO_MANY_ROWS
from anchoring.report.plots.style import Sheet, render, styled
from anchoring.report.plots.view import View, colours, model_colours
from anchoring.report.section import Chart
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import JOB, Entry, Tables

log = logging.getLogger(__name__)

Expected = dict[str, tuple[dict[str, Any], list[dict[str, Any]]]]
"""For each job's name: its settings, and those of each of its cuts and studies."""


@dataclass(frozen=True)
class Picture:
    """A rendered figure."""

    study: str
    name: str
    """The file's name, without its suffix."""
    caption: str
    files: dict[str, bytes] = field(default_factory=dict)
    """The content for each suffix; none if the figure is not applicable, and the caption then says why."""
    dpi: int = 0
    copied_from: str = ""
    """If it was read from a saved folder and not drawn now, the name of the sweep that it shows."""
    failure: str = ""
    """Why a plug-in could not draw it. This may quote a path, so it stays out of the caption."""


def draw(chart: Chart, view: View) -> Figure:
    """Draw one chart in the style that `view.plot` asks for. May raise `NotApplicable`."""
    study = registry.study_of(chart)
    with styled(view.plot), section_errors(study, f"draw {chart.name}"):
        figure = chart.draw(replace(view, plot=view.plot.for_figure(chart.name)))
        if not isinstance(figure, Figure):
            raise SectionError(study, f"must return a matplotlib Figure for {chart.name}.")
        if engine := figure.get_layout_engine():
            engine.execute(figure)  # ticks are created here, so the style must still be active
    return figure


def draw_all(view: View, saved: Sequence[Picture] = ()) -> list[Picture]:
    """Every chart's figures, then the `saved` ones of plug-ins that are not loaded, with unique names."""
    _check_figure_names(view.plot, [picture.name for picture in saved])
    known = {label.lower() for label in view.values("model")}
    if unknown := [label for labels in view.plot.panels for label in labels if label.lower() not in known]:
        log.warning("plot.panels names models that are not in these results: %s", ", ".join(unknown))
    drawn = (_picture(chart, *variant) for chart in registry.charts() for variant in _variants(chart, view))
    pictures: dict[str, Picture] = {}
    for picture in [*drawn, *saved]:
        name = picture.name
        while name in pictures:
            name += f"-{len(pictures)}"
        pictures[name] = replace(picture, name=name)
    if tall := [
        name for name, one in pictures.items() if TOO_MANY_ROWS in one.caption and not one.copied_from
    ]:
        log.warning("plot.height is too low for %s. To insist, name them in plot.apply_to.", ", ".join(tall))
    return list(pictures.values())


def is_drawn(chart: Chart, view: View) -> bool:
    """Whether a report includes this chart: it has rows to draw, and is asked for or drawn by default."""
    if not view.has(chart.table) or len(view.models(chart.table)) < chart.fewest_models:
        return False
    return chart.name in view.plot.figures if view.plot.figures else chart.wanted(view)


def check_options(plot: PlotConfig, jobs: Expected) -> None:
    """Before a sweep runs, raise `UserError` for a bad font, palette, filter or figure name."""
    entries = [Entry(job, "", JOB, "missing", "", settings) for job, (settings, _) in jobs.items()]
    for job, (_, results) in jobs.items():
        # Results with the same keys stand for one kind.
        entries += [Entry(job, str(at), " ".join(one), "missing", "", one) for at, one in enumerate(results)]
    # A job's dtype is known only once it has run.
    known_now = tuple(condition for condition in plot.where if not condition.startswith("dtype:"))
    view = View.of(Tables(entries, {}, []), replace(plot, where=known_now))
    with styled(plot):
        colours(view)
        model_colours(view)
    _check_figure_names(plot)
    if plot.equal_cuts and "random" not in view.values("anchor"):
        raise UserError("plot.equal_cuts needs the random control: add random to the anchors that are run.")
    if absent := [anchor for anchor in plot.anchors if anchor not in view.values("anchor")]:
        raise UserError(
            f"plot.anchors names {absent[0]}, but the results have {', '.join(view.values('anchor'))}."
        )


def _check_figure_names(plot: PlotConfig, saved: Sequence[str] = ()) -> None:
    """`saved` names the saved figures of plug-ins that are not loaded."""
    known = [*(chart.name for chart in registry.charts()), *saved]
    for key, names in (("figures", plot.figures), ("apply_to", plot.apply_to)):
        if unknown := [name for name in names if name not in known]:
            raise UserError(f"plot.{key} names {unknown[0]}, but the figures are {', '.join(known)}.")


def _picture(chart: Chart, suffix: str, scope: str, view: View) -> Picture:
    """Render one figure. If it does not apply, or its plug-in fails, the picture has only a caption."""
    study, name = registry.study_of(chart), f"{chart.name}{suffix}"
    try:
        with section_errors(study, f"draw {chart.name}"):
            figure = draw(chart, view)
            caption = " ".join(
                [f"{scope}{chart.caption}", *(figure.notes if isinstance(figure, Sheet) else ())]
            )
            return Picture(study, name, caption, _files(figure, view), view.plot.dpi)
    except NotApplicable as reason:
        return Picture(study, name, f"{scope}No figure {name}: {reason}")
    except UserError as error:
        if plugins.find_study(study).builtin:  # a bad `plot.*` option
            raise
        named = error if isinstance(error, SectionError) else SectionError(study, f"drew no {name}: {error}")
        caption = f"{scope}No figure {name}: the study {study} failed to draw it."
        return Picture(study, name, caption, failure=str(named))


def _files(figure: Figure, view: View) -> dict[str, bytes]:
    with styled(view.plot):
        figure.set_layout_engine(None)  # the layout is done, and would be done again for each format
        return {
            suffix: render(figure, suffix, view.plot.dpi) for suffix in sorted({"png", *view.plot.formats})
        }


def _variants(chart: Chart, view: View) -> Iterator[tuple[str, str, View]]:
    """A chart's figures: one with all models, one for each list in `plot.panels`, and more if crowded.

    Yields the ending of each one's file name, the start of its caption, and the view to draw.
    """
    labels = {label.lower(): label for label in view.selected("model")}
    lists = [[labels[m.lower()] for m in models if m.lower() in labels] for models in view.plot.panels]
    for models in [[], *filter(None, lists)]:
        chosen = view.only(model=models) if models else view
        if not is_drawn(chart, chosen):
            continue
        pages = chosen.pages(chart.table) if chart.splits else [({}, chosen)]
        for number, (settings, page) in enumerate(pages):
            words = [*models, *(f"{key}-{value}" for key, value in settings.items() if number)]
            scope = ", ".join(filter(None, [*models, facets.describe(settings)]))
            suffix = "".join(f"_{re.sub(r'[^a-z0-9.]+', '-', word.lower())[:40]}" for word in words)
            yield suffix[:150], f"{scope}. " if scope else "", page
