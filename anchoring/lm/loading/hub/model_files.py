"""Which files of a folder make up a model, and their fingerprint. Imports neither torch nor transformers."""

import hashlib
import json
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anchoring.errors import UserError
from anchoring.naming import digest

log = logging.getLogger(__name__)

WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
"""In transformers' order of preference."""
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
"""In peft's order of preference."""
_SIDE_SUFFIXES = (".json", ".model", ".txt", ".jinja", ".tiktoken")
_TOKENIZERS = ("tokenizer.json", "tekken.json", "vocab.*", "*.model", "*.tiktoken")
_LARGE = 64 * 2**20


@dataclass(frozen=True)
class Kind:
    """What a folder or a repository is taken to hold: a whole model, or an adapter."""

    noun: str
    config: str
    """The file that marks it."""
    remedy: str
    """For a folder or repository that lacks one of its files."""
    is_side_file: Callable[[str], bool]
    weight_names: Callable[[Path, list[str]], list[str]]
    lacks: Callable[[Path], str | None]


def is_side_file(name: str) -> bool:
    """Whether transformers may read this file, named relative to the model's folder, besides the weights."""
    folder = name.rpartition("/")[0]
    if folder not in ("", "additional_chat_templates") or name.startswith("."):
        return False
    return name.endswith(_SIDE_SUFFIXES) or name.startswith(("adapter_model.", "tokenizer.model"))


def read_config(folder: Path) -> dict[str, Any]:
    return read_object(folder / "config.json")


def weight_names(folder: Path, available: list[str]) -> list[str]:
    """The weight files that transformers would pick among `available`. An index is read from `folder`."""
    named = read_config(folder).get("transformers_weights")
    entry = next((name for name in ([named] if named else WEIGHTS) if name in available), None)
    if entry is None:
        return []
    if not entry.endswith(".json"):
        return [entry]
    return sorted(set(read_object(folder / entry).get("weight_map", {}).values()))


def lacks(folder: Path) -> str | None:
    """The first thing that a model needs and the folder does not hold."""
    if not (folder / "config.json").is_file():
        return "config.json"
    for name in weight_names(folder, _names(folder)) or [WEIGHTS[0]]:
        if not (folder / name).is_file():
            return name
    return None if has_tokenizer(folder) else _TOKENIZERS[0]


def has_tokenizer(folder: Path) -> bool:
    return any(file.is_file() for pattern in _TOKENIZERS for file in folder.glob(pattern))


def _is_adapter_side_file(name: str) -> bool:
    return is_side_file(name) and not name.startswith("adapter_model.")


def _adapter_weight_names(folder: Path, available: list[str]) -> list[str]:
    return [name for name in ADAPTER_WEIGHTS if name in available][:1]


def _adapter_lacks(folder: Path) -> str | None:
    if not (folder / ADAPTER_CONFIG).is_file():
        return ADAPTER_CONFIG
    return None if _adapter_weight_names(folder, _names(folder)) else ADAPTER_WEIGHTS[0]


MODEL = Kind(
    "model",
    "config.json",
    "a model and its tokenizer, as transformers' save_pretrained writes them",
    is_side_file,
    weight_names,
    lacks,
)
ADAPTER = Kind(
    "adapter",
    ADAPTER_CONFIG,
    "an adapter, as peft's save_pretrained writes it",
    _is_adapter_side_file,
    _adapter_weight_names,
    _adapter_lacks,
)


def fingerprint(folder: Path, kind: Kind = MODEL) -> str:
    """A hash of the bytes of every file that transformers would load, so a copy has the same one."""
    available = _names(folder)
    names = sorted({*filter(kind.is_side_file, available), *kind.weight_names(folder, available)})
    try:
        with ThreadPoolExecutor(8) as pool:
            hashes = list(pool.map(_hash, (folder / name for name in names)))
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return digest(list(zip(names, hashes, strict=True)))


def _names(folder: Path) -> list[str]:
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


def read_object(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path} ({error}): restore it or download the model again.") from error
    if not isinstance(value, dict):
        raise UserError(f"{path} does not hold a JSON object: restore it or download the model again.")
    return value
