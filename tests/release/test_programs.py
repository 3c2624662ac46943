"""The programs that the latest release's docs show still work. `programs.md` holds them as they stood.

They run on a tiny model, in a folder that has the files they name. A command that would download a model,
call SLURM or W&B, or draw every figure again is composed and not run.
"""

import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
import yaml

import anchoring
from anchoring.cli import main
from tests.release.releases import SECOND

_, *_PARTS = re.split(r"^## (.*)$", Path(__file__).with_name("programs.md").read_text(), flags=re.M)
PAGES = dict(zip(_PARTS[::2], _PARTS[1::2], strict=True))
TINY = [
    *("~local", f"model.id={SECOND / 'model'}", "dataset=file", f"dataset.path={SECOND / 'questions.jsonl'}"),
    *("device=cpu", "dataset.limit=48", "probe.refits=0", "probe.folds=3", "probe.c=0.1"),
    *("wandb.mode=disabled", "plot.formats=[png]", "plot.dpi=30"),
]
RUN_FOR_REAL = ("status", "export", "answers", "detect")


def blocks(language, page=None):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page] if page else "".join(_PARTS), re.S | re.M)


def arguments_of(command):
    return shlex.split(command, comments=True)[1:]


COMMANDS = list(dict.fromkeys("".join(blocks("sh")).replace("\\\n", "").splitlines()))
FILE_COMMANDS = [command for command in COMMANDS if arguments_of(command)[0] in RUN_FOR_REAL]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """The user's own files, and one small sweep under each of the names that the docs use."""
    folder = tmp_path_factory.mktemp("programs")
    model, experiment = blocks("yaml", "config.md")
    files = {
        "mine/model/olmo.yaml": model,
        "mine/experiment/sites.yaml": experiment,
        "mine/dataset/birds.yaml": blocks("yaml", "data.md")[0],
        "mine/local/site.yaml": blocks("yaml", "cluster.md")[0],
        "birds.csv": blocks("csv", "files.md")[0],
        "questions.csv": blocks("csv", "tutorial.md")[0],
        "my_steering.py": blocks("python", "steering.py")[0],
        "my_detector.py": blocks("python", "mass_mean.py")[0],
    } | dict.fromkeys(("questions.txt", "new.txt"), "What is the capital of Peru?\nWho wrote Emma?\n")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with chdir(folder):
        studies = ["studies=[knockout,detectors]", "detectors=[probe]"]
        anchoring.run(*TINY, *studies, "name=demo", "plot.figures=[delta_p]")
    for name in ("more", "mine", "models", "llama", "default"):
        shutil.copytree(folder / "outputs/demo", folder / "outputs" / name)
    shutil.copytree(SECOND / "sweep", folder / "outputs/three")
    shutil.copytree(SECOND / "model", folder / "model")
    return folder


@pytest.fixture
def folder(prepared, monkeypatch, own_plugins):
    monkeypatch.chdir(prepared)
    monkeypatch.setenv("MPLBACKEND", "agg")
    return prepared


def compose(capsys, *arguments):
    capsys.readouterr()
    assert main([*arguments, "--cfg", "job"]) == 0, capsys.readouterr().err
    return next(yaml.safe_load_all(capsys.readouterr().out))


@pytest.mark.parametrize("command", [command for command in COMMANDS if command not in FILE_COMMANDS])
def test_a_commands_settings_are_accepted(folder, capsys, command):
    arguments = [argument for argument in arguments_of(command) if not argument.startswith("outputs/")]
    if arguments[0] in ("doctor", "prefetch", "plot"):
        with pytest.raises(SystemExit, match="0"):
            main([arguments[0], "--help"])
        assert capsys.readouterr().out.startswith(f"usage: anchoring {arguments.pop(0)}")
    assert "model" in compose(capsys, *arguments)


def test_the_yaml_files_are_read(folder, capsys):
    config = compose(capsys, "--config-dir=mine", "experiment=sites", "dataset=birds", "local=site")
    assert (config["model"]["id"], config["dataset"]["limit"]) == ("allenai/OLMo-2-1124-7B", 1000)
    assert (config["dataset"]["columns"]["answer"], config["launcher"]["account"]) == ("species", "my-lab")


