import copy
import json
from functools import partial

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM

from anchoring import Detector, Tracer, UserError, load_results, run
from anchoring.lm.engine import cpu
from anchoring.lm.engine.edits import Knockout
from anchoring.lm.loading import in_memory
from anchoring.lm.loading.loaded import LoadedModel

NEW = "What is the capital of Nowhereland?"


def state(model, tokenizer):
    """All that borrowing could change, and what the model generates."""
    modules = [
        (
            type(one),
            one.training,
            dict(one._forward_hooks),
            dict(one._forward_pre_hooks),
            vars(one).get("forward"),
        )
        for one in model.modules()
    ]
    flags = {name: weight.requires_grad for name, weight in model.named_parameters(remove_duplicate=False)}
    generated = model.generate(torch.tensor([[0, 40, 50, 60]]), max_new_tokens=6, do_sample=False).tolist()
    words = tokenizer.backend_tokenizer.to_str()
    return modules, flags, model.config._attn_implementation, generated, words, torch.get_num_threads()


@pytest.fixture
def in_training(model, tokenizer, monkeypatch):
    """A model as fine-tuning leaves it, on a machine where borrowing would change the most."""
    monkeypatch.setattr(cpu, "prefers_onednn", lambda: hasattr(torch.ops.mkldnn, "_linear_pointwise"))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    model.train().enable_input_require_grads()
    model.model.layers[0].eval().requires_grad_(False)
    tokenizer(["a", "b c"], truncation=True, max_length=2)
    yield model
    torch.set_num_threads(threads)


def offloaded(lab, folder):
    places = {f"model.layers.{layer}": "disk" if layer % 2 else "cpu" for layer in range(4)}
    places |= {
        "model.embed_tokens": "disk",
        "model.norm": "cpu",
        "model.rotary_emb": "cpu",
        "lm_head": "disk",
    }
    return AutoModelForCausalLM.from_pretrained(lab.root / "model", device_map=places, offload_folder=folder)


class Failing(Knockout):
    def weights(self, layer, weights, block):
        raise ZeroDivisionError


@pytest.mark.parametrize("dispatched", [False, True])
def test_a_tracer_gives_the_model_back(lab, swept, in_training, tokenizer, tmp_path, dispatched, caplog):
    model = offloaded(lab, tmp_path) if dispatched else in_training
    assert any(weight.is_meta for weight in model.parameters()) == dispatched
    before = state(model, tokenizer)
    tracer = Tracer.load(swept[0], model, tokenizer)
    assert state(model, tokenizer) == before
    own = swept[1].examples().query("fold == 0").head(5)
    both = own.merge(tracer.trace(own.question, fold=0), on=["question", "layer"])
    np.testing.assert_allclose(both.p_cut_x, both.p_cut_y, atol=1e-4)
    assert len(both) == 5
    assert "differs" not in caplog.text
    assert state(model, tokenizer) == before
    with pytest.raises(ZeroDivisionError):
        tracer.trace(NEW, "Kalomi", edit=Failing(range(4)))
    assert state(model, tokenizer) == before
    assert not in_memory.BORROWED


def test_float32_is_computed_in_full_whatever_the_script_allows(swept, model, tokenizer, request):
    products, seen = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul), set()
    tracer = Tracer.load(swept[0], model, tokenizer)
    for one in products:
        request.addfinalizer(partial(setattr, one, "fp32_precision", one.fp32_precision))
        one.fp32_precision = "tf32"

    class Watching(Knockout):
        def weights(self, layer, weights, block):
            seen.update(one.fp32_precision for one in products)
            return weights

    tracer.trace(NEW, "Kalomi", edit=Watching(range(4)))
    assert seen == {"ieee"}
    assert [one.fp32_precision for one in products] == ["tf32", "tf32"]


