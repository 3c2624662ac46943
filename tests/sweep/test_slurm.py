"""Sweeps on a real, private SLURM cluster. Its GPUs are names only, so jobs run with device=cpu."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch

from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.control import follow
from anchoring.sweep.slurm.commands import active_ids, snapshot
from anchoring.sweep.status import read_status, write_status

pytestmark = [pytest.mark.slurm, pytest.mark.usefixtures("login_node")]

HOLD = "launcher.sbatch.hold=true"
NO_REDUCER = "launcher.reducer.sbatch.hold=true"
SWEEP = SweepFolder(Path("outputs/default"))

# Loaded by each job's Python. Its first run stops for good before it writes its second cache file.
STALL = """
import os, pathlib, sys, time

marker = pathlib.Path(__file__).with_name(os.environ["SLURM_ARRAY_TASK_ID"])
written = []

def stall(event, arguments):
    if event == "os.rename" and "/.cache/" in str(arguments[1]) and not marker.exists():
        written.append(arguments[1])
        if len(written) == 2:
            marker.write_text(f"{os.getpid()} {written[0]}")
            while True:
                time.sleep(0.1)

sys.addaudithook(stall)
"""


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def slurm(base):
    return [*base, "launcher=slurm", "launcher.cpus=1"]


@pytest.fixture
def one_thread():
    """As many as the cluster's jobs get: the number of threads decides the last bits of a sum."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def show(id):
    """A job as SLURM recorded it."""
    return dict(re.findall(r"(\w+)=(\S*)", run("scontrol", "show", "job", id)))


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, run("squeue", "--states=all")
        time.sleep(0.3)


def tables(sweep):
    return {path.name: path.read_bytes() for path in sweep.tables.iterdir()}


def test_mixed_resources_an_outside_study_a_job_without_its_gpu_and_the_reducer(
    slurm, cli, tiny, own_plugins, monkeypatch
):
    sweep, presets = SweepFolder(Path("it's [é] here/default")), Path("conf/model")
    presets.mkdir(parents=True)
    for label, gpus, device in (("small", 1, "cpu"), ("large", 3, "auto")):
        model = f"{{id: '{tiny}', label: {label}, gpus: {gpus}, mem_gb: {gpus + 4}}}"
        (presets / f"{label}.yaml").write_text(f"# @package _global_\nmodel: {model}\ndevice: {device}")
    Path("elsewhere").mkdir()
    shutil.copy(Path(__file__).parents[2] / "examples" / "steering.py", "elsewhere/my_steering.py")
    monkeypatch.syspath_prepend(Path("elsewhere").absolute())
    command = [one for one in slurm if not one.startswith(("device=", "model.id="))]
    command += ["-cd", "conf", "-m", "model=small,large", HOLD, f"output_dir={sweep.path.parent}"]
    command += ["studies=[knockout,my_steering]", "steering.limit=6", "plot.figures=[steering]"]
    command += ["launcher.setup=['touch set-up-$SLURM_JOB_ID','export CUDA_VISIBLE_DEVICES=']"]
    assert cli(*command).code == 0

    record = sweep.read()["slurm"]
    for name, id in record["jobs"].items():
        gpus = 1 if name.startswith("small") else 3
        assert show(id)["TresPerNode"].endswith(f"gpu:{gpus}")
        assert show(id)["MinMemoryNode"] == f"{gpus + 4}G"
    arrays = {id.split("_")[0] for id in record["jobs"].values()}
    reducer = show(record["reducer"])
    assert (len(record["jobs"]), len(arrays)) == (2, 2)
    assert set(re.findall(r"afterany:(\d+)", reducer["Dependency"])) == arrays
    assert "TresPerNode" not in reducer
    assert "2 queued" in cli("status", sweep.path).out

    for preset in presets.iterdir():
        preset.write_text("id: edited/after-submission")
    run("scontrol", "release", ",".join(active_ids(snapshot(sweep))))
    assert follow(sweep) == 1
    for name, id in record["jobs"].items():
        assert show(id)["JobState"] == ("FAILED" if name.startswith("large") else "COMPLETED")
    assert show(record["reducer"])["JobState"] == "FAILED"
    assert set(pd.read_csv(sweep.tables / "curves.csv")["model"]) == {"small"}
    assert pd.read_csv(sweep.tables / "steering.csv").groupby("edit").n.sum().tolist() == [6, 6, 6]
    assert 'alt="steering"' in sweep.report.read_text()
    assert "needs a GPU" in sweep.report.read_text()
    status = cli("status", sweep.path).out
    assert "1 done, 1 failed" in status
    assert re.search("large .* failed .*GPU.*log.txt", status)
    assert len(list(Path().glob("set-up-*"))) == 3
    assert not list(sweep.path.rglob("*.pkl"))


