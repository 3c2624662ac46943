"""Which model answers."""

from dataclasses import field
from pathlib import PurePath
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from anchoring.config.base import named_if_set, section

DType = Literal["auto", "float32", "bfloat16", "float16"]
Quantization = Literal["8bit", "4bit", "8bit_rows"]
"""`8bit` has a scale for each block of weights. `8bit_rows`, bitsandbytes' own, has one for each row."""


@section
class ModelConfig:
    id: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A hub id or a folder, of a model or of a PEFT adapter that names its base."""
    revision: str | None = None
    """A branch, tag or commit; the hub's main branch when null."""
    dtype: DType = "auto"
    """`auto` is bfloat16 on a GPU that has it, and float32 elsewhere."""
    label: str | None = None
    """The name in tables and figures; when null, the id's last part with the adapter's and the bits."""
    chat: bool | None = None
    """Whether this is an instruct model; when null, whether its tokenizer has a chat template."""
    offload: bool = False
    """Let weights that do not fit the GPUs go to CPU memory and disk."""
    gpus: NonNegativeInt | None = None
    """GPUs to ask for and spread the layers over; when null, the fewest that keep a useful batch."""
    mem_gb: PositiveInt = 32
    """Host memory that a SLURM job asks for."""
    timeout_min: PositiveInt | None = None
    """The time limit of a SLURM job; when null, the estimate of its time with a margin."""
    shapes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """A preset's architecture under its label, for planning and benchmarks without a download."""
    adapter: str | None = named_if_set(None)
    """The hub id or folder of a PEFT adapter to apply to the model."""
    adapter_revision: str | None = named_if_set(None)
    """As `revision`, for the adapter."""
    quantization: Quantization | None = named_if_set(None)
    """Round the layers' matrices to this many bits as they load, with bitsandbytes."""

    def __post_init__(self) -> None:
        if self.adapter == "":
            raise ValueError("model.adapter is empty: name a hub id or a folder, or set it to null.")
        if self.adapter_revision and not self.adapter:
            raise ValueError(
                "model.adapter_revision needs model.adapter: for an adapter in model.id, set model.revision."
            )
        if self.quantization and self.offload:
            raise ValueError(
                "Quantised weights cannot be offloaded: leave out model.quantization or model.offload."
            )

    @property
    def name(self) -> str:
        adapter = f"+{self._adapter_name}" if self.adapter else ""
        return (
            self.label or f"{self._basename}{adapter}{f'-{self.quantization}' if self.quantization else ''}"
        )

    @property
    def settings(self) -> dict[str, str]:
        """The adapter's name and the quantisation, where they are set. The commit stands for the files."""
        values = {"model.adapter": self._adapter_name, "model.quantization": self.quantization}
        return {key: value for key, value in values.items() if value is not None}

    @property
    def shape(self) -> dict[str, Any] | None:
        """Arguments for transformers' `AutoConfig.for_model`, unless `id` has left the preset behind."""
        return self.shapes.get(self._basename)

    @property
    def _adapter_name(self) -> str | None:
        return PurePath(self.adapter).name if self.adapter else None

    @property
    def _basename(self) -> str:
        return PurePath(self.id).name.removeprefix("Meta-")
