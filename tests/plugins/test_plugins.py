"""Outside studies, detectors and anchors, copied under other names as a user would."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

import anchoring
from anchoring import Anchor, Needs, Study, UserError, register
from anchoring.cli import main
from anchoring.job import Job
from anchoring.report.section import Section
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.across import run_across
from anchoring.sweep.compose.grid import expand
from tests.lm import reference
from tests.report.offline import read_runs
from tests.report.synthetic import make_job, make_sweep
from tests.tiny import tiny_model

EXAMPLES = Path(__file__).parents[2] / "examples"
ANCHOR = """
from anchoring import Anchor, register
register(Anchor("last", lambda example, seed: example.question_tokens[-1:]))
"""

pytestmark = pytest.mark.usefixtures("own_plugins")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLES / "steering.py", "my_steering.py")
    shutil.copy(EXAMPLES / "mass_mean.py", "my_detector.py")
    Path("my_anchor.py").write_text(ANCHOR)


def job_of(*overrides):
    return Job(tuple(expand(["~local", *overrides], multirun=True)[0].points), "commit", "data")


def test_the_examples_run_from_any_module_and_reach_the_report(lab, own_plugins, capsys):
    data = [
        f"model.id={lab.root / 'model'}",
        "dataset=file",
        "probe.refits=0",
        f"dataset.path={lab.root / 'questions.jsonl'}",
    ]
    plugins = ["studies=[knockout,my_steering,detectors]", "detectors=[my_detector]", "anchor=my_anchor"]
    quick = ["device=cpu", "probe.folds=3", "plot.formats=[png]", "plot.dpi=30", "steering.scale=3"]
    quick += ["steering.limit=12", "plot.figures=[steering]", f"cache_dir={lab.root / '.cache'}"]
    assert main(["~local", *data, *plugins, *quick]) == 0
    sweep, results = SweepFolder(Path("outputs/default")), anchoring.load_results("outputs/default")
    assert set(results.tables["detectors"].detector) == {"probe", "logits_min", "mass_mean"}
    assert results.per_example().query("anchor != 'question'").n_cut.unique().tolist() == [1]
    reducer = next(run for run in read_runs(sweep) if run.info.job_type == "reducer")
    assert len(reducer.table("tables/steering")) == len(results.tables["steering"]) == 6
    assert reducer.file("figures/steering").exists()

    probed, saved = lab.job("probe.folds=3").probed(), results.per_example("steering")
    model, one, others = tiny_model(), probed.examples[0], probed.folds != probed.folds[0]
    right, wrong = (probed.clean(2)[others & side].mean(dim=0) for side in (probed.labels, ~probed.labels))
    weight, start = probed.probes[2].weight[probed.folds[0]], one.prompt_length
    step = 3 * (right - wrong).norm() * weight / weight.norm()
    tokenizer = probed.workspace.checkpoint.tokenizer
    response = tokenizer(" " + one.response, add_special_tokens=False).input_ids
    model.set_attn_implementation("eager")
    with reference.adding(model, "mlp", 2, -step, range(start - 1, 999)):
        logprobs = reference.logprobs(model, [*one.input_ids[:start], *response])[start - 1 : -1]
    own = saved.set_index(["id", "edit", "direction"]).loc[one.question.id, "subtract", "probe"]
    assert own.logprob == pytest.approx(logprobs[range(len(response)), response].sum().item(), abs=1e-3)
    assert own.response_before == one.response

    # As in a new process: the saved folder imports nothing, and loses nothing.
    own_plugins.forget()
    kept = {
        path: path.read_bytes() for path in (sweep.tables / "steering.csv", sweep.figures / "steering.png")
    }
    capsys.readouterr()
    assert main(["plot", str(sweep.path), "plot.dpi=35"]) == 0
    assert "studies=[" in capsys.readouterr().out
    assert {path: path.read_bytes() for path in kept} == kept
    assert 'alt="steering"' in sweep.report.read_text()
    with pytest.raises(UserError, match="name its module"):
        anchoring.Detector.load(sweep.path, "mass_mean")
    assert not own_plugins.imported()

    assert main(["plot", str(sweep.path), "plot.dpi=35", "studies=[my_steering]"]) == 0
    assert (sweep.figures / "steering.png").read_bytes() != kept[sweep.figures / "steering.png"]
    Path("new.txt").write_text("What is the river of Kalomi?\n")
    assert main(["detect", str(sweep.path), "new.txt", "--detector", "my_detector"]) == 0
    assert pd.read_csv("new.detected.csv").p_correct.between(0, 1).all()


def test_other_settings_or_other_code_give_a_result_of_another_name():
    first = job_of("studies=[my_steering]", "steering.scale=1,2", "anchor=my_anchor")
    assert [study.options.scale for study in first.studies] == [1, 2]
    names = {study.name for study in first.studies}
    Path("my_steering.py").write_text(Path("my_steering.py").read_text().replace("depth // 2", "depth // 3"))
    second = job_of("studies=[my_steering]")
    assert len(names | {second.studies[0].name}) == 3
    assert second.name == job_of().name


COUNTING = """
import pandas as pd
from anchoring import Anchor, Findings, Study, register
from anchoring.report.section import Section

