"""How a model's weights are stored, and which optional libraries that takes. Imports no torch."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from anchoring.config import ModelConfig
from anchoring.errors import UserError

_EXTRAS = {"peft": "adapters", "bitsandbytes": "quantization"}


@dataclass(frozen=True)
class Format:
    """Quantised weights, as the `quantization_config` of a config.json describes them."""

    settings: dict[str, Any]

    @property
    def bitsandbytes(self) -> str | None:
        """`8bit` or `4bit`; None for another library's format."""
        return next((bits for bits in ("4bit", "8bit") if self.settings.get(f"load_in_{bits}")), None)

    @property
    def method(self) -> str:
        named = self.settings.get("quant_method") or "an unnamed method"
        return f"bitsandbytes {self.bitsandbytes}" if self.bitsandbytes else getattr(named, "value", named)

    def weight_bytes(self, width: int) -> float | None:
        """For one weight of a matrix with `width` inputs, with its share of the scales; None if unknown."""
        if self.bitsandbytes == "8bit":
            return 1 + 4 / width
        if self.bitsandbytes == "4bit":  # a scale for each 64 weights, which may be quantised in turn
            return 0.5 + (1 + 4 / 256 if self.settings.get("bnb_4bit_use_double_quant") else 4) / 64
        bits = self.settings.get("bits")  # GPTQ and AWQ, whose groups of 32 or more have a scale and a zero
        return bits / 8 + 3 / 32 if isinstance(bits, int) else None


def saved_format(shape: dict[str, Any]) -> Format | None:
    """The format of a checkpoint that is already quantised."""
    settings = shape.get("quantization_config") or (shape.get("text_config") or {}).get("quantization_config")
    return Format(settings) if isinstance(settings, dict) else None


def format_in_memory(shape: dict[str, Any], quantization: str | None) -> Format | None:
    """The format of the weights once they are loaded under `model.quantization`."""
    asked = Format({f"load_in_{quantization}": True, "bnb_4bit_use_double_quant": True})
    return saved_format(shape) or (asked if quantization else None)


def require_loadable(model: ModelConfig, shape: dict[str, Any], *, adapter: bool) -> None:
    """Refuse a quantisation that conflicts with the checkpoint's, or a model whose library is missing."""
    saved = saved_format(shape)
    if saved and model.quantization not in (None, saved.bitsandbytes):
        raise UserError(
            f"{model.id} is already quantised ({saved.method}), so model.quantization={model.quantization} "
            "cannot apply: leave that out, or use the original checkpoint."
        )
    if model.quantization or (saved and saved.bitsandbytes):
        _require("bitsandbytes", f"{model.name} has quantised weights")
    if adapter:
        _require("peft", f"{model.name} has an adapter")


def _require(library: str, why: str) -> None:
    if find_spec(library) is None:
        raise UserError(
            f"{why}, and {library} is not installed: run `pip install {library}`, or install anchoring with "
            f"its `{_EXTRAS[library]}` extra."
        )
