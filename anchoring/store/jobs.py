"""A job's folder. docs/saved-format.md describes each file."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.store.io import (
    damage,
    has_checksum,
    read_json,
    read_table,
    unreadable,
    write_json,
    write_table,
)
from anchoring.store.migrations import upgrade_facts, upgrade_note

if TYPE_CHECKING:
    import pandas as pd

_NOTE = {"kind": str, "settings": dict, "parts": list, "not_applicable": str | None, "details": dict}
_FACTS = {"settings": dict, "dtype": str, "depth": int, "width": int, "source": dict}


def refits_part(part: str = "") -> str:
    """The name of the part that holds another part's rows under the probes of each half-sample."""
    return f"{part}_refits".lstrip("_")


@dataclass(frozen=True)
class Result:
    """A cut's or a study's tables, and the note beside them. The note is written last."""

    folder: Path
    name: str

    @property
    def exists(self) -> bool:
        """Whether it was saved. Unlike `done`, this reads no file."""
        return self._note_path.exists()

    @property
    def done(self) -> bool:
        """Whether it is saved, with all of its files sound."""
        return self.exists and not self.damage

    @property
    def damage(self) -> str | None:
        """Which of its files is damaged or lost, with the remedy; None if it is sound or was never saved."""
        if not self.exists:
            return None
        try:
            note = self.note
        except UserError as error:
            return str(error)
        files = [self._table_path(part) for part in note["parts"]]
        files += [self._files_folder / name for name in note.get("files") or self._files_on_disk()]
        return next(filter(None, map(damage, files)), None)

    @cached_property
    def note(self) -> dict[str, Any]:
        """`kind`, `settings`, `parts`, `not_applicable` (a reason, or None) and `details`; `files` if any."""
        note = upgrade_note(_read_fields(self._note_path, _NOTE))
        if not (_are_file_names(note["parts"]) and _are_file_names(note.get("files", []))):
            raise unreadable(self._note_path, "its parts are damaged")
        return note

    def read(self, part: str = "", columns: list[str] | None = None) -> "pd.DataFrame":
        """The main table, or one of the further `parts`."""
        table = read_table(path := self._table_path(part), columns)
        if not has_checksum(path):
            for column in table.select_dtypes("number").filter(regex="^p_"):
                if not table[column].dropna().between(0, 1).all():
                    raise unreadable(path, f"it is damaged: {column} is not always from 0 to 1")
        return table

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
        files = {"files": names} if (names := self._files_on_disk()) else {}
        write_json(self._note_path, note | files | {"details": details or {}}, checked=True)
        vars(self).pop("note", None)  # the cached note may be the one that was just replaced

    @property
    def _files_folder(self) -> Path:
        return JobFolder(self.folder.parent).study_files(self.name)

    def _files_on_disk(self) -> list[str]:
        return sorted(path.name for path in self._files_folder.glob("[!.]*") if path.is_file())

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
        self.foundations = (self.facts, self.examples, self.probes, self.probe_choices)
        """The files that every result rests on."""

    def read_facts(self) -> dict[str, Any]:
        return upgrade_facts(_read_fields(self.facts, _FACTS))

    def write_facts(self, facts: dict[str, Any]) -> None:
        write_json(self.facts, facts, checked=True)

    def read_timings(self) -> dict[str, float]:
        """Seconds by stage. No result rests on them, so a damaged file counts as none."""
        with suppress(UserError):
            seconds = read_json(self.timings)
            if isinstance(seconds, dict) and all(isinstance(one, int | float) for one in seconds.values()):
                return seconds
        return {}

    def cut(self, name: str) -> Result:
        return Result(self.path / "effects", name)

    def study(self, name: str) -> Result:
        return Result(self.path / "studies", name)

    def study_files(self, name: str) -> Path:
        """The folder for a study's files other than tables, such as fitted weights: `<kind>/<name>/`.

        The files that it holds when the result is saved become part of the result, and are verified with it.
        """
        return self.path / name.rpartition("-")[0] / name

    def cuts(self) -> list[Result]:
        return [result for result in self._noted("effects") if result.done]

    def studies(self) -> list[Result]:
        return [result for result in self._noted("studies") if result.done]

    def is_complete(self, job: Job) -> bool:
        if not self.has([cut.name for cut in job.cuts], [study.name for study in job.studies]):
            return False
        return all(self.study(check.name).done for check in job.checks(self.read_facts()["dtype"]))

    def has(self, cuts: list[str], studies: list[str], *, verify: bool = True) -> bool:
        """Whether these results are saved and sound. Without `verify`, only whether they are saved."""
        results = [*map(self.cut, cuts), *map(self.study, studies)]
        if not verify:
            return all(path.exists() for path in self.foundations) and all(one.exists for one in results)
        return not any(map(damage, self.foundations)) and all(result.done for result in results)

    def has_results(self) -> bool:
        """Whether any cut or study was saved, even one that is now damaged."""
        return bool(self._noted("effects") or self._noted("studies"))

    def damage(self) -> list[str]:
        """A message, with the remedy, for each saved file or result that is damaged or lost."""
        results = [*self._noted("effects"), *self._noted("studies")]
        saved = [path for path in self.foundations if path.exists() or (results and has_checksum(path))]
        return list(filter(None, [*map(damage, saved), *(result.damage for result in results)]))

    def _noted(self, kind: str) -> list[Result]:
        return [Result(note.parent, note.stem) for note in sorted((self.path / kind).glob("*.json"))]


def _are_file_names(names: Any) -> bool:
    return isinstance(names, list) and all(
        isinstance(one, str) and not {"/", "\0"} & set(one) for one in names
    )


def _read_fields(path: Path, types: dict[str, Any]) -> dict[str, Any]:
    """A JSON object that has at least these fields."""
    value = read_json(path)
    for key, kind in types.items():
        if not (isinstance(value, dict) and key in value and isinstance(value[key], kind)):
            raise unreadable(path, f"it is damaged: it has no {key}")
    return value
