"""Shards of arrays, each named by a hash of all that went into it.

A shard is written under a unique name and then renamed, so sweeps can share a cache without locks. Each array
has a checksum and can be read alone.
"""

import logging
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from anchoring.naming import METHOD_VERSION, digest
from anchoring.store.io import write_bytes

logger = logging.getLogger(__name__)
Arrays = dict[str, np.ndarray]


class DamagedShard(Exception):
    pass


@dataclass(frozen=True)
class Shard:
    path: Path
    compute: Callable[[], Arrays]

    @classmethod
    def of(cls, cache: Path, stage: str, key: Any, compute: Callable[[], Arrays]) -> "Shard":
        """`key` is anything that JSON can hold, and must cover all that `compute` depends on."""
        return cls(cache / stage / f"{digest([METHOD_VERSION, key])[:32]}.safetensors", compute)

    def read(self, *names: str) -> Arrays:
        """The named arrays, or all in name order. A missing or damaged shard is computed and saved first."""
        try:
            return self._load(names)
        except FileNotFoundError:
            pass
        except (OSError, SafetensorError, DamagedShard, ValueError, TypeError, KeyError):
            logger.warning("The cache file %s is damaged; making it again.", self.path)
        arrays = {name: np.asarray(array, order="C") for name, array in self.compute().items()}
        write_bytes(self.path, save(arrays, {name: _checksum(array) for name, array in arrays.items()}))
        return {name: arrays[name] for name in names or sorted(arrays)}

    def _load(self, names: tuple[str, ...]) -> Arrays:
        with safe_open(self.path, "numpy") as file:
            checksums = file.metadata()
            arrays = {name: file.get_tensor(name) for name in names or sorted(checksums)}
        if any(_checksum(array) != checksums[name] for name, array in arrays.items()):
            raise DamagedShard
        return arrays


def _checksum(array: np.ndarray) -> str:
    return f"{array.dtype} {array.shape} {zlib.crc32(array.data):08x}"
