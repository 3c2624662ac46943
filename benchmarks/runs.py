"""Whole commands, each in a process of its own: stage shares, scaling and start-up."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from anchoring.config import DatasetConfig
from anchoring.data.load import load_questions

_PHRASINGS = ("In what country is {}?", "Which country is {} in?", "What country does {} belong to?")


def command(*arguments: str) -> tuple[float, float]:
    """Wall seconds and peak memory in GB."""
    start = time.perf_counter()
    # Run from a small process, because Linux starts a process's recorded peak at its parent's.
    script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
    script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    launch = [sys.executable, "-c", script, sys.executable, "-m", "anchoring", *arguments]
    done = subprocess.run(launch, capture_output=True, text=True, env=os.environ | {"TQDM_DISABLE": "1"})
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start, int(done.stdout) * (1 if sys.platform == "darwin" else 1024) / 1e9


def probe_share(overrides: list[str]) -> Iterator[tuple[str, str]]:
    with TemporaryDirectory() as folder:
        settings = [*overrides, "dataset.limit=1000", f"output_dir={folder}", "name=run"]
        command(*settings)
        stages = json.loads(next(Path(folder).glob("run/jobs/*/timings.json")).read_text())
        times = ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in stages.items())
        yield (
            "Probe fitting, of a 1,000-question job",
            f"{stages['probe'] / sum(stages.values()):.0%} (s: {times})",
        )
        quick = {
            "--help": ["--help"],
            "--dry-run": [*settings, "--dry-run"],
            "status": ["status", f"{folder}/run"],
        }
        for name, arguments in quick.items():
            yield f"`{name}`", f"{command(*arguments)[0]:.1f} s"


def scaling(overrides: list[str]) -> Iterator[tuple[str, str]]:
    """The built-in cities in three phrasings give 5,000 distinct questions."""
    cities = load_questions(DatasetConfig(), None).questions
    rows = [
        {
            "question": phrasing.format(city.subject),
            "answer": city.gold,
            "subject": city.subject,
            "property": "country",
        }
        for city in cities
        for phrasing in _PHRASINGS
    ]
    with TemporaryDirectory() as folder:
        path = Path(folder) / "questions.json"
        path.write_text(json.dumps(rows))
        without_dataset = [one for one in overrides if not one.startswith(("dataset", "data_dir"))]
        small, large = (
            command(
                *without_dataset,
                "dataset=file",
                f"dataset.path={path}",
                f"dataset.limit={n}",
                f"output_dir={folder}/{n}",
            )
            for n in (500, 5000)
        )
    yield (
        "From 500 to 5,000 questions: time",
        f"{large[0] / small[0]:.1f}× ({small[0]:.0f} s, {large[0]:.0f} s)",
    )
    yield (
        "From 500 to 5,000 questions: memory",
        f"{large[1] / small[1]:.2f}× ({small[1]:.2f} GB, {large[1]:.2f} GB)",
    )
