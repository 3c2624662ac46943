"""A sweep's tables. Each row names its `job` and `result`, and its settings are looked up from those.

The settings' columns are added only when a table is written or drawn. That way they can be chosen again when
folders are merged, with or without `jobs/`.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from anchoring import plugins
from anchoring.errors import UserError
from anchoring.naming import digest
from anchoring.report.tables import facets
from anchoring.store.choose import probe_kind
from anchoring.store.migrations import upgrade_table
from anchoring.store.outputs import verified
from anchoring.store.sheets import read_csv

JOB, KNOCKOUT = "job", plugins.KNOCKOUT
INDEX, CLAIMS = "results", "claims"
IDS = ["job", "result"]
DECIMALS = 6
"""What tables are rounded to. Further digits depend on the machine."""

_ALWAYS = ("model", "dataset", "anchor", "layers")


@dataclass(frozen=True)
class Entry:
    """A job, cut or study that was asked for: a row of `results.csv`."""

    job: str
    result: str
    """The cut's or study's name; empty for the job itself."""
    kind: str
    """`job`, `knockout` for a cut, or the study's kind."""
    state: Literal["done", "not applicable", "missing"]
    reason: str
    settings: dict[str, Any]
    """Its own settings, without its job's."""


class Tables:
    """`entries` lists every job and result, and `frames` holds each table's rows without their settings."""

    def __init__(
        self, entries: Iterable[Entry], frames: dict[str, pd.DataFrame], swept: Iterable[str]
    ) -> None:
        entries = list(entries)
        self.jobs = {entry.job: entry for entry in entries if entry.kind == JOB}
        self.entries = {(e.job, e.result): e for e in sorted(entries, key=self._order)}
        self.jobs = {job: self.jobs[job] for job, _ in self.entries}
        self.swept = list(dict.fromkeys(swept))
        ordered = {name: self._sorted(frame) for name, frame in frames.items() if len(frame)}
        self.frames = {name: frame for name, frame in ordered.items() if len(frame)}
        self._keys: dict[tuple[str, tuple[str, ...]], list[str]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.frames

    def __getitem__(self, name: str) -> pd.DataFrame:
        """A table as it is written: its settings, its own columns, then `job` and `result`."""
        return self.label(self.frames[name], self.keys(self.kind(name)))

    def kind(self, name: str) -> str:
        """The kind of result that a table's rows come from."""
        job, result = self.frames[name][IDS].iloc[0]
        return self.entries[job, result].kind

    def settings(self, entry: Entry) -> dict[str, Any]:
        return self.jobs[entry.job].settings | entry.settings

    def experiment(self, job: str, result: str = "") -> str:
        """A name that results share if they differ only in their seeds. They are one piece of evidence."""
        settings = {key: value for key, value in self.jobs[job].settings.items() if key not in facets.SEEDS}
        return digest([settings, result])[:8]

    def by_probe(self) -> dict[str, "Tables"]:
        """The jobs of each kind of probe. They read the same answers, so they are not counted together."""
        kinds = {job: probe_kind(entry.settings) for job, entry in self.jobs.items()}
        if len(set(kinds.values())) == 1:
            return dict.fromkeys(kinds.values(), self)
        return {
            kind: Tables((e for e in self.entries.values() if kinds[e.job] == kind), self.frames, self.swept)
            for kind in sorted(set(kinds.values()))
        }

    def keys(self, kind: str = JOB, ignore: tuple[str, ...] = ()) -> list[str]:
        """The settings that become columns for one kind of result, leaving out those in `ignore`."""
        if (kind, ignore) not in self._keys:
            entries = [e for e in self.entries.values() if e.kind == kind and e.settings]
            own = [entry.settings for entry in entries]
            study = next((one for one in plugins.studies() if one.name == kind), None)
            if study and len({entry.job for entry in entries}) == len(entries):  # no job has two results
                own = [{k: v for k, v in each.items() if k not in study.only_add_rows} for each in own]
                own = facets.ignoring_selection(own, study.row_selector) if study.row_selector else own
            inherited = [] if kind == JOB else self.keys(JOB, ignore)
            self._keys[kind, ignore] = inherited + facets.choose(own, [*_ALWAYS, *self.swept], ignore)
        return self._keys[kind, ignore]

    def label(self, frame: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
        """`frame`, whose rows name a `job` and a `result`, with these settings as its first columns."""
        assert not set(keys) & set(frame), "a table's own column may not be named after a setting"
        ids = frame[IDS].drop_duplicates()
        settings = [self.settings(self.entries[key]) for key in ids.itertuples(index=False, name=None)]
        for key in keys:
            values = [each.get(key) for each in settings]
            numeric = all(type(value) is int for value in values)
            ids[key] = values if numeric else [facets.text(value) for value in values]
        return frame.merge(ids, on=IDS, how="left")[[*keys, *frame.columns.drop(IDS), *IDS]]

    def title(self, entry: Entry) -> str:
        """Such as `Llama-3-8B on PopQA (seed=1)`, followed by a cut's or study's name."""
        settings = self.jobs[entry.job].settings
        others = {key: settings.get(key) for key in self.keys() if key not in _ALWAYS}
        job = f"{settings['model']} on {settings['dataset']}"
        job += f" ({facets.describe(others)})" if others else ""
        return f"{job}, {entry.result}" if entry.result else job

    def lines(self, state: str) -> list[str]:
        """A line with the reason for each entry in this state. A missing job's results get no lines."""
        return [
            f"{self.title(entry)}: {entry.reason}"
            for entry in self.entries.values()
            if entry.state == state and not (entry.result and self.jobs[entry.job].state == state)
        ]

    @cached_property
    def index(self) -> pd.DataFrame:
        rows = [asdict(e) | {"settings": json.dumps(e.settings)} for e in self.entries.values()]
        return self.label(pd.DataFrame(rows, columns=[f.name for f in fields(Entry)]), self.keys())

    @classmethod
    def read(cls, folder: Path, names: Iterable[str], swept: Iterable[str]) -> "Tables":
        """Read back the named CSV files that a report wrote. Raises `UserError` for a damaged one."""
        files = {f"{folder.name}/{name}.csv": name for name in [INDEX, *names]}
        written = [files[file] for file in verified(folder.parent, files) if files[file] != INDEX]
        try:
            return cls._read(folder, written, swept)
        except UserError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(
                f"The tables in {folder} do not fit their {INDEX}.csv ({error!r}), so one is damaged. "
                "Restore them, or plot the folder that has jobs/."
            ) from error

    @classmethod
    def _read(cls, folder: Path, names: Iterable[str], swept: Iterable[str]) -> "Tables":
        columns = [field.name for field in fields(Entry)]
        rows = read_csv(folder / f"{INDEX}.csv", columns)[columns].to_dict("records")
        entries = [Entry(**row | {"settings": json.loads(row["settings"])}) for row in rows]
        frames = {name: upgrade_table(read_csv(folder / f"{name}.csv", IDS)) for name in names}
        tables = cls(entries, frames, swept)
        if stray := [
            name for name, frame in frames.items() if len(frame) != len(tables.frames.get(name, ()))
        ]:
            raise ValueError(f"{stray[0]}.csv has rows of a result that is not listed")
        for name, frame in tables.frames.items():
            kinds = (JOB, tables.kind(name))  # another kind's setting, such as `anchor`, may be a column here
            settings = {key for entry in entries if entry.kind in kinds for key in entry.settings}
            tables.frames[name] = frame.drop(columns=settings & set(frame))
        return tables

    def renamed(self, names: dict[str, str]) -> "Tables":
        """A copy in which jobs are renamed. `names` maps old names to new ones."""
        entries = [replace(entry, job=names.get(entry.job, entry.job)) for entry in self.entries.values()]
        frames = {name: frame.replace({"job": names}) for name, frame in self.frames.items()}
        return Tables(entries, frames, self.swept)

    def _order(self, entry: Entry) -> tuple[Any, ...]:
        """A sort key made of settings, so that tables do not depend on the order in which jobs ran."""
        job = [facets.order(value) for value in self.jobs[entry.job].settings.values()]
        own = [facets.order(value) for value in reversed(entry.settings.values())]
        return job, entry.job, entry.kind != JOB, entry.kind != KNOCKOUT, entry.kind, own, entry.result

    def _sorted(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The rows in the order of `entries`. Rows of a result that is not listed there are dropped."""
        position = pd.MultiIndex.from_tuples(self.entries).get_indexer(pd.MultiIndex.from_frame(frame[IDS]))
        kept = position >= 0
        return frame[kept].iloc[position[kept].argsort(kind="stable")].reset_index(drop=True)
