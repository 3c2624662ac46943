"""Saved results in Python."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from anchoring.config import PlotConfig, parse
from anchoring.errors import NotApplicable, UserError
from anchoring.report import figures, registry
from anchoring.report.inputs import ReportInputs
from anchoring.report.page.samples import per_example
from anchoring.report.plots.view import View
from anchoring.report.section import Chart
from anchoring.report.summary import summarise
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.io import read_once
from anchoring.store.jobs import Result

log = logging.getLogger(__name__)


class Results:
    """The results of one or more sweeps. Nothing is written to their folders."""

    def __init__(self, inputs: ReportInputs) -> None:
        self._inputs, default = inputs, View.of(inputs.tables, PlotConfig())
        self.tables: dict[str, pd.DataFrame] = inputs.labelled
        """Each file of `tables/`, under its name without `.csv`."""
        self.figures: list[str] = [
            chart.name for chart in self._charts().values() if figures.is_drawn(chart, default)
        ]
        """The figures that a report of these results has. `figure` takes their names."""
        self.missing: list[str] = inputs.missing()
        """A line for each job, cut or study that has no result, and for each damaged file."""

    def __repr__(self) -> str:
        tables = self._inputs.tables
        return "\n\n".join(
            [summarise(tables, self.missing), *self._inputs.saved_sections.notices(tables).values()]
        )

    def figure(self, name: str = "delta_p", **options: Any) -> Figure:
        """Draw a figure. The options are the `plot.*` keys, such as `datasets=["NQ"]` or `width=5.5`."""
        studies = [picture.study for picture in self._inputs.saved_sections.pictures if picture.name == name]
        if studies and name not in self._charts():
            raise UserError(
                f"The figure {name} is drawn by the study {studies[0]}: import its module, then load the "
                "results again. The saved figure is in figures/."
            )
        if name not in self._charts():
            raise UserError(f"These results have no figure {name}: choose from {self.figures}.")
        if unknown := set(options) - set(asdict(PlotConfig())):
            raise UserError(
                f"{unknown.pop()} is not a plot option: choose from {list(asdict(PlotConfig()))}."
            )
        chart = self._charts()[name]
        view = View.of(self._inputs.tables, parse(PlotConfig, options | {"apply_to": [name]}))
        try:
            if not view.has(chart.table):
                raise NotApplicable("no result matches the options.")
            return figures.draw(chart, view)
        except NotApplicable as reason:
            raise UserError(f"There is no figure {name}: {reason}") from None

    def examples(self, mode: str | None = None) -> pd.DataFrame:
        """A row for each question of each job, with its reference `pathway` under this knockout mode.

        `layer` is the fold's best, and `p_clean`, `p_cut` and `delta_p` are read there. By default the mode
        is `zero` for each job that has it.
        """
        frames = [
            per_example(SavedJob(folder), mode).assign(job=name, result="")
            for name, folder in self._inputs.jobs.items()
        ]
        return self._labelled(frames, "job", "examples")

    def per_example(self, kind: str = "knockout", part: str = "") -> pd.DataFrame:
        """The saved rows of every cut (`id`, `layer`, `p_clean`, `p_cut`), or of a study of this kind."""
        frames = []
        for entry in self._inputs.tables.entries.values():
            if entry.kind == kind and entry.state == "done":
                result = self._saved(entry.job, entry.result, kind)
                if part in result.note["parts"]:
                    frames.append(result.read(part).assign(job=entry.job, result=entry.result))
        return self._labelled(frames, kind, f"{kind} {part}".strip())

    def _charts(self) -> dict[str, Chart]:
        return {chart.name: chart for chart in registry.charts() if chart.table in self._inputs.tables}

    def _saved(self, job: str, name: str, kind: str) -> Result:
        for folder in self._inputs.copies.get(job, []):
            if (result := folder.cut(name) if kind == "knockout" else folder.study(name)).done:
                return result
        raise UserError(f"The rows of {job} are not here: load the folder that has its jobs/, by itself.")

    def _labelled(self, frames: list[pd.DataFrame], kind: str, what: str) -> pd.DataFrame:
        if not frames:
            raise UserError(
                f"These folders have no rows of {what}: they are in jobs/, which an export lacks."
            )
        frame, tables = pd.concat(frames, ignore_index=True), self._inputs.tables
        keys = tables.keys(kind)
        return tables.label(frame.rename(columns={key: f"{kind}_{key}" for key in keys}), keys)


@read_once()
def load_results(*folders: str | Path) -> Results:
    """Read sweep folders, exported ones too. Settings that differ between them become columns."""
    inputs = ReportInputs.read(folders)
    for message in inputs.damage:
        log.warning("%s Whatever rests on it is left out.", message)
    return Results(inputs)
