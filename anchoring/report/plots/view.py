"""The tables as a figure sees them: what `plot.*` selects, in order, and in which colours."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.colors import is_color_like

from anchoring.config import PlotConfig
from anchoring.errors import UserError
from anchoring.report.stats.intervals import FIXED, INTERVALS
from anchoring.report.tables import facets, seeds
from anchoring.report.tables.catalogue import IDS, Entry, Tables
from anchoring.report.tables.facets import PAPER_DATASETS

MAX_PANELS = 12

_SPREADS = {
    "intervals": "span every seed's 95% interval",
    "range": "run from the lowest seed to the highest",
    "sd": "are one standard deviation between seeds",
}

_DATASETS = dict(zip(PAPER_DATASETS, ("#1f6fb4", "#2a9d4a", "#8456b8", "#d62f2f"), strict=True))
_DATASETS |= {"cities": "#e07b00"}
"""In the report's style, the colours of the known data sets. Any others take theirs from `_OTHERS`."""
_OTHERS = ("#17a5b5", "#8c564b", "#d961b4", "#4d4d4d", "#a3a416", "#1b2a6b")
_PAIRS = (
    *(("#1f77b4", "#ff7f0e"), ("#2ca02c", "#d62728"), ("#9467bd", "#8c564b"), ("#e377c2", "#7f7f7f")),
    *(("#1b2a6b", "#b5a800"), ("#00a7b5", "#000000")),
)
"""In the paper's style, a data set's Q-Anchored and A-Anchored colours: first for `PAPER_DATASETS`."""
_MODELS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000", "#56b4e9")


