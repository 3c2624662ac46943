import json

import pytest

from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.compose.presets import list_groups
from anchoring.sweep.plan import Task
from anchoring.sweep.slurm.remote import RemoteJob
from anchoring.sweep.slurm.resources import as_flags, fit_problems, job_options, reducer_options


def config(*arguments):
    return expand(["~local", "launcher=slurm", *arguments])[0].points[0]


def problems(*arguments):
    point = config(*arguments)
    return fit_problems(Task(Job((point,), "", ""), shapes=[point.model.shape]))


def test_site_settings_reach_jobs_and_only_cpu_ones_reach_the_reducer():
    point = config(
        "model=llama3_70b",
        "launcher.partition=gpu",
        "launcher.account=0123",
        "launcher.qos=long",
        "launcher.constraint=a100|h100",
        "launcher.gpu_type=h100",
        "launcher.sbatch={mail_type:END,exclusive:true,requeue:false,gpu-bind:closest}",
        "launcher.reducer.partition=cpu",
        "launcher.reducer.sbatch={qos:short,exclusive:null}",
    )
    assert " ".join(sorted(as_flags(job_options(point)))) == (
        "--account=0123 --constraint=a100|h100 --cpus-per-task=4 --exclusive --gpu-bind=closest "
        "--gres=gpu:h100:4 --mail-type=END --mem=192G --partition=gpu --qos=long --time=480"
    )
    assert " ".join(as_flags(reducer_options(point.launcher))) == (
        "--account=0123 --qos=short --partition=cpu --cpus-per-task=1 --mem=8G --time=30 --mail-type=END"
    )


def test_memory_per_cpu_replaces_the_presets_memory():
    assert "mem" not in job_options(config("launcher.sbatch.mem-per-cpu=4G"))


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("launcher.sbatch.array=1-9", "sets sbatch's --array itself"),
        ("launcher.sbatch.time=1:00:00", "model.timeout_min"),
        ("launcher.partition=a\necho", "line break"),
    ],
)
def test_options_that_would_break_the_sweep_are_refused(argument, message):
    with pytest.raises(UserError, match=message):
        job_options(config(argument))


@pytest.mark.parametrize("model", list_groups()["model"])
def test_each_preset_fits_its_gpus_with_gradients(model):
    assert problems(f"model={model}", "studies=[saliency]") == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model=llama3_70b", "model.gpus=1"], "does not fit 1 GPU of 80 GB"),
        (["model=llama3_8b", "launcher.gpu_memory_gb=16"], "does not fit 1 GPU of 16 GB"),
        (["model=llama3_70b", "model.gpus=0"], "model.mem_gb=192"),
        (["device=cuda", "model.gpus=0"], "needs a GPU"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(arguments, message):
    (problem,) = problems(*arguments)
    assert message in problem


def test_offloading_lifts_the_limit():
    assert problems("model=llama3_70b", "model.gpus=1", "model.offload=true") == []


@pytest.mark.parametrize(
    ("argument", "device"), [("seed=0", "cuda"), ("device=cpu", "cpu"), ("model.gpus=0", "auto")]
)
def test_a_job_that_asks_for_gpus_must_find_them(argument, device):
    frozen = RemoteJob.freeze(Job((config(argument),), "", "")).frozen
    assert json.loads(frozen)["points"][0]["device"] == device


def test_a_dry_run_plans_models_that_cannot_be_reached(cli, tmp_path):
    result = cli("~local", "-m", "experiment=llama", "launcher=slurm", "--dry-run")
    assert result.code == 1
    assert "16 jobs" in result.out
    assert "Array of 4 jobs: Llama-3-70B (--requeue --gres=gpu:4" in result.out
    assert "Llama-3-70B   NQ             0/2    0/0      4     192 GB  480 min  4.9 GB" in result.out
    assert result.err.count("error: meta-llama/") == 4
    assert not (tmp_path / "outputs").exists()
