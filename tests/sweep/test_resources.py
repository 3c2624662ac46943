import json

import pytest

from anchoring.job import Job
from anchoring.sweep.checks import fit_problems
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.compose.presets import list_groups
from anchoring.sweep.plan import Task
from anchoring.sweep.remote import RemoteJob


def config(*arguments):
    return expand(["~local", "launcher=slurm", *arguments])[0].points[0]


def problems(*arguments):
    point = config(*arguments)
    return fit_problems(Task(Job((point,), "", ""), shapes=[point.model.shape]))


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
        (["model=llama3_8b", "launcher.gpu_memory_gb=16"], "has 13.8 GiB free"),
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
