"""What makes a loaded model another model, and what does not."""

import copy
from contextlib import ExitStack
from functools import partial, wraps
from unittest.mock import patch

import pytest
import torch
from accelerate.hooks import AlignDevicesHook, ModelHook, add_hook_to_module, remove_hook_from_module
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers.models.llama import modeling_llama

from anchoring.config import ModelConfig
from anchoring.lm.loading.fingerprint import same_model, snapshot
from anchoring.lm.loading.loaded import LoadedModel
from anchoring.lm.loading.source import ModelSource
from tests.tiny import tiny_model, tiny_tokenizer


def doubled(function):
    @wraps(function)  # so that it passes for the library's own
    def twice(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return twice


class Steer(ModelHook):
    def post_forward(self, module, output):
        return output + 1


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self._factor = factor

    def forward(self, x):
        return self._factor * x


def mlp(model, layer=0):
    return model.model.layers[layer].mlp


def patched_under_accelerate(model):
    mlp(model).forward = doubled(mlp(model).forward)
    add_hook_to_module(mlp(model), AlignDevicesHook("cpu"))


def swap_rows(model):
    weight = model.lm_head.weight.data
    weight[[3, 4]] = weight[[4, 3]]


VALUES = {
    "epsilon": lambda m: setattr(m.model.norm, "variance_epsilon", 0.1),
    "rotary scale": lambda m: setattr(m.model.rotary_emb, "attention_scaling", 2.0),
    "activation": lambda m: setattr(mlp(m), "act_fn", nn.LeakyReLU(0.1)),
    "its slope": lambda m: setattr(mlp(m), "act_fn", nn.LeakyReLU(0.2)),
    "own class": lambda m: setattr(mlp(m), "act_fn", Scale(2)),
    "its private factor": lambda m: setattr(mlp(m), "act_fn", Scale(3)),
    "one weight": lambda m: m.lm_head.weight.data[0, 0].add_(1e-6),
    "every sign": lambda m: m.lm_head.weight.data.neg_(),
    "two rows": swap_rows,
}
PATCHES = {
    "forward": lambda m: setattr(mlp(m), "forward", doubled(mlp(m).forward)),
    "partial": lambda m: setattr(mlp(m), "forward", partial(torch.mul, 0)),
    "another layer's": lambda m: setattr(mlp(m), "forward", mlp(m, 1).forward),
    "under accelerate": patched_under_accelerate,
    "accelerate's hook": lambda m: add_hook_to_module(mlp(m), Steer()),
    "hook": lambda m: mlp(m).register_forward_hook(lambda *_: None),
    "backward hook": lambda m: mlp(m).register_full_backward_hook(lambda *_: None),
    "global hook": lambda m: nn.modules.module.register_module_forward_hook(lambda *_: None),
    "class": lambda m: patch.object(type(mlp(m)), "forward", doubled(type(mlp(m)).forward)),
    "function": lambda m: patch.object(modeling_llama, "rotate_half", doubled(modeling_llama.rotate_half)),
    "torch": lambda m: patch.object(nn.functional, "silu", doubled(nn.functional.silu)),
}


@pytest.fixture(scope="module")
def plain():
    return tiny_model()


@pytest.fixture(scope="module")
def fingerprint():
    tokenizer = tiny_tokenizer()
    return lambda model: LoadedModel(model, tokenizer).fingerprint()


def test_each_changed_value_is_another_model_that_is_known_again(plain, fingerprint):
    seen, snapshots = [fingerprint(plain)], {snapshot(plain)}
    for name, edit in VALUES.items():
        model, twin = copy.deepcopy(plain), copy.deepcopy(plain)
        edit(model), edit(twin)
        own = fingerprint(model)
        assert own == fingerprint(twin), name
        assert all(same_model(other, own) is False for other in seen), name
        assert snapshot(model) not in snapshots, name
        seen.append(own), snapshots.add(snapshot(model))


@pytest.mark.parametrize("name", PATCHES)
def test_a_patched_model_is_new_every_time(plain, fingerprint, name, caplog):
    model = copy.deepcopy(plain)
    before, unedited = fingerprint(model), snapshot(model)
    with ExitStack() as undo:
        if hasattr(applied := PATCHES[name](model), "__exit__"):
            undo.enter_context(applied)
        first, second = fingerprint(model), fingerprint(model)
        assert unedited != snapshot(model) == snapshot(model)
    assert len({before[:12], first[:12], second[:12]}) == 3
    assert (same_model(before, first), same_model(first, second)) == (False, None)
    assert "no cached result" in caplog.text


def test_use_and_undone_patches_change_nothing(plain, fingerprint, caplog):
    model = copy.deepcopy(plain)
    before = fingerprint(model), snapshot(model)
    mlp(model).forward = mlp(model).forward
    remove_hook_from_module(add_hook_to_module(mlp(model, 1), AlignDevicesHook("cpu")))
    add_hook_to_module(mlp(model, 2), AlignDevicesHook("cpu"))
    model.generate(torch.tensor([[5, 6]]), max_new_tokens=2)
    model.enable_input_require_grads()
    model.train()(torch.tensor([[5, 6]]), labels=torch.tensor([[5, 6]])).loss.backward()
    assert (fingerprint(model), snapshot(model)) == before
    assert "no cached result" not in caplog.text


def test_equal_contents_are_not_refused_when_the_rest_cannot_be_compared(plain, fingerprint, monkeypatch):
    own = fingerprint(plain)
    contents_only = own.rpartition("-")[2]
    assert same_model(contents_only, own) is None
    assert same_model(contents_only[::-1], own) is False
    monkeypatch.setattr(torch, "__version__", "99")
    monkeypatch.setattr(plain.model.norm, "added_by_a_later_version", 1, raising=False)
    assert same_model(own, fingerprint(plain)) is None


def test_a_source_notices_an_edit_between_calls(plain, fingerprint):
    model = copy.deepcopy(plain)
    source = ModelSource(ModelConfig(id="loaded:0/m"), fingerprint(model), "cpu", model, tiny_tokenizer())
    with source.open() as checkpoint:
        assert checkpoint.decoder.model is model
    assert (source.is_same, source.was_edited()) == (True, False)
    with PATCHES["hook"](model):
        assert source.was_edited()
    assert not source.was_edited()
    VALUES["one weight"](model)
    assert source.was_edited()


@pytest.mark.parametrize("kind", ["gpt2", "mistral", "qwen3"])
def test_other_architectures_are_not_taken_for_patched(fingerprint, kind):
    assert fingerprint(tiny_model(kind)) == fingerprint(tiny_model(kind))


def test_a_peft_model_is_not_taken_for_patched(fingerprint):
    model = get_peft_model(tiny_model(), LoraConfig(r=2, target_modules=["q_proj"], task_type="CAUSAL_LM"))
    before = fingerprint(model)
    model.generate(torch.tensor([[5, 6]]), max_new_tokens=2)
    assert fingerprint(model) == before
