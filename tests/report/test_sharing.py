"""What may leave a sweep's folder: W&B's runs and artifact, exports, and the copies that `plot` makes."""

import copy
import json
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import pandas as pd
import pytest

from anchoring import Study, load_results, plugins
from anchoring.cli import main
from anchoring.config import Config, WandbConfig
from anchoring.config.sharing import shared_settings
from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.report.build import build_report
from anchoring.report.export import export
from anchoring.report.wandb.publish import log_finished_job
from anchoring.report.wandb.tracking import job_run
from anchoring.store.io import read_json, write_json
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.compose.overrides import key_types
from anchoring.sweep.record import as_yaml
from tests.lab import EVERY_STUDY
from tests.report.offline import read_runs
from tests.report.synthetic import NO_WANDB, QUICK, fail, make_job, register, save_job, small_sweep

MARKER = "s3cret"
LABELS = ("name", "model.label", "dataset.label", "prompt.name", "wandb.project", "wandb.entity")
NAMES_OF_CODE = ("studies", "detectors", "plugins", "anchor.name", "knockout.heads")

pytestmark = pytest.mark.usefixtures("no_account", "own_plugins")


@dataclass
class Settings:
    token: str = "none"
    scale: float = 2


def takes_text(annotation):
    return annotation is str or any(map(takes_text, get_args(annotation)))


def planted(config, variant):
    """The config with a marker in every key that takes text, other than labels. Nothing validates it."""
    config = copy.deepcopy(config)
    for key, annotation in key_types().items():
        *path, name = key.split(".")
        if not takes_text(annotation) or key in (*LABELS, *NAMES_OF_CODE) or path == ["plot"]:
            continue
        text = f"/{MARKER}/{MARKER}-{key}-{variant}"
        if path and path[0] in config.plugin_settings:
            config.plugin_settings[path[0]][name] = text
            continue
        section = config
        for part in path:
            section = getattr(section, part)
        if section is not None:
            shapes = {tuple: (text,), dict: {"option": text}}
            object.__setattr__(section, name, shapes.get(type(getattr(section, name)), text))
    return config


