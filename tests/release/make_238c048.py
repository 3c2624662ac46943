"""How `238c048/` was made. It records that release, so never remake it with later code.

Run it with that release first on the import path:

    PYTHONPATH=<checkout of 238c048> python tests/release/make_238c048.py

It also writes `36ff9fc/traced/`, since the earlier release had no `Tracer` of its own.
"""

import hashlib
import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import torch
from transformers import AutoModelForQuestionAnswering

import anchoring
from anchoring.cli import main
from tests.lab import EVERY_STUDY
from tests.lm.weights.variants import save_adapter
from tests.tiny import save_tiny, write_questions
from tests.tiny_reader import save_tiny_reader

HERE = Path(__file__).resolve().parent
SHARED = [
    *("~local", "name=sweep", "output_dir=.", "model.id=./model", "dataset=file", "device=cpu"),
    *("probe.folds=3", "wandb.mode=disabled", "plot.formats=[png]", "plot.dpi=30"),
]
EVERY_DETECTOR = [
    *("p_true", "logits_mean", "logits_min", "probe_default", "probe", "mop", "mop_random_gate"),
    *("mop_vanilla", "pr", "stacked", "question_only", "self_consistency", "semantic_entropy"),
    "stacked_sampled",
]
JOBS = {
    "questions": [
        *(override for override in EVERY_STUDY if override not in SHARED),
        f"detectors=[{','.join(EVERY_DETECTOR)}]",
        "anchor=question,random",
        "sampling.samples=2",
    ],
    "further": ["studies=[knockout,transfer]"],
    "adapted": [
        *("model.adapter=./adapter", "prompt.answer_span=reader", "reader.id=./reader"),
        *("studies=[knockout,detectors]", "detectors=[probe,stacked]"),
    ],
}
"""Each job's own overrides, by the name of its data set."""
NEW = [("capital", "Peru"), ("river", "Kalomi"), ("anthem", "Zovindar"), ("capital", "Tetete")]


def save_inputs():
    lines = write_questions("questions.jsonl", save_tiny("model"), n=210).read_text().splitlines(True)
    Path("questions.jsonl").write_text("".join(lines[:120]))
    Path("further.jsonl").write_text("".join(lines[120:]))
    Path("new.jsonl").write_text("".join(lines[:8]))
    save_adapter("adapter", "./model")
    Path("adapter/README.md").unlink()
    write_questions("adapted.jsonl", "model", n=90, adapter="./adapter")
    reader = AutoModelForQuestionAnswering.from_pretrained(save_tiny_reader("reader"))
    torch.manual_seed(0)
    for weight in reader.parameters():  # so that it prefers some span in every response
        weight.data.normal_()
    reader.save_pretrained("reader")


def detect():
    """`detected/[<job>.]<detector>.csv`: each saved detector's output for `new.jsonl`."""
    chosen = {"questions": ["default", *EVERY_DETECTOR], "adapted": ["default", "probe"], "": ["portable"]}
    for job, names in chosen.items():
        for name in names:
            options = [f"--job={job}"] * bool(job) + [f"--detector={name}"] * (name != "default")
            output = f"detected/{job}.{name}.csv" if job else f"detected/{name}.csv"
            assert main(["detect", "sweep", "new.jsonl", "--device=cpu", f"--output={output}", *options]) == 0


def trace(*jobs):
    """`traced/<job>.csv`: the trace of questions that the job has not seen."""
    Path("traced").mkdir(exist_ok=True)
    questions = [
        anchoring.Question(place, f"What is the {prop} of {place}?", subject=place, property=prop)
        for prop, place in NEW
    ]
    for job in jobs:
        table = anchoring.Tracer.load("sweep", job=job, device="cpu").trace(questions)
        table.round(6).to_csv(f"traced/{job}.csv", index=False)


def tidy():
    """Remove what is large or names the machine."""
    for folder in (".cache", "sweep/figures", "export/figures"):
        shutil.rmtree(folder)
    for page in Path().glob("*/*.html"):
        page.unlink()
    for job in Path("sweep/jobs").iterdir():
        (job / "log.txt").write_text("")
        status = json.loads((job / "status.json").read_text())
        (job / "status.json").write_text(json.dumps(status | {"host": "host", "pid": 1}) + "\n")
    for path in [*Path("sweep").rglob("*.json"), *Path("sweep").rglob("*.yaml")]:
        path.write_text(path.read_text().replace(str(Path.cwd()), "."))
        if (checksum := path.with_name(f".{path.name}.sha256")).exists():
            checksum.write_text(hashlib.sha256(path.read_bytes()).hexdigest() + checksum.read_text()[64:])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        save_inputs()
        for dataset, overrides in JOBS.items():
            assert main(["-m", *SHARED, f"dataset.path={dataset}.jsonl", *overrides]) == 0
        assert main(["export", "sweep", "export"]) == 0
        detect()
        trace("questions", "adapted")
        tidy()
        shutil.rmtree(HERE / "238c048", ignore_errors=True)
        shutil.copytree(scratch, HERE / "238c048")
    with chdir(HERE / "36ff9fc"):
        trace("questions")
