"""What a part of the report provides: saved results in, tables out; tables in, figures and panels out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.figure import Figure

from anchoring.report.plots.view import View
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result


@dataclass(frozen=True)
class Chart:
    """A figure. It is written to `figures/`, shown in the report and logged to W&B."""

    name: str
    caption: str
    table: str
    """The figure is left out when this table has no rows, and split by its settings when it is crowded."""
    draw: Callable[[View], Figure]
    """May raise `NotApplicable` when there is nothing to draw; the report then gives the reason."""


@dataclass(frozen=True)
class Curve:
    """An interactive W&B chart of a column by `layer`: a line for each data set and `pathway`."""

    table: str
    column: str
    where: Mapping[str, str] = field(default_factory=dict)
    """Only the rows with these values."""


@dataclass(frozen=True)
class Section:
    kind: str
    """The results that it reads: `knockout` for cells, or a study's kind."""
    title: str
    text: str
    tables: tuple[str, ...]
    """The names of all the tables that `tabulate` can return."""
    tabulate: Callable[[SavedJob, Result], Mapping[str, pd.DataFrame]]
    """One result's rows, without its settings, which are added. May raise `NotApplicable`."""
    charts: tuple[Chart, ...] = ()
    shown: Mapping[str, str] = field(default_factory=dict)
    """The tables that the report prints, each with its caption."""
    curves: tuple[Curve, ...] = ()
