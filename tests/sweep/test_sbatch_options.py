import os

import pytest

from anchoring.errors import UserError
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.slurm.options import as_flags, for_sbatch, given, job_options, reducer_options


def config(*arguments):
    return expand(["~local", "launcher=slurm", *arguments])[0].points[0]


def test_site_settings_reach_jobs_and_only_cpu_ones_reach_the_reducer():
    point = config(
        "model.gpus=4",
        "model.mem_gb=192",
        "launcher.partition=gpu",
        "launcher.account=0123",
        "launcher.qos=long",
        "launcher.constraint=a100|h100",
        "launcher.gpu_type=h100",
        "launcher.sbatch={mail_type:END,exclusive:true,requeue:false,gpu-bind:closest}",
        "launcher.reducer.partition=cpu",
        "launcher.reducer.sbatch={qos:short,exclusive:null}",
    )
    assert " ".join(sorted(as_flags(job_options(point, 480)))) == (
        "--account=0123 --constraint=a100|h100 --cpus-per-task=4 --exclusive --gpu-bind=closest "
        "--gres=gpu:h100:4 --mail-type=END --mem=192G --partition=gpu --qos=long --time=480"
    )
    assert " ".join(as_flags(reducer_options(point.launcher))) == (
        "--account=0123 --qos=short --partition=cpu --cpus-per-task=1 --mem=8G --time=30 --mail-type=END"
    )


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("mem-per-cpu", "mem"),
        ("mem-per-gpu", "mem"),
        ("cpus-per-gpu", "cpus-per-task"),
        ("gpus", "gres"),
        ("gpus-per-node", "gres"),
        ("no-requeue", "requeue"),
    ],
)
def test_an_option_replaces_ours_that_excludes_it(theirs, ours):
    options = given(job_options(config(f"launcher.sbatch.{theirs}=1"), 10))
    assert theirs in options
    assert options.keys() ^ given(job_options(config(), 10)).keys() == {theirs, ours}


def test_options_for_each_gpu_do_not_reach_a_job_without_one():
    point = config("launcher.sbatch={cpus_per_gpu:2,mem_per_gpu:4G}", "model.gpus=0")
    for options in (job_options(point, 10), reducer_options(point.launcher)):
        assert given(options).keys() == {"requeue", "cpus-per-task", "mem", "time"}


def test_the_reducers_option_replaces_a_shared_one_that_excludes_it():
    point = config("launcher.sbatch.mem-per-cpu=4G", "launcher.reducer.sbatch.mem=2G")
    assert [flag for flag in as_flags(reducer_options(point.launcher)) if "mem" in flag] == ["--mem=2G"]


def test_scratch_space_goes_with_a_gpu_count():
    assert given(job_options(config("launcher.sbatch={gres:'lscratch:9',gpus:2}"), 10)).keys() > {
        "gres",
        "gpus",
    }


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("launcher.sbatch.array=1-9", "sets sbatch's --array itself"),
        ("launcher.sbatch.ntasks_per_gpu=1", "sets sbatch's --ntasks-per-gpu itself"),
        ("launcher.sbatch.time=1:00:00", "model.timeout_min"),
        ("launcher.partition=a\necho", "line break"),
        ("launcher.sbatch={mem_per_cpu:1G,mem_per_gpu:1G}", "--mem-per-cpu or --mem-per-gpu"),
        ("launcher.sbatch={exclusive:true,oversubscribe:true}", "not both"),
        ("launcher.sbatch={core_spec:1,thread_spec:1}", "not both"),
        ("launcher.sbatch={hint:nomultithread,threads_per_core:1}", "not both"),
    ],
)
def test_options_that_would_break_the_sweep_are_refused(argument, message):
    with pytest.raises(UserError, match=message):
        job_options(config(argument), 10)


def test_only_an_enclosing_jobs_variables_and_those_that_override_ours_are_dropped(monkeypatch):
    site = {"SLURM_CONF", "SBATCH_ACCOUNT", "SBATCH_RESERVATION", "SLURM_HINT"}
    overriding = {"SBATCH_QOS", "SBATCH_TIMELIMIT", "SBATCH_MEM_PER_CPU", "SBATCH_GPUS", "SBATCH_WAIT"}
    allocation = {"SLURM_NTASKS", "SLURM_MEM_PER_CPU", "SRUN_DEBUG", "CUDA_VISIBLE_DEVICES"}
    options = job_options(config("launcher.qos=long"), 10)
    monkeypatch.setattr(os, "environ", dict.fromkeys(site | overriding | allocation, "1"))
    assert for_sbatch(options).keys() == site | allocation
    os.environ["SLURM_JOB_ID"] = "7"
    assert for_sbatch(options).keys() == site
