"""Telling one model in memory from another, and noticing that one was edited.

A model is its *contents* (tensors, config and tokenizer) and its *structure*: the attributes of its modules,
such as a norm's epsilon, and the code that they run. A hook or a patched function can read anything, such as
a steering strength in a global variable, so no hash can stand for it. A model that has one is *patched*, and
gets a new fingerprint every time.
"""

import hashlib
import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any
from uuid import uuid4

import torch
import transformers
from accelerate.utils import align_module_device, has_offloaded_params
from torch import Tensor, nn
from transformers import PreTrainedConfig

from anchoring.errors import UserError
from anchoring.naming import digest
from anchoring.store.keys import value_key

log = logging.getLogger(__name__)

INPUT_GRADIENT_HOOK = "make_inputs_require_grads"
_HARMLESS_HOOKS = (INPUT_GRADIENT_HOOK, "output_capturing_hook")
"""transformers' own hooks, which change no activation."""
_HOOKS = ("forward_pre_hooks", "forward_hooks", "backward_pre_hooks", "backward_hooks")
_LIBRARIES = {"torch", "transformers", "accelerate", "peft", "bitsandbytes", "anchoring"}
_IGNORED_CONFIG_KEYS = {"architectures", "dtype", "pad_token_id", "transformers_version", "use_cache"}
"""They change no result. The dtype is read from the weights themselves."""
_IGNORED_ATTRIBUTES = {
    *vars(nn.Module()),
    *("name_or_path", "hf_device_map", "all_tied_weights_keys", "warnings_issued", "gradient_checkpointing"),
    *("max_seq_len_cached", "support_avx512bf16_for_cpu", "compute_type_is_set", "compute_dtype"),
}
"""The libraries' records of how a model was loaded, trained or last called."""
_ADAPTER_SWITCHES = ("scaling", "_active_adapter", "_disable_adapters", "merged_adapters")
"""Attributes by which an adapter changes a module's output while its weights stay the same."""
_CHECKSUM_COLUMNS = 1021
"""A prime, so that no matrix's rows line up with those of the checksum."""


def fingerprint(model: Any, tokenizer: Any, end_tokens: frozenset[int]) -> str:
    """A hash of everything that decides the model's results. Reads every weight.

    It has four parts, joined by `-`, so that `same_model` can tell why two differ: a hash of the whole, which
    is random for a patched model, and hashes of the structure, the libraries' versions and the contents.
    """
    structure = _Structure(model)
    versions = [sys.version_info[:2], torch.__version__, transformers.__version__]
    parts = [digest(structure.entries)[:16], digest(versions)[:8], _contents(model, tokenizer, end_tokens)]
    if structure.patches:
        log.warning(
            "The model has %s, so its weights do not identify it: it counts as a new model in every call, "
            "and no cached result is used.",
            next(iter(structure.patches)),
        )
    whole = uuid4().hex if structure.patches else digest(parts)
    return "-".join([whole[:16], *parts])


def same_model(first: str, second: str) -> bool | None:
    """Whether two fingerprints are of one model; None if their contents are equal and the rest is unknown."""
    if first == second:
        return True
    one, other = first.split("-"), second.split("-")
    if one[-1] != other[-1]:
        return False
    # Other versions of the libraries have other attributes, so only equal ones can be compared.
    return False if one[2:] == other[2:] and one[1] != other[1] else None


def snapshot(model: Any) -> str:
    """A value that changes when `model` is edited, to compare within one process.

    It takes about as long as a forward pass. Weights that are offloaded are left out.
    """
    structure = _Structure(model)
    tensors = [*model.named_parameters(), *model.named_buffers()]
    checksums = [[name, _checksum(tensor)] for name, tensor in tensors if not tensor.is_meta]
    switches = [_adapter_switches(module) for module in model.modules()]
    return digest([structure.entries, list(map(id, structure.patches.values())), checksums, switches])


# Contents


