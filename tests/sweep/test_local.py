import gc
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from anchoring import load_results
from anchoring.cli import main
from anchoring.naming import METHOD_VERSION
from anchoring.plugins import config_from
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep import local
from anchoring.sweep.status import job_states, this_process, write_status

GRID = ["-m", "anchor=question,random", "layers=all,late"]
HEAVY = {"torch", "transformers", "datasets", "wandb", "matplotlib", "sklearn"}


@pytest.fixture(scope="module")
def original(base, tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    assert main([*base, *GRID, f"output_dir={root}"]) == 0
    return root


@pytest.fixture
def finished(original):
    """A copy of a finished sweep and its cache."""
    return SweepFolder(shutil.copytree(original, Path("outputs").absolute()) / "default")


def only_job(sweep):
    (name,) = sweep.read()["jobs"]
    return sweep.job(name)


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("*/effects/*")}


def test_cuts_share_one_job(finished, tiny, cli):
    job, manifest = only_job(finished), finished.read()
    assert {result.name for result in job.cuts()} == {
        f"{anchor}-{layers}-zero" for anchor in ("question", "random") for layers in ("all", "late")
    }
    assert (manifest["name"], manifest["swept"]) == ("default", ["anchor", "layers"])
    assert "torch" in manifest["versions"]
    assert config_from(yaml.safe_load(job.config.read_text())).model.id == str(tiny)
    assert job.path.name in job.log.read_text()
    assert "Device cpu, dtype float32" in job.log.read_text()
    assert json.loads(job.facts.read_text()).items() > {"device": "cpu", "dtype": "float32"}.items()
    assert json.loads(job.status.read_text()) == {"state": "done"}
    assert cli("status", finished.path).out.splitlines()[1].split()[-3::2] == ["places", "done"]


def test_status_reads_each_result_once_and_polling_reads_none(finished, cli, file_reads):
    job = only_job(finished)
    results = [*job.foundations, *job.path.glob("effects/[!.]*")]
    assert [one.state for one in job_states(finished, {}, verify=False)] == ["done"]
    assert not any(file_reads[path] for path in results)
    assert "1 done" in cli("status", finished.path).out
    assert {file_reads[path] for path in results} == {1}


def test_load_results_reads_each_result_once(finished, file_reads):
    job = only_job(finished)
    assert load_results(finished.path).missing == []
    assert {file_reads[path] for path in [*job.foundations, *job.path.glob("effects/[!.]*")]} == {1}


def test_status_names_a_damaged_file_and_polling_follows_its_repair(finished, cli):
    job = only_job(finished)
    job.probes.write_bytes(job.probes.read_bytes()[::-1])
    out = cli("status", finished.path).out
    assert "1 failed" in out
    assert str(job.probes) in out
    write_status(job, "queued")
    assert [one.state for one in job_states(finished, {}, verify=False)] == ["queued"]


@pytest.mark.parametrize("how", [["--dry-run"], ["launcher=slurm", "--dry-run"], ["launcher=slurm"], []])
def test_results_of_another_method_version_are_announced_in_one_line(finished, base, cli, monkeypatch, how):
    def announcements():
        return [line for line in cli(*base, *GRID, *how).err.splitlines() if "method version" in line]

    for launcher in ("run_locally", "submit"):
        monkeypatch.setattr(f"anchoring.sweep.launch.{launcher}", lambda *_: 0)
    assert announcements() == []
    for module in ("job", "sweep.launch"):
        monkeypatch.setattr(f"anchoring.{module}.METHOD_VERSION", METHOD_VERSION + 1)
    (line,) = announcements()
    assert f"version {METHOD_VERSION} " in line
    assert f"version {METHOD_VERSION + 1}" in line
    assert "another name" in line


def test_a_finished_sweep_runs_again_without_torch_or_its_cache(finished, base, imports_of):
    before, curves = stamps(finished.jobs), (finished.tables / "curves.csv").read_bytes()
    shutil.rmtree("outputs/.cache")
    shutil.rmtree(finished.tables)
    assert not imports_of(*base, *GRID, "batch_tokens=99") & {"torch", "transformers"}
    assert stamps(finished.jobs) == before
    assert (finished.tables / "curves.csv").read_bytes() == curves


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["--help"], 0),
        (["status", "outputs/default"], 0),
        (["experiment=llama", "launcher=slurm", "--dry-run"], 1),
    ],
)
def test_quick_commands_import_nothing_heavy(finished, imports_of, arguments, code):
    assert not imports_of(*arguments, code=code) & {*HEAVY, "pandas"}


def test_a_folder_grows_and_a_failed_job_stops_no_other(finished, base, cli, questions, unanswerable):
    before = stamps(finished.jobs)
    paths = f"dataset.path={unanswerable},missing.csv,{questions}"
    result = cli(*base, "-m", paths, "anchor=subject")
    errors = [line for line in result.err.splitlines() if line.startswith("error: ")]
    assert (result.code, len(errors)) == (1, 2)
    assert "missing.csv" in errors[0]
    assert "Traceback" not in result.err
    assert before.items() < stamps(finished.jobs).items()
    assert set(pd.read_csv(finished.tables / "curves.csv")["anchor"]) == {"question", "random", "subject"}
    (failed,) = [line for line in cli("status", finished.path).out.splitlines() if " hard " in line]
    assert "failed" in failed
    assert errors[1].removeprefix("error: ") in failed
    assert cli("plot", finished.path).code == 1

    shutil.rmtree(next(finished.jobs.glob("*-hard-*")))
    shutil.rmtree(next(finished.jobs.glob("*-missing-*")))
    assert "Missing" not in cli(*base).out


