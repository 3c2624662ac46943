"""Which model answers."""

from dataclasses import field
from pathlib import PurePath
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from anchoring.config.base import section

DType = Literal["auto", "float32", "bfloat16", "float16"]


@section
class ModelConfig:
    id: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A hub id or a folder."""
    revision: str | None = None
    """A branch, tag or commit; the hub's main branch when null."""
    dtype: DType = "auto"
    """`auto` is bfloat16 on a GPU that has it, and float32 elsewhere."""
    label: str | None = None
    """The name in tables and figures; the last part of the id when null."""
    chat: bool | None = None
    """Whether this is an instruct model; when null, whether its tokenizer has a chat template."""
    offload: bool = False
    """Let weights that do not fit the GPUs go to CPU memory and disk."""
    gpus: NonNegativeInt = 1
    """GPUs that a SLURM job asks for."""
    mem_gb: PositiveInt = 32
    """Host memory that a SLURM job asks for."""
    timeout_min: PositiveInt | None = None
    """The time limit of a SLURM job; when null, the estimate of its time with a margin."""
    shapes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """A preset's architecture under its label, for planning and benchmarks without a download."""

    @property
    def name(self) -> str:
        return self.label or self._basename

    @property
    def shape(self) -> dict[str, Any] | None:
        """Arguments for transformers' `AutoConfig.for_model`, unless `id` has left the preset behind."""
        return self.shapes.get(self._basename)

    @property
    def _basename(self) -> str:
        return PurePath(self.id).name.removeprefix("Meta-")
