"""Weights in 8 or 4 bits, which bitsandbytes rounds and stores.

Only weights are rounded. Each matrix is unpacked to the model's dtype for its product, so a quantised model
equals a plain one that has the rounded weights. bitsandbytes' own layers would not do:

- Its 8-bit product (LLM.int8) rounds the activations too, apart from the columns that have an outlier in any
  row. A row's result would depend on its batch, and a cut pass would differ from a clean one by that noise.
- On some CPUs its 4-bit layer repacks its weights in place, for a bfloat16 kernel that has no gradient.
"""

import logging
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import BitsAndBytesConfig, PreTrainedConfig
from transformers.quantizers import AutoHfQuantizer

from anchoring.config import ModelConfig
from anchoring.errors import UserError
from anchoring.lm.loading.memory import saved_format

log = logging.getLogger(__name__)

FORWARDS = ("forward", "_old_forward")
"""Where a layer's forward is found: accelerate keeps it under the second name when it wraps it."""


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
    if model.quantization == "8bit":
        return {"quantization_config": BitsAndBytesConfig(load_in_8bit=True)}
    as_in_qlora = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )
    return {"quantization_config": as_in_qlora}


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
    result = torch.empty_like(weight.data, dtype=dtype)
    return torch.mul(weight.data, largest[:, None] / 127, out=result)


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
