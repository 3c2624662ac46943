"""What only a real GPU shows: its kernels, its memory, and the libraries' code for it."""

import copy
import logging
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import anchoring
from anchoring.config import ModelConfig
from anchoring.doctor.hardware import TOLERANCE, check_hardware
from anchoring.lm.engine.edits import AlignedKnockout, Knockout
from anchoring.lm.engine.generation import generate, token_logprobs
from anchoring.lm.engine.layout import Row
from anchoring.lm.entailment import Entailment
from anchoring.lm.loading import gpus
from anchoring.lm.loading.checkpoint import adopt
from anchoring.lm.loading.hub import resolve_commit
from anchoring.lm.reader import Reader
from tests.lab import STUDIES
from tests.lm.loading.test_checkpoint import assert_same_results, checkpoint
from tests.lm.loading.variants import clean_and_cut, save_adapter
from tests.lm.test_decoder import MODES, close, some_rows
from tests.lm.test_long_rows import passage
from tests.studies.test_devices import QUICK, assert_same_study
from tests.tiny import SHAPES, save_tiny, tiny_model
from tests.tiny_reader import save_tiny_nli, save_tiny_reader

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
LONG_ROWS = [
    Row((0, 5, 6, *passage(length, length)), (length + 2,), tuple(keys))
    for length, keys in ((301, range(290, 294)), (333, range(5, 300)), (650, range(640, 643)), (9, (4,)))
]


def error(found, expected):
    return float((found.float() - expected).norm() / expected.norm())


def twins(kind, dtype):
    """A model on the GPU, and the same rounded weights in float32 on the CPU."""
    model = tiny_model(kind, initializer_range=0.1).to(getattr(torch, dtype))
    return adopt(copy.deepcopy(model).to(GPU)), adopt(model.float())


@pytest.mark.parametrize("bits", ["8bit", "8bit_rows", "4bit"])
def test_the_doctor_passes_every_dtype_with_plain_and_quantised_weights(bits):
    findings = list(check_hardware("cuda", list(TOLERANCE), bits))
    assert [str(one) for one in findings if one.level == "fail"] == []
    assert sum(one.subject == "gradient" for one in findings) == 2 * len(TOLERANCE)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("kind", SHAPES)
def test_short_and_long_rows_are_cut_as_on_the_cpu(kind, dtype):
    on_gpu, on_cpu = twins(kind, dtype)
    for rows in (some_rows(20), LONG_ROWS):
        for mode in MODES:
            edit = Knockout(range(4), mode, paired=True)
            found, expected = (one.read(rows, "mlp", edit) for one in (on_gpu, on_cpu))
            assert error(found, expected) < TOLERANCE[dtype] / 2


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize("edit", [None, Knockout(range(4))], ids=["clean", "cut"])
def test_generated_tokens_have_the_cpus_log_probabilities(kind, dtype, edit):
    (on_gpu, on_cpu), rows = twins(kind, dtype), [*some_rows(20), *LONG_ROWS]
    completions = generate(on_gpu, rows, 12, lambda ids: len(ids) > 2 and ids[-1] % 7 == 0, edit)
    expected = token_logprobs(on_cpu, rows, [one.ids for one in completions], edit)
    found = torch.tensor([logprob for one in completions for logprob in one.logprobs])
    assert (found - torch.cat(expected, dim=1)[0]).abs().max() < TOLERANCE[dtype]


@pytest.mark.parametrize("rows", [some_rows(40), LONG_ROWS], ids=["short", "long"])
def test_in_bfloat16_a_late_cut_leaves_the_earlier_layers_exactly_as_they_were(rows):
    decoder = adopt(tiny_model(hidden_size=1024, intermediate_size=4096, head_dim=64).to(GPU, torch.bfloat16))
    uncut = decoder.read([replace(row, keys=()) for row in rows], "mlp", AlignedKnockout(range(0), start=2))
    cut = decoder.read(rows, "mlp", AlignedKnockout(range(2, 4), start=2))
    lanes = decoder.read(rows, "mlp", Knockout(range(2, 4), paired=True))
    for clean, edited in ((uncut[0], cut[0]), lanes):
        assert torch.equal(clean[:, :2], edited[:, :2])
        assert not torch.equal(clean[:, 2], edited[:, 2])


