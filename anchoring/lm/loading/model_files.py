"""What a folder holds: the files of a model or of a PEFT adapter, and their fingerprint. Imports no torch."""

import hashlib
import json
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anchoring.errors import UserError
from anchoring.naming import digest

log = logging.getLogger(__name__)

_SIDE_SUFFIXES = (".json", ".model", ".txt", ".jinja", ".tiktoken")
_TOKENIZERS = ("tokenizer.json", "tekken.json", "vocab.*", "*.model", "*.tiktoken")
_LARGE = 64 * 2**20


@dataclass(frozen=True)
class Kind:
    """What a folder or a repository should hold: a whole model, or an adapter."""

    noun: str
    config: str
    weights: tuple[str, ...]
    """The files that may hold its weights or their index, in the library's order of preference."""
    description: str
    """What to name in place of a folder that lacks a file."""


MODEL = Kind(
    "model",
    "config.json",
    (
        "model.safetensors",
        "model.safetensors.index.json",
        "pytorch_model.bin",
        "pytorch_model.bin.index.json",
    ),
    "a model and its tokenizer, as transformers' save_pretrained writes them",
)
ADAPTER = Kind(
    "adapter",
    "adapter_config.json",
    ("adapter_model.safetensors", "adapter_model.bin"),
    "an adapter, as peft's save_pretrained writes it",
)


def read_config(folder: Path, kind: Kind) -> dict[str, Any]:
    return _read_object(folder / kind.config)


def side_files(available: list[str], kind: Kind) -> list[str]:
    """The files besides the weights that may be loaded: configs, the tokenizer and chat templates."""

    def is_side_file(name: str) -> bool:
        if name.startswith(".") or name.rpartition("/")[0] not in ("", "additional_chat_templates"):
            return False
        if name.startswith("adapter_model."):
            return kind is MODEL  # an adapter beside a model's weights is part of that model
        return name.endswith(_SIDE_SUFFIXES) or name.startswith("tokenizer.model")

    return list(filter(is_side_file, available))


def weight_files(folder: Path, available: list[str], kind: Kind) -> list[str]:
    """The weight files that would be loaded, out of those `available`. An index is read from `folder`."""
    named = read_config(folder, kind).get("transformers_weights")
    entry = next((name for name in ([named] if named else kind.weights) if name in available), None)
    if entry is None:
        return []
    if not entry.endswith(".json"):
        return [entry]
    return sorted(set(_read_object(folder / entry).get("weight_map", {}).values()))


def missing_file(folder: Path, kind: Kind) -> str | None:
    """The first file that is needed and that the folder does not hold."""
    if not (folder / kind.config).is_file():
        return kind.config
    for name in weight_files(folder, _list_files(folder), kind) or kind.weights[:1]:
        if not (folder / name).is_file():
            return name
    return _TOKENIZERS[0] if kind is MODEL and not has_tokenizer(folder) else None


def has_tokenizer(folder: Path) -> bool:
    return any(file.is_file() for pattern in _TOKENIZERS for file in folder.glob(pattern))


def has_adapter(folder: Path) -> bool:
    """Whether the folder holds an adapter, or part of one."""
    return any((folder / name).is_file() for name in (ADAPTER.config, *ADAPTER.weights))


def has_only_adapter(folder: Path) -> bool:
    return has_adapter(folder) and not any((folder / name).is_file() for name in MODEL.weights)


_UNSUPPORTED_BY_PEFT_TYPE = {
    "ADAPTION_PROMPT": "it adds attention of its own, which no knockout would reach",
    "POLY": "it needs a task's id with each input",
    "SHADOW": "it runs a second network beside the model",
    "XLORA": "it runs the model twice for each input",
}
_UNSUPPORTED_BY_SETTING = {
    "num_virtual_tokens": "it adds virtual tokens before the prompt",
    "alora_invocation_tokens": "it acts only after certain tokens",
    "layer_replication": "it repeats layers of its base model",
}


def read_adapter_settings(folder: Path, name: str) -> dict[str, Any]:
    """The adapter_config.json of the adapter called `name`, which must be of a kind that can be studied."""
    settings = read_config(folder, ADAPTER)
    require_supported_adapter(settings, name)
    return settings


def require_supported_adapter(settings: dict[str, Any], name: str) -> None:
    """Refuse an adapter that does more than change the model's layers in place."""
    kind, task = (getattr(value, "value", value) for value in map(settings.get, ("peft_type", "task_type")))
    if not isinstance(kind, str):
        raise UserError(f"The adapter {name} has no peft_type: name one that peft's save_pretrained wrote.")
    reason = _UNSUPPORTED_BY_PEFT_TYPE.get(kind) or next(
        (why for key, why in _UNSUPPORTED_BY_SETTING.items() if settings.get(key)), None
    )
    if task not in (None, "CAUSAL_LM"):
        reason = f"it was trained for {task}, and not to generate text"
    if reason:
        raise UserError(
            f"The adapter {name} ({kind}) cannot be studied, because {reason}: choose one that changes the "
            "weights of a causal language model, such as LoRA, DoRA or IA3."
        )


def fingerprint(folder: Path, kind: Kind) -> str:
    """A hash of the bytes of every file that transformers would load, so a copy has the same one."""
    available = _list_files(folder)
    names = sorted({*side_files(available, kind), *weight_files(folder, available, kind)})
    try:
        with ThreadPoolExecutor(8) as pool:
            hashes = list(pool.map(_hash, (folder / name for name in names)))
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return digest(list(zip(names, hashes, strict=True)))


def _list_files(folder: Path) -> list[str]:
    files = [*folder.glob("*"), *folder.glob("additional_chat_templates/*")]
    return [file.relative_to(folder).as_posix() for file in files if file.is_file()]


def _hash(file: Path) -> str:
    """A large file is read once: its hash is remembered until the file is touched."""
    stat = file.stat()
    if stat.st_size < _LARGE:
        return _sha256(file)
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    key = digest([str(file.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
    memo = home / "anchoring" / "hashes" / key
    with suppress(OSError):
        if len(known := memo.read_text()) == 64:  # shorter while another process writes it
            return known
    log.info("Hashing %s (%.1f GB), once", file, stat.st_size / 2**30)
    value = _sha256(file)
    with suppress(OSError):
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_text(value)
    return value


def _sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _read_object(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path} ({error}): restore it or download the model again.") from error
    if not isinstance(value, dict):
        raise UserError(f"{path} does not hold a JSON object: restore it or download the model again.")
    return value
