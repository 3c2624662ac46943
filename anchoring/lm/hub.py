"""Finding a model's files, on the hub or in a folder. Imports neither torch nor transformers."""

from pathlib import Path

from anchoring.config import ModelConfig
from anchoring.errors import UserError
from anchoring.job import digest

_FILES = ["*.json", "model*.safetensors", "*.model", "*.txt", "*.jinja"]


def resolve_commit(model: ModelConfig) -> str:
    """The hub commit that `model.revision` names now, or a fingerprint of the model's folder."""
    folder = Path(model.id).expanduser()
    if folder.is_dir():
        files = sorted(file for pattern in _FILES for file in folder.glob(pattern))
        return digest([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model.id, "config.json", revision=model.revision)).parent.name
    except Exception as error:
        raise UserError(f"Cannot get {model.id}: {error}") from error


def download(model: ModelConfig, commit: str) -> Path:
    """The folder that holds the model at `commit`, fetched if need be."""
    folder = Path(model.id).expanduser()
    if folder.is_dir():
        return folder
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model.id, revision=commit, allow_patterns=_FILES))
