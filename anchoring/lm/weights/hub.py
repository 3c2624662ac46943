"""Finding a model's files, on the hub or in a folder. Imports neither torch nor transformers."""

import glob
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from anchoring.config import ModelConfig
from anchoring.errors import UserError
from anchoring.lm.weights import loans, model_files

log = logging.getLogger(__name__)


def local_folder(model: ModelConfig) -> Path | None:
    """The folder that `model.id` names, whether or not it exists; None for any other id."""
    path = Path(os.path.expanduser(model.id))  # noqa: PTH111 (pathlib's raises on ~ of no user)
    looks_like_path = model.id.startswith(("/", ".", "~")) or model.id.count("/") > 1
    return path if looks_like_path or path.is_dir() else None


def is_remote(model: ModelConfig) -> bool:
    """Whether the model comes from the hub, and is neither a folder nor already loaded."""
    return not loans.is_loaded(model) and not local_folder(model)


def resolve_commit(model: ModelConfig) -> str:
    """The hub commit that `model.revision` names now, or a fingerprint of a folder or a loaded model."""
    if loans.is_loaded(model):
        return loans.find(model)[1]
    if folder := local_folder(model):
        return _fingerprint(model, folder)
    from huggingface_hub import errors, hf_hub_download

    with _explained(model):
        try:
            _ask_hub(model, model.revision)
        except Exception as error:
            snapshot = _snapshot(model, model.revision)
            if snapshot is None or isinstance(error, errors.RevisionNotFoundError):
                raise
            if not isinstance(error, errors.OfflineModeIsEnabled):
                log.warning("The hub did not give %s: using the cached commit %s.", model.id, snapshot.name)
            return snapshot.name
        # This also records the revision in the cache, for runs without a network.
        return Path(hf_hub_download(model.id, "config.json", revision=model.revision)).parent.name


def read_config(model: ModelConfig, commit: str) -> dict[str, Any]:
    """The checkpoint's config.json. Fails unless the weights are at hand or the hub would give them."""
    if loans.is_loaded(model):
        return loans.find(model)[0].model.config.to_dict()
    if folder := on_disk(model, commit):
        return model_files.read_config(folder)
    from huggingface_hub import hf_hub_download

    with _explained(model):
        _ask_hub(model, commit)
        return model_files.read_config(Path(hf_hub_download(model.id, "config.json", revision=commit)).parent)


def on_disk(model: ModelConfig, commit: str) -> Path | None:
    """The model's folder, if loading it needs no network."""
    if loans.is_loaded(model):
        return None
    folder = local_folder(model) or _snapshot(model, commit)
    return folder if folder and not model_files.lacks(folder) else None


def download(model: ModelConfig, commit: str) -> Path:
    """The folder that holds the model at `commit`, fetched if need be."""
    if folder := local_folder(model):
        if _fingerprint(model, folder) != commit:
            raise UserError(
                f"The model in {folder} has changed since this job was set up: "
                "restore it, or run the command again to start a job for the new files."
            )
        return folder
    if folder := on_disk(model, commit):
        return folder
    with _explained(model):
        folder = _fetch(model, commit)
    if missing := model_files.lacks(folder):
        raise UserError(f"{model.id} has no {missing}: choose a model saved in transformers' format.")
    return folder


def _fetch(model: ModelConfig, commit: str) -> Path:
    from huggingface_hub import HfApi, snapshot_download

    def get(names: list[str]) -> Path:
        patterns = [glob.escape(name) for name in names]
        return Path(snapshot_download(model.id, revision=commit, allow_patterns=patterns))

    _ask_hub(model, commit)
    available = HfApi().list_repo_files(model.id, revision=commit)
    # The weights come last, so that a snapshot that has them is whole.
    folder = get([name for name in available if model_files.is_side_file(name)])
    if weights := model_files.weight_names(folder, available):
        get(weights)
    return folder


def _fingerprint(model: ModelConfig, folder: Path) -> str:
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}: name a model's folder, or a hub id such as org/name.")
    if missing := model_files.lacks(folder):
        raise UserError(
            f"{folder} has no {missing}: name a folder that holds a model and its tokenizer, "
            "as save_pretrained writes them."
        )
    if model.revision:
        raise UserError(f"{folder} is a folder, which has no revision {model.revision}: leave that unset.")
    return model_files.fingerprint(folder)


def _ask_hub(model: ModelConfig, revision: str | None) -> None:
    """Check access with one quick request. A download would retry for a long time, and hide a refusal."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    get_hf_file_metadata(hf_hub_url(model.id, "config.json", revision=revision))


def _snapshot(model: ModelConfig, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(model.id, "config.json", revision=revision)
    return Path(config).parent if isinstance(config, str) else None


@contextmanager
def _explained(model: ModelConfig) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # the hub's HTTP client, and so its errors, differ between releases
        raise UserError(_explain(model, error)) from error


def _explain(model: ModelConfig, error: Exception) -> str:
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
        return f"{model.id} has no config.json: choose a model saved in transformers' format."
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
