"""Finding a decoder's layers and sites, without a table of architectures."""

from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from anchoring.config import Site
from anchoring.errors import UserError

_SITE_NAMES = {
    "attention": ("self_attn", "attn", "attention", "self_attention"),
    "mlp": ("mlp", "feed_forward", "block_sparse_moe", "ffn", "fc2"),
}
_NOT_A_BRANCH = {"fc1", "encoder_attn", "crossattention", "per_layer_input_gate", "per_layer_projection"}
"""Parts of a layer that have matrices, and yet are no feed-forward branch beside its `mlp` site."""


def unsupported(model: PreTrainedModel, reason: str) -> UserError:
    return UserError(
        f"The knockout cannot run on {type(model).__name__} ({model.config.model_type}): {reason}. "
        "Choose a decoder with softmax attention in every layer, such as Llama, Mistral, Qwen3 or GPT-2."
    )


def input_device(model: PreTrainedModel) -> torch.device:
    device = next(model.get_input_embeddings().parameters()).device
    return torch.device("cpu") if device.type == "meta" else device  # meta when offloaded


def find_layers(model: PreTrainedModel) -> list[nn.Module]:
    depth = model.config.get_text_config().num_hidden_layers
    stacks = [part for part in model.modules() if isinstance(part, nn.ModuleList) and len(part) == depth]
    if not stacks:
        raise unsupported(model, f"it has no stack of {depth} layers")
    return list(max(stacks, key=lambda stack: sum(weight.numel() for weight in stack.parameters())))


def find_site(model: PreTrainedModel, layer: nn.Module, site: Site) -> nn.Module:
    """The module of `layer` whose output is the site."""
    if site == "residual":
        return layer
    parts = dict(layer.named_children())
    found = next((name for name in _SITE_NAMES[site] if name in parts), None)
    if found is None:
        raise UserError(
            f"{type(model).__name__} has no {site} module that can be read: use probe.site=residual."
        )
    if site == "mlp":
        for name in parts.keys() - {found, *_SITE_NAMES["attention"], *_NOT_A_BRANCH}:
            if any(weight.ndim > 1 for weight in parts[name].parameters()):
                raise UserError(
                    f"{type(model).__name__} has a second branch beside `{found}`, so no one module gives "
                    "what its feed-forward block adds: use probe.site=residual."
                )
    return parts[found]


def scales_by_index(model: PreTrainedModel) -> list[Any]:
    """Llama 4's attention modules that scale a query by its index in the input, which is not its position.

    The scale is 1 at all positions within `context_length`, so a packed pass turns it off.
    """
    return [module for module in model.modules() if getattr(module, "attn_temperature_tuning", False)]


def context_length(config: PreTrainedConfig) -> int | None:
    """The longest sequence to run.

    Beyond it the model lacks positions or rescales them, or attends only within a chunk or to its top keys.
    """
    config = config.get_text_config()
    names = "max_position_embeddings", "max_target_positions", "attention_chunk_size", "index_topk"
    limits = [getattr(config, name, None) for name in names]
    if getattr(config, "attn_temperature_tuning", False):
        limits.append(config.floor_scale - 1)
    rope = getattr(config, "rope_parameters", None) or {}
    for one in (rope, *rope.values()):  # some models have one for each type of layer
        if isinstance(one, dict) and one.get("rope_type") == "longrope":
            limits.append(one.get("original_max_position_embeddings"))
    return min((limit for limit in limits if limit and limit > 0), default=None)
