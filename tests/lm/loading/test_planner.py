"""The planner, against transformers' own modules on the meta device and real cards' sizes."""

from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import pytest
import torch
from accelerate.utils import compute_module_sizes
from transformers import AutoConfig

from anchoring.config import ModelConfig, PromptConfig
from anchoring.lm.loading import gpus as machine
from anchoring.lm.loading.checkpoint import Checkpoint, adopt, resolve_device, resolve_dtype
from anchoring.lm.loading.hub import resolve_commit
from anchoring.lm.loading.memory import GIB, Footprint, Workload
from anchoring.lm.loading.planner import DoesNotFit, card, choose_dtype, place
from anchoring.lm.loading.sharding import Skeleton
from anchoring.sweep.checks import fit_problems
from anchoring.sweep.hardware import Hardware
from tests.devices import simulated_gpus
from tests.lm.loading.test_checkpoint import PRESETS, assert_same_results, preset
from tests.sweep.test_resources import config, planned
from tests.tiny import save_tiny, tiny_model

CARDS = [
    ("", 16, 14.1, False),  # a T4
    ("", 32, 31.2, False),  # a V100
    ("", 32, 31.2, True),  # an RTX 5000 Ada that nobody has named
    ("v100", 32, 31.2, False),
    ("a4000", 16, 15.1, True),
    ("quadro_rtx_6000", 24, 23.0, False),
    ("", 24, 21.5, True),  # an L4
    ("", 40, 38.9, True),  # an A100
    ("", 48, 43.9, True),  # an A40
    ("", 80, 78.6, True),  # an H100
    ("", 141, 139.2, True),  # an H200
]
"""`launcher.gpu_type` and `gpu_memory_gb`, the GiB that are free beside CUDA's context, and bfloat16."""
SHORT, FREE = PromptConfig(), PromptConfig(template="Q: {question}\nA:", max_new_tokens=100)


def before_queueing(name, gb, gpus, prompt=FREE, gradients=True, batch_tokens=None):
    work = Workload.of(prompt, batch_tokens, gradients=gradients)
    return place(Footprint.of(preset(name).shape, "bfloat16"), work, [card(gb).free_bytes] * gpus, gpus=gpus)


def a_preset_of_each_shape():
    names = sorted((file.stem for file in PRESETS.glob("*.yaml")), reverse=True)
    return list({str(preset(name).shape): name for name in names}.values())


@pytest.mark.parametrize("name", a_preset_of_each_shape())
def test_accepted_before_queueing_means_placed_on_the_node(name, monkeypatch):
    """Each side finds its own dtype: one from the config, and the other from the card."""
    point = config(f"model={name}")
    skeletons = {
        dtype: Skeleton(AutoConfig.for_model(**point.model.shape), getattr(torch, dtype))
        for dtype in ("bfloat16", "float32")
    }
    sizes = {dtype: compute_module_sizes(skeleton.model) for dtype, skeleton in skeletons.items()}
    accepted, checked = set(), set()
    jobs = ((SHORT, "knockout"), (FREE, "saliency"))
    for (kind, gb, gib, modern), gpus, (prompt, study) in product(CARDS, (None, 1, 4), jobs):
        launcher = replace(point.launcher, gpu_memory_gb=gb, gpu_type=kind or None)
        model = replace(point.model, gpus=gpus)
        task = planned(replace(point, model=model, launcher=launcher, prompt=prompt, studies=(study,)))
        if fit_problems(task):
            continue
        accepted.add(gb)
        properties = SimpleNamespace(major=8 if modern else 7)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _, found=properties: found)
        dtype = resolve_dtype(model.dtype, torch.device("cuda", 0))
        if kind or not modern or gb != 32:  # an unnamed newer card runs in half of what was planned
            assert dtype == Hardware.of(task.job.config).dtype(model)
        count, work = task.job.config.model.gpus, Workload.of(prompt, None, gradients=study == "saliency")
        plan = place(skeletons[dtype].footprint, work, [int(gib * GIB)] * count, gpus=count)
        assert len(plan.layers) == count == (gpus or count)
        assert max(plan.needed) <= gib * GIB
        if (dtype, plan.layers) in checked:
            continue
        checked.add((dtype, plan.layers))
        placed = skeletons[dtype].device_map(plan.layers).items()
        held = [sum(sizes[dtype][part] for part, at in placed if at == gpu) for gpu in range(count)]
        assert sum(held) == sizes[dtype][""]
        assert all(weights + GIB < needed for weights, needed in zip(held, plan.needed, strict=True))
    assert accepted >= {24, 40, 48, 80, 141}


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
    first, second = place(model, work, [20 * GIB, 78 * GIB], gpus=2).layers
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