def test_a_killed_and_a_preempted_job_end_with_the_tables_of_a_local_run(
    base, slurm, cli, tmp_path, one_thread
):
    hooks = tmp_path / "hooks"
    hooks.mkdir()
    (hooks / "sitecustomize.py").write_text(STALL)
    grid = ["-m", "seed=0,1", "anchor=random", "cache_dir=.cache/${seed}"]
    setup = f"launcher.setup=['[ -z $SLURM_ARRAY_TASK_ID ] || export PYTHONPATH={hooks}:$PYTHONPATH']"
    assert cli(*slurm, *grid, setup, "model.timeout_min=10").code == 0
    record = SWEEP.read()["slurm"]
    killed, preempted = record["jobs"].values()
    markers = [hooks / str(task) for task in range(2)]
    until(lambda: all(marker.exists() and marker.read_text() for marker in markers))
    pids, shards = zip(*(marker.read_text().split(" ", 1) for marker in markers), strict=True)
    written = [Path(shard).stat().st_mtime_ns for shard in shards]
    assert "2 running" in cli("status", SWEEP.path).out

    os.kill(int(pids[0]), signal.SIGKILL)
    until(lambda: show(killed)["JobState"] == "FAILED")
    node = show(preempted)["NodeList"]
    run(
        "sbatch", "--partition=urgent", "--exclusive", f"--nodelist={node}", "--output=urgent.out", "--wrap=:"
    )
    until(lambda: not active_ids(snapshot(SWEEP)))
    assert show(preempted)["JobState"] == "COMPLETED"
    assert int(show(preempted)["Restarts"]) >= 1
    assert show(record["reducer"])["JobState"] == "FAILED"
    assert "1 done, 1 failed" in cli("status", SWEEP.path).out

    resumed = cli(*slurm, *grid, "launcher.wait=true")
    assert resumed.code == 0
    assert "Queued 1 job " in resumed.out
    assert "2 done" in resumed.out
    assert [Path(shard).stat().st_mtime_ns for shard in shards] == written
    assert cli(*base, *grid, "output_dir=calm", "cache_dir=null").code == 0
    assert tables(SWEEP) == tables(SweepFolder(Path("calm/default")))
    assert "nothing is queued" in cli(*slurm, *grid).out


