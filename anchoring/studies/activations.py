"""The probes' site at every layer, kept in the cache and read back a layer at a time."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from anchoring.lm.edits import Knockout
from anchoring.lm.layout import Row
from anchoring.store.cache import Arrays, Shard
from anchoring.studies.workspace import Workspace


@dataclass(frozen=True)
class Activations:
    shards: list[Shard]
    limit: int | None = None

    def __call__(self, layer: int) -> Tensor:
        """Examples × width, in float32."""
        parts = [_to_tensor(shard.read(str(layer))[str(layer)]) for shard in self.shards]
        return torch.cat(parts)[: self.limit].float()

    def first(self, limit: int | None) -> "Activations":
        return Activations(self.shards, limit)


def read_activations(
    space: Workspace, rows: Sequence[Row], label: str, cut: Knockout | None = None
) -> Activations:
    site = space.config.probe.site

    def compute(part: Sequence[Row]) -> Arrays:
        activations = space.checkpoint.decoder.read(part, site, cut)[-1]
        return {str(layer): _to_array(values) for layer, values in enumerate(activations.unbind(dim=1))}

    shards = space.shards("read", [site, repr(cut)], rows, compute)
    deque(space.fill(label, shards), maxlen=0)
    return Activations([shard for shard, _ in shards])


# NumPy has no bfloat16, so its bits are stored as int16.
def _to_array(values: Tensor) -> np.ndarray:
    return (values.view(torch.int16) if values.dtype == torch.bfloat16 else values).numpy()


def _to_tensor(array: np.ndarray) -> Tensor:
    values = torch.from_numpy(array)
    return values.view(torch.bfloat16) if values.dtype == torch.int16 else values
