import json
import shutil
import sys
from pathlib import Path

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file

from anchoring import Detector, Tracer, UserError
from anchoring.lm.loading.checkpoint import adopt
from anchoring.lm.loading.loaded import LoadedModel
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.plan import make_plan
from anchoring.sweep.record import as_yaml
from tests.library.test_borrowing import state
from tests.lm.loading.variants import clean_and_cut, logits, own_logits, save_adapter, with_adapter
from tests.tiny import save_tiny, tiny_model, tiny_tokenizer, write_questions


@pytest.fixture
def base(lab):
    return lab.root / "model"


@pytest.mark.parametrize("way", ["model.adapter", "alone", "beside its base"])
def test_an_adapter_equals_the_merged_model(base, checkpoint, tmp_path, way):
    if way == "beside its base":
        shutil.copytree(base, tmp_path, dirs_exist_ok=True)
    merged = save_adapter(tmp_path, "org/elsewhere" if way != "alone" else base).merge_and_unload()
    actual = checkpoint(base, adapter=str(tmp_path)) if way == "model.adapter" else checkpoint(tmp_path)
    expected = clean_and_cut(adopt(merged))
    assert torch.equal(clean_and_cut(actual.decoder), expected)
    assert (expected - clean_and_cut(checkpoint(base).decoder)).abs().max() > 0.1
    assert actual.identity != checkpoint(base).identity
    assert actual.tokenizer("Kalomi").input_ids == checkpoint(base).tokenizer("Kalomi").input_ids


@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(r=2, target_modules=["o_proj"], use_dora=True, modules_to_save=["norm"]),
        peft.IA3Config(target_modules=["v_proj", "down_proj"], feedforward_modules=["down_proj"]),
    ],
)
def test_other_kinds_of_adapter_give_pefts_logits(base, checkpoint, tmp_path, config):
    expected = logits(save_adapter(tmp_path, base, config))
    torch.testing.assert_close(own_logits(checkpoint(tmp_path).decoder), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:.*tie")
def test_an_adapter_with_added_tokens_on_tied_embeddings(checkpoint, tmp_path):
    base = save_tiny(tmp_path / "base", tie_word_embeddings=True)
    model, tokenizer = tiny_model(tie_word_embeddings=True), tiny_tokenizer()
    tokenizer.add_tokens(["<new>"])
    model.resize_token_embeddings(608, mean_resizing=False)
    adapted = with_adapter(model, peft.LoraConfig(r=2, target_modules=["q_proj", "lm_head"]))
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    tokenizer.save_pretrained(tmp_path / "adapter")
    actual = checkpoint(base, adapter=str(tmp_path / "adapter"))
    torch.testing.assert_close(own_logits(actual.decoder), logits(adapted), atol=1e-4, rtol=1e-4)
    assert "<new>" in actual.tokenizer.get_vocab()


@pytest.mark.parametrize("bits", ["8bit", "4bit"])
def test_an_adapter_on_quantised_weights_is_not_rounded_away(base, checkpoint, tmp_path, bits):
    save_adapter(tmp_path, base)
    rounded = checkpoint(base, quantization=bits).decoder.model
    rounded.set_attn_implementation("eager")
    expected = logits(peft.PeftModel.from_pretrained(rounded, tmp_path))
    torch.testing.assert_close(own_logits(checkpoint(tmp_path, quantization=bits).decoder), expected)


def test_a_relative_base_is_fixed_at_launch_and_the_job_is_named_after_the_adapter(
    base, tmp_path, monkeypatch
):
    monkeypatch.chdir(base.parent)
    save_adapter(tmp_path / "tuned", "model")
    (actual,) = expand([f"model.id={tmp_path / 'tuned'}"])[0].points
    assert (actual.model.id, actual.model.adapter, actual.model.name) == (
        str(base),
        str(tmp_path / "tuned"),
        "tuned",
    )
    (named,) = expand(["model.id=model", f"model.adapter={tmp_path / 'tuned'}"])[0].points
    assert named.model.name == "model+tuned"


def problems(lab, *overrides):
    data = [
        "dataset=file",
        "probe.refits=0",
        f"dataset.path={lab.root / 'questions.jsonl'}",
        f"output_dir={lab.root}",
    ]
    return " ".join(make_plan(expand([*data, *overrides])[0]).problems)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"base_model_name_or_path": "/gone/model"},
            "/gone/model.*model.adapter=",
        ),
        ({"base_model_name_or_path": None}, "base model.*model.adapter="),
        ({"peft_type": "PROMPT_TUNING", "num_virtual_tokens": 4}, "virtual tokens.*LoRA"),
        ({"alora_invocation_tokens": [5]}, "certain tokens.*LoRA"),
        ({"task_type": "SEQ_CLS"}, "SEQ_CLS.*LoRA"),
        ({"peft_type": None}, "peft_type.*save_pretrained"),
    ],
)
def test_an_adapter_that_cannot_be_used_is_refused_before_anything_loads(
    lab, base, tmp_path, change, message
):
    save_adapter(tmp_path, base)
    file = tmp_path / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(UserError, match=message):
        raise UserError(problems(lab, f"model.id={tmp_path}"))


