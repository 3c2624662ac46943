"""Finding a decoder's layers and sites, without a table of architectures."""

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from anchoring.config import Site
from anchoring.errors import UserError

_SITE_NAMES = {
    "attention": ("self_attn", "attn", "attention", "self_attention"),
    "mlp": ("mlp", "feed_forward", "block_sparse_moe", "ffn", "fc2"),
}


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
    for name in _SITE_NAMES[site]:
        if isinstance(module := getattr(layer, name, None), nn.Module):
            return module
    raise UserError(f"{type(model).__name__} has no {site} module that can be read: use probe.site=residual.")


def context_length(config: PreTrainedConfig) -> int | None:
    """The longest sequence to run. Beyond it the model lacks positions, rescales them or chunks attention."""
    config = config.get_text_config()
    limits = [getattr(config, name, None) for name in ("max_position_embeddings", "attention_chunk_size")]
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        limits.append(rope.get("original_max_position_embeddings"))
    return min(filter(None, limits), default=None)