def test_packed_jobs_share_a_load_outlive_a_failure_and_a_time_limit_and_reach_transfer(
    slurm, cli, tmp_path, questions, unanswerable
):
    hooks = tmp_path / "hooks"
    hooks.mkdir()
    stall = STALL.replace('os.environ["SLURM_ARRAY_TASK_ID"]', '"stalled"')
    (hooks / "sitecustomize.py").write_text(stall.replace('"/.cache/"', '"/.cache/places/"'))
    lines, places, rest = questions.read_text().splitlines(True), Path("places.jsonl"), Path("rest.jsonl")
    places.write_text("".join(lines[-60:]))
    rest.write_text("".join(lines[:60]))
    presets = Path("conf/dataset")
    presets.mkdir(parents=True)
    for name, path in (("hard", unanswerable), ("places", places), ("rest", rest)):
        (presets / f"{name}.yaml").write_text(f"name: {name}\npath: {path}")
    command = [one for one in slurm if not one.startswith("dataset")]
    command += ["-cd", "conf", "-m", "dataset=hard,places,rest", "cache_dir=.cache/${dataset.name}"]
    command += ["launcher.pack=true", "probe.c=0.1", "model.timeout_min=10", "studies=[transfer]"]
    command += [f"launcher.setup=['export PYTHONPATH={hooks}:$PYTHONPATH']"]
    assert "Queued 3 jobs in 1 task" in cli(*command).out
    jobs = SWEEP.read()["slurm"]["jobs"]
    (id,) = set(jobs.values())
    until((hooks / "stalled").exists)
    status = cli("status", SWEEP.path).out
    assert "1 running, 1 queued, 1 failed" in status
    assert "after other jobs of its model" in status
    assert cli(*command, "--dry-run").out.count("  queued") == 2

    run("scancel", "--signal=USR2", id)  # what SLURM sends as the time limit nears
    until(lambda: show(id)["JobState"] == "FAILED")
    assert show(id)["Restarts"] == "1"
    assert "2 done, 1 failed" in cli("status", SWEEP.path).out
    logs = {name.split("-")[-2]: SWEEP.job(name).log.read_text() for name in jobs}
    # After the restart, the job that had not begun went first and loaded the model.
    assert [logs[name].count("is still loaded") for name in ("rest", "places")] == [0, 2]

    assert follow(SWEEP) == 1
    found = pd.read_csv(SWEEP.tables / "transfer.csv")
    assert set(found["dataset"]) == set(found["trained_on"]) == {"rest", "places"}
    assert found["auc"].notna().all()
    assert list(SWEEP.path.glob("across/*/detectors.json"))
    assert "Queued 1 job in 1 task" in cli(*command, HOLD).out


def test_a_job_that_runs_out_of_time_too_often_says_so(slurm, cli):
    cli(*slurm, "model.timeout_min=10", "launcher.max_requeues=0", NO_REDUCER)
    ((name, id),) = SWEEP.read()["slurm"]["jobs"].items()
    until(lambda: read_status(SWEEP.job(name))["state"] == "running")
    run("scancel", "--signal=USR2", id)
    until(lambda: show(id)["JobState"] == "FAILED")
    assert "failed  Reached its time limit" in cli("status", SWEEP.path).out


def test_nothing_is_queued_twice_and_a_sweep_can_grow(slurm, cli):
    command = [*slurm, HOLD, "-m", "seed=0,1"]
    cli(*command)
    first = SWEEP.read()["slurm"]
    assert "2 jobs already in the queue" in cli(*command).out
    again = SWEEP.read()["slurm"]
    assert again["jobs"] == first["jobs"]
    assert set(active_ids(snapshot(SWEEP))) == {*first["jobs"].values(), again["reducer"]}
    assert cli(*command, "--dry-run").out.count("  queued") == 2

    assert cli(*command, "seed=1,2", "anchor=random").code == 0
    before, grown = list(first["jobs"].values()), SWEEP.read()["slurm"]
    kept, extended, added = grown["jobs"].values()
    assert kept == before[0]
    assert show(extended)["Dependency"].startswith(f"afterany:{before[1]}")
    assert show(added)["Dependency"] == "(null)"
    waits_for = set(re.findall(r"afterany:(\d+)", show(grown["reducer"])["Dependency"]))
    assert waits_for == {kept.split("_")[0], extended, added}


def test_the_sites_defaults_are_kept_and_an_enclosing_job_leaks_nothing(slurm, cli, monkeypatch):
    site = {"SBATCH_ACCOUNT": "lab", "SBATCH_PARTITION": "other"}
    overriding = {"SBATCH_TIMELIMIT": "1", "SBATCH_JOB_NAME": "mine", "SBATCH_GRES": "gpu:3"}
    exclusive = {"SBATCH_MEM_PER_CPU": "1G", "SBATCH_CPUS_PER_GPU": "2", "SBATCH_NO_REQUEUE": "1"}
    enclosing = {"SLURM_JOB_ID": "999", "SLURM_NTASKS_PER_GPU": "2", "SLURM_MEM_PER_CPU": "1"}
    for name, value in (site | overriding | exclusive | enclosing).items():
        monkeypatch.setenv(name, value)
    before = dict(os.environ)
    result = cli(*slurm, HOLD, "model.timeout_min=10", "model.mem_gb=5", "launcher.reducer.partition=gpu")
    assert result.code == 0, result.err
    assert dict(os.environ) == before
    record = SWEEP.read()["slurm"]
    (job,), reducer = map(show, record["jobs"].values()), show(record["reducer"])
    fields = ("Account", "Partition", "TimeLimit", "MinMemoryNode", "Requeue")
    assert [job[field] for field in fields] == ["lab", "other", "00:10:00", "5G", "1"]
    assert job["TresPerNode"].endswith("gpu:1")
    assert not {"CpusPerTres", "NtasksPerTRES"} & job.keys()
    assert (reducer["Account"], reducer["Partition"], "TresPerNode" in reducer) == ("lab", "gpu", False)
    with monkeypatch.context() as patch:
        patch.setenv("SQUEUE_PARTITION", "urgent")
        assert "1 queued" in cli("status", SWEEP.path).out