def _contents(model: Any, tokenizer: Any, end_tokens: frozenset[int]) -> str:
    """Saved detectors hold this hash and are refused if it differs, so its recipe must stay as it is."""
    vocabulary = json.loads(tokenizer.backend_tokenizer.to_str()) | {"padding": None, "truncation": None}
    return digest(
        {
            "weights": list(_tensors(model, "")),
            "config": _config_values(model.config),
            "tokenizer": [vocabulary, tokenizer.split_special_tokens, tokenizer.unk_token_id],
            "chat": [tokenizer.chat_template, tokenizer.bos_token, tokenizer.eos_token],
            "end_tokens": sorted(end_tokens),
        }
    )


def _tensors(module: nn.Module, path: str) -> Iterator[list[Any]]:
    """An entry for the module and each of its tensors, and then for those of its children."""
    yield [path, type(module).__name__, _adapter_switches(module)]
    with align_module_device(module) if has_offloaded_params(module) else nullcontext():
        tensors: dict[str, Any] = dict(module.named_buffers(recurse=False))
        module._save_to_state_dict(tensors, "", False)  # adds the parameters, and a quantized layer's scales
        for name, tensor in sorted(tensors.items()):
            if not isinstance(tensor, Tensor):
                continue
            if tensor.is_meta:
                raise UserError(
                    f"The model's {path}{name} is on the meta device and has no values: load its weights."
                )
            yield [name, str(tensor.dtype), list(tensor.shape), _hash(tensor)]
        for name, child in module.named_children():
            yield from _tensors(child, f"{path}{name}.")


def _adapter_switches(module: nn.Module) -> list[str]:
    return [repr(vars(module).get(name)) for name in _ADAPTER_SWITCHES]


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.data.contiguous().view(-1).view(torch.uint8)


def _hash(tensor: Tensor) -> str:
    return hashlib.sha256(_bytes(tensor.data.cpu()).numpy().data).hexdigest()


def _checksum(tensor: Tensor) -> str:
    """A hash of the exact row and column sums of a tensor's bytes, which are made on its own device."""
    data = _bytes(tensor)
    whole_rows = len(data) - len(data) % (8 * _CHECKSUM_COLUMNS)
    if not whole_rows or data.storage_offset() % 8:
        return _hash(data)
    words = data[:whole_rows].view(torch.int64).view(-1, _CHECKSUM_COLUMNS)
    return _hash(torch.cat([_bytes(words.sum(dim=0)), _bytes(words.sum(dim=1)), data[whole_rows:]]))


def _config_values(config: PreTrainedConfig) -> dict[str, Any]:
    return _without_ignored_keys(json.loads(config.to_json_string(use_diff=False)))