def test_an_adapter_that_may_be_merged_already_must_be_named(lab, base, checkpoint, tmp_path):
    both = shutil.copytree(base, tmp_path / "both")
    merged = save_adapter(both, base).merge_and_unload()
    assert f"move the adapter's files out; if not, add model.adapter={both}" in problems(
        lab, f"model.id={both}"
    )
    assert not problems(lab, f"model.id={both}", f"model.adapter={both}")
    applied_once = clean_and_cut(checkpoint(both, adapter=str(both)).decoder)
    assert torch.equal(applied_once, clean_and_cut(adopt(merged)))


def test_half_an_adapter_or_two_of_them_are_refused(lab, base, tmp_path):
    both = shutil.copytree(base, tmp_path / "both")
    save_adapter(both, base)
    save_adapter(tmp_path / "second", base)
    assert "merge_and_unload" in problems(lab, f"model.id={both}", f"model.adapter={tmp_path / 'second'}")
    assert "no adapter_config.json" in problems(lab, f"model.id={base}", f"model.adapter={base}")
    for folder in (both, tmp_path / "second"):
        (folder / "adapter_model.safetensors").unlink()
        assert "no adapter_model.safetensors" in problems(lab, f"model.id={folder}")


@pytest.mark.parametrize("fault", ["a missing weight", "a further layer", "another width", "cut short"])
def test_an_adapter_that_does_not_fit_is_not_applied_in_part(base, checkpoint, tmp_path, fault):
    save_adapter(tmp_path, base)
    file = tmp_path / "adapter_model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(file).items()}
    name, weight = weights.popitem()
    extra = {"a further layer": {name: weight, name.replace("layers.", "layers.1"): weight.clone()}}
    save_file(weights | (extra | {"another width": {name: weight.repeat(2, 1)}}).get(fault, {}), file)
    if fault == "cut short":
        file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(UserError, match=r"adapter.*model\.id"):
        _ = checkpoint(tmp_path).decoder


def test_a_missing_library_gives_the_install_command(lab, base, tmp_path, monkeypatch):
    both = shutil.copytree(base, tmp_path / "both")
    save_adapter(both, base)
    monkeypatch.setitem(sys.modules, "peft", None)
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    assert "`pip install peft`" in problems(lab, f"model.id={both}", f"model.adapter={both}")
    assert "`pip install bitsandbytes`" in problems(lab, f"model.id={base}", "model.quantization=8bit")
    assert problems(lab, f"model.id={base}") == ""


def test_a_saved_detector_and_tracer_keep_the_adapter_and_the_bits(lab, base, checkpoint, tmp_path):
    adapter = tmp_path / "tuned"
    save_adapter(adapter, base)
    settings = {"adapter": str(adapter), "quantization": "8bit"}
    questions = write_questions(tmp_path / "own.jsonl", base, n=48, **settings)
    keys = [f"model.{key}={value}" for key, value in settings.items()]
    quick = ["studies=[knockout,detectors]", "detectors=[probe]", "probe.folds=3", "probe.c=0.1"]
    ran = lab.run(*keys, *quick, f"dataset.path={questions}", "name=adapted")
    assert ran.job.settings.items() >= {"model.adapter": "tuned", "model.quantization": "8bit"}.items()
    asked = ran.examples.dropna(subset="fold").head(3)
    scores = Detector.load(ran.folder.path).ask(list(asked.question))
    assert list(scores.response) == list(asked.response)
    ran.folder.config.write_text(as_yaml(ran.job.config, []))
    assert list(Tracer.load(ran.folder.path).trace(asked.question).response[::4]) == list(asked.response)

    moved = Path(shutil.move(adapter, tmp_path / "moved"))
    assert Detector.load(ran.folder.path, model=moved).ask(list(asked.question)).equals(scores)
    save_adapter(adapter, base, seed=1)
    with pytest.raises(UserError, match="not known to be that model"):
        Detector.load(ran.folder.path)


def test_a_loaded_peft_model_is_used_with_its_adapter_and_given_back():
    adapted, tokenizer = with_adapter(tiny_model()).train(), tiny_tokenizer()
    before, loaded = state(adapted, tokenizer), LoadedModel(adapted, tokenizer)
    with loaded.borrowed(loaded.fingerprint()):
        actual = clean_and_cut(adopt(loaded.model))
    assert state(adapted, tokenizer) == before
    with adapted.disable_adapter():
        without = loaded.fingerprint()
    assert without != loaded.fingerprint()
    torch.testing.assert_close(actual, clean_and_cut(adopt(adapted.merge_and_unload())), atol=1e-4, rtol=1e-4)
    prompted = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(UserError, match="virtual tokens"):
        LoadedModel(peft.get_peft_model(tiny_model(), prompted), tokenizer)
