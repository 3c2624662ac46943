import json
import shutil

import pytest
import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from bitsandbytes import functional
from transformers import AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig

from anchoring import UserError
from anchoring.lm.engine import cpu
from anchoring.lm.loading.checkpoint import adopt
from anchoring.lm.loading.loaded import LoadedModel
from anchoring.lm.loading.memory import Footprint, Workload
from anchoring.lm.loading.planner import DoesNotFit, card, place
from anchoring.lm.loading.quantization import unpacked
from anchoring.lm.loading.sharding import Skeleton
from tests.lab import EVERY_STUDY
from tests.library.test_borrowing import state
from tests.lm.loading.test_adapters import problems
from tests.lm.loading.test_checkpoint import preset
from tests.lm.loading.test_planner import FREE, SHORT
from tests.lm.loading.variants import ROWS, clean_and_cut, logits
from tests.tiny import save_tiny, tiny_model, tiny_tokenizer, write_questions

CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def rounded_model(bits):
    """The plain tiny model, with each matrix of its layers rounded and unpacked again."""
    model = tiny_model()
    for layer in model.model.layers.modules():
        if isinstance(layer, torch.nn.Linear):
            if bits == "8bit":
                for block in layer.weight.data.view(-1).split(128):
                    step = block.abs().max() / 127
                    block.copy_((block / step).round() * step)
            elif bits == "8bit_rows":
                packed = functional.int8_vectorwise_quant(layer.weight.data.half())[:2]
                layer.weight.data = functional.int8_vectorwise_dequant(*packed)
            else:
                packed = functional.quantize_4bit(
                    layer.weight.data, quant_type="nf4", compress_statistics=True
                )
                layer.weight.data = functional.dequantize_4bit(*packed)
    return model


def gradient(decoder):
    embedded = []
    hook = decoder.model.get_input_embeddings().register_forward_hook(
        lambda _, __, output: embedded.append(output.requires_grad_())
    )
    with hook:
        return torch.autograd.grad(decoder.activations(ROWS, "mlp").square().mean(), embedded)[0]


@pytest.mark.parametrize("bits", ["8bit", "8bit_rows", "4bit"])
def test_a_quantised_model_equals_a_plain_one_with_the_rounded_weights(lab, checkpoint, bits, monkeypatch):
    monkeypatch.setattr(cpu, "prefers_onednn", lambda: hasattr(torch.ops.mkldnn, "_linear_pointwise"))
    own, plain = checkpoint(lab.root / "model", quantization=bits), checkpoint(lab.root / "model")
    expected, actual = adopt(rounded_model(bits)), clean_and_cut(own.decoder)
    torch.testing.assert_close(actual, clean_and_cut(expected), **CLOSE)
    torch.testing.assert_close(gradient(own.decoder), gradient(expected), **CLOSE)
    torch.testing.assert_close(actual[:, 2:3], clean_and_cut(own.decoder, ROWS[2:3]), **CLOSE)
    assert (actual - clean_and_cut(plain.decoder)).abs().max() > 0.01
    assert own.identity != plain.identity


def test_an_outlier_coarsens_only_its_own_block(checkpoint, tmp_path):
    model = tiny_model(intermediate_size=2048, num_hidden_layers=1)
    weight = model.model.layers[0].mlp.down_proj.weight.data
    weight[:, 5] = 1000 * weight.std()
    weight[0, 128:256] = 0
    model.save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    errors = {}
    for bits in ("8bit", "8bit_rows"):
        layer = checkpoint(tmp_path, quantization=bits)._load_weights({}).model.layers[0].mlp.down_proj
        errors[bits] = (unpacked(layer, torch.float32) - weight)[:, 128:].norm() / weight[:, 128:].norm()
    assert errors["8bit"] < 0.01
    assert errors["8bit_rows"] > 0.9


def test_blocks_follow_the_transposed_matrices_of_gpt2(checkpoint, tmp_path):
    save_tiny(tmp_path, "gpt2")
    plain, own = (checkpoint(tmp_path, quantization=bits).decoder.layers[0] for bits in (None, "8bit"))
    expected = plain.mlp.c_fc.weight.T
    assert (unpacked(own.mlp.c_fc, torch.float32) - expected).norm() < 0.01 * expected.norm()


def in_8_bits(lab):
    config = BitsAndBytesConfig(load_in_8bit=True, llm_int8_threshold=2.0)
    return AutoModelForCausalLM.from_pretrained(
        lab.root / "model", quantization_config=config, device_map="cpu"
    )


