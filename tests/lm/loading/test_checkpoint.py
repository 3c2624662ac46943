from pathlib import Path

import pytest
import torch
import yaml
from accelerate import init_empty_weights
from accelerate.utils import compute_module_sizes
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

from anchoring.config import ModelConfig, parse
from anchoring.errors import UserError
from anchoring.lm.engine.edits import Knockout, Saliency
from anchoring.lm.engine.generation import generate
from anchoring.lm.engine.layout import Row
from anchoring.lm.loading import hub, memory
from anchoring.lm.loading.checkpoint import Checkpoint, adopt, resolve_device, resolve_dtype
from tests.lm.test_decoder import close, some_rows
from tests.tiny import SHAPES, save_tiny, tiny_model

PRESETS = Path(__file__).parents[3] / "conf" / "model"


def preset(name):
    return parse(ModelConfig, yaml.safe_load((PRESETS / f"{name}.yaml").read_text()))


def checkpoint(folder, device="cpu", dtype="float32", **settings):
    model = ModelConfig(id=str(folder), **settings)
    return Checkpoint(model, hub.resolve_commit(model), torch.device(device), dtype)


@pytest.mark.parametrize(
    ("kind", "name", "shape"),
    [
        ("mamba", "MambaForCausalLM", {"num_hidden_layers": 2, "hidden_size": 16}),
        ("bloom", "BloomForCausalLM", {"n_layer": 2, "hidden_size": 16, "n_head": 2}),
        ("lfm2", "Lfm2ForCausalLM", SHAPES["llama"] | {"full_attn_idxs": [1]}),
    ],
)
def test_an_architecture_out_of_reach_is_refused_by_name(kind, name, shape):
    with pytest.raises(UserError, match=f"cannot run on {name}"):
        adopt(tiny_model(kind, **shape))


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_non_finite_activations_are_refused(value):
    decoder = adopt(tiny_model())
    decoder.layers[1].mlp.down_proj.weight[0, 0] = value
    with pytest.raises(UserError, match=r"non-finite.*model\.dtype"):
        decoder.read(some_rows(), "mlp")


def test_a_sequence_past_the_context_is_refused():
    with pytest.raises(UserError, match="context of 12"):
        adopt(tiny_model(max_position_embeddings=12)).read([Row(tuple(range(13)), (12,))], "mlp")


def test_missing_weights_are_not_filled_at_random(tmp_path):
    weights = load_file(save_tiny(tmp_path) / "model.safetensors")
    kept = {name: tensor.clone() for name, tensor in weights.items() if "layers.3.mlp.up" not in name}
    save_file(kept, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match=r"1 weights.*whole checkpoint"):
        _ = checkpoint(tmp_path).decoder


def test_a_bfloat16_checkpoint_runs_in_float32_on_a_cpu(default_decoder):
    assert resolve_dtype("auto", resolve_device("cpu")) == "float32"
    assert default_decoder.model.dtype == torch.float32


def test_asking_for_a_gpu_that_is_not_there_fails(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match=r"GPU.*device=cpu"):
        resolve_device("cuda")


def assert_same_results(decoder, expected):
    rows, sites = some_rows(), ("mlp", "residual")
    for edit in (None, Knockout(range(4)), Knockout(range(4), "renormalize", window=2)):
        close(decoder.read(rows, sites, edit), expected.read(rows, sites, edit), 1e-3)

    def answers_and_saliency(one):
        edit = Saliency()
        saliency = edit.by_query(one.activations(rows, "mlp", edit)[0, :, -1].sum(), len(rows), 30)
        return [done.ids for done in generate(one, [row.ids for row in rows], 3, lambda ids: False)], saliency

    (answers, saliency), (their_answers, their_saliency) = map(answers_and_saliency, (decoder, expected))
    assert answers == their_answers
    close(saliency, their_saliency, 1e-2)


def dispatched(folder, first, second):
    device_map = dict.fromkeys(
        ["model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.layers.2"], first
    )
    device_map |= dict.fromkeys(["model.layers.1", "model.layers.3", "model.norm", "lm_head"], second)
    return AutoModelForCausalLM.from_pretrained(
        save_tiny(folder), device_map=device_map, offload_folder=folder / "disk"
    )


def test_dispatch_to_cpu_and_disk_changes_nothing(tmp_path):
    model = dispatched(tmp_path, "cpu", "disk")
    assert model.model.layers[1].mlp.up_proj.weight.is_meta
    assert_same_results(adopt(model), adopt(tiny_model()))


def test_accelerate_is_given_no_tensor_of_positions_to_move_to_the_first_device():
    decoder, seen = adopt(tiny_model()), []
    decoder.model.register_forward_pre_hook(lambda _, args, kwargs: seen.append(kwargs), with_kwargs=True)
    generate(decoder, [(0, 5, 6)], 2, lambda ids: False)
    assert {name for call in seen for name in find_tensors(call)} == {"input_ids", "position_ids"}


def find_tensors(arguments):
    return [name for name, value in arguments.items() if torch.is_tensor(value)]


def meta_model(model):
    with init_empty_weights():
        empty = AutoModelForCausalLM.from_config(AutoConfig.for_model(**model.shape), dtype=torch.bfloat16)
    empty.tie_weights()
    return empty


@pytest.mark.parametrize(
    ("name", "billions"),
    [("llama3_2_1b", 1.24), ("llama3_8b", 8.03), ("qwen3_32b", 32.76), ("llama3_70b", 70.55)],
)
def test_weight_estimates_match_transformers(name, billions):
    model = preset(name)
    size = compute_module_sizes(meta_model(model))[""]
    assert memory.weight_bytes(model.shape, "bfloat16") == pytest.approx(size, rel=1e-3)
    assert size == pytest.approx(2e9 * billions, rel=5e-3)


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.gpu
@needs_gpu
def test_cuda_gives_the_cpus_results(tmp_path):
    assert_same_results(checkpoint(save_tiny(tmp_path), "cuda").decoder, adopt(tiny_model()))


@pytest.mark.gpu
@needs_gpu
def test_layers_on_different_devices_give_the_same_results(tmp_path):
    second = 1 if torch.cuda.device_count() > 1 else "cpu"
    assert_same_results(adopt(dispatched(tmp_path, 0, second)), adopt(tiny_model()))


@pytest.mark.gpu
@needs_gpu
def test_in_bfloat16_on_cuda_an_empty_cut_changes_nothing(tmp_path):
    decoder = checkpoint(save_tiny(tmp_path), "cuda", "bfloat16").decoder
    clean, cut = decoder.read(
        [Row(row.ids, row.read) for row in some_rows(40)], "mlp", Knockout(range(4), paired=True)
    )
    assert clean.dtype == torch.bfloat16
    assert torch.equal(clean, cut)