def contents(folder):
    return {str(path): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def uploads(sweep):
    return {name: data for run in read_runs(sweep) for name, data in run.uploads().items()}


def holding(files, text):
    return [name for name, data in files.items() if text.encode() in data]


def questions(files):
    return {number for data in files.values() for number in re.findall(rb"Zorbville (\d+)", data)}


def test_no_text_setting_and_no_further_question_leaves(tmp_path, one_chart, monkeypatch, caplog):
    monkeypatch.setattr(sys, "argv", ["anchoring", f"launcher.setup=[{MARKER}]"])
    plugins.register(Study("mine", print, settings=Settings()))
    base = make_job(grader="llm", llm={"id": "judge", "url": "http://localhost/v1"}, wandb={"examples": 3})
    config = replace(base.config, studies=("knockout", "mine"), plugins=(__name__,))
    config = replace(config, plugin_settings=config.plugin_settings | {"mine": {}})
    points = [planted(config, variant) for variant in "abc"]
    *good, bad = jobs = [
        Job((one,), "c" * 40, "f" * 16, dict.fromkeys(one.helpers, "d" * 64)) for one in points
    ]
    assert sum(MARKER in str(value) for value in bad.settings.values()) > 20
    sweep = register(tmp_path / "sweep", jobs, ["prompt.system"])
    plot = replace(QUICK, formats=("svg",), where=(f"prompt.system:{points[0].prompt.system}",))
    sweep.register([], [], pins={MARKER: MARKER}, plot=vars(plot) | {"folder": MARKER})
    for job in good:
        save_job(sweep, job, n=20)
        folder, (study,) = sweep.job(job.name), job.studies
        folder.study(study.name).save("mine", study.settings, {}, not_applicable=f"it is {MARKER}")
        write_json(folder.facts, read_json(folder.facts) | {"prompt_warnings": [MARKER]})
        folder.config.write_text(as_yaml(job.config, []))
        folder.log.write_text(MARKER)
    with job_run(sweep, good[0]) as progress:  # the other job is logged with the report
        print(MARKER)
        log_finished_job(progress.run, sweep, good[0])
    with pytest.raises(UserError), job_run(sweep, bad):
        raise UserError(MARKER)
    fail(sweep, bad, MARKER)

    build_report([sweep.path], plot, bad.config.wandb)
    build_report([sweep.path], replace(plot, folder=str(tmp_path / "copy")), NO_WANDB)
    export(sweep.path, tmp_path / "export")
    assert "W&B could not" not in caplog.text
    assert len(read_runs(sweep)) == 4
    assert MARKER in sweep.report.read_text()
    sent, exported, copied = uploads(sweep), contents(tmp_path / "export"), contents(tmp_path / "copy")
    assert holding(sent | exported | copied, MARKER) == []
    assert holding(sent | exported | copied, str(tmp_path)) == []
    assert {run.info.host for run in read_runs(sweep)} == {""}
    assert len(questions(sent)) == 3
    assert holding(exported, "Zorbville") == holding(exported, "Blimland") == []
    assert holding(copied, "Zorbville") == [str(tmp_path / "copy/examples.html")]

    results = load_results(tmp_path / "export").tables
    assert results["jobs"]["prompt.system"].nunique() == 2
    assert '"mine.scale": 2' in results["results"]["settings"].sum()
    assert main(["plot", str(tmp_path / "export"), "plot.dpi=30"]) == 1  # one job has no result
    assert (tmp_path / "export/figures/accuracy.png").exists()


def test_a_real_run_sends_no_setup_line_path_or_activation(lab, no_charts, tmp_path, monkeypatch):
    data = [f"model.id={lab.root / 'model'}", "dataset=file", f"dataset.path={lab.root / 'questions.jsonl'}"]
    quick = ["device=cpu", "probe.folds=3", "probe.c=1", "probe.refits=0", "wandb.examples=0"]
    folders = [f"output_dir={tmp_path}", f"cache_dir={lab.root / '.cache'}"]
    command = ["~local", *data, *quick, *folders, f'launcher.setup=["export HF_TOKEN={MARKER}"]']
    monkeypatch.setattr(sys, "argv", ["anchoring", *command])
    assert main([*command, "studies=[knockout,transfer]"]) == 0
    sweep = SweepFolder(tmp_path / "default")
    assert holding(contents(sweep.jobs), MARKER)
    assert list(sweep.jobs.rglob("activations/*/*"))
    sent, first = uploads(sweep), load_results(sweep.path).examples()["question"][0]
    for private in (MARKER, str(lab.root), str(tmp_path), first):
        assert holding(sent, private) == []

    (reducer,) = [run for run in read_runs(sweep) if run.info.job_type == "reducer"]
    assert not [name for name in reducer.artifact() if name.endswith((".parquet", ".safetensors"))]
    for name, content in reducer.artifact().items():
        (path := tmp_path / "downloaded" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    downloaded, own = (load_results(path).tables["curves"] for path in (tmp_path / "downloaded", sweep.path))
    pd.testing.assert_frame_equal(downloaded, own, check_dtype=False)


def test_the_artifact_has_the_example_browser_when_asked(tmp_path, no_charts):
    build_report([(sweep := small_sweep(tmp_path)).path], QUICK, WandbConfig(browser=True))
    (reducer,) = [run for run in read_runs(sweep) if run.info.job_type == "reducer"]
    assert holding(reducer.artifact(), "Zorbville") == ["examples.html"]


def test_an_export_merges_with_a_sweep_that_has_the_same_private_setting(tmp_path, no_charts):
    def sweep(model, system):
        return small_sweep(tmp_path / f"{model}{system}", model, prompt={"system": system}).path

    export(sweep("A", "x"), shared := tmp_path / "shared")
    merged = load_results(shared, sweep("B", "x"), sweep("B", "y")).tables["jobs"]
    assert merged[["model", "prompt.system"]].to_numpy().tolist() == [["A", "x"], ["B", "x"], ["B", "y"]]
    export([tmp_path / "Bx", tmp_path / "By"], shared, add=True)
    assert sorted(load_results(shared).tables["jobs"]["prompt.system"].value_counts()) == [1, 2]


def test_the_user_can_reveal_a_setting_of_their_own_folder(tmp_path, no_charts):
    sweeps = [small_sweep(tmp_path / name, prompt={"system": name}) for name in ("xq", "yq")]
    sweeps[0].register([], [], plot={"style": "report", "reveal": ["prompt.system"], "dpi": 30})

    def exported(*chosen):
        export([sweep.path for sweep in chosen], tmp_path / "shared")
        jobs = json.loads(Path(tmp_path / "shared/sweep.json").read_text())["jobs"].values()
        return {job["settings"]["prompt.system"] for job in jobs}

    assert exported(sweeps[0]) == {"xq"}
    assert "yq" not in exported(*sweeps)


@pytest.mark.parametrize("preset", ["prompt=short", "prompt=free"])
def test_nothing_is_withheld_of_the_programs_own_defaults(preset):
    points = expand(["~local", preset, *EVERY_STUDY])[0].points
    job = Job(tuple(points), "c" * 40, "f" * 16, dict.fromkeys(points[0].helpers, "d" * 40))
    for settings in [job.settings, *(result.settings for result in (*job.cuts, *job.studies))]:
        settings.pop("robustness.reader", None)  # no commit stands beside it to show that it is on the hub
        assert shared_settings(settings) == settings
    assert shared_settings({"a.new.key": Config().name}) != {"a.new.key": Config().name}
