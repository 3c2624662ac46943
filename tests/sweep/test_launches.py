"""What a folder remembers of its launches: simultaneous ones, refused jobs, and damaged records."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from anchoring.cli import main
from anchoring.config import Config
from anchoring.job import Job
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.status import keep_alive, this_process, write_status


@pytest.fixture(scope="module")
def original(base, tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    assert main([*base, f"output_dir={root}"]) == 0
    return root


@pytest.fixture
def sweep(original):
    return SweepFolder(shutil.copytree(original, Path("outputs").absolute()) / "default")


@pytest.fixture
def job(sweep):
    (name,) = sweep.read()["jobs"]
    return sweep.job(name)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_simultaneous_records_lose_nothing(tmp_path):
    def launch(seed):
        job = Job((Config(seed=seed),), "", "")
        slurm = {"jobs": {job.name: str(seed)}}
        SweepFolder(tmp_path).register([job], [f"key{seed}"], pins={f"model {seed}": "abc"}, slurm=slurm)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(launch, range(8)))
    manifest = SweepFolder(tmp_path).read()
    parts = (manifest["jobs"], manifest["swept"], manifest["pins"], manifest["slurm"]["jobs"])
    assert [len(part) for part in parts] == [8] * 4


def test_a_launch_survives_a_stale_or_deleted_manifest(sweep):
    stale = sweep.manifest.read_bytes()
    sweep.register([Job((Config(),), "", "")], ["seed"])
    whole = json.loads(sweep.manifest.read_text())
    sweep.manifest.write_bytes(stale)
    assert len(whole["jobs"]) == 2
    assert sweep.read() == whole
    sweep.manifest.unlink()
    assert sweep.read() == whole


def test_a_job_of_another_live_process_is_left_to_it(job, base, cli, no_report):
    job.probes.unlink()
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        write_status(job, "running", **this_process() | {"pid": other.pid})
        result = cli(*base)
        other.communicate(b"\n")
    assert result.code == 1
    assert f"because process {other.pid} on " in result.err
    assert not job.probes.exists()
    assert cli(*base).code == 0
    assert job.probes.exists()


def test_a_process_on_another_machine_lives_while_its_heart_beats(sweep, job, cli, monkeypatch):
    job.probes.unlink()
    write_status(job, "running", host="elsewhere", pid=1)
    os.utime(job.status, (0, 0))
    assert "Its process is gone" in cli("status", sweep.path).out
    monkeypatch.setattr("anchoring.sweep.status._HEARTBEAT_S", 0.01)
    with keep_alive([job]):
        deadline = time.monotonic() + 20
        while not job.status.stat().st_mtime and time.monotonic() < deadline:
            time.sleep(0.01)
    assert "1 running" in cli("status", sweep.path).out


def test_a_job_that_failed_a_check_stays_until_it_is_run(sweep, base, cli, questions):
    command = [*base, "-m", f"dataset.path={questions},later.jsonl"]
    assert cli(*command).code == 1
    assert "later.jsonl" in sweep.report.read_text()
    (line,) = [line for line in cli("status", sweep.path).out.splitlines() if "later.jsonl" in line]
    assert " failed " in line

    Path("later.jsonl").write_text('{"nothing": "useful"}\n')  # another name, and another reason
    assert cli(*base, "dataset.path=later.jsonl").code == 1
    assert "1 done, 1 failed" in cli("status", sweep.path).out

    shutil.copy(questions, "later.jsonl")
    assert cli(*command).code == 0
    assert "2 done\n" in cli("status", sweep.path).out
    assert len(list(sweep.jobs.iterdir())) == 2
    assert "later.jsonl" not in sweep.report.read_text()


def test_a_job_that_failed_a_check_stays_until_it_is_withdrawn(sweep, base, cli, no_report):
    assert cli(*base, "model.id=org/absent").code == 1
    assert cli(*base).code == 0
    status = cli("status", sweep.path).out
    assert "1 done, 1 failed" in status
    shutil.rmtree(status.split("To withdraw the job, delete ")[1].splitlines()[0].rstrip("."))
    assert "1 done\n" in cli("status", sweep.path).out


def test_an_impossible_cell_is_not_asked_of_a_finished_job(sweep, base, cli):
    assert cli(*base, "layers.stop=9").code == 1
    assert "1 done\n" in cli("status", sweep.path).out


@pytest.mark.parametrize(
    "copy",
    [("export", "outputs/default", "outputs/copy"), ("plot", "outputs/default", "plot.folder=outputs/copy")],
)
def test_launching_into_a_copy_is_refused(sweep, base, cli, copy):
    assert cli(*copy).code == 0
    before = contents("outputs")
    for how in ([], ["--dry-run"], ["launcher=slurm", "--dry-run"]):
        result = cli(*base, "name=copy", *how)
        assert result.code == 1
        assert "replace its tables" in result.err
        assert "another name" in result.err
    assert contents("outputs") == before


@pytest.mark.parametrize(
    "damage",
    [
        b"",
        b'{"a',
        b"\xff\x00",
        b"[]",
        b"{}",
        b'{"state": "failed"}',
        b'{"state": "running", "pid": "x", "jobs": 3}',
    ],
)
def test_no_damaged_note_blocks_status(sweep, job, cli, damage):
    note = next(job.path.glob("effects/*.json"))
    for path in (job.status, job.timings, *sweep.launches.glob("*.json"), sweep.launches / "9-new.json"):
        path.write_bytes(damage)
    result = cli("status", sweep.path)
    assert "1 done" in result.out
    assert "9-new.json is damaged" in result.err
    note.write_bytes(damage)
    result = cli("status", sweep.path)
    assert result.code == 0
    assert "failed  Its status.json is damaged" in result.out
