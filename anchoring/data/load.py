"""From a data set's settings to its questions. Quick to import: heavy libraries load when they are used."""

import hashlib
from dataclasses import replace
from pathlib import Path

from anchoring.config import Columns, Config, DatasetConfig
from anchoring.config.dataset import HubSource
from anchoring.data import files, hub_datasets
from anchoring.data.columns import NEVER_GUESSED, rate_header
from anchoring.data.description import describe_sample
from anchoring.data.questions import Sample, draw, merge, with_shared_folds, with_unique_ids
from anchoring.data.rows import to_questions
from anchoring.data.table import Table
from anchoring.errors import UserError

CITIES = Path(__file__).with_name("cities.jsonl")


def fingerprint(dataset: DatasetConfig, data_dir: str | None) -> str:
    """What identifies the rows: a hash of the file's bytes, or the hub split and its commit."""
    source = _find(dataset, data_dir)
    if isinstance(source, Path):
        return _hash(source)
    return _prefix(source) + hub_datasets.resolve_commit(source, dataset.revision, dataset.source_name)


def load_questions(
    dataset: DatasetConfig,
    data_dir: str | None,
    *,
    seed: int = 0,
    group_by: str = "subject",
    pinned: str | None = None,
) -> Sample:
    """A seeded sample of distinct examples, which a larger limit extends.

    `pinned` is an earlier `fingerprint`: the rows are those that it named, or this raises.
    """
    source = _find(dataset, data_dir)
    if isinstance(source, Path):
        if pinned not in (None, _hash(source)):
            raise UserError(f"{source} has changed since this job was planned: launch the sweep again.")
        table = _read(source, dataset.columns, dataset.encoding, dataset.sheet)
    else:
        if dataset.encoding or dataset.sheet:
            raise UserError(
                f"dataset.encoding and dataset.sheet apply to local files, but the rows come from "
                f"{source.id}: leave them unset."
            )
        prefix, at, commit = (pinned or fingerprint(dataset, data_dir)).rpartition("@")
        if prefix + at != _prefix(source):
            raise UserError(f"This job was planned on other rows than {source.id}'s: launch the sweep again.")
        table = hub_datasets.read_split(source, dataset.revision, commit, dataset.source_name)
    taken = to_questions(
        table,
        dataset.columns,
        group_by=group_by,
        separator=dataset.answer_separator,
        where=dataset.where,
        trusted=not _is_user_supplied(dataset, source),
    )
    distinct = with_shared_folds(with_unique_ids(merge(taken.sample.questions)))
    same = "question and response" if dataset.columns.response else "question"
    sample = taken.sample.narrow(distinct, f"merged with the same {same}")
    sample = sample.narrow(draw(distinct, seed, dataset.limit), "not in the sample")
    shown = _is_user_supplied(dataset, source) or dataset.where
    return replace(sample, description=describe_sample(taken, sample) if shown else "")


def sample_of(config: Config, pinned: str) -> Sample:
    """The questions of a job with these settings, from the rows whose `fingerprint` is `pinned`."""
    return load_questions(
        config.dataset, config.data_dir, seed=config.seed, group_by=config.probe.group_by, pinned=pinned
    )


def read_unanswered(path: Path, columns: Columns, encoding: str | None = None) -> Sample:
    """Questions that need no gold answers, in the file's order and with its repeats."""
    path = path.expanduser()
    if files.form_of(path) == ".txt" and not any(getattr(columns, field) for field in NEVER_GUESSED):
        files.check_file(path)
        text, used = files.read_text(path, encoding)
        lines = text.removesuffix("\n").split("\n")
        rows = [(f"line {number}", {"question": line}) for number, line in enumerate(lines, 1)]
        table, columns = Table(str(path), ["question"], lambda _: iter(rows), encoding=used), Columns()
    else:
        table = _read(path, columns, encoding)
    taken = to_questions(table, columns, answered=False)
    sample = replace(taken.sample, questions=with_unique_ids(taken.sample.questions))
    return replace(sample, description=describe_sample(taken, sample))


def _is_user_supplied(dataset: DatasetConfig, source: Path | HubSource) -> bool:
    """False for the built-in cities, and for a preset's rows on the hub with their usual columns."""
    if isinstance(source, Path):
        return source != CITIES
    return dataset.preset is None or source.id != dataset.preset.id or dataset.columns != Columns()


def _find(dataset: DatasetConfig, data_dir: str | None) -> Path | HubSource:
    source = dataset.hub
    if dataset.path:
        if dataset.id and dataset.source_name != dataset.name:
            raise UserError("dataset.path and dataset.id name two sources: set only one of them.")
        path = Path(dataset.path).expanduser()
    elif dataset.name == "file":
        raise UserError("dataset=file needs dataset.path=FILE; for a hub data set, use dataset=hub.")
    elif dataset.name == "hub" and not source:
        raise UserError("dataset=hub needs dataset.id=OWNER/NAME; for a local file, use dataset=file.")
    elif dataset.name == "cities" and not source:
        path = CITIES
    elif data_dir:
        path = _local_copy(Path(data_dir).expanduser(), dataset.source_name)
    elif source:
        return source
    else:
        raise UserError(
            f"The data set {dataset.name} has no source: set dataset.path, dataset.id or data_dir."
        )
    _check_no_choice(dataset, path)
    return path


def _check_no_choice(dataset: DatasetConfig, path: Path) -> None:
    """A file holds one split, so asking for another would put the wrong name on its rows."""
    if dataset.id and not dataset.preset:
        return  # the file is the user's own copy of the split that they named
    for key in ("config", "split", "revision"):
        if getattr(dataset, key) not in (None, getattr(dataset.preset, key, None)):
            raise UserError(
                f"dataset.{key} applies to the hub, but the rows come from {path}: leave it unset."
            )


def _local_copy(folder: Path, name: str) -> Path:
    if not folder.is_dir():
        raise UserError(
            f"data_dir={folder} is not a folder: give one that holds {name.lower()}.jsonl or the like."
        )
    wanted = [name.lower() + suffix for suffix in files.SUFFIXES]
    copies = sorted(path for path in folder.iterdir() if path.name.lower().removesuffix(".gz") in wanted)
    # An archive or a workbook often lies beside the file that was made from it.
    copies = [path for path in copies if path.suffix.lower() not in (".gz", ".xlsx")] or copies
    if not copies:
        raise UserError(
            f"data_dir={folder} has no copy of {name}: add {name.lower()}.jsonl (or .csv, .tsv, .json, "
            ".parquet, .xlsx), or unset data_dir to use the hub."
        )
    if len(copies) > 1:
        raise UserError(
            f"data_dir={folder} has both {copies[0].name} and {copies[1].name}: keep one of them."
        )
    return copies[0]


def _read(path: Path, columns: Columns, encoding: str | None, sheet: str | None = None) -> Table:
    return files.read_table(path, lambda cells: rate_header(cells, columns), encoding, sheet)


def _hash(path: Path) -> str:
    files.check_file(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _prefix(source: HubSource) -> str:
    return ":".join(part for part in (source.id, source.config, source.split) if part) + "@"
