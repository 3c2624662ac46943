"""The probes' site at every layer, kept in the cache and read back a layer at a time."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from anchoring.config import Mode
from anchoring.lm.engine.edits import AlignedKnockout, Knockout
from anchoring.lm.engine.layout import Row
from anchoring.pipeline.examples import Example
from anchoring.pipeline.workspace import Workspace
from anchoring.probes.pathways import Contrast
from anchoring.store.cache import Arrays, Shard


@dataclass(frozen=True)
class Activations:
    shards: list[Shard]
    limit: int | None = None

    def __call__(self, layer: int) -> Tensor:
        """Examples × width, in float32."""
        name = str(layer)
        return torch.cat([to_tensor(shard.read(name)[name]) for shard in self.shards])[: self.limit].float()

    def first(self, limit: int | None) -> "Activations":
        return replace(self, limit=limit)


def read_clean(workspace: Workspace, examples: Sequence[Example]) -> Activations:
    return _read(workspace, [example.row() for example in examples], "read", None)


def read_prompt_end(workspace: Workspace, examples: Sequence[Example]) -> Activations:
    """At each prompt's last token, before the model has written anything."""
    rows = [Row(one.input_ids[: one.prompt_length], (one.prompt_length - 1,)) for one in examples]
    return _read(workspace, rows, "read prompts", None)


def read_contrast(
    workspace: Workspace, examples: Sequence[Example], clean: Activations, mode: Mode
) -> Contrast:
    """Activations under the cut that defines the reference pathway, and those to compare them with."""
    rows = [example.row(example.question_tokens) for example in examples]
    cut = Knockout(range(workspace.checkpoint.depth), mode)
    if not workspace.low_precision:
        return Contrast(clean, _read(workspace, rows, "read cut", cut))
    return Contrast(
        read_uncut(workspace, examples), _read(workspace, rows, "read cut", aligned(cut, examples))
    )


def read_uncut(workspace: Workspace, examples: Sequence[Example]) -> Activations:
    """Unedited activations from the very batches of an `aligned` cut, and so with its rounding."""
    rows = [example.row() for example in examples]
    return _read(workspace, rows, "read uncut", aligned(Knockout(range(0)), examples))


def aligned(cut: Knockout, examples: Sequence[Example]) -> AlignedKnockout:
    """`cut` in one lane, in batches that are the same for any cut of these examples' questions or answers."""
    first = min(
        min(one.context_tokens + one.whole_question_tokens + one.question_tokens, default=0)
        for one in examples
    )
    return AlignedKnockout(cut.layers, cut.mode, heads=cut.heads, start=first + 1)


def _read(workspace: Workspace, rows: Sequence[Row], label: str, cut: Knockout | None) -> Activations:
    site = workspace.config.probe.site

    def compute(part: Sequence[Row]) -> Arrays:
        (found,) = workspace.checkpoint.decoder.read(part, site, cut)
        return {str(layer): to_array(values) for layer, values in enumerate(found.unbind(dim=1))}

    shards = workspace.shards("read", [site, cut], rows, compute)
    deque(workspace.fill(label, shards), maxlen=0)
    return Activations([shard for shard, _ in shards])


# NumPy has no bfloat16, so its bits are stored as int16.
def to_array(values: Tensor) -> np.ndarray:
    return (values.view(torch.int16) if values.dtype == torch.bfloat16 else values).numpy()


def to_tensor(array: np.ndarray) -> Tensor:
    values = torch.from_numpy(array)
    return values.view(torch.bfloat16) if values.dtype == torch.int16 else values
