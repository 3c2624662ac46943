"""One hub repository or folder, which a `ModelConfig`'s `id` and `revision` name."""

import glob
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from anchoring.config import ModelConfig
from anchoring.errors import UserError
from anchoring.lm.loading import in_memory
from anchoring.lm.loading.hub import model_files
from anchoring.lm.loading.hub.model_files import Kind

log = logging.getLogger(__name__)


def local_folder(model: ModelConfig) -> Path | None:
    """The folder that `model.id` names, whether or not it exists; None for any other id."""
    path = Path(os.path.expanduser(model.id))  # noqa: PTH111 (pathlib's raises on ~ of no user)
    looks_like_path = model.id.startswith(("/", ".", "~")) or model.id.count("/") > 1
    return path if looks_like_path or path.is_dir() else None


def is_remote(model: ModelConfig) -> bool:
    """Whether the model comes from the hub, and is neither a folder nor already loaded."""
    return not in_memory.is_loaded(model) and not local_folder(model)


def resolve(model: ModelConfig, kind: Kind) -> str:
    """The hub commit that `model.revision` names now, or a folder's fingerprint."""
    if folder := local_folder(model):
        return _fingerprint(model, folder, kind)
    from huggingface_hub import errors, hf_hub_download

    with _explained(model, kind):
        try:
            _ask_hub(model, model.revision, kind)
        except Exception as error:
            snapshot = _snapshot(model, model.revision, kind)
            if snapshot is None or isinstance(error, errors.RevisionNotFoundError):
                raise
            if not isinstance(error, errors.OfflineModeIsEnabled):
                log.warning("The hub did not give %s: using the cached commit %s.", model.id, snapshot.name)
            return snapshot.name
        # This also records the revision in the cache, for runs without a network.
        return Path(hf_hub_download(model.id, kind.config, revision=model.revision)).parent.name


def has(model: ModelConfig, kind: Kind) -> bool:
    """Whether a hub repository holds this kind of thing now; by the cache, if the hub does not say."""
    from huggingface_hub import errors

    try:
        _ask_hub(model, model.revision, kind)
    except errors.RemoteEntryNotFoundError:
        return False
    except Exception:  # `resolve` meets the same error, and explains it
        with _explained(model, kind):
            return _snapshot(model, model.revision, kind) is not None
    return True


def with_config(model: ModelConfig, commit: str, kind: Kind) -> Path:
    """A folder with at least `kind.config`. Fails unless the rest is at hand or the hub would give it."""
    if folder := on_disk(model, commit, kind):
        return folder
    if local_folder(model):
        return download(model, commit, kind)  # says what it lacks
    from huggingface_hub import hf_hub_download

    with _explained(model, kind):
        _ask_hub(model, commit, kind)
        return Path(hf_hub_download(model.id, kind.config, revision=commit)).parent


def on_disk(model: ModelConfig, commit: str, kind: Kind) -> Path | None:
    """The folder, if loading from it needs no network."""
    folder = local_folder(model) or _snapshot(model, commit, kind)
    return folder if folder and not kind.lacks(folder) else None


def download(model: ModelConfig, commit: str, kind: Kind) -> Path:
    """The folder that holds the files at `commit`, fetched if need be."""
    if folder := local_folder(model):
        if _fingerprint(model, folder, kind) != commit:
            raise UserError(
                f"The {kind.noun} in {folder} has changed since this job was set up: "
                "restore it, or run the command again to start a job for the new files."
            )
        return folder
    if folder := on_disk(model, commit, kind):
        return folder
    with _explained(model, kind):
        folder = _fetch(model, commit, kind)
    if missing := kind.lacks(folder):
        raise UserError(f"{model.id} has no {missing}: name {kind.remedy}.")
    return folder


def _fetch(model: ModelConfig, commit: str, kind: Kind) -> Path:
    from huggingface_hub import HfApi, snapshot_download

    def get(names: list[str]) -> Path:
        patterns = [glob.escape(name) for name in names]
        return Path(snapshot_download(model.id, revision=commit, allow_patterns=patterns))

    _ask_hub(model, commit, kind)
    available = HfApi().list_repo_files(model.id, revision=commit)
    # The weights come last, so that a snapshot that has them is whole.
    folder = get([name for name in available if kind.is_side_file(name)])
    if weights := kind.weight_names(folder, available):
        get(weights)
    return folder


def _fingerprint(model: ModelConfig, folder: Path, kind: Kind) -> str:
    if not folder.is_dir():
        raise UserError(
            f"There is no folder {folder}: name the {kind.noun}'s folder, or a hub id such as org/name."
        )
    if missing := kind.lacks(folder):
        raise UserError(f"{folder} has no {missing}: name a folder that holds {kind.remedy}.")
    if model.revision:
        raise UserError(f"{folder} is a folder, which has no revision {model.revision}: leave that unset.")
    return model_files.fingerprint(folder, kind)


def _ask_hub(model: ModelConfig, revision: str | None, kind: Kind) -> None:
    """Check access with one quick request. A download would retry for a long time, and hide a refusal."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    get_hf_file_metadata(hf_hub_url(model.id, kind.config, revision=revision))


def _snapshot(model: ModelConfig, revision: str | None, kind: Kind) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(model.id, kind.config, revision=revision)
    return Path(config).parent if isinstance(config, str) else None


@contextmanager
def _explained(model: ModelConfig, kind: Kind) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # the hub's HTTP client, and so its errors, differ between releases
        raise UserError(_explain(model, kind, error)) from error


def _explain(model: ModelConfig, kind: Kind, error: Exception) -> str:
    from huggingface_hub import errors

    access = f"request access at https://huggingface.co/{model.id}, then run `hf auth login` or set HF_TOKEN"
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.HFValidationError):
        return f"{model.id!r} is neither a folder nor a hub id such as org/name."
    if isinstance(error, errors.GatedRepoError):
        return f"{model.id} is gated: {access}."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{model.id} has no revision {model.revision or 'main'}: name a branch, tag or commit."
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return f"{model.id} has no {kind.config}: name {kind.remedy}."
    if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
        return (
            f"{model.id} is neither a folder nor a model on the hub: check the spelling, "
            "or run `hf auth login` if it is private."
        )
    if status in (401, 403):
        return f"The hub refused {model.id} (HTTP {status}): check the spelling; if it is gated, {access}."
    if isinstance(error, OSError) and error.strerror and not isinstance(error, ConnectionError):
        return f"Cannot save {model.id} ({error.strerror}): fix that, or set HF_HOME to another folder."
    cause = "HF_HUB_OFFLINE is set" if isinstance(error, errors.OfflineModeIsEnabled) else None
    return (
        f"{model.id} is not in the cache and the hub cannot be reached ({cause or type(error).__name__}): "
        "run `anchoring prefetch` with the same settings where there is a network, or name a local folder."
    )