def test_the_clusters_commands_fail_without_its_slurm_conf(monkeypatch):
    """So every test here proves that the variable reaches them."""
    with monkeypatch.context() as patch:
        patch.delenv("SLURM_CONF")
        done = subprocess.run(["sbatch", "--version"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "sbatch: SLURM_CONF is not this cluster's\n")


def test_options_replace_those_of_ours_that_exclude_them(slurm, cli):
    theirs = "launcher.sbatch={hold:true,cpus_per_gpu:3,mem_per_gpu:2G,gpus_per_node:2,no_requeue:true}"
    result = cli(*slurm, theirs)
    assert result.code == 0, result.err
    record = SWEEP.read()["slurm"]
    (id,) = record["jobs"].values()
    found = [show(id)[field].split("gpu:")[-1] for field in ("CpusPerTres", "MemPerTres", "TresPerNode")]
    assert (found, show(id)["Requeue"]) == (["3", "2048", "2"], "0")
    assert not re.search("--(cpus-per-task|mem|gres)=", run("scontrol", "write", "batch_script", id, "-"))
    assert show(record["reducer"])["MinMemoryNode"] == "8G"


def test_a_failing_setup_line_fails_the_job_and_is_named(slurm, cli):
    Path("site.sh").write_text("false\nexport MODULE=cuda\n")
    lines = ["source site.sh", "if true; then", "touch $MODULE", "fi", 'module load "a b"', "touch later"]
    setup = f"launcher.setup=[{','.join(f'{line!r}' for line in lines)}]"
    assert cli(*slurm, setup, "-m", "seed=0,1").code == 0
    until(lambda: not active_ids(snapshot(SWEEP)))
    assert {entry.state for entry in snapshot(SWEEP).values()} == {"FAILED"}
    status = cli("status", SWEEP.path).out
    assert "2 failed" in status
    assert status.count('The launcher.setup line `module load "a b"` failed') == 3  # the reducer too
    assert (Path("cuda").exists(), Path("later").exists()) == (True, False)


def test_simultaneous_submissions_queue_each_job_once(slurm, cli):
    """Both launches have made their plans, on an empty folder, before either queues anything."""
    script = (
        "import os, sys; from anchoring.cli import main; from anchoring.sweep import launch; "
        "submit = launch.submit; "
        "launch.submit = lambda plan: (print('planned', flush=True), input(), submit(plan))[-1]; "
        "sys.exit(main(sys.argv[1:]))"
    )
    launches = [
        subprocess.Popen(
            [sys.executable, "-c", script, *slurm, "~plot.figures", HOLD, "-m", seeds],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for seeds in ("seed=0,1", "seed=1,2")
    ]
    assert all(b"planned\n" in launch.stdout for launch in launches)
    for launch in launches:
        os.write(launch.stdin.fileno(), b"\n")
    assert sum(b"1 job already in the queue" in launch.communicate()[0] for launch in launches) == 1
    assert [launch.returncode for launch in launches] == [0, 0]
    record = SWEEP.read()["slurm"]
    ids = set(record["jobs"].values())
    assert len(ids) == len(SWEEP.read()["jobs"]) == 3
    assert set(active_ids(snapshot(SWEEP))) == {*ids, record["reducer"]}
    waits_for = re.findall(r"afterany:(\d+)", show(record["reducer"])["Dependency"])
    assert set(waits_for) == {id.split("_")[0] for id in ids}
    assert "3 jobs already in the queue" in cli(*slurm, HOLD, "-m", "seed=0,1,2").out


def test_a_local_run_and_a_submission_notice_each_other(base, slurm, cli):
    cli(*slurm, HOLD)
    ((name, id),) = SWEEP.read()["slurm"]["jobs"].items()
    result = cli(*base)
    assert result.code == 1
    assert f"because it is SLURM job {id}" in result.err
    assert not SWEEP.job(name).log.exists()
    assert "1 queued" in cli("status", SWEEP.path).out

    cli("cancel", SWEEP.path)
    write_status(SWEEP.job(name), "running", host="workstation", pid=7)
    assert "process 7 on workstation" in cli(*slurm, HOLD).err
    assert not run("squeue", "--noheader")


def test_cancel_stops_only_its_own_sweep(slurm, cli):
    other = SweepFolder(Path("outputs/other"))
    cli(*slurm, HOLD, "-m", "seed=0,1", "name=default,other")
    shutil.copytree(other.path, "copy", symlinks=True)
    assert "no job in SLURM's queue" in cli("cancel", "copy").out
    assert "Cancelled 3 SLURM jobs" in cli("cancel", SWEEP.path).out
    assert (len(active_ids(snapshot(SWEEP))), len(active_ids(snapshot(other)))) == (0, 3)
    assert cli("status", SWEEP.path).out.count("failed  Cancelled") == 2
    assert "Queued 2 jobs" in cli(*slurm, HOLD, "-m", "seed=0,1").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["launcher.partition=nope"], "invalid partition"),
        (["launcher.reducer.partition=nope"], "invalid partition"),
        (["model.gpus=9"], "--gres=gpu:9"),
        (["launcher.gpu_memory_gb=1", "device=auto"], "does not fit"),
        (["-m", "layers.stop=2,9", "seed=0,1"], "4 layers"),
        (["output_dir=100%"], "without %"),
    ],
)
def test_a_failed_check_queues_nothing(slurm, cli, arguments, message):
    result = cli(*slurm, *arguments)
    (error,) = [line for line in result.err.splitlines() if line.startswith("error: ")]
    assert result.code == 1
    assert message in error
    assert not run("squeue", "--noheader")
    assert not SWEEP.path.exists()


