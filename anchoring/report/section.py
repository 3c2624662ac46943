"""All that a study needs to write its section of the report.

A section turns a saved result into tables, and tables into figures:

    def tabulate(job, result):
        rows = read_rows(job, result, "layer", "p_clean", "p_steered")
        return {"steering": mean_by_layer(rows, delta_p=delta_p(rows["p_clean"], rows["p_steered"]))}

    SECTION = Section(
        title="Steering",
        text="A vector is added to the residual stream.",
        tables=("steering",),
        tabulate=tabulate,
        charts=(layer_chart("steering", "delta_p", label="ΔP (points)"),),
        curves=(Curve("steering", "delta_p"),),
    )

A plug-in imports this module even for `--dry-run`, so pandas and matplotlib are imported only when needed.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchoring.report.stats.change import delta_p, flipped

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from numpy.typing import ArrayLike

    from anchoring.report.plots.view import View
    from anchoring.report.sentences import Sentence
    from anchoring.report.tables.catalogue import Tables
    from anchoring.report.tables.saved_job import SavedJob
    from anchoring.store.jobs import Result

__all__ = [
    "Chart",
    "Check",
    "Claim",
    "Curve",
    "Section",
    "delta_p",
    "flipped",
    "layer_chart",
    "mean_by_layer",
    "read_rows",
]


@dataclass(frozen=True)
class Chart:
    """A figure. It is written to `figures/`, shown in the report and logged to W&B."""

    name: str
    """The file's name, without its suffix."""
    caption: str
    table: str
    """The figure is left out when this table has no rows, and split by its settings when it is crowded."""
    draw: "Callable[[View], Figure]"
    """Reads rows with `view.get(table)`. May raise `NotApplicable`; the report then gives the reason."""
    fewest_models: int = 1
    """The figure is left out when fewer models have rows in `table`."""
    wanted: "Callable[[View], bool]" = lambda _: True
    """Where this is false, the figure is drawn only if it is asked for by name."""
    splits: bool = True
    """False for a figure that chooses among the settings or compares them, and so is never split by them."""


@dataclass(frozen=True)
class Curve:
    """An interactive W&B chart of a column by `layer`: a line for each data set and value of `by`."""

    table: str
    column: str
    where: Mapping[str, str] = field(default_factory=dict)
    """Only the rows with these values."""
    by: str = "pathway"
    """The column that tells a data set's lines apart, if the table has it."""


Find = Callable[..., dict[str, Any]]
"""`find(table, column=value, ...)` gives the first matching row of the result being judged.

It sees only the tables that have no `layer` column. Each row also has its job's `probe.kind`.
"""


@dataclass(frozen=True)
class Check:
    """One condition of a claim. A claim is supported if all its checks pass, and contradicted if any is."""

    evidence: str
    """The numbers that were looked at, as text."""
    passed: bool | None
    """Whether the condition is shown to hold. None when there are too few examples to tell."""
    otherwise: str
    """The reason to print if it did not pass."""
    contradicted: bool = False
    """It did not pass, and its interval excludes the smallest effect that would matter."""


@dataclass(frozen=True)
class Claim:
    """A row of `claims.csv` for each result of the study whose section lists it."""

    text: str
    checks: Callable[[Find], list[Check]]
    """May raise `NotApplicable`."""
    headline: bool = False
    """List it before the other claims."""
    as_stated: Callable[[Find], list[Check]] | None = None
    """The checks of whoever made the claim, without our controls. By default they are `checks`."""


@dataclass(frozen=True)
class OverSeeds:
    """Which estimates of a table `x` are summarised over seeds in `x_seeds.csv`."""

    by: tuple[str, ...]
    """The columns that tell one result's rows apart."""
    measures: tuple[str, ...]


@dataclass(frozen=True)
class BrowserPanel:
    """A study's part of the example browser."""

    script: Path
    """JavaScript that adds the study's entry to `PANELS`: see `page/examples.js`."""
    data: "Callable[[SavedJob, pd.DataFrame], dict[str, Any]]"
    """Makes the script's data from the saved rows. Their column `at` is the example's place on the page."""


