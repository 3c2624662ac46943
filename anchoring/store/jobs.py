"""A job's folder. docs/saved-format.md describes each file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchoring.job import Job
from anchoring.store.io import read_json, read_table, write_json, write_table

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Result:
    """A cell's or a study's tables, and the note beside them. The note is written last."""

    folder: Path
    name: str

    @property
    def done(self) -> bool:
        return self._note_path.exists() and all(
            self._table_path(part).exists() for part in self.note["parts"]
        )

    @cached_property
    def note(self) -> dict[str, Any]:
        """`kind`, `settings`, `parts`, `not_applicable` (a reason, or None) and `details`."""
        return read_json(self._note_path)

    def read(self, part: str = "", columns: list[str] | None = None) -> "pd.DataFrame":
        """The main table, or one of the further `parts`."""
        return read_table(self._table_path(part), columns)

    def save(
        self,
        kind: str,
        settings: dict[str, Any],
        tables: "dict[str, pd.DataFrame]",
        *,
        details: dict[str, Any] | None = None,
        not_applicable: str | None = None,
    ) -> None:
        for part, table in tables.items():
            write_table(self._table_path(part), table)
        note = {"kind": kind, "settings": settings, "parts": list(tables), "not_applicable": not_applicable}
        write_json(self._note_path, note | {"details": details or {}})

    @property
    def _note_path(self) -> Path:
        return self.folder / f"{self.name}.json"

    def _table_path(self, part: str) -> Path:
        return self.folder / ".".join(filter(None, (self.name, part, "parquet")))


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.log = path / "log.txt"
        self.status = path / "status.json"
        self.facts = path / "job.json"
        self.timings = path / "timings.json"
        self.examples = path / "examples.parquet"
        self.probes = path / "probes.safetensors"
        self.probe_choices = path / "probes.parquet"

    def effect(self, name: str) -> Result:
        return Result(self.path / "effects", name)

    def study(self, name: str) -> Result:
        return Result(self.path / "studies", name)

    def detectors(self, study: str) -> Path:
        """Where a `detectors` study keeps its fitted detectors."""
        return self.path / "detectors" / study

    def effects(self) -> list[Result]:
        return self._saved("effects")

    def studies(self) -> list[Result]:
        return self._saved("studies")

    def is_complete(self, job: Job) -> bool:
        return self.has([cell.name for cell in job.cells], [study.name for study in job.studies])

    def has(self, cells: list[str], studies: list[str]) -> bool:
        results = [*map(self.effect, cells), *map(self.study, studies)]
        files = (self.facts, self.examples, self.probes, self.probe_choices)
        return all(file.exists() for file in files) and all(result.done for result in results)

    def _saved(self, kind: str) -> list[Result]:
        results = (Result(note.parent, note.stem) for note in sorted((self.path / kind).glob("*.json")))
        return [result for result in results if result.done]