def test_a_refusal_halfway_takes_back_what_was_queued(slurm, cli, cluster, tmp_path, monkeypatch):
    """As when a site's limit on queued jobs is reached."""
    sbatch = tmp_path / "bin/sbatch"
    sbatch.parent.mkdir()
    sbatch.write_text(
        f'#!/bin/sh\n[ -f "$1" ] && grep -q afterany "$1" && echo "too many jobs" >&2 && exit 1\n'
        f'exec {cluster}/bin/sbatch "$@"\n'
    )
    sbatch.chmod(0o755)
    monkeypatch.setenv("PATH", f"{sbatch.parent}:{os.environ['PATH']}")
    result = cli(*slurm, HOLD)
    assert result.code == 1
    assert "too many jobs" in result.err
    assert [entry.state for entry in snapshot(SWEEP).values()] == ["CANCELLED"]
    assert "not queued" in cli("status", SWEEP.path).out


def test_the_doctor_checks_a_compute_node_with_the_sites_settings(cli, monkeypatch):
    monkeypatch.setenv("SBATCH_ACCOUNT", "lab")
    doctor = ["doctor", "~local", "launcher=slurm", "device=cpu", "wandb.mode=disabled"]
    site = ["launcher.sbatch.cpus_per_gpu=1", "launcher.setup=['export HF_HUB_CACHE=/tmp/on-$SLURM_JOB_ID']"]
    result = cli(*doctor, *site)
    assert result.code == 0, result.out
    id = re.search(r"queued job (\d+)", result.out)[1]
    assert (show(id)["Account"], show(id)["JobState"]) == ("lab", "COMPLETED")
    assert f"/tmp/on-{id} can be written" in result.out
    assert "ok    knockout" in result.out
    assert not list(Path("outputs").iterdir())

    for argument, reason in (
        ("setup=['false']", "line `false` failed"),
        ("partition=no", "invalid partition"),
    ):
        result = cli(*doctor, f"launcher.{argument}")
        assert result.code == 1
        assert reason in result.out