@dataclass(frozen=True, kw_only=True)
class Section:
    """A study's part of the report. It is given the results of the study that it is registered with."""

    title: str
    text: str
    """The paragraph under the title."""
    tables: tuple[str, ...]
    """The names of all the tables that `tabulate` can return. Each is written to `tables/<name>.csv`."""
    tabulate: "Callable[[SavedJob, Result], Mapping[str, pd.DataFrame]]"
    """Makes the rows for one saved result. The report adds the columns for its settings, `job` and `result`.
    May raise `NotApplicable`."""
    charts: tuple[Chart, ...] = ()
    shown: Mapping[str, str] = field(default_factory=dict)
    """The tables that the report prints, each with its caption."""
    curves: tuple[Curve, ...] = ()
    claims: tuple[Claim, ...] = ()
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The least and the most that an estimate can be. Its interval is cut off there."""
    finish: "Callable[[dict[str, pd.DataFrame]], dict[str, pd.DataFrame]]" = lambda tables: tables
    """The last change to one result's tables, for whatever depends on their final intervals."""
    summary: "Callable[[Tables, str], Iterable[str]]" = lambda tables, job: ()
    """Its lines about one job in the summary that a run prints."""
    terms: "Callable[[Tables], Mapping[str, str]]" = lambda _: {}
    """The names that its tables and figures use, each with its meaning."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """What readers see in place of the names of its tables' columns."""
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For a column, what readers see in place of its values."""
    findings: "Callable[[Tables], Iterable[str]]" = lambda _: ()
    """Its sentences under "What was found". Like `doubts`, it is called even if the study has no rows."""
    doubts: "Callable[[Tables], Iterable[Sentence]]" = lambda _: ()
    opening_charts: tuple[tuple[str, ...], ...] = ()
    """The report opens with the first chart of each group that was drawn."""
    latex: "Mapping[str, Callable[[View], Any]]" = field(default_factory=dict)
    """For a table, the function that lays it out as a `latex.Table`."""
    over_seeds: Mapping[str, OverSeeds] = field(default_factory=dict)
    browser: BrowserPanel | None = None


def read_rows(job: "SavedJob", result: "Result", *numbers: str, part: str = "") -> "pd.DataFrame":
    """The rows that a study saved, indexed by `id`, with each example's `pathway`, `correct` and `fold`.

    `numbers` names the saved columns that must be there and be finite. `part` names a further saved table.
    The other columns of `SavedJob.scored` are added too, unless the study saved one of the same name.
    """
    from anchoring.report.tables import saved_job

    return saved_job.read(job, result, *numbers, part=part)


def mean_by_layer(rows: "pd.DataFrame", **values: "ArrayLike") -> "pd.DataFrame":
    """The mean of some values at each layer, for each reference pathway, with 95% intervals.

    `rows` comes from `read_rows`, and has one row for each example and `layer`. Each of `values` has one
    number for each of those rows; booleans become percentages. The table has `layer`, `pathway`, `n`, and
    for each name the columns `<name>`, `<name>_low` and `<name>_high`, which are empty for a small group.
    """
    from anchoring.report.tables import groups

    return groups.mean_by_layer(rows, values)


def layer_chart(table: str, column: str, *, label: str = "", caption: str = "", name: str = "") -> Chart:
    """A figure of one column of a `mean_by_layer` table: a panel for each model, a line for each pathway.

    `label` is the y axis's, by default the column's name. The figure is named after the table unless `name`
    is given.
    """

    def draw(view: "View") -> "Figure":
        from anchoring.report.plots.lines import LayerPlot

        lines = LayerPlot(view, table)
        return lines.figure([lines.row(column, label or column)])

    return Chart(name or table, caption or f"{label or column} by layer.", table, draw)