def test_a_loaded_8_bit_model_stops_depending_on_its_batch_and_is_given_back(lab):
    model, tokenizer = in_8_bits(lab), tiny_tokenizer()
    add_hook_to_module(model.model.layers[0].mlp.up_proj, AlignDevicesHook("cpu"))  # as on several GPUs
    among_others = model(torch.tensor([ROWS[-1].ids, tuple(range(100, 111))])).logits[:1]
    assert (among_others - logits(model)).abs().max() > 0.01, "LLM.int8 no longer depends on the batch"
    before, loaded = (state(model, tokenizer), logits(model).tolist()), LoadedModel(model, tokenizer)
    with loaded.borrowed(loaded.fingerprint()):
        actual = clean_and_cut(adopt(model))
    torch.testing.assert_close(actual, clean_and_cut(adopt(rounded_model("8bit_rows"))), **CLOSE)
    assert (state(model, tokenizer), logits(model).tolist()) == before


@pytest.mark.parametrize(("bits", "other"), [("8bit_rows", "4bit"), ("4bit", "8bit")])
def test_a_checkpoint_that_is_already_quantised(lab, checkpoint, tmp_path, bits, other):
    own = checkpoint(lab.root / "model", quantization=bits)
    own.decoder.model.save_pretrained(tmp_path)
    own.tokenizer.save_pretrained(tmp_path)
    saved = checkpoint(tmp_path)
    assert torch.equal(clean_and_cut(saved.decoder), clean_and_cut(own.decoder))
    assert saved._skeleton().footprint == own._skeleton().footprint
    assert "already quantised" in problems(lab, f"model.id={tmp_path}", f"model.quantization={other}")


def test_a_format_that_transformers_would_skip_is_refused(lab, checkpoint, tmp_path):
    file = shutil.copytree(lab.root / "model", tmp_path / "model") / "config.json"
    file.write_text(
        json.dumps(json.loads(file.read_text()) | {"quantization_config": {"quant_method": "new"}})
    )
    with pytest.raises(UserError, match=r"quantised with new.*transformers"):
        _ = checkpoint(file.parent).decoder


@pytest.mark.parametrize("bits", ["8bit", "4bit"])
def test_the_plan_counts_what_bitsandbytes_stores(checkpoint, tmp_path, bits):
    shape = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64, "num_hidden_layers": 1}
    own = checkpoint(save_tiny(tmp_path, **shape), quantization=bits)
    stored = sum(tensor.nbytes for tensor in own._load_weights({}).state_dict().values())
    for planned in (own._skeleton().footprint, Footprint.of(own.config.to_dict(), "float32", bits)):
        assert planned.total_bytes == pytest.approx(stored, rel=0.01)


def test_the_70b_fits_one_card():
    shape = preset("llama3_70b").shape
    config = AutoConfig.for_model(**shape)
    on_node = {bits: Skeleton(config, torch.bfloat16, bits).footprint for bits in ("8bit", "4bit")}
    for bits, gb, prompt, gradients in (
        ("8bit", 80, SHORT, True),
        ("8bit", 80, FREE, False),
        ("4bit", 48, FREE, False),
    ):
        work = Workload.of(prompt, None, gradients=gradients)
        before = Footprint.of(shape, "bfloat16", bits)
        assert on_node[bits].total_bytes <= before.total_bytes
        assert place(before, work, [card(gb).free_bytes]).layers == (80,)
    with pytest.raises(DoesNotFit, match=r"model\.quantization=8bit"):
        place(Footprint.of(shape, "bfloat16"), work, [card(80).free_bytes])


def test_every_study_runs_on_quantised_weights(lab, tmp_path):
    rounded_model("4bit").save_pretrained(tmp_path / "rounded")
    tiny_tokenizer().save_pretrained(tmp_path / "rounded")
    questions = write_questions(tmp_path / "own.jsonl", tmp_path / "rounded", n=60)
    same = (*EVERY_STUDY, f"dataset.path={questions}", "probe.c=0.01", "shard_size=200", "name=quantised")
    run_the_model = "detectors=[p_true,rauq,pr,stacked]"
    ran = lab.run(*same, "probe.refits=0", run_the_model, "model.quantization=4bit")
    assert ran.job.name.startswith("model-4bit-")
    assert ran.examples.correct.sum() >= 25
    assert all(ran.folder.study(study.name).done for study in ran.job.studies)
    assert ran.study("heads").read().select_dtypes("float").abs().sum().max() > 0  # these need gradients
    assert ran.study("saliency").read().select_dtypes("float").abs().sum().max() > 0
