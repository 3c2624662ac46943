"""Jobs that differ only in their data set, and what a study's step across them saves.

The step adds its tables to each job's own result, and notes there which jobs it saw. A result counts only
while those are still the group's finished jobs, so no table can hold numbers from another set of them.
"""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchoring.errors import NotApplicable, UserError
from anchoring.naming import digest, slug
from anchoring.store.io import checksum_path, damage
from anchoring.store.jobs import JobFolder, Result

if TYPE_CHECKING:
    import pandas as pd

ACROSS = "across"
"""The sweep's folder for the groups' own files, and the key of the step's record in a result's details."""

Parts = Mapping[str, "pd.DataFrame"]


@dataclass(frozen=True)
class Member:
    """A job that has finished the per-job part of the study."""

    folder: JobFolder
    result: Result
    dataset: str
    """The data set's label. Several jobs may share one, such as two values of `dataset.limit`."""

    @property
    def name(self) -> str:
        return self.folder.path.name

    @property
    def record(self) -> dict[str, Any]:
        """What the step noted when it last ran; empty if it has not."""
        return self.result.note["details"].get(ACROSS, {})

    def discard(self) -> None:
        """Mark the job's result as not done, so that the sweep's command makes it again."""
        (self.result.folder / f"{self.result.name}.json").unlink(missing_ok=True)


@dataclass(frozen=True)
class JobGroup:
    """What a study's `across` is given: jobs with the same model, dtype, prompt, probe, grader and seeds."""

    path: Path
    """A folder for files that belong to the whole group. It is emptied before the step runs."""
    members: list[Member]

    @property
    def jobs(self) -> list[str]:
        return [member.name for member in self.members]

    @property
    def is_done(self) -> bool:
        """Whether the step has run on just these jobs, and its files are sound."""
        files = self.members[0].record.get("files", [])
        return self._is_current and not any(damage(self.path / name) for name in files)

    @property
    def _is_current(self) -> bool:
        return all(one.record.get("jobs") == self.jobs and not one.record["failed"] for one in self.members)

    def clear(self) -> None:
        """Forget an earlier step's results, so that an interruption leaves none that look current."""
        for member in self.members:
            if member.record:
                _save(member, {}, {})
        shutil.rmtree(self.path, ignore_errors=True)

    def save(
        self, parts: Mapping[str, Parts], *, not_applicable: str | None = None, failed: str | None = None
    ) -> None:
        """Add each job's `parts`, given by the job's name, to its result."""
        files = sorted(path.name for path in self.path.glob("[!.]*") if path.is_file())
        record = {"jobs": self.jobs, "files": files, "not_applicable": not_applicable, "failed": failed}
        for member in self.members:
            if member.result.done:
                added = parts.get(member.name, {})
                _save(member, added, record | {"parts": list(added)})


def find_groups(sweep: Path, kind: str) -> list[JobGroup]:
    """The groups of the jobs that have finished the per-job part of a study."""
    by_name = defaultdict(list)
    for name, member in _saved(sweep, kind):
        if member.result.done:
            by_name[name].append(member)
    return [JobGroup(sweep / ACROSS / name, members) for name, members in by_name.items()]


def require_current(folder: JobFolder, result: Result) -> None:
    """Raise unless `result` holds the step's tables for the jobs that are finished now.

    Raises:
        NotApplicable: if the step ran and did not apply.
        UserError: if it failed, has not run, or ran on other jobs.
    """
    sweep, group = folder.path.parents[1], _group_name(folder.read_facts(), result)
    members = [one for name, one in _saved(sweep, result.note["kind"]) if name == group and one.result.done]
    record = result.note["details"].get(ACROSS, {})
    if record.get("failed"):
        raise UserError(f"its step across data sets failed. {record['failed']}")
    if not JobGroup(sweep / ACROSS / group, members)._is_current:
        raise UserError(
            "its step across data sets has not run on the jobs that are finished now: wait for the sweep to "
            "end, or run its command again"
        )
    if record["not_applicable"]:
        raise NotApplicable(record["not_applicable"])


def _saved(sweep: Path, kind: str) -> Iterator[tuple[str, Member]]:
    for note in sorted(sweep.glob(f"jobs/*/studies/{kind}-*.json")):
        folder = JobFolder(note.parents[1])
        result = folder.study(note.stem)
        with suppress(UserError):  # the report names a damaged file
            facts = folder.read_facts()
            if not result.note["not_applicable"]:
                yield _group_name(facts, result), Member(folder, result, facts["settings"]["dataset"])


def _group_name(facts: dict[str, Any], result: Result) -> str:
    """`probe.group_by` may differ, since it names one of the data set's own columns."""
    shared = {
        key: value
        for key, value in facts["settings"].items()
        if key.partition(".")[0] != "dataset" and key != "probe.group_by"
    }
    return slug(shared["model"], result.note["kind"], digest([shared, facts["dtype"], result.name])[:8])


def _save(member: Member, parts: Parts, record: dict[str, Any]) -> None:
    """Replace what an earlier step added to the job's result."""
    result, note = member.result, member.result.note
    original = {
        part: result.read(part) for part in note["parts"] if part not in member.record.get("parts", [])
    }
    if clashes := original.keys() & parts.keys():
        raise UserError(f"The study {note['kind']} has two parts named {clashes.pop()!r}: rename one.")
    result.save(
        note["kind"], note["settings"], original | dict(parts), details=note["details"] | {ACROSS: record}
    )
    for part in set(note["parts"]) - {*original, *parts}:
        (path := result.folder / f"{result.name}.{part}.parquet").unlink()
        checksum_path(path).unlink(missing_ok=True)
