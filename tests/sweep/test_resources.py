import json

import pytest

from anchoring.job import Job
from anchoring.lm.loading.memory import Lengths
from anchoring.sweep.checks import fit_problems
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.compose.presets import list_groups
from anchoring.sweep.cost import placement
from anchoring.sweep.plan import Task, choose_gpus, decoders
from anchoring.sweep.remote import RemoteJob
from anchoring.sweep.slurm.options import job_options


def config(*arguments):
    return expand(["~local", "launcher=slurm", *arguments])[0].points[0]


def planned(point, **known):
    task = Task(Job((point,), "", "", dict.fromkeys(point.helpers, "")), shapes=[point.model.shape], **known)
    task.job = choose_gpus(task)
    return task


def problems(*arguments):
    return fit_problems(planned(config(*arguments)))


@pytest.mark.parametrize(
    ("arguments", "gpus"),
    [
        (["model=llama3_70b"], 2),
        (["model=llama3_70b", "model.gpus=4"], 4),
        (["model=llama3_70b", "launcher.gpu_memory_gb=48"], 4),
        (["model=llama3_70b", "model.quantization=8bit"], 1),
        (["model=llama3_70b", "model.offload=true"], 1),
        (["model=qwen3_32b"], 1),
        (["model=llama3_8b", "launcher.gpu_memory_gb=32"], 2),
        (["model=llama3_8b", "launcher.gpu_memory_gb=32", "launcher.gpu_type=rtx_5090"], 1),
        (["model=llama3_2_3b", "launcher.gpu_memory_gb=16", "launcher.constraint=a4000"], 1),
    ],
)
def test_a_job_asks_for_the_fewest_gpus_that_keep_a_useful_batch(arguments, gpus):
    task = planned(config(*arguments))
    assert job_options(task.job.config, 10)["gres"].endswith(f":{gpus}")
    assert fit_problems(task) == []
    assert task.job.name == Job((config(*arguments),), "", "").name


def test_a_card_that_only_holds_tiny_batches_is_not_enough():
    settings = ("model=llama3_8b", "launcher.gpu_memory_gb=20", "prompt=free")
    one, chosen = planned(config(*settings, "model.gpus=1")), planned(config(*settings))
    batches = [placement(task, *decoders(task)[0]).batch_tokens for task in (one, chosen)]
    assert (chosen.job.config.model.gpus, batches[0] < 2048 <= batches[1]) == (2, True)


def test_long_passages_need_more_gpus():
    point = config("model=llama3_8b", "launcher.gpu_memory_gb=24", "studies=[saliency]")
    assert planned(point).job.config.model.gpus == 1
    assert planned(point, lengths=Lengths(2000, 7000)).job.config.model.gpus > 1


@pytest.mark.parametrize("model", list_groups()["model"])
def test_each_preset_fits_its_gpus_with_gradients(model):
    assert problems(f"model={model}", "studies=[saliency]") == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["model=llama3_70b", "model.gpus=1"],
            "gpu_memory_gb=80, Llama-3-70B in bfloat16 does not fit 1 GPU",
        ),
        (["model=llama3_8b", "launcher.gpu_memory_gb=16", "model.gpus=1"], "has 13.8 GiB free"),
        (["model=llama3_8b", "launcher.gpu_memory_gb=32", "model.gpus=1"], "model.dtype=bfloat16"),
        (["model=llama3_70b", "model.gpus=0"], "model.mem_gb=192"),
        (["device=cuda", "model.gpus=0"], "needs a GPU"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(arguments, message):
    (problem,) = problems(*arguments)
    assert message in problem


def test_a_judge_is_planned_too():
    point = config("model=llama3_8b", "launcher.gpu_memory_gb=24", "grader=llm", "llm.id=org/judge")
    job = Job((point,), "", "", {"llm": ""})
    assert fit_problems(Task(job, shapes=[point.model.shape] * 2)) == []
    (problem,) = fit_problems(Task(job, shapes=[point.model.shape, config("model=qwen3_32b").model.shape]))
    assert "judge in bfloat16 does not fit 1 GPU" in problem


def test_offloading_lifts_the_limit():
    assert problems("model=llama3_70b", "model.gpus=1", "model.offload=true") == []


@pytest.mark.parametrize(
    ("argument", "device"), [("seed=0", "cuda"), ("device=cpu", "cpu"), ("model.gpus=0", "auto")]
)
def test_a_job_that_asks_for_gpus_must_find_them(argument, device):
    frozen = RemoteJob.freeze(Job((config(argument),), "", "")).frozen
    assert json.loads(frozen)["points"][0]["device"] == device
