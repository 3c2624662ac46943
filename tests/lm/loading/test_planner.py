"""The planner, against transformers' own modules on the meta device and real cards' sizes."""

from dataclasses import replace
from itertools import product

import pytest
import torch
from accelerate.utils import compute_module_sizes
from transformers import AutoConfig

from anchoring.config import ModelConfig, PromptConfig
from anchoring.lm.loading.checkpoint import Checkpoint, adopt, resolve_device
from anchoring.lm.loading.hub import resolve_commit
from anchoring.lm.loading.memory import GIB, Footprint, Workload
from anchoring.lm.loading.planner import DoesNotFit, card, choose_dtype, place
from anchoring.lm.loading.sharding import Skeleton
from tests.devices import simulated_gpus
from tests.lm.loading.test_checkpoint import PRESETS, assert_same_results, preset
from tests.tiny import save_tiny, tiny_model

FREE_GIB = {24: 21.5, 40: 38.9, 48: 43.9, 80: 78.6, 141: 139.2}
"""What torch reports for an L4, an A100, an A40, an H100 and an H200, less half a GiB for CUDA's context."""
SHORT, FREE = PromptConfig(), PromptConfig(template="Q: {question}\nA:", max_new_tokens=100)


def before_queueing(name, gb, gpus, prompt=FREE, gradients=True, batch_tokens=None):
    work = Workload.of(prompt, batch_tokens, gradients=gradients)
    return place(Footprint.of(preset(name).shape, "bfloat16"), work, [card(gb).free_bytes] * gpus)


def a_preset_of_each_shape():
    names = sorted((file.stem for file in PRESETS.glob("*.yaml")), reverse=True)
    return list({str(preset(name).shape): name for name in names}.values())


@pytest.mark.parametrize("name", a_preset_of_each_shape())
def test_accepted_before_queueing_means_placed_on_the_node(name):
    skeleton = Skeleton(AutoConfig.for_model(**preset(name).shape), torch.bfloat16)
    sizes, accepted, checked = compute_module_sizes(skeleton.model), set(), set()
    for gb, gpus, prompt, gradients in product(FREE_GIB, (1, 2, 4, 8), (SHORT, FREE), (False, True)):
        try:
            before_queueing(name, gb, gpus, prompt, gradients)
        except DoesNotFit:
            continue
        accepted.add(gb)
        free, work = int(FREE_GIB[gb] * GIB), Workload.of(prompt, None, gradients=gradients)
        plan = place(skeleton.footprint, work, [free] * gpus)
        assert len(plan.layers) == gpus
        assert min(plan.layers) > 0 or gpus == 8  # the embeddings can be a small model's whole share
        assert max(plan.needed) <= free
        if plan.layers in checked:
            continue
        checked.add(plan.layers)
        device_map = skeleton.device_map(plan.layers)
        held = [sum(sizes[part] for part, at in device_map.items() if at == gpu) for gpu in range(gpus)]
        assert sum(held) == sizes[""]
        assert all(weights + GIB < needed for weights, needed in zip(held, plan.needed, strict=True))
    assert accepted == set(FREE_GIB)


@pytest.mark.parametrize("name", ["llama3_8b", "qwen3_8b"])
def test_an_8b_model_gets_smaller_batches_on_one_24_gb_card(name):
    small, large = before_queueing(name, 24, 1), before_queueing(name, 80, 1)
    assert 2048 <= small.batch_tokens < large.batch_tokens == 8192
    assert small.generation_tokens < 256 * 124 <= large.generation_tokens
    assert before_queueing(name, 24, 1, SHORT, gradients=False).batch_tokens == 8192
    assert before_queueing(name, 80, 1, batch_tokens=100).batch_tokens == 100


def test_the_70b_fits_two_80_gb_cards_and_a_refusal_shows_the_misfit():
    assert before_queueing("llama3_70b", 80, 2).layers == (40, 40)
    with pytest.raises(DoesNotFit, match=r"71\.\d GiB.*43\.[67] GiB.*model\.gpus=4"):
        before_queueing("llama3_70b", 48, 2)
    with pytest.raises(DoesNotFit):
        before_queueing("llama3_70b", 48, 3)
    assert before_queueing("llama3_70b", 48, 4).layers == (19, 21, 21, 19)


def test_the_number_of_gpus_is_honoured_unless_the_model_needs_more():
    model = Footprint.of(preset("qwen3_32b").shape, "bfloat16")
    work = Workload.of(SHORT, None, gradients=False)
    assert place(model, work, [78 * GIB] * 4, gpus=2).layers == (32, 32)
    assert place(model, work, [78 * GIB] * 4, gpus=1).layers == (64,)
    assert place(model, work, [78 * GIB], gpus=2).layers == (64,)
    assert place(model, work, [38 * GIB] * 4, gpus=1).layers == (32, 32)
    first, second = place(model, work, [20 * GIB, 78 * GIB]).layers
    assert first < 15 < 49 < second


def test_fewer_bytes_for_each_weight_fit_fewer_gpus():
    model = replace(Footprint.of(preset("llama3_70b").shape, "bfloat16"), layer_weight_bytes=0.55)
    assert place(model, Workload.of(SHORT, None, gradients=False), [card(48).free_bytes]).layers == (80,)


@pytest.mark.parametrize(
    ("gb", "dtype"), [(16, "float32"), (20, "bfloat16"), (32, "float32"), (80, "bfloat16")]
)
def test_auto_is_float32_on_a_t4_or_v100(gb, dtype):
    assert choose_dtype("auto", has_bfloat16=card(gb).has_bfloat16) == dtype
    assert choose_dtype("float16", has_bfloat16=card(gb).has_bfloat16) == "float16"


def on_gpus(folder, **settings):
    model = ModelConfig(id=str(folder), **settings)
    return Checkpoint(model, resolve_commit(model), resolve_device("cuda"), "float32")


@pytest.mark.parametrize(("kind", "tied"), [("gpt2", True), ("qwen3", False)])
def test_a_checkpoint_loads_as_planned(tmp_path, kind, tied):
    save_tiny(tmp_path, kind, tie_word_embeddings=tied)
    expected = adopt(tiny_model(kind, tie_word_embeddings=tied))
    with simulated_gpus(3):
        checkpoint = on_gpus(tmp_path, gpus=2)
        decoder = checkpoint.decoder
        devices = [next(layer.parameters()).device.index for layer in decoder.layers]
        assert (devices.count(0), devices.count(1)) == checkpoint.placement.layers
        assert devices[0] < devices[-1]
        assert decoder.generation_tokens == checkpoint.placement.generation_tokens
        assert_same_results(decoder, expected)


def test_the_node_refuses_before_it_loads(tmp_path):
    with simulated_gpus(1, GIB), pytest.raises(DoesNotFit, match=r"1\.6 GiB.*1\.0 GiB.*model\.offload"):
        _ = on_gpus(save_tiny(tmp_path)).decoder


def test_what_does_not_fit_is_offloaded_if_that_is_allowed(tmp_path):
    expected = adopt(tiny_model())
    save_tiny(tmp_path)
    with simulated_gpus(1, 400_000):  # half of it is kept to work in
        checkpoint = on_gpus(tmp_path, offload=True)
        assert set(checkpoint.decoder.model.hf_device_map.values()) == {"sim:0", "cpu"}
        assert_same_results(checkpoint.decoder, expected)