@pytest.fixture(scope="module")
def on_both(lab, tmp_path_factory):
    own = ("name=on_gpu", f"cache_dir={tmp_path_factory.mktemp('cache')}")
    return lab.run(*QUICK, *own, "device=cuda", "model.dtype=float32"), lab.run(*QUICK, "name=unsplit")


@pytest.mark.parametrize("study", STUDIES)
def test_a_study_gives_the_cpus_result(on_both, study):
    assert_same_study(*on_both, study)


@pytest.fixture
def leave_free():
    """Call it to let this process allocate only so many more bytes."""

    def limit(size):
        torch.cuda.empty_cache()
        total = torch.cuda.get_device_properties(GPU).total_memory
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved(GPU) + size) / total, GPU)

    yield limit
    torch.cuda.set_per_process_memory_fraction(1.0, GPU)


@pytest.mark.parametrize("generating", [False, True])
def test_running_out_of_memory_gives_the_same_results(generating, leave_free, caplog):
    decoder = adopt(tiny_model(intermediate_size=8192, head_dim=256, initializer_range=0.02).to(GPU))
    rows = some_rows(600)

    def results():
        if generating:
            return torch.tensor([one.logprobs for one in generate(decoder, rows, 8, lambda ids: False)])
        return decoder.read(rows, "mlp", Knockout(range(4), paired=True))

    expected = results()
    leave_free(100 * 2**20)
    with caplog.at_level(logging.WARNING):
        close(results(), expected, 1e-3)
    assert "Out of memory" in caplog.text


def test_a_model_that_does_not_fit_is_offloaded_on_request(tmp_path, monkeypatch):
    save_tiny(tmp_path)
    monkeypatch.setattr(gpus, "free_bytes", lambda **_: [500_000])
    decoder = checkpoint(tmp_path, GPU, offload=True).decoder
    assert {weight.device.type for weight in decoder.model.parameters()} == {"cuda", "meta"}
    assert_same_results(decoder, adopt(tiny_model()))


def test_an_adapter_gives_the_cpus_results(tmp_path):
    base = save_tiny(tmp_path / "base")
    save_adapter(tmp_path / "adapter", base)
    on_gpu, on_cpu = (
        checkpoint(base, device, adapter=str(tmp_path / "adapter")).decoder for device in (GPU, CPU)
    )
    close(clean_and_cut(on_gpu), clean_and_cut(on_cpu))


def test_a_script_that_allows_tf32_gets_float32s_results_and_keeps_its_setting(lab, tmp_path):
    questions = ("dataset=file", f"dataset.path={lab.root / 'questions.jsonl'}")
    quick = ("probe.refits=0", "probe.c=0.1", "wandb.mode=disabled", "plot.figures=[delta_p]")
    tokenizer = AutoTokenizer.from_pretrained(lab.root / "model")

    def curves(name):
        model = AutoModelForCausalLM.from_pretrained(lab.root / "model").to(GPU)
        folder = f"output_dir={tmp_path / name}"
        results = anchoring.run(*questions, *quick, folder, model=model, tokenizer=tokenizer)
        return torch.tensor(results.tables["curves"]["delta_p"].to_numpy())

    expected = curves("exact")
    torch.set_float32_matmul_precision("high")
    try:
        found = curves("tf32")
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0, equal_nan=True)


def test_the_reader_and_the_entailment_model_use_the_gpu(tmp_path):
    def helper(kind, folder):
        model = ModelConfig(id=str(folder))
        return kind(model, resolve_commit(model), GPU)

    (tmp_path / "reader").mkdir(), (tmp_path / "nli").mkdir()
    reader = helper(Reader, save_tiny_reader(tmp_path / "reader"))
    ((best,),) = reader.read(["where"], ["in norland now"], 1)
    assert (best.start, best.stop) == (3, 10)
    nli = helper(Entailment, save_tiny_nli(tmp_path / "nli"))
    assert (nli.probabilities([("norland", "a"), ("b", "a")]) > 0.5).tolist() == [True, False]
    assert reader._network.device == nli._network.device == GPU
