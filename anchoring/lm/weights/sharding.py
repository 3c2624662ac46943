"""Spreading a model over a job's GPUs."""

from typing import Any

import torch
from accelerate import infer_auto_device_map, init_empty_weights
from accelerate.utils import compute_module_sizes, get_max_memory
from transformers import AutoModelForCausalLM, PreTrainedConfig

from anchoring.errors import UserError
from anchoring.lm.architecture import find_layers


def plan_device_map(
    config: PreTrainedConfig, dtype: torch.dtype, gpu_bytes: list[int], reserve: int, *, offload: bool = False
) -> dict[str, Any]:
    """Whole layers to each GPU, about evenly, with `reserve` bytes left free on each. Loads no weights."""
    with init_empty_weights():
        model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.tie_weights()
    total = compute_module_sizes(model)[""]
    room = [max(size - reserve, 0) for size in gpu_bytes]
    if total <= room[0]:
        return {"": 0}

    unsplit = sorted({type(layer).__name__ for layer in find_layers(model)})

    def place(limit: float, spill: dict[str, int]) -> dict[str, Any]:
        memory = {gpu: int(min(size, limit)) for gpu, size in enumerate(room)} | spill
        return dict(infer_auto_device_map(model, max_memory=memory, no_split_module_classes=unsplit))

    # Left to itself accelerate fills the first GPUs, so the limit starts at an even share.
    for slack in (1.1, 1.2, 1.4, 1.7, 2, len(room) * 2):
        device_map = place(slack * total / len(room), {})
        if not {"cpu", "disk"} & set(device_map.values()):
            return device_map
    if offload:
        return place(total, {"cpu": get_max_memory()["cpu"] // 2})
    raise UserError(
        f"The weights take {total / 2**30:.0f} GiB, and {len(room)} GPU(s) have {sum(room) / 2**30:.0f} "
        "GiB after room for activations: raise model.gpus, lower batch_tokens, or set model.offload=true."
    )
