"""Telling a damaged file from a sound one, without pandas or torch.

The SHA-256 of a saved result `x` is kept beside it in `.x.sha256`, in the format of `sha256sum`. Each file
has its own, so that processes which save different results never write to the same record.
"""

import hashlib
import json
from pathlib import Path


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def checksum_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def checksum_line(path: Path, data: bytes) -> bytes:
    return f"{sha256(data)}  {path.name}\n".encode()


def has_checksum(path: Path) -> bool:
    return checksum_path(path).exists()


def matches(path: Path, data: bytes) -> bool | None:
    """Whether `data` is what was saved at `path`; None if no checksum was recorded."""
    try:
        return checksum_path(path).read_bytes()[:64] == sha256(data).encode()
    except FileNotFoundError:
        return None


def fault(path: Path, data: bytes) -> str | None:
    """What is wrong with `data` as the content of `path`. With no checksum, only its outline is checked."""
    match = matches(path, data)
    if match is None:
        return None if _is_whole(path.suffix, data) else "it is cut short or damaged"
    return None if match else "it is damaged: it does not match its checksum"


def _is_whole(suffix: str, data: bytes) -> bool:
    try:
        if suffix == ".parquet":
            return len(data) > 12 and data[:4] == data[-4:] == b"PAR1"
        if suffix == ".safetensors":
            start = 8 + int.from_bytes(data[:8], "little")
            tensors = [one for name, one in json.loads(data[8:start]).items() if name != "__metadata__"]
            return len(data) == start + max((one["data_offsets"][1] for one in tensors), default=0)
        if suffix == ".json":
            json.loads(data)
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
    return True