def test_a_bug_in_a_job_is_logged_and_its_model_is_freed(base, cli, monkeypatch):
    class Model:
        pass

    alive = []

    def crash(job, folder, progress):
        alive.append(sum(type(item) is Model for item in gc.get_objects()))
        model = Model()
        model.hook = model
        raise KeyError("oops")

    monkeypatch.setattr("anchoring.pipeline.runner.run_job", crash)
    result = cli(*base, "-m", "seed=0,1")
    assert (result.code, alive) == (1, [0, 0])
    assert "KeyError: 'oops'" in result.err
    assert "Traceback" not in result.err
    assert all("Traceback" in log.read_text() for log in Path("outputs").rglob("log.txt"))


def test_a_model_loads_once_for_all_its_jobs_even_if_one_fails(
    base, cli, questions, unanswerable, monkeypatch, no_report
):
    from anchoring.lm.loading.checkpoint import Checkpoint

    loads, load = [], Checkpoint._load_weights
    monkeypatch.setattr(Checkpoint, "_load_weights", lambda *own: loads.append(own[0].dtype) or load(*own))
    grid = [f"dataset.path={unanswerable},{questions}", "model.dtype=float32,bfloat16", "probe.c=0.1"]
    cli(*base, "-m", *grid, "dataset.limit=48", "audit.float32_limit=0")
    assert loads == ["float32", "bfloat16"]
    logs = [log.read_text() for log in Path("outputs").rglob("log.txt")]
    assert (len(logs), sum("is still loaded" in log for log in logs)) == (4, 2)


def test_ctrl_c_then_the_same_command_gives_the_same_tables(original, base, cli, monkeypatch):
    write_status, seen = local.write_status, []

    def interrupt(folder, state, **details):
        write_status(folder, state, **details)
        if details.get("stage") == "read" and details["done"]:
            seen.append(cli("status", "outputs/default").out)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(local, "_STATUS_EVERY_S", 0)
        patch.setattr(local, "write_status", interrupt)
        assert cli(*base, *GRID).code == 130
    assert "running  read " in seen[0]
    assert "failed  Interrupted" in cli("status", "outputs/default").out
    assert cli(*base, *GRID).code == 0
    curves = "default/tables/curves.csv"
    assert (Path("outputs") / curves).read_bytes() == (original / curves).read_bytes()


def test_status_notices_a_killed_process(finished, cli):
    job = only_job(finished)
    job.probes.unlink()
    with subprocess.Popen([sys.executable, "-c", ""]) as gone:
        local.write_status(job, "running", stage="read", **this_process() | {"pid": gone.pid})
    assert "failed  Its process is gone" in cli("status", finished.path).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["layers.stop=5"], "does not fit a model with 4 layers"),
        (["dataset.columns.question=query"], "query"),
        (["model.id=org/absent"], "anchoring prefetch"),
        (["model.revision=v1"], "no revision v1"),
        (["dataset=nq", "dataset.path=null"], "data_dir"),
        (["output_dir=taken/below"], "choose another output_dir"),
        (["cache_dir=taken"], "choose another cache_dir"),
        (["-m", "launcher=local,slurm"], "one launcher"),
    ],
)
def test_bad_input_is_caught_before_a_job_starts(base, cli, arguments, message):
    Path("taken").touch()
    result = cli(*base, *arguments)
    (error,) = [line for line in result.err.splitlines() if line.startswith("error: ")]
    assert result.code == 1
    assert message in error
    assert not Path("outputs").exists()


def test_a_dry_run_shows_what_is_done_and_changes_nothing(finished, base, cli):
    manifest = finished.manifest.read_bytes()
    result = cli(*base, *GRID, "seed=0,1", "batch_tokens=8,9", "--dry-run")
    assert result.code == 0
    assert [" 4/4 " in line for line in result.out.splitlines()[1:3]] == [True, False]
    assert "1 done, 1 to do" in result.out
    assert "batch_tokens changes no result" in result.err
    assert finished.manifest.read_bytes() == manifest


def test_plot_starts_from_the_saved_settings(finished, cli):
    moved = finished.path.rename("a=b [é]")
    shutil.rmtree(moved / "figures")
    assert cli("plot", moved, "plot.font_size=7").code == 0
    assert [path.name for path in (moved / "figures").glob("[!.]*")] == ["auc.png"]
    assert "only plot.* and wandb.*" in cli("plot", moved, "seed=1").err


def test_an_export_has_no_status(finished, cli):
    assert cli("export", finished.path, "shared").code == 0
    assert Path("shared/tables/curves.csv").is_file()
    assert "no jobs/ folder" in cli("status", "shared").err


def test_plot_starts_no_wandb_run_unasked(finished, cli, monkeypatch):
    modes = []
    monkeypatch.setattr("anchoring.sweep.reduce.reduce", lambda _, plot, wandb: modes.append(wandb))
    finished.register([], [], wandb={"mode": "online", "project": "mine"})
    cli("plot", finished.path)
    cli("plot", finished.path, "wandb.mode=offline")
    assert [(wandb.mode, wandb.project) for wandb in modes] == [("disabled", "mine"), ("offline", "mine")]


@pytest.mark.parametrize("command", ["status", "cancel", "plot"])
def test_a_folder_that_is_no_sweep_is_named(cli, command):
    result = cli(command, "nowhere")
    assert result.code == 1
    assert "nowhere" in result.err