def run(job, request):
    return Findings(pd.DataFrame({{"id": [job.examples[0].question.id], "n": 6 // {study}}}))

def tabulate(job, result):
    return {{"counted": result.read()[["n"]]}}

register(Study("counted", run, Section(title="Counted", text="", tables=("counted",), tabulate=tabulate)))
register(Anchor("last", lambda example, seed: example.question_tokens[-1 // {anchor}:]))
"""


@pytest.fixture
def launch(lab):
    data = [f"model.id={lab.root / 'model'}", "dataset=file", f"dataset.path={lab.root / 'questions.jsonl'}"]
    quick = ["device=cpu", "probe.folds=3", "plot.figures=[auc]", "plot.formats=[png]", "plot.dpi=30"]
    quick += ["probe.refits=0", "wandb.mode=disabled", f"cache_dir={lab.root / '.cache'}"]
    return lambda *overrides: main(["~local", *data, *quick, *overrides])


def test_a_plug_in_that_raised_is_done_once_its_file_is_fixed(launch, capsys):
    """All in one process, and each edit keeps the file's size."""
    for anchor, study, code in (0, 0, 1), (1, 0, 1), (1, 2, 0):
        Path("mine.py").write_text(COUNTING.format(anchor=anchor, study=study))
        assert launch("studies=[knockout,mine]", "anchor=mine") == code
    results = anchoring.load_results("outputs/default")
    assert (results.missing, results.tables["counted"]["n"].tolist()) == ([], [3])
    capsys.readouterr()
    assert main(["status", "outputs/default"]) == 0
    assert "1 done" in capsys.readouterr().out


def test_an_edit_is_noticed_under_the_plug_ins_own_name_and_after_a_failed_import():
    Path("counted.py").write_text(COUNTING.format(anchor=1, study=1) + "1 / 0")
    with pytest.raises(UserError, match="ZeroDivisionError"):
        job_of("studies=[counted]")
    Path("counted.py").write_text(COUNTING.format(anchor=1, study=1))
    first = job_of("studies=[counted]", "anchor=last")
    names = first.result_names
    Path("counted.py").write_text(COUNTING.format(anchor=2, study=1))
    assert job_of("anchor=last").cuts[-1].name not in names


def test_a_step_across_data_sets_that_raised_is_not_missing_once_it_is_fixed(tmp_path):
    jobs = [make_job(dataset=name) for name in ("A", "B")]
    sweep = make_sweep(tmp_path / "sweep", jobs, n=20)
    for version, step, failures in ("1", lambda group: 1 / 0, 1), ("2", lambda group: {}, 0):
        section = Section(title="Mine", text="", tables=(), tabulate=lambda job, result: {})
        register(Study("mine", print, section, across=step, version=version))
        for job in jobs:
            sweep.job(job.name).study(f"mine-{version}").save("mine", {"mine.code": version}, {})
        assert len(run_across(sweep)) == failures
        assert len(anchoring.load_results(sweep.path).missing) == 2 * failures


def test_a_plug_ins_tables_outlive_a_launch_with_a_plot_folder(launch, own_plugins):
    Path("mine.py").write_text(COUNTING.format(anchor=1, study=2))
    assert launch("studies=[knockout,mine]", "plot.folder=paper") == 0
    table = Path("paper/tables/counted.csv").read_bytes()
    own_plugins.forget()
    assert main(["plot", "outputs/default"]) == main(["export", "outputs/default", "shared"]) == 0
    assert Path("paper/tables/counted.csv").read_bytes() == table
    assert Path("shared/tables/counted.csv").read_bytes() == table
    shutil.rmtree("outputs/default/tables")  # the copy's table is now the only one
    assert main(["plot", "outputs/default"]) == 0
    assert Path("paper/tables/counted.csv").read_bytes() == table


def test_an_experiment_file_can_name_a_plug_in_and_set_its_keys():
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(
        "# @package _global_\nstudies: [my_steering]\nsteering: {layer: 1}\n"
        "hydra: {sweeper: {params: {steering.scale: '1,2'}}}"
    )
    points = expand(["experiment=mine"], config_dir=Path("conf"))[0].points
    assert [point.plugin_settings["steering"] for point in points] == [
        {"scale": scale, "layer": 1, "limit": 200} for scale in (1, 2)
    ]


def test_a_study_gets_what_it_needs_and_can_be_registered_in_a_notebook():
    register(Study("mine", print, needs=Needs(anchors=("subject",), studies=("saliency",))))
    job = job_of("studies=[mine]")
    assert [study.kind for study in job.studies] == ["saliency", "mine"]
    assert [cell.anchor for cell in job.cuts] == ["question", "subject"]
    assert job.needs.gradients


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["studies=[knokout]"], "no study 'knokout': choose from answer_only"),
        (["studies=[my_anchor]"], "registers no study"),
        (["studies=[broken]"], "Importing broken failed .*no_such_library"),
        (["studies=[my_steering,twin]"], "both register a study named steering"),
        (["studies=[my_steering]", "steering.scal=2"], "did you mean steering.scale"),
        (["studies=[my_steering]", "steering.scale=big"], "steering.scale='big' is not valid"),
        (["steering.scale=2"], "not a config key"),
        (["plugins=[json]"], "no module of that name registers"),
    ],
)
def test_a_bad_name_or_key_is_explained(overrides, message):
    Path("broken.py").write_text("import no_such_library")
    shutil.copy("my_steering.py", "twin.py")
    with pytest.raises(UserError, match=message):
        expand(overrides)


@dataclass
class Settings:
    scale: float = 1


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (Study("audit", print), "name of a built-in"),
        (Study("my-study", print), "lower-case letters"),
        (Study("probe", print, settings=Settings()), "config key probe"),
        (Study("mine", print, settings=Settings), "instance of a dataclass"),
        (print, "takes a Study"),
    ],
)
def test_a_bad_plug_in_is_refused(plugin, message):
    with pytest.raises(UserError, match=message):
        register(plugin)


def test_an_anchor_must_give_positions_of_the_example(lab):
    register(Anchor("negative", lambda example, seed: [-1]))
    with pytest.raises(UserError, match="must give positions"):
        lab.job("probe.folds=3").probed().examples[0].anchor_tokens("negative")
