import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
from huggingface_hub import constants

from anchoring.cli import main


@dataclass
class Result:
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """An empty folder to work in, an empty model cache, and no hub."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for name in ("HF_HUB_CACHE", "HF_ASSETS_CACHE"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
        monkeypatch.setattr(constants, name, str(tmp_path / name.lower()))


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return Result(code, *capsys.readouterr())

    return run


@pytest.fixture
def file_reads(monkeypatch):
    """How often each path has been read."""
    counts, read = Counter(), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: counts.update([path]) or read(path))
    return counts


@pytest.fixture
def imports_of():
    """Run the command in a new process, and return the top-level modules that it loaded."""
    script = (
        "import json, sys; from anchoring.cli import main; code = main(sys.argv[1:]);"
        "print(json.dumps([code, sorted({name.split('.')[0] for name in sys.modules})]))"
    )

    def run(*arguments, code=0):
        done = subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True)
        actual, modules = json.loads(done.stdout.splitlines()[-1])
        assert actual == code, done.stderr.decode()
        return set(modules)

    return run


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from tests.tiny import save_tiny

    return save_tiny(tmp_path_factory.mktemp("modèles [a]") / "tiny one")


@pytest.fixture(scope="session")
def questions(tiny, tmp_path_factory):
    from tests.tiny import write_questions

    return write_questions(tmp_path_factory.mktemp("données") / "places.jsonl", tiny, n=96)


@pytest.fixture(scope="session")
def unanswerable(questions):
    """Questions that pass every check, and that the model never gets right."""
    rows = [json.loads(line) | {"answer": ["Nowhere"]} for line in questions.read_text().splitlines()]
    path = questions.with_name("hard.jsonl")
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="session")
def base(tiny, questions):
    """The arguments of a quick, real job."""
    job = [f"model.id={tiny}", "dataset=file", f"dataset.path={questions}", "probe.refits=0", "probe.folds=3"]
    report = ["wandb.mode=disabled", "plot.figures=[auc]", "plot.formats=[png]", "plot.dpi=30"]
    return ["~local", *job, "device=cpu", "shard_size=48", *report]


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("anchoring.sweep.local.reduce", lambda *_: [])


@pytest.fixture(scope="session")
def cluster():
    script, folder = Path(__file__).with_name("local-slurm"), tempfile.mkdtemp(prefix="slurm-", dir="/tmp")
    started = subprocess.run(["bash", script, "start", folder], capture_output=True, text=True)
    if started.returncode:
        give_up = pytest.fail if os.environ.get("ANCHORING_REQUIRE_SLURM") == "1" else pytest.skip
        give_up(f"cannot start a SLURM cluster: {started.stderr.strip()}")
    yield Path(folder)
    subprocess.run(["bash", script, "stop", folder], check=True)
    shutil.rmtree(folder)


@pytest.fixture
def login_node(cluster, monkeypatch):
    """SLURM's commands reach the private cluster, whose queue is emptied afterwards."""
    monkeypatch.setenv("SLURM_CONF", str(cluster / "slurm.conf"))
    monkeypatch.setenv("PATH", f"{cluster}/bin:{os.environ['PATH']}")
    yield
    if left := subprocess.check_output(["squeue", "--noheader", "--format=%F"], text=True).split():
        subprocess.run(["scancel", *set(left)], check=True)
