"""The tutorial's commands, as written there, with tiny models in the place of the real ones."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from tests.tiny import save_tiny

pytestmark = [pytest.mark.slurm, pytest.mark.usefixtures("login_node")]

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
COMMANDS = [shlex.split(line) for line in re.findall(r"^anchoring (.*)$", TUTORIAL, re.MULTILINE)]
QUICK_PLOTS = ["plot.formats=[png]", "plot.dpi=30", "plot.figures=[delta_p]"]
QUICK_JOBS = ["~local", "device=cpu", "wandb.mode=disabled", "probe.folds=3", "probe.refits=0"]


def on_tiny_models(command, tiny, twin):
    """A tiny model knows no real answers, so the built-in data sets give way to questions.csv too."""
    if command[0] in ("status", "answers", "detect", "export", "plot"):
        return command
    models = f"{tiny},{twin}" if any(re.match("model=.*,", word) for word in command) else tiny
    kept = [word for word in command if not re.match(r"(model|dataset|dataset\.path)=", word)]
    stand_ins = [f"model.id={models}", "dataset=file", "dataset.path=questions.csv"]
    if any("audit" in word for word in command):
        stand_ins += ["audit.seeds=1", "sources.limit=16"]
    if command[0] == "doctor":  # test_slurm.py checks a node, which takes a process of its own
        stand_ins.append("launcher=local")
    return [*kept, *stand_ins, *QUICK_JOBS, *QUICK_PLOTS]


def test_the_tutorial_can_be_followed(cli, tiny, questions, tmp_path):
    rows = pd.read_json(questions, lines=True)
    rows.assign(answer=rows["answer"].map(json.dumps)).to_csv("questions.csv", index=False)
    Path("new.txt").write_text("What is the capital of Kalomi?\n")
    twin = save_tiny(tmp_path / "twin", max_position_embeddings=512)  # the same answers, as another model

    for command in COMMANDS:
        result = cli(*on_tiny_models(command, tiny, twin))
        assert result.code == 0, f"{command}\n{result.out}\n{result.err}"
    (python,) = re.findall(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)
    exec(python, {})

    named = re.findall(r"`((?:outputs|paper)/[\w/.]+)`", TUTORIAL)
    made = [
        "outputs/demo/examples.html",
        "outputs/large/report.html",
        "shared/models/report.html",
        "delta_p.pdf",
    ]
    assert [path for path in [*named, *made] if not Path(path).exists()] == []
    assert pd.read_csv("paper/tables/jobs.csv")["model"].nunique() == 2
    assert len(pd.read_csv("answers.csv")) == len(rows)
    assert pd.read_csv("new.detected.csv")["p_correct"].between(0, 1).tolist() == [True]
