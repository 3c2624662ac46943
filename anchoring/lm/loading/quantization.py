"""Weights in 8 or 4 bits, held in bitsandbytes' layers.

Only weights are rounded. Each matrix is unpacked to the model's dtype for its product, so a quantised model
equals a plain one that has the rounded weights. bitsandbytes' own layers would not do:

- Its 8-bit product (LLM.int8) rounds the activations too, apart from the columns that have an outlier in any
  row. A row's result would depend on its batch, and a cut pass would differ from a clean one by that noise.
- On some CPUs its 4-bit layer repacks its weights in place, for a bfloat16 kernel that has no gradient.

Nor would its 8-bit rounding, which has one scale for each row: a single outlier then coarsens the whole row,
and Llama-3-70B has such outliers (arXiv 2408.15301). `8bit` has a scale for each block of 128 weights.
"""

import logging
from functools import partial
from math import gcd
from typing import Any

import torch
from torch import Tensor, nn
from transformers import BitsAndBytesConfig, PreTrainedConfig
from transformers.core_model_loading import ConversionOps
from transformers.pytorch_utils import Conv1D
from transformers.quantizers import AutoHfQuantizer, register_quantizer
from transformers.quantizers.quantizer_bnb_8bit import Bnb8BitHfQuantizer

from anchoring.config import ModelConfig
from anchoring.errors import UserError
from anchoring.lm.loading.memory import BLOCK, saved_format

log = logging.getLogger(__name__)

FORWARDS = ("forward", "_old_forward")
"""Where a layer's forward is found: accelerate keeps it under the second name when it wraps it."""
_IN_BLOCKS = "anchoring_8bit_blocks"


def loading_options(model: ModelConfig, config: PreTrainedConfig, dtype: str) -> dict[str, Any]:
    """What `from_pretrained` needs to quantise the weights. A quantised checkpoint brings its own."""
    shape = config.to_dict()
    if saved := saved_format(shape):
        # transformers would read the rounded numbers of a format that it does not know as plain weights.
        if not AutoHfQuantizer.supports_quant_method(saved.settings):
            raise UserError(
                f"{model.id} is quantised with {saved.method}, which transformers cannot read: "
                "use the original checkpoint with model.quantization=8bit or 4bit."
            )
        if not saved.bitsandbytes:
            log.warning(
                "%s is quantised with %s, which anchoring is not tested with. If that also rounds "
                "activations, the rounding adds noise to every effect.",
                model.id,
                saved.method,
            )
        return {}
    if model.quantization is None:
        return {}
    if model.quantization in ("8bit", "8bit_rows"):
        settings: Any = BitsAndBytesConfig(load_in_8bit=True)
        if model.quantization == "8bit":
            settings.quant_method = _IN_BLOCKS
        return {"quantization_config": settings}
    as_in_qlora = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )
    return {"quantization_config": as_in_qlora}


def round_in_blocks(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix as 8-bit integers, and each block's largest magnitude, for which 127 stands."""
    blocks = matrix.reshape(-1, gcd(matrix.numel(), BLOCK))
    largest = blocks.abs().amax(dim=1).float()
    steps = (largest / 127).clamp(min=torch.finfo(torch.float32).tiny)
    return (blocks / steps[:, None]).round_().to(torch.int8).view(matrix.shape), largest


class _RoundInBlocks(ConversionOps):
    """Rounds each matrix as transformers reads it, so that the unrounded model is never in memory."""

    def convert(self, input_dict: dict[str, Any], *_: Any, **context: Any) -> dict[str, Any]:
        from bitsandbytes.nn import Int8Params

        model, rounded = context["model"], {}
        for name, value in input_dict.items():
            matrix = value[0] if isinstance(value, list) else value
            if issubclass(model.get_submodule(name.rpartition(".")[0]).source_cls, Conv1D):
                matrix = matrix.T
            integers, largest = round_in_blocks(matrix)
            rounded[name] = Int8Params(integers, requires_grad=False, has_fp16_weights=False, SCB=largest)
        return rounded


@register_quantizer(_IN_BLOCKS)
class _BlockQuantizer(Bnb8BitHfQuantizer):
    """bitsandbytes' 8-bit layers, with more scales than rows. Only `unpacked` can read those."""

    def get_quantize_ops(self) -> ConversionOps:
        return _RoundInBlocks()

    def is_serializable(self) -> bool:
        return False


def round_only_weights(model: nn.Module) -> None:
    """Make each of bitsandbytes' layers in `model` multiply by its unpacked weights."""
    for layer in model.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu") or hasattr(layer, "init_8bit_state"):
            layer.state_dict()  # undoes any repacking for the CPU
            setattr(layer, FORWARDS[FORWARDS[1] in vars(layer)], partial(_forward, layer))


def unpacked(layer: Any, dtype: torch.dtype) -> Tensor:
    """The rounded weights of one of bitsandbytes' layers: outputs × inputs."""
    from bitsandbytes import functional, nn

    weight = layer.weight
    if isinstance(layer, nn.Linear4bit):
        state = getattr(weight, "quant_state", None) or layer.quant_state
        return functional.dequantize_4bit(weight.data.view(-1, 1), state).to(dtype)
    if weight.is_floating_point():  # an 8-bit layer that is kept in 16 bits, for training
        return weight.data.to(dtype)
    largest = layer.state.SCB if getattr(weight, "SCB", None) is None else weight.SCB
    blocks = weight.data.reshape(len(largest), -1)  # or rows, if each of those has one scale
    result = torch.empty_like(blocks, dtype=dtype)
    return torch.mul(blocks, largest[:, None] / 127, out=result).view(weight.shape)


def _forward(layer: Any, inputs: Tensor) -> Tensor:
    return _UnpackedLinear.apply(inputs, layer)


class _UnpackedLinear(torch.autograd.Function):
    """Unpacks again for the gradient, since autograd would keep every unpacked matrix until then."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: Any) -> Tensor:
        ctx.layer = layer
        bias = None if layer.bias is None else layer.bias.to(inputs.dtype)
        return nn.functional.linear(inputs, unpacked(layer, inputs.dtype), bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient @ unpacked(ctx.layer, gradient.dtype), None