def _without_ignored_keys(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_ignored_keys(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in _IGNORED_CONFIG_KEYS and not key.startswith("_")
    }


# Structure


class _Structure:
    """All of a model but its parameters and buffers.

    Attributes:
        entries: Its attributes and code, as values that JSON can hold.
        patches: Each hook and patched function, under words that say where it is.
    """

    def __init__(self, model: nn.Module) -> None:
        self.entries: list[Any] = []
        self.patches: dict[str, Any] = {}
        self._paths = {module: name or "itself" for name, module in model.named_modules()}
        self._configs: dict[int, str] = {}
        for module, path in self._paths.items():
            self._add_hooks(module, "_", path)
            self._add_attributes(module, path)
        self._add_hooks(nn.modules.module, "_global_", "every module")
        classes = dict.fromkeys(kind for module in self._paths for kind in type(module).__mro__)
        for kind in classes:
            self._add_class(kind)
        # The functions that the classes call by name, such as `apply_rotary_pos_emb`.
        files = [kind.__module__ for kind in classes if kind.__module__.startswith("transformers.models.")]
        for file in dict.fromkeys([*files, "torch.nn.functional"]):
            self._add_functions(sys.modules[file], file)

    def _add_patch(self, where: str, patch: Any) -> None:
        self.patches[where] = patch
        code = getattr(patch, "__code__", None)
        self.entries.append([where, code.co_code.hex() if code else type(patch).__name__])

    def _add_hooks(self, owner: Any, prefix: str, path: str) -> None:
        hooks = [hook for kind in _HOOKS for hook in getattr(owner, prefix + kind).values()]
        if attached := vars(owner).get("_hf_hook"):  # accelerate's own only move tensors between devices
            hooks += [one for one in getattr(attached, "hooks", [attached]) if not _is_library(type(one))]
        own = [hook for hook in hooks if getattr(hook, "__name__", "") not in _HARMLESS_HOOKS]
        for number, hook in enumerate(own, 1):
            self._add_patch(f"a hook on {path}" + (f" (number {number})" if number > 1 else ""), hook)

    def _add_attributes(self, module: nn.Module, path: str) -> None:
        kind = type(module)
        for name, value in sorted(vars(module).items()):
            if name == "_old_forward" or callable(getattr(kind, name, None)):
                if _replaces_method(module, name, value):
                    self._add_patch(f"a patched {name.removeprefix('_old_')} in {path}", value)
            elif name not in _IGNORED_ATTRIBUTES and not (name.startswith("_") and _is_library(kind)):
                self.entries.append([path, name, self._describe(value, f"{path}.{name}")])

    def _describe(self, value: Any, where: str) -> Any:
        if value is None or isinstance(value, int | float | str | torch.dtype):
            return repr(value)
        if isinstance(value, list | tuple):
            return [self._describe(item, where) for item in value]
        if isinstance(value, dict):
            return [self._describe(item, where) for item in value.items()]
        if isinstance(value, Tensor):
            return None if value.is_meta else _hash(value)
        if isinstance(value, PreTrainedConfig):  # most modules share one
            if id(value) not in self._configs:
                self._configs[id(value)] = digest(_config_values(value))
            return self._configs[id(value)]
        if isinstance(value, nn.Module) and value in self._paths:
            return self._paths[value]
        if isinstance(value, FunctionType | MethodType) and _is_users(value):
            self._add_patch(f"a function of your own in {where}", value)
            return None
        if not callable(value) and _is_library(type(value)):  # such as the settings that it was loaded with
            return type(value).__name__
        return self._by_value(value, where)

    def _add_class(self, kind: type) -> None:
        if kind.__module__ == "builtins":
            return
        if _is_library(kind):
            self._add_functions(kind, f"{kind.__module__}.{kind.__name__}")
        else:
            self.entries.append(self._by_value(kind, kind.__name__))

    def _add_functions(self, owner: Any, path: str) -> None:
        """The functions of a library's class or file: each by its name, unless the user has replaced it."""
        for name, value in sorted(vars(owner).items()):
            function = value.func if isinstance(value, partial) else getattr(value, "__func__", value)
            if not isinstance(function, FunctionType):
                continue
            if _is_users(function):
                self._add_patch(f"a patched {path}.{name}", value)
            else:
                self.entries.append([path, name, function.__globals__.get("__name__"), function.__qualname__])

    def _by_value(self, value: Any, where: str) -> str | None:
        try:
            return value_key(value)
        except UserError:
            self._add_patch(f"a value that cannot be read in {where}", value)
            return None


def _replaces_method(module: nn.Module, name: str, value: Any) -> bool:
    """Whether an attribute that hides a method is the user's. The libraries wrap methods too."""
    if name not in ("forward", "_old_forward"):
        return _is_users(value.func if isinstance(value, partial) else value)
    if isinstance(value, partial):  # accelerate's, which calls `_old_forward`, or ours for quantised weights
        return not _is_library(value.func) or value.args != (module,)
    return value != MethodType(type(module).forward, module)


def _is_library(value: Any) -> bool:
    """Whether a class or function belongs to one of the libraries that load and run models."""
    return (getattr(value, "__module__", None) or "").partition(".")[0] in _LIBRARIES


def _is_users(function: Callable[..., Any]) -> bool:
    """Whether a function, or one that it wraps, was written outside Python and the installed packages.

    Its globals say where it was written: `functools.wraps` gives a patch the original's `__module__`.
    """
    names = getattr(function, "__globals__", None)
    if names is not None:
        package, file = names.get("__name__", "").partition(".")[0], Path(names.get("__file__") or "")
        known = package in _LIBRARIES or package in sys.stdlib_module_names
        if not known and not {"site-packages", "dist-packages"} & set(file.parts):
            return True
    return hasattr(function, "__wrapped__") and _is_users(function.__wrapped__)