@dataclass(frozen=True)
class View:
    """What a chart's `draw` is given: `get` reads a table's rows, and `plot` holds the `plot.*` options."""

    tables: Tables
    plot: PlotConfig
    allowed: dict[str, list[str]] = field(default_factory=dict)
    """For some settings, the values to draw."""

    @classmethod
    def of(cls, tables: Tables, plot: PlotConfig) -> "View":
        """The view that the options select. Raises `UserError` if one names a value that no result has."""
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
        """This view, limited to these values of some settings, as in `only(anchor=["question"])`."""
        return replace(self, allowed=self.allowed | allowed)

    def with_options(self, **options: Any) -> "View":
        return replace(self, plot=replace(self.plot, **options))

    def values(self, key: str) -> list[str]:
        """A setting's values in all the tables, in order."""
        found = {facets.text(entry.settings.get(key)) for entry in self._governed_by(key)}
        return sorted(found, key=facets.order)

    def selected(self, key: str) -> list[str]:
        """A setting's values that are to be drawn, in order."""
        return list(dict.fromkeys(self.allowed.get(key, self.values(key))))

    def entries(self) -> list[Entry]:
        """The jobs, cuts and studies that are to be drawn."""
        hidden = {
            (entry.job, entry.result)
            for key, values in self.allowed.items()
            for entry in self._governed_by(key)
            if facets.text(entry.settings.get(key)) not in values
        }
        return [e for name, e in self.tables.entries.items() if hidden.isdisjoint([name, (e.job, "")])]

    def shown(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The rows of the jobs and results that are to be drawn."""
        if not self.allowed:
            return frame
        names = {(entry.job, entry.result) for entry in self.entries()}
        return frame.loc[[name in names for name in zip(*(frame[key].tolist() for key in IDS), strict=True)]]

    def facets(self, name: str) -> list[str]:
        """The settings, besides model and data set, that must not share a panel."""
        ignore = facets.SEEDS if self.plot.average_seeds else ()
        keys = self.tables.keys(self.tables.kind(name), ignore)
        return [key for key in keys if key not in ("model", "dataset")]

    def has(self, name: str) -> bool:
        """Whether a table has rows to draw."""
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

    def explain(self, name: str, marks: str) -> str:
        """A caption's sentences on a table's mean over seeds, if it is one, and on what its intervals cover.

        `marks` is what shows the intervals, such as `Bands` or `Bars`; empty if nothing does.
        """
        rows = self._rows(name)
        fixed = rows[INTERVALS].eq(FIXED) if INTERVALS in rows else pd.Series([True])
        counts = self.seed_counts(name) if self.plot.average_seeds else []
        if max(counts, default=1) > 1:
            seeds_run = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
            mean = f"Each value is the mean of {seeds_run} seeds."
            held = ", with the probes fixed" if fixed.any() and self.plot.spread == "intervals" else ""
            return f"{mean} {marks} {_SPREADS[self.plot.spread]}{held}." if marks else mean
        if not marks:
            return ""
        if not fixed.any():
            return f"{marks} are 95% intervals that include the fit of the probes."
        return (
            f"{marks} are 95% intervals over examples. {'They' if fixed.all() else 'Some'} treat the probes "
            "as fixed, and another run's probes can give values far outside them."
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
        return self.shown(self.tables.frames[name])

    def _governed_by(self, key: str) -> list[Entry]:
        """The entries of the kinds that have this setting. One that was saved without it counts as null."""
        entries = [entry for entry in self.tables.entries.values() if entry.settings]
        named = "anchor" if key == "knockout.heads" else key  # every cut has heads, even if none names them
        kinds = {entry.kind for entry in entries if named in entry.settings}
        return [entry for entry in entries if entry.kind in kinds]

    def _match(self, option: str, key: str, value: str) -> str:
        """The value of the setting `key` that the user meant, ignoring case."""
        choices = self.values(key)
        if not choices:
            raise UserError(
                f"{option} names {key}, which is not a setting of these results: see results.csv."
            )
        matches = [choice for choice in choices if choice.lower() == value.lower()]
        if not matches:
            raise UserError(f"{option} names {value}, but the results have {key} {', '.join(choices)}.")
        return value if value in matches else matches[0]


# Colours


def colours(view: View) -> dict[str, Any]:
    """Each data set's colour, in the legend's order."""
    return {name: q for name, (q, _) in pathway_colours(view).items()}


def pathway_colours(view: View) -> dict[str, tuple[Any, Any]]:
    """The colours of each data set's Q-Anchored and A-Anchored lines. They differ in the paper's style."""
    palette, names, paper = view.plot.palette, view.selected("dataset"), view.plot.style == "paper"
    if palette is None:
        found = (
            _default_pairs(view) if paper else {name: (c, c) for name, c in _default_colours(view).items()}
        )
        return {name: found[name] for name in names}
    if paper and (isinstance(palette, str) or len(palette) >= 2 * len(names)):
        each = _from_palette("palette", palette, 2 * len(names), "line")
        return {name: (each[2 * at], each[2 * at + 1]) for at, name in enumerate(names)}
    each = _from_palette("palette", palette, len(names), "data set")
    return {name: (colour, colour) for name, colour in zip(names, each, strict=True)}


def model_colours(view: View) -> dict[str, Any]:
    """Each model's colour. Without a palette it does not depend on which others are drawn."""
    palette = view.plot.model_palette
    names = view.selected("model") if palette else view.values("model")
    default = _MODELS if len(names) <= len(_MODELS) else "turbo"
    found = dict(
        zip(names, _from_palette("model_palette", palette or default, len(names), "model"), strict=True)
    )
    return {name: found[name] for name in view.selected("model")}


def _default_colours(view: View) -> dict[str, Any]:
    """Chosen for all the data sets in the tables, so that leaving one out does not recolour the rest."""
    names = view.values("dataset")
    others = [name for name in names if name.lower() not in _DATASETS]
    spare = _from_palette(
        "palette", _OTHERS if len(others) <= len(_OTHERS) else "husl", len(others), "data set"
    )
    return {name: _DATASETS.get(name.lower()) for name in names} | dict(zip(others, cycle(spare)))


def _default_pairs(view: View) -> dict[str, tuple[Any, Any]]:
    names = view.values("dataset")
    fixed = {
        name: _PAIRS[PAPER_DATASETS.index(name.lower())] for name in names if name.lower() in PAPER_DATASETS
    }
    others = [name for name in names if name not in fixed]
    spare = [pair for pair in _PAIRS if pair not in fixed.values()]
    if len(others) > len(spare):
        each = _from_palette("palette", "husl", 2 * len(others), "line")
        spare = list(zip(each[: len(others)], each[len(others) :], strict=True))
    return fixed | dict(zip(others, spare, strict=False))


def _from_palette(key: str, palette: str | tuple[str, ...], count: int, thing: str) -> list[Any]:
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