def test_a_run_knows_a_loaded_model_by_its_weights(lab, swept, overrides, in_training, tokenizer, caplog):
    model, folder, before = in_training, lab.root / "loaded", state(in_training, tokenizer)
    studies = ["studies=[knockout,saliency,detectors]", "saliency.limit=4", "detectors=[probe]"]
    with torch.no_grad():
        first = run("-m", *overrides, "name=loaded", *studies, model=model, tokenizer=tokenizer)
    assert state(model, tokenizer) == before
    assert not first.missing
    np.testing.assert_allclose(first.examples().p_cut, swept[1].examples().p_cut, atol=1e-3)
    assert json.loads((folder / "sweep.json").read_text())["pins"] == {}
    for load in (Tracer.load, Detector.load):
        with pytest.raises(UserError, match="model=model, tokenizer=tokenizer"):
            load(folder)
    asked = first.examples().dropna(subset="fold").question[:2].tolist()
    assert Detector.load(folder, model=model, tokenizer=tokenizer).ask(asked).p_correct.notna().all()
    assert state(model, tokenizer) == before
    assert "differs" not in caplog.text

    model.model.layers[0].mlp.down_proj.weight.data[0, 0] += 0.02
    with pytest.raises(UserError, match="not known to be that model"):
        Detector.load(folder, model=model, tokenizer=tokenizer)
    Tracer.load(folder, model, tokenizer)
    assert "differs" in caplog.text
    both = run(*overrides, "name=loaded", model=model, tokenizer=tokenizer).per_example()
    original, tuned = (rows.p_clean[:100].to_numpy() for _, rows in both.groupby("job"))
    assert not np.allclose(original, tuned, atol=1e-4)
    results = load_results(folder)
    assert results.tables["jobs"]["model.commit"].nunique() == 2
    assert results.figure("delta_p").axes


def test_the_fingerprint_follows_all_that_changes_results(lab, model, tokenizer, tmp_path):
    def after(change):
        own, words = copy.deepcopy(model), copy.deepcopy(tokenizer)
        change(own, words)
        return LoadedModel(own, words).fingerprint()

    changes = [
        lambda m, t: None,
        lambda m, t: m.lm_head.weight.data[-1, -1].add_(1e-6),
        lambda m, t: m.model.rotary_emb.inv_freq.mul_(2),
        lambda m, t: m.bfloat16(),
        lambda m, t: setattr(m.config, "rms_norm_eps", 0.1),
        lambda m, t: setattr(m.generation_config, "eos_token_id", [1, 7]),
        lambda m, t: setattr(t, "chat_template", "{{ messages }}"),
        lambda m, t: t.add_tokens(["Nowhereland"]),
        *[lambda m, t: m.model.norm.register_forward_hook(lambda *_: None)] * 2,
    ]
    assert len({after(change) for change in changes}) == len(changes)
    idle = [
        lambda m, t: m.train().requires_grad_(False).set_attn_implementation("eager"),
        lambda m, t: m(torch.tensor([[5]]), output_hidden_states=True),
        lambda m, t: setattr(m.config, "name_or_path", "elsewhere"),
        lambda m, t: t("a b c", truncation=True, max_length=2),
    ]
    assert {after(change) for change in idle} == {
        LoadedModel(offloaded(lab, tmp_path), tokenizer).fingerprint()
    }
    assert after(idle[0]) == after(changes[0])


def test_a_failed_job_raises_its_reason_and_gives_the_model_back(overrides, in_training, tokenizer):
    before = state(in_training, tokenizer)
    with pytest.raises(UserError, match="Probes need at least 10"):
        run(*overrides, "name=few", "dataset.limit=8", model=in_training, tokenizer=tokenizer)
    assert state(in_training, tokenizer) == before


def test_a_wrong_argument_to_run_is_explained(lab, model, tokenizer, tmp_path):
    loaded = {"model": model, "tokenizer": tokenizer}
    for given, arguments, message in [
        (["launcher=slurm"], loaded, "SLURM jobs cannot reach"),
        (["model=smollm2_360m"], loaded, "set model,"),
        (["experiment=paper", "launcher=local"], loaded, "set model,"),
        (["model.id=gpt2"], loaded, "set model.id"),
        (["model.dtype=bfloat16"], loaded, "in float32"),
        ([["seed=1"]], {}, "got list"),
        ([model], {}, "model=model"),
        (["--dry-run"], {}, "command line"),
        ([], {"config_dir": 3}, "folder's path"),
        ([], {"model": "gpt2"}, "model.id=gpt2"),
        ([], {"model": model}, "needs tokenizer="),
        ([], {"tokenizer": tokenizer}, "pass model= too"),
        ([], loaded | {"model": AutoModel.from_pretrained(lab.root / "model")}, "not a causal"),
        ([], loaded | {"model": copy.deepcopy(model).to("meta")}, "meta device"),
    ]:
        with pytest.raises(UserError, match=message):
            run(f"output_dir={tmp_path}", *given, **arguments)
    assert not any(tmp_path.iterdir())
