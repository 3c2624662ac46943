"""Turning a plan for a model's layers into the device map that transformers loads it with."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from accelerate import infer_auto_device_map, init_empty_weights
from torch import nn
from transformers import AutoModelForCausalLM, PreTrainedConfig
from transformers.pytorch_utils import Conv1D
from transformers.quantizers.quantizers_utils import should_convert_module

from anchoring.lm.engine.architecture import find_layers
from anchoring.lm.loading import gpus
from anchoring.lm.loading.memory import Footprint, saved_format


class Skeleton:
    """A model's modules without their weights."""

    def __init__(self, config: PreTrainedConfig, dtype: torch.dtype, quantization: str | None = None) -> None:
        with init_empty_weights():
            self.model = AutoModelForCausalLM.from_config(deepcopy(config), dtype=dtype)
        self.model.tie_weights()
        self.layers = find_layers(self.model)
        head = self.model.get_output_embeddings()
        self.untied_head = None if head.weight is self.model.get_input_embeddings().weight else head
        shape = config.to_dict()
        estimate = Footprint.of(shape, str(dtype).removeprefix("torch."), quantization)
        skipped = saved.settings.get("llm_int8_skip_modules") if (saved := saved_format(shape)) else None
        self.footprint = self._count(estimate).with_matrices(self._matrix_weights(skipped))

    def device_map(self, layers: Sequence[int]) -> dict[str, Any]:
        """Each module's GPU, when they hold these numbers of consecutive layers."""
        if len(layers) == 1:
            return {"": 0}
        in_order = [gpu for gpu, count in enumerate(layers) for _ in range(count)]
        placed = dict(zip(self.layers, in_order, strict=True))
        if self.untied_head is not None:
            placed[self.untied_head] = len(layers) - 1
        return dict(_assign(self.model, "", placed))

    def offloading_map(self, room: Sequence[int]) -> dict[str, Any]:
        """Fill `room` bytes of each GPU, then half of the free host memory, then the disk."""
        memory: dict[Any, Any] = {gpu: max(size, 0) for gpu, size in enumerate(room)}
        memory["cpu"] = gpus.free_host_bytes() // 2
        unsplit = sorted({type(layer).__name__ for layer in self.layers})
        return dict(infer_auto_device_map(self.model, max_memory=memory, no_split_module_classes=unsplit))

    def _matrix_weights(self, skipped: list[str] | None) -> int:
        """The weights that quantisation reaches in the average layer."""
        inside = {module for layer in self.layers for module in layer.modules()}
        matrices = [
            module.weight.numel()
            for name, module in self.model.named_modules()
            if module in inside
            and type(module) in (nn.Linear, Conv1D)
            and should_convert_module(name, skipped)
        ]
        return sum(matrices) // len(self.layers)

    def _count(self, estimate: Footprint) -> Footprint:
        """The estimate, with this architecture's real numbers of weights."""
        layers = [_weights(layer) for layer in self.layers]
        output = _weights(self.untied_head) if self.untied_head is not None else 0
        outside = _weights(self.model) - sum(layers) - output
        return replace(estimate, layer_weights=max(layers), input_weights=outside, output_weights=output)


def _weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _assign(module: nn.Module, name: str, placed: dict[nn.Module, int]) -> Iterator[tuple[str, int]]:
    """The `placed` modules with their GPUs, and all around them with the first GPU."""
    if module in placed or not any(inner in placed for inner in module.modules()):
        yield name, placed.get(module, 0)
        return
    prefix = f"{name}." if name else ""
    for child_name, _ in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
        yield prefix + child_name, 0
    for child_name, child in module.named_children():
        yield from _assign(child, prefix + child_name, placed)
