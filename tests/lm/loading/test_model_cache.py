"""One load of a model for the jobs that follow each other on it."""

import gc
import weakref
from dataclasses import replace

import pytest
import torch

from anchoring.lm.loading import in_memory
from tests.devices import KIND, simulated_gpus


@pytest.fixture
def first(lab, checkpoint):
    return checkpoint(lab.root / "model")


def test_a_model_is_cached_until_another_is_needed_or_the_sweep_ends(first):
    with in_memory.caching_model():
        model = weakref.ref(first.decoder.model)
        first.decoder.batch_tokens = 3  # as after running out of memory
        first.unload()
        assert replace(first).decoder.model is model()
        assert replace(first).decoder.batch_tokens > 3
        other = weakref.ref(replace(first, dtype="bfloat16").decoder.model)
        assert model() is None
    gc.collect()
    assert other() is None
    assert replace(first).decoder.model is not replace(first).decoder.model


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.lm_head.weight.mul_(2),
        lambda model: model.model.layers[1].register_forward_hook(lambda *_: None),
    ],
)
def test_a_model_that_a_job_has_changed_is_loaded_again(first, change):
    with in_memory.caching_model():
        change(first.decoder.model)
        assert replace(first).decoder.model is not first.decoder.model


def test_each_job_gets_the_batches_that_a_new_load_would_give_it(first):
    with simulated_gpus(1), in_memory.caching_model():
        small = replace(first, device=torch.device(KIND), batch_tokens=300)
        large = replace(small, batch_tokens=None)
        assert small.decoder.model is large.decoder.model
        assert (small.decoder.batch_tokens, large.decoder.batch_tokens) == (300, 8192)
        in_memory.clear_cache()
        anew = replace(large)
        assert anew.decoder.model is not large.decoder.model
        assert anew.placement == large.placement
