"""How much memory and disk a model needs, from its shape alone. Imports no torch.

A shape is a model's `config.json`, or a preset's `shape`. `auto` counts as two bytes a number, as on a GPU.
"""

from typing import Any

_GPU_RESERVE = 2 * 2**30
"""CUDA's context, the allocator's slack and the probes' solver."""
_GENERATED_TOKENS = 256 * 160
"""Keys and values held while a default shard generates free answers."""
GRADIENT_COST = 8
"""A pass that keeps every layer's activations for a gradient gets this many times fewer tokens."""


def default_batch_tokens(*, gpu: bool) -> int:
    return 8192 if gpu else 2048


def depth_and_width(shape: dict[str, Any]) -> tuple[int, int]:
    shape = shape.get("text_config", shape)
    return shape.get("num_hidden_layers") or shape["n_layer"], shape.get("hidden_size") or shape["n_embd"]


def weight_bytes(shape: dict[str, Any], dtype: str) -> int:
    """Counts the matrices of a Llama-style decoder, without norms and biases; an estimate for others."""
    shape = shape.get("text_config", shape)
    depth, width = depth_and_width(shape)
    queries, keys, inner = _inner_widths(shape)
    experts = shape.get("num_local_experts") or shape.get("num_experts") or 1
    mlp = 3 * experts * (shape.get("moe_intermediate_size") or inner)
    embeddings = shape["vocab_size"] * (1 if shape.get("tie_word_embeddings", True) else 2)
    return _size(dtype) * width * (depth * (2 * queries + 2 * keys + mlp) + embeddings)


def working_bytes(
    shape: dict[str, Any], dtype: str, *, batch_tokens: int | None, gradients: bool, gpus: int = 1
) -> int:
    """The room to keep free on each of `gpus` GPUs, which share the layers evenly."""
    depth, width = depth_and_width(shape)
    queries, keys, inner = _inner_widths(shape.get("text_config", shape))
    tokens, layers = batch_tokens or default_batch_tokens(gpu=True), -(-depth // gpus)
    in_a_layer = _size(dtype) * (3 * inner + 4 * width) + 4 * 4 * (queries + width)  # attention is in float32
    reading = tokens * in_a_layer
    generating = reading + _GENERATED_TOKENS * layers * 2 * keys * _size(dtype)
    differentiating = tokens // GRADIENT_COST * layers * in_a_layer if gradients else 0
    return _GPU_RESERVE + max(generating, differentiating)


def cache_bytes(shape: dict[str, Any], dtype: str, examples: int, *, studies: bool) -> int:
    """The disk space of the cached activations.

    Further studies also cache the activations under the cut, and below float32 an uncut copy to compare with.
    """
    depth, width = depth_and_width(shape)
    copies = 1 if not studies else 2 if dtype == "float32" else 3
    return examples * depth * width * _size(dtype) * copies


def _inner_widths(shape: dict[str, Any]) -> tuple[int, int, int]:
    _, width = depth_and_width(shape)
    heads = shape.get("num_attention_heads") or shape.get("n_head") or 1
    size = shape.get("head_dim") or width // heads
    inner = shape.get("intermediate_size") or 8 * width // 3  # two matrices 4 × as wide, counted as three
    return heads * size, (shape.get("num_key_value_heads") or heads) * size, inner


def _size(dtype: str) -> int:
    return 4 if dtype == "float32" else 2
