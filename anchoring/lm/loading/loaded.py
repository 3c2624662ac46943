"""A model that the user has already loaded: recognising it, borrowing it, and giving it back as it was."""

import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from anchoring.config import ModelConfig, parse
from anchoring.errors import UserError
from anchoring.lm.loading import in_memory, model_files, quantization
from anchoring.lm.loading.fingerprint import INPUT_GRADIENT_HOOK, fingerprint, snapshot


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """A user's transformers model, on any device map, with its tokenizer.

    For a `PeftModel`, `model` becomes the transformers model inside it, whose layers hold the adapter.
    """

    model: Any
    tokenizer: Any

    def __post_init__(self) -> None:
        require_model(self.model)
        object.__setattr__(self, "model", _unwrapped(self.model))
        if not isinstance(self.tokenizer, PreTrainedTokenizerBase) or not self.tokenizer.is_fast:
            raise UserError(
                f"A loaded model needs tokenizer=, a fast transformers tokenizer, and got "
                f"{type(self.tokenizer).__name__}: pass what AutoTokenizer.from_pretrained returns."
            )

    @property
    def dtype(self) -> str:
        return str(self.model.dtype).removeprefix("torch.")

    @property
    def label(self) -> str:
        """The last part of the name that it was loaded from, or else its architecture."""
        name = PurePath(self.model.config.name_or_path or "").name
        return re.sub(r"[^\w.-]+", "-", name).strip(".-") or self.model.config.model_type

    @property
    def end_tokens(self) -> frozenset[int]:
        settings = getattr(self.model, "generation_config", None) or self.model.config.get_text_config()
        return end_tokens(settings, self.tokenizer)

    def fingerprint(self) -> str:
        """A hash of everything that decides its results, as it is now. Reads every weight."""
        return fingerprint(self.model, self.tokenizer, self.end_tokens)

    def snapshot(self) -> tuple[Any, ...]:
        """A value that changes when the model or its tokenizer is edited. Far quicker than `fingerprint`."""
        return snapshot(self.model), len(self.tokenizer), str(self.tokenizer.chat_template), self.end_tokens

    @contextmanager
    def borrowed(self, fingerprint: str) -> Iterator[ModelConfig]:
        """Inside, the yielded settings name this model. All that the package changes in it is then undone."""
        id = f"{in_memory.PREFIX}{fingerprint[:12]}/{self.label}"
        if id in in_memory.BORROWED or any(self.model is one.model for one in in_memory.BORROWED.values()):
            raise UserError(f"{self.label} is in use by another call to anchoring: wait for that one to end.")
        with ExitStack() as undo:
            in_memory.BORROWED[id] = in_memory.Borrowed(
                self.model, self.tokenizer, self.end_tokens, fingerprint
            )
            undo.callback(in_memory.BORROWED.pop, id)
            _restore_model_later(self.model, undo)
            _restore_tokenizer_later(self.tokenizer, undo)
            yield parse(ModelConfig, {"id": id, "dtype": self.dtype})


def require_model(model: Any) -> None:
    """Refuse anything but a causal language model in a precision that the package supports."""
    model = _unwrapped(model)
    if not isinstance(model, PreTrainedModel):
        raise UserError(
            f"model= must be a loaded transformers model, and got {type(model).__name__}: pass what "
            "AutoModelForCausalLM.from_pretrained returns, or a PeftModel. If it is wrapped in anything "
            "else, pass the model inside."
        )
    if model.config.is_encoder_decoder or model.get_output_embeddings() is None:
        raise UserError(
            f"{type(model).__name__} is not a causal language model: load it with AutoModelForCausalLM."
        )
    if model.dtype not in (torch.float32, torch.bfloat16, torch.float16):
        raise UserError(f"The model is in {model.dtype}: load it in float32, bfloat16 or float16.")


def end_tokens(settings: Any, tokenizer: Any) -> frozenset[int]:
    """The tokens that end a response, from a model's generation settings and its tokenizer."""
    ends = getattr(settings, "eos_token_id", None)
    return frozenset([*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id]) - {None}


def _unwrapped(model: Any) -> Any:
    peft = sys.modules.get("peft")  # whoever has a PeftModel has imported it
    if peft is None or not isinstance(model, peft.PeftModel):
        return model
    for name in model.active_adapters:
        model_files.require_supported_adapter(model.peft_config[name].to_dict(), repr(name))
    return model.get_base_model()


def _restore_model_later(model: PreTrainedModel, undo: ExitStack) -> None:
    for module in model.modules():
        flags = {name: weight.requires_grad for name, weight in module.named_parameters(recurse=False)}
        undo.callback(_restore_module, module, type(module), module.training, flags)
        for name in quantization.FORWARDS:
            if name in vars(module):
                undo.callback(setattr, module, name, vars(module)[name])
            else:
                undo.callback(vars(module).pop, name, None)
        # Fine-tuning leaves a hook that would make every pass keep its activations for a gradient.
        for key, hook in list(module._forward_hooks.items()):
            if getattr(hook, "__name__", "") == INPUT_GRADIENT_HOOK:
                undo.callback(module._forward_hooks.__setitem__, key, hook)
                module._forward_hooks[key] = lambda *_: None
        if isinstance(module, PreTrainedModel):
            for config in _with_sub_configs(module.config):
                # The public setter would overwrite the sub-configs, which may each have their own.
                undo.callback(setattr, config, "_attn_implementation_internal", config._attn_implementation)


def _restore_module(module: nn.Module, kind: type, training: bool, flags: dict[str, bool]) -> None:
    module.__class__, module.training = kind, training
    for name, flag in flags.items():  # by name, because offloading replaces the parameter objects
        module.get_parameter(name).requires_grad_(flag)


def _with_sub_configs(config: PreTrainedConfig) -> Iterator[PreTrainedConfig]:
    yield config
    for name in config.sub_configs:
        if (part := getattr(config, name, None)) is not None:
            yield from _with_sub_configs(part)


def _restore_tokenizer_later(tokenizer: Any, undo: ExitStack) -> None:
    """Each call to a tokenizer resets the padding and truncation of its backend."""
    backend = tokenizer.backend_tokenizer
    if backend.padding:
        undo.callback(backend.enable_padding, **backend.padding)
    if backend.truncation:
        undo.callback(backend.enable_truncation, **backend.truncation)