@pytest.mark.parametrize(
    ("names", "has_bfloat16"),
    [
        *(
            (name, False)
            for name in ("V100S", "tesla_v100-sxm2-32gb", "t4", "p100", "rtx2080ti", "a100|v100")
        ),
        *((name, True) for name in ("rtx_5090", "rtx4080", "rtxa4000", "rtx5000ada", "l40s", "a100_3g.40gb")),
    ],
)
def test_a_named_card_decides_the_dtype_whatever_its_size(names, has_bfloat16):
    assert {card(gb, names).has_bfloat16 for gb in (16, 32, 80)} == {has_bfloat16}


def test_a_full_gpu_is_left_out_of_the_plan_and_of_the_refusal():
    model, work = (
        Footprint.of(preset("qwen3_32b").shape, "bfloat16"),
        Workload.of(SHORT, None, gradients=False),
    )
    assert place(model, work, [38 * GIB, 38 * GIB, GIB], gpus=3).layers == (32, 32)
    assert place(model, work, [38 * GIB, 38 * GIB, 3 * GIB], gpus=3).layers == (32, 32)
    with pytest.raises(DoesNotFit, match=r"does not fit 1 GPU.*has 38\.0 GiB"):
        place(model, work, [38 * GIB, GIB], gpus=2)


def test_finding_a_free_gpu_opens_none(tmp_path, monkeypatch):
    """The driver lists the GPUs in another order than torch, and one more that is hidden from it."""
    listing = "GPU-hidden, 81000 MiB\nGPU-2, 80900 MiB\nGPU-1, 80800 MiB\nGPU-0, 300 MiB"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    opened, held = set(), [0, 0, 0]
    for name, function in {
        "is_available": lambda: True,
        "device_count": lambda: 3,
        "get_device_properties": lambda gpu: SimpleNamespace(uuid=gpu),
        "mem_get_info": lambda gpu: opened.add(gpu) or (78 * GIB - held[gpu], 80 * GIB),
        **dict.fromkeys(("max_memory_reserved", "memory_reserved", "memory_allocated"), held.__getitem__),
    }.items():
        monkeypatch.setattr(torch.cuda, name, function)
    assert resolve_device("auto") == torch.device("cuda", 1)
    assert [round(free / GIB) for free in machine.free_bytes()] == [0, 78, 78]
    assert not opened
    held[2] = 60 * GIB  # the user's own model, which the probes then join
    assert resolve_device("auto") == torch.device("cuda", 2)
    assert opened == {2}


@pytest.mark.parametrize(("gpus", "used"), [(None, {1}), (1, {1}), (2, {1, 2}), (3, {1, 2})])
def test_a_busy_first_gpu_is_passed_over(tmp_path, monkeypatch, gpus, used):
    expected = adopt(tiny_model())
    save_tiny(tmp_path)
    with simulated_gpus(3), monkeypatch.context() as patch:
        patch.setattr(machine, "free_bytes", lambda **_: [GIB // 4, 78 * GIB, 78 * GIB])
        decoder = on_gpus(tmp_path, gpus=gpus).decoder
        assert {
            tensor.device.index for tensor in (*decoder.model.parameters(), *decoder.model.buffers())
        } == used
        if gpus in (None, 2):  # the others repeat these placements
            assert_same_results(decoder, expected)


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


def test_looking_for_room_takes_no_more_gpus_than_the_job_has(tmp_path, monkeypatch):
    save_tiny(tmp_path)
    large = Footprint.of(preset("qwen3_32b").shape, "float32")
    monkeypatch.setattr(Checkpoint, "_skeleton", lambda _: SimpleNamespace(footprint=large))
    with simulated_gpus(2):
        on_gpus(tmp_path, gpus=2).require_room()
        with pytest.raises(DoesNotFit):
            on_gpus(tmp_path, gpus=1).require_room()
