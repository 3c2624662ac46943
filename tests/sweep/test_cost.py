"""What the dry run says that a sweep costs, and the time limits and refusals that follow from it."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from anchoring import plugins
from anchoring.job import Job
from anchoring.sweep import cost
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.cost import MARGIN, time_limit
from anchoring.sweep.plan import Task, make_plan
from tests.sweep.test_resources import config

LLAMA = ("~local", "-m", "experiment=llama", "launcher=slurm", "--dry-run")
ONE_CUT = (*LLAMA, "anchor=question", "probe.kind=plain")
"""The same files from a quarter of the grid."""


def task(*arguments, examples=4000):
    point = config("model=llama3_70b", *arguments)
    return Task(
        Job((point,), "", "", dict.fromkeys(point.helpers, "")),
        shapes=[point.model.shape, *[None] * len(point.helpers)],
        examples=examples,
    )


def disks(monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free(Path(path))))


def test_a_dry_run_tells_the_cost_of_models_that_cannot_be_reached(cli, tmp_path, monkeypatch):
    disks(monkeypatch, lambda path: 2**40)
    result = cli(*LLAMA)
    assert result.code == 1
    assert result.err.count("error: meta-llama/") == 4
    assert "Array of 8 jobs in 4 tasks: Llama-3-70B (--requeue --gres=gpu:2" in result.out
    assert re.search(r"Llama-3-70B +NQ +free +0/2 +0/2 +≤4000 +2 +7\d\.\d GiB +\d{4} +4\.9 GiB", result.out)
    arrays = re.findall(r"jobs in (\d+) tasks.*gpu:(\d).*--time=(\d+)", result.out)
    hours = sum(int(jobs) * int(gpus) * int(minutes) for jobs, gpus, minutes in arrays) / 60
    assert len(arrays) == 3
    assert f"Asked for: {hours:g} GPU-hours" in result.out
    assert "a model, not a measurement" in result.out
    assert "disk" not in result.err
    assert not (tmp_path / "outputs").exists()


def test_packed_jobs_share_a_task_a_load_and_a_time_limit(cli, monkeypatch):
    disks(monkeypatch, lambda path: 2**40)
    out = cli(*LLAMA, "anchor=question", "launcher.pack=true").out
    assert "Array of 8 jobs in 1 task: Llama-3-70B" in out
    arrays = re.findall(r"jobs in (\d+) task.*gpu:(\d).*--time=(\d+)", out)
    assert sum(int(tasks) for tasks, _, _ in arrays) == 4
    assert f"Asked for: {sum(int(n) * int(gpus) * int(time) for n, gpus, time in arrays) / 60:g} GPU" in out
    first, *later = cost.seconds_per_job([task()] * 4)
    assert first == cost.seconds(task())
    assert later == [pytest.approx(first - 20 - 131.4 * 2**30 / 200e6, abs=1)] * 3
    assert 60 * time_limit(*[task()] * 4) >= MARGIN * (first + sum(later))
    assert time_limit(*[task("model.timeout_min=7")] * 4) == 7


def test_the_dry_run_puts_the_quantised_70b_on_one_card(cli, monkeypatch):
    disks(monkeypatch, lambda path: 2**40)
    one = ["~local", "model=llama3_70b", "model.gpus=1", "launcher=slurm", "--dry-run"]
    assert "does not fit 1 GPU" in cli(*one).err
    result = cli(*one, "model.quantization=8bit")
    assert "does not fit" not in result.err
    assert re.search(r"Llama-3-70B-8bit .* 1 +7\d\.\d GiB", result.out)
    assert re.search(r"131\.\d GiB of weights to download", result.out)
    assert cost.seconds(task("model.quantization=8bit")) > cost.seconds(task())


def test_weights_and_cache_on_one_disk_must_fit_together(cli, monkeypatch):
    disks(monkeypatch, lambda path: 160 * 2**30)
    assert re.search(
        r"2[67]\.\d GiB of cache in .* and 154\.\d GiB of weights .* has 160\.0 GiB free", cli(*ONE_CUT).err
    )


def test_the_weights_are_checked_against_their_own_disk(cli, monkeypatch, tmp_path):
    (hub := tmp_path / "hf_hub_cache").mkdir()
    disks(monkeypatch, lambda path: 77 * 2**30 if path == hub else 2**40)
    monkeypatch.setattr("anchoring.sweep.checks._disk_of", lambda folder: folder == hub)
    (line,) = [line for line in cli(*ONE_CUT).err.splitlines() if "disk" in line]
    assert re.search(r"needs 154\.\d GiB of weights .* has 77\.0 GiB free.*HF_HOME", line)


def test_a_real_launch_is_refused_too_but_not_for_files_that_are_there(cli, base, monkeypatch):
    disks(monkeypatch, lambda path: 1000)
    result = cli(*base)
    assert (result.code, "set cache_dir" in result.err) == (1, True)
    assert not Path("outputs").exists()
    Path("outputs/.cache/read").mkdir(parents=True)
    Path("outputs/.cache/read/earlier").write_bytes(bytes(96 * 4 * 32 * 4))
    assert cli(*base, "--dry-run").code == 0


@pytest.mark.parametrize(
    "more", ["prompt=free", "studies=[saliency]", "layers=window", "model.dtype=float32", "device=cpu"]
)
def test_more_work_takes_longer_and_the_limit_leaves_a_margin(more):
    seconds = cost.seconds(task(more))
    assert seconds > cost.seconds(task()) > cost.seconds(task(examples=400))
    assert 60 * time_limit(task(more)) >= min(MARGIN * seconds, 24 * 3600)


def test_refits_take_time():
    none, five, ten = (cost.seconds(task(f"probe.refits={pairs}")) for pairs in (0, 5, 10))
    assert ten - five == pytest.approx(five - none)
    assert five - none > 10 * 80  # ten fits of each layer


def test_the_estimate_follows_the_lengths_of_the_rows(cli, base, tmp_path):
    def planned(**more):
        file = tmp_path / "rows.jsonl"
        rows = ({"question": f"Who wrote book {n}?", "answer": "Ann"} | more for n in range(40))
        file.write_text("\n".join(map(json.dumps, rows)))
        columns = [f"dataset.columns.{name}={name}" for name in more]
        (own,) = make_plan(expand([*base, f"dataset.path={file}", *columns])[0]).tasks
        return replace(task("probe.refits=0"), lengths=own.lengths)

    short, long, supplied = planned(), planned(context="word " * 1600), planned(response="It was Ann.")
    assert (short.lengths.mean, long.lengths.mean, supplied.lengths.response) == (5, 2005, 3)
    assert cost.seconds(long) > 20 * cost.seconds(short) > 20 * cost.seconds(supplied)


def test_a_given_time_limit_wins_and_an_unknown_size_gets_two_hours():
    assert time_limit(task("model.timeout_min=7")) == 7
    assert time_limit(task(examples=None)) == 120


def test_detectors_that_share_their_samples_pay_for_them_once():
    names = ("probe", "semantic_entropy", "semantic_entropy,self_consistency")
    none, one, two = (
        cost.seconds(task("studies=[detectors]", "probe.refits=0", f"detectors=[{own}]")) for own in names
    )
    assert 0 < two - one < (one - none) / 4


def test_a_plugins_cost_counts_within_its_limit(own_plugins):
    plugins.register(plugins.Study("costly", print, settings=plugins.Limit(), cost=plugins.Cost(passes=100)))
    plain = cost.seconds(task())
    whole, half = (cost.seconds(task("studies=[costly]", f"costly.limit={n}")) for n in (4000, 2000))
    assert whole > 5 * plain
    assert whole - plain == pytest.approx(2 * (half - plain), rel=0.05)
