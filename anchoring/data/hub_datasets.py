"""Data sets on the hub. A split is fetched once and cached under its commit, so it then loads offline.

`datasets` has its own offline cache, but that ignores the revision and loads the newest copy.
"""

import re
from pathlib import Path
from typing import Any

from anchoring.config.dataset import HubSource
from anchoring.data.files import read_parquet
from anchoring.data.table import Table, check_rows
from anchoring.errors import UserError
from anchoring.naming import digest
from anchoring.store.io import atomic, write_text

_TIMEOUT_S = 10
_MAX_COLUMNS = 1000


def resolve_commit(source: HubSource, revision: str | None, name: str) -> str:
    """The commit that `revision` names now or, without the hub, the one that was last fetched for it."""
    from huggingface_hub import HfApi, errors

    if revision and re.fullmatch("[0-9a-f]{40}", revision) and _copy(source, revision).is_file():
        return revision
    try:
        return str(HfApi().dataset_info(source.id, revision=revision, timeout=_TIMEOUT_S).sha)
    except errors.HFValidationError:
        raise UserError(
            f"dataset.id={source.id} is not a hub id such as owner/name: for a local file, use dataset.path."
        ) from None
    except errors.RevisionNotFoundError:
        raise UserError(f"{source.id} has no revision {revision}: check dataset.revision.") from None
    except Exception as error:  # the type of a network error depends on the hub client's version
        if (ref := _ref(source, revision)).is_file():
            return ref.read_text()
        raise _unavailable(source, name, error) from None


def read_split(source: HubSource, revision: str | None, commit: str, name: str) -> Table:
    copy, ref = _copy(source, commit), _ref(source, revision)
    fresh = not copy.is_file()
    if fresh:
        _fetch(source, commit, name)
    if fresh or not ref.is_file():
        write_text(ref, commit)
    return read_parquet(copy, source.id)


def _fetch(source: HubSource, commit: str, name: str) -> None:
    from huggingface_hub import HfApi

    try:
        # Stop here if the hub is out of reach, before `datasets` falls back on another commit.
        HfApi().dataset_info(source.id, revision=commit, timeout=_TIMEOUT_S)
    except Exception as error:
        raise _unavailable(source, name, error) from None
    import datasets

    try:
        options = _text_options(datasets.load_dataset_builder(source.id, source.config, revision=commit))
        rows = datasets.load_dataset(source.id, source.config, split=source.split, revision=commit, **options)
    except Exception as error:
        raise UserError(
            f"Cannot load {source.id} ({_brief(error)}): check dataset.config and dataset.split, "
            f"or {_local_copy(name)}."
        ) from None
    if isinstance(rows, datasets.DatasetDict):
        if len(rows) != 1:
            raise UserError(f"{source.id} has the splits {', '.join(rows)}: choose one with dataset.split.")
        (rows,) = rows.values()
    check_rows(len(rows), source.id)
    with atomic(_copy(source, commit)) as partial:
        rows.to_parquet(partial)


def _text_options(builder: Any) -> dict[str, Any]:
    """Options that read a CSV file's cells as text, where pandas would make "007" 7 and "N/A" null."""
    from datasets import Features, Value

    if builder.name != "csv":
        return {}
    if builder.info.features:
        return {
            "na_filter": False,
            "features": Features(dict.fromkeys(builder.info.features, Value("string"))),
        }
    return {"na_filter": False, "converters": dict.fromkeys(range(_MAX_COLUMNS), str)}


def _unavailable(source: HubSource, name: str, error: Exception) -> UserError:
    from huggingface_hub.errors import RepositoryNotFoundError

    if isinstance(error, RepositoryNotFoundError):
        return UserError(
            f"The hub does not show a data set {source.id}: check the id, run `hf auth login` if it is "
            f"private or gated, or {_local_copy(name)}."
        )
    return UserError(
        f"Cannot reach the hub for {source.id} ({type(error).__name__}), and it has not been fetched before: "
        f"run once with a network, or {_local_copy(name)}."
    )


def _local_copy(name: str) -> str:
    return f"set data_dir to a folder with a copy such as {name.lower()}.jsonl"


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__


def _folder(source: HubSource) -> Path:
    from huggingface_hub import constants

    split = digest([source.config, source.split])[:12]
    return Path(constants.HF_ASSETS_CACHE) / "anchoring" / source.id.replace("/", "--") / split


def _copy(source: HubSource, commit: str) -> Path:
    return _folder(source) / f"{commit}.parquet"


def _ref(source: HubSource, revision: str | None) -> Path:
    return _folder(source) / f"{digest(revision or 'main')[:12]}.ref"
