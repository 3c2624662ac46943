"""How `36ff9fc/` was made. It records that release, so never remake it with later code.

Run it with that release first on the import path:

    PYTHONPATH=<checkout of 36ff9fc> python tests/release/make_36ff9fc.py
"""

import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from anchoring.cli import main
from tests.tiny import save_tiny, write_questions

SAVED = Path(__file__).resolve().with_name("36ff9fc")
OVERRIDES = [
    "~local",
    "name=sweep",
    "output_dir=.",
    "model.id=./model",
    "dataset=file",
    "dataset.path=questions.jsonl",
    "device=cpu",
    "anchor=question,random",
    "studies=[knockout,patching,answer_only,saliency,boundary,awareness,audit,detectors]",
    "audit.seeds=1",
    "pr.epochs=1",
    "probe.folds=3",
    "wandb.mode=disabled",
    "plot.formats=[png]",
    "plot.dpi=30",
]


def run_sweep():
    write_questions("questions.jsonl", save_tiny("model"))
    assert main(["-m", *OVERRIDES]) == 0


def detect():
    """Every saved detector's output for the first eight questions."""
    Path("new.jsonl").write_text("".join(Path("questions.jsonl").read_text().splitlines(True)[:8]))
    (card,) = Path("sweep").glob("jobs/*/detectors/*/detectors.json")
    assert main(["detect", "sweep", "new.jsonl", "--device=cpu", "--output=detected/default.csv"]) == 0
    for name in json.loads(card.read_text())["detectors"]:
        options = ["--device=cpu", f"--detector={name}", f"--output=detected/{name}.csv"]
        assert main(["detect", "sweep", "new.jsonl", *options]) == 0


def tidy():
    """Remove what is large or names the machine."""
    for folder in (".cache", "sweep/figures"):
        shutil.rmtree(folder)
    Path("sweep/report.html").unlink()
    for job in Path("sweep/jobs").iterdir():
        (job / "log.txt").write_text("")
        status = json.loads((job / "status.json").read_text())
        (job / "status.json").write_text(json.dumps(status | {"host": "host", "pid": 1}) + "\n")
        config = job / "config.yaml"
        config.write_text(config.read_text().replace(str(Path.cwd()), "."))
    for path in Path("sweep").rglob("*.json"):
        path.write_text(path.read_text().replace(str(Path.cwd()), "."))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        run_sweep()
        detect()
        tidy()
        shutil.rmtree(SAVED, ignore_errors=True)
        shutil.copytree(scratch, SAVED)
