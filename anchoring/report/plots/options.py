"""Trying `plot.*` on the results that a sweep will have, before any of them is computed."""

from dataclasses import replace
from typing import Any

from anchoring.config import PlotConfig
from anchoring.errors import UserError
from anchoring.report.plots.style import colours, styled
from anchoring.report.plots.view import View
from anchoring.report.tables.catalogue import JOB, Entry, Tables

Expected = dict[str, tuple[dict[str, Any], list[dict[str, Any]]]]
"""For each job's name: its settings, and those of each of its cells and studies."""


def check_options(plot: PlotConfig, jobs: Expected) -> None:
    """Raise the `UserError` that drawing would raise for a font, a palette or a filter."""
    entries = [Entry(job, "", JOB, "missing", "", settings) for job, (settings, _) in jobs.items()]
    for job, (_, results) in jobs.items():
        entries += [Entry(job, str(at), "result", "missing", "", own) for at, own in enumerate(results)]
    known_now = tuple(condition for condition in plot.where if not condition.startswith("dtype:"))
    view = View.of(Tables(entries, {}, []), replace(plot, where=known_now))
    with styled(plot):
        colours(view)
    if absent := [anchor for anchor in plot.anchors if anchor not in view.values("anchor")]:
        raise UserError(
            f"plot.anchors names {absent[0]}, but the results have {', '.join(view.values('anchor'))}."
        )
