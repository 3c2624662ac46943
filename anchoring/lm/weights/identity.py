"""Recognising a loaded model by its contents, whatever its name and wherever its weights are."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any
from uuid import uuid4

import torch
from accelerate.utils import align_module_device, has_offloaded_params
from torch import Tensor, nn

from anchoring.errors import UserError
from anchoring.job import digest

log = logging.getLogger(__name__)

INPUT_GRADIENT_HOOK = "make_inputs_require_grads"
_HARMLESS_HOOKS = (INPUT_GRADIENT_HOOK, "output_capturing_hook")
"""transformers' own hooks, which change no activation."""
_IDLE_CONFIG_KEYS = {"architectures", "dtype", "pad_token_id", "transformers_version", "use_cache"}
"""They change no result. The dtype is read from the weights themselves."""
_ADAPTER_SWITCHES = ("scaling", "_active_adapter", "_disable_adapters", "merged_adapters")
"""Attributes by which an adapter changes a module's output while its weights stay the same."""


def fingerprint(model: Any, tokenizer: Any, end_tokens: frozenset[int]) -> str:
    """A hash of every byte of the parameters and buffers, the config, the tokenizer and the end tokens.

    What a user's hook does cannot be hashed, so a model that has one gets a new fingerprint every time.
    """
    if hooked := _hooked_module(model):
        log.warning(
            "The model has a forward hook on %s, so its weights do not identify it: it counts as a new "
            "model in every call, and no cached result is used.",
            hooked,
        )
        return digest(uuid4().hex)
    vocabulary = json.loads(tokenizer.backend_tokenizer.to_str()) | {"padding": None, "truncation": None}
    return digest(
        {
            "weights": list(_describe(model, "")),
            "config": _effective(json.loads(model.config.to_json_string(use_diff=False))),
            "tokenizer": [vocabulary, tokenizer.split_special_tokens, tokenizer.unk_token_id],
            "chat": [tokenizer.chat_template, tokenizer.bos_token, tokenizer.eos_token],
            "end_tokens": sorted(end_tokens),
        }
    )


def _hooked_module(model: nn.Module) -> str | None:
    for name, module in model.named_modules():
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        if any(getattr(hook, "__name__", "") not in _HARMLESS_HOOKS for hook in hooks):
            return name or "itself"
    return None


def _describe(module: nn.Module, path: str) -> Iterator[list[Any]]:
    """An entry for the module and each of its tensors, and then for those of its children."""
    yield [path, type(module).__name__, [repr(vars(module).get(name)) for name in _ADAPTER_SWITCHES]]
    with align_module_device(module) if has_offloaded_params(module) else nullcontext():
        tensors: dict[str, Any] = dict(module.named_buffers(recurse=False))
        module._save_to_state_dict(tensors, "", False)  # adds the parameters, and a quantized layer's scales
        for name, tensor in sorted(tensors.items()):
            if isinstance(tensor, Tensor):
                yield [name, str(tensor.dtype), list(tensor.shape), _hash(tensor, f"{path}{name}")]
        for name, child in module.named_children():
            yield from _describe(child, f"{path}{name}.")


def _hash(tensor: Tensor, name: str) -> str:
    if tensor.is_meta:
        raise UserError(f"The model's {name} is on the meta device and has no values: load its weights.")
    as_bytes = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)
    return hashlib.sha256(as_bytes.numpy().data).hexdigest()


def _effective(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _effective(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in _IDLE_CONFIG_KEYS and not key.startswith("_")
    }
