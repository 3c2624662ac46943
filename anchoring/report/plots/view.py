"""The tables as a figure sees them: what `plot.*` selects, in order, with seeds averaged on request."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from anchoring.config import PlotConfig
from anchoring.errors import UserError
from anchoring.report.tables import facets, seeds
from anchoring.report.tables.catalogue import IDS, Entry, Tables

MAX_PANELS = 12

_SPREADS = {
    "intervals": "span every seed's 95% interval",
    "range": "run from the lowest seed to the highest",
    "sd": "are one standard deviation between seeds",
}


@dataclass(frozen=True)
class View:
    """What a chart's `draw` is given: `get` reads a table's rows, and `plot` holds the `plot.*` options."""

    tables: Tables
    plot: PlotConfig
    allowed: dict[str, list[str]] = field(default_factory=dict)
    """For some settings, the values to draw."""

    @classmethod
    def of(cls, tables: Tables, plot: PlotConfig) -> "View":
        view, allowed = cls(tables, plot.filled()), dict[str, list[str]]()
        if all(len(view.values(key)) < 2 for key in facets.SEEDS):
            view = view.with_options(average_seeds=False)
        wanted = [("plot.models", "model", label) for label in plot.models]
        wanted += [("plot.datasets", "dataset", label) for label in plot.datasets]
        wanted += [("plot.where", *condition.partition(":")[::2]) for condition in plot.where]
        for option, key, value in wanted:
            allowed.setdefault(key, []).append(view._match(option, key, value))
        return replace(view, allowed=allowed)

    def only(self, **allowed: list[str]) -> "View":
        return replace(self, allowed=self.allowed | allowed)

    def with_options(self, **options: Any) -> "View":
        return replace(self, plot=replace(self.plot, **options))

    def values(self, key: str) -> list[str]:
        """A setting's values in all the tables, in order."""
        settings = (_with_heads(entry.settings) for entry in self.tables.entries.values())
        found = {facets.text(own[key]) for own in settings if key in own}
        return sorted(found, key=facets.order)

    def selected(self, key: str) -> list[str]:
        """A setting's values that are to be drawn, in order."""
        return list(dict.fromkeys(self.allowed.get(key, self.values(key))))

    def entries(self) -> list[Entry]:
        return [entry for entry in self.tables.entries.values() if self._shows(entry)]

    def facets(self, name: str) -> list[str]:
        """The settings, besides model and data set, that must not share a panel."""
        ignore = facets.SEEDS if self.plot.average_seeds else ()
        keys = self.tables.keys(self.tables.kind(name), ignore)
        return [key for key in keys if key not in ("model", "dataset")]

    def has(self, name: str) -> bool:
        return name in self.tables and len(self._rows(name)) > 0

    def models(self, name: str) -> set[str]:
        """The models that have rows to draw in a table."""
        return {self.tables.jobs[job].settings["model"] for job in self._rows(name)["job"].unique()}

    def get(self, name: str, by: Sequence[str] = ()) -> pd.DataFrame:
        """A table's rows, with `model`, `dataset`, its facets as text, and the model's `depth`.

        `by` names the columns that tell one result's rows apart, such as `layer` and `pathway`.
        """
        keys = ["model", "dataset", *self.facets(name)]
        frame = self.tables.label(self._rows(name), keys).astype(dict.fromkeys(keys, str))
        frame["depth"] = frame["job"].map(self.tables.frames["jobs"].set_index("job")["depth"])
        return seeds.mean(frame, keys, by, self.plot.spread) if self.plot.average_seeds else frame

    def seed_counts(self, name: str) -> list[int]:
        """The different numbers of seeds that a table's results were run with, in rising order."""
        keys = self.tables.keys(self.tables.kind(name), facets.SEEDS)
        results = self.tables.label(self._rows(name)[IDS].drop_duplicates(), keys)
        return sorted(set(results.groupby(keys).size()))

    def averaged(self, name: str) -> str:
        """Such as `mean of 3 seeds`; empty if no row of this table is such a mean."""
        counts = self.seed_counts(name) if self.plot.average_seeds else []
        if max(counts, default=1) == 1:
            return ""
        return f"mean of {counts[0]}{f' to {counts[-1]}' if len(counts) > 1 else ''} seeds"

    def explain(self, name: str, marks: str) -> str:
        """A caption's sentence on what the intervals of a table cover. `marks` is `Bands` or `Bars`."""
        if averaged := self.averaged(name):
            return f"Each value is the {averaged}. {marks} {_SPREADS[self.plot.spread]}."
        return (
            f"{marks} are 95% intervals over examples. They treat the probes as fixed, and another seed's "
            "probes can give values far outside them."
        )

    def pages(self, name: str) -> list[tuple[dict[str, str], "View"]]:
        """This view, or one for each combination of settings if a single figure would be crowded."""
        keys = [key for key in self.facets(name) if key != "anchor"]
        panels = self.tables.label(self._rows(name)[IDS].drop_duplicates(), ["model", *keys])
        panels = panels[["model", *keys]].astype(str).drop_duplicates()
        if len(panels) <= MAX_PANELS or not keys:
            return [({}, self)]
        combinations = panels[keys].drop_duplicates().to_dict("records")
        return [(each, self.only(**{key: [value] for key, value in each.items()})) for each in combinations]

    def _rows(self, name: str) -> pd.DataFrame:
        frame = self.tables.frames[name]
        return frame[pd.MultiIndex.from_frame(frame[IDS]).isin([(e.job, e.result) for e in self.entries()])]

    def _shows(self, entry: Entry) -> bool:
        settings = _with_heads(self.tables.settings(entry))
        return all(facets.text(settings[k]) in values for k, values in self.allowed.items() if k in settings)

    def _match(self, option: str, key: str, value: str) -> str:
        choices = self.values(key)
        if not choices:
            raise UserError(
                f"{option} names {key}, which is not a setting of these results: see results.csv."
            )
        matches = [choice for choice in choices if choice.lower() == value.lower()]
        if not matches:
            raise UserError(f"{option} names {value}, but the results have {key} {', '.join(choices)}.")
        return value if value in matches else matches[0]


def _with_heads(settings: dict[str, Any]) -> dict[str, Any]:
    """A cut of every head is saved without `knockout.heads`, and is selected by its value null."""
    return {"knockout.heads": None} | settings if "anchor" in settings else settings