@pytest.mark.parametrize("name", ["birds.csv", "questions.csv"])
def test_a_dry_run_reads_the_csv_file(folder, capsys, name):
    assert main(["--dry-run", *TINY[:3], f"dataset.path={name}"]) in (
        0,
        1,
    )  # two questions are too few to run
    assert "Lima" in "".join(capsys.readouterr())


@pytest.mark.parametrize("command", FILE_COMMANDS)
def test_a_command_on_saved_results_runs(folder, command):
    arguments = arguments_of(command)
    for earlier in folder.glob("*.detected.csv"):
        earlier.unlink()
    assert main(arguments) == 0
    if arguments[0] == "detect":
        assert pd.read_csv(Path(arguments[2]).with_suffix(".detected.csv"))["p_correct"].between(0, 1).all()
    elif arguments[0] != "status":
        assert Path(arguments[2]).exists()


def run_python(page, replacements=()):
    code = "import anchoring\n" + "\n".join(blocks("python", page))
    for old, new in dict(replacements).items():
        assert old in code
        code = code.replace(old, new)
    exec(code, names := {})
    return names


@pytest.mark.parametrize("page", ["figures.md", "tutorial.md"])
def test_results_are_loaded_and_drawn(folder, page):
    assert len(run_python(page)["results"].tables["curves"])
    assert Path("delta_p.pdf").stat().st_size
    Path("delta_p.pdf").unlink()


def test_an_answer_is_graded():
    (program,) = blocks("python", "grading.md")
    assert eval(program, {"anchoring": anchoring}) is True


def test_a_detector_asks_and_scores(folder):
    names = run_python("detectors.md", {"detector.score(": "scored = detector.score("})
    assert names["scored"]["response"].tolist() == ["France", "Spain"]
    assert names["scored"]["p_correct"].between(0, 1).all()


def test_a_loaded_model_is_run_and_traced(folder):
    overrides = [one for one in TINY if not one.startswith("model.id")] + ["plot.figures=[delta_p]"]
    names = run_python(
        "python.md",
        {
            "HuggingFaceTB/SmolLM2-135M-Instruct": str(SECOND / "model"),
            '"dataset.limit=500"': f"*{overrides}",
        },
    )
    assert names["table"].groupby("question")["delta_p"].count().tolist() == [4, 4, 4]
    assert names["steered"]["delta_p"].abs().max() > 0
    assert Path("curve.pdf").stat().st_size


def test_the_example_plugins_run(folder):
    chosen = ["studies=[knockout,detectors,my_steering]", "detectors=[logits_min,my_detector]"]
    assert main([*TINY, *chosen, "steering.scale=2", "name=plugged", "plot.figures=[steering]"]) == 0
    assert pd.read_csv("outputs/plugged/tables/steering.csv")["change"].abs().max() > 0
    assert Path("outputs/plugged/figures/steering.png").exists()
    assert (
        main(["detect", "outputs/plugged", "new.txt", "--detector", "my_detector", "--output=mine.csv"]) == 0
    )
    assert pd.read_csv("mine.csv")["p_correct"].between(0, 1).all()


def test_an_anchor_and_a_step_across_data_sets_run(folder):
    """The docs leave the study's `run` and `SECTION` to the reader."""
    own = """
import pandas as pd
from anchoring import Findings, Study, register
from anchoring.report.section import Section

def run(job, request):
    return Findings(pd.DataFrame({"id": [example.question.id for example in job.examples]}))

def tabulate(job, result):
    return {"counted": result.read("total")}

SECTION = Section(title="Counted", text="", tables=("counted",), tabulate=tabulate, charts=())
"""
    Path("my_lab.py").write_text("\n".join([own, *blocks("python", "plugins.md")]))
    shared = [one for one in TINY if not one.startswith("dataset.path")]
    shared += ["plugins=[my_lab]", "studies=[knockout,counted]", "anchor=last_word", "plot.figures=[delta_p]"]
    paths = ",".join(f"{SECOND / name}.jsonl" for name in ("questions", "further"))
    results = anchoring.run(*shared, f"dataset.path={paths}", "name=across")
    assert "last_word" in " ".join(results.tables["curves"]["anchor"].unique())
    assert results.tables["counted"]["n"].tolist() == [results.examples()["fold"].count()] * 2
