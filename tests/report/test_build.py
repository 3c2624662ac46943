import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

from anchoring.errors import UserError
from anchoring.job import Cut
from anchoring.report.build import build_report
from anchoring.report.export import export
from anchoring.report.plots import view
from anchoring.report.results import load_results
from anchoring.store.io import write_table
from tests.report.synthetic import (
    NO_WANDB,
    QUICK,
    fail,
    make_job,
    make_sweep,
    noisy,
    register,
    save_answers,
    small_sweep,
)


def build(*paths, **plot):
    return build_report(list(paths), replace(QUICK, **plot), NO_WANDB)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in sorted(folder.rglob("*")) if p.is_file()}


def pngs(sweep):
    return sorted(path.stem for path in sweep.figures.glob("*.png"))


def test_the_files_and_the_summary(built):
    sweep, outcome = built
    for name in ("delta_p", "accuracy", "share", "auc"):
        assert (sweep.figures / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert b"FontFile2" in (sweep.figures / f"{name}.pdf").read_bytes()
    assert outcome.missing == []
    for text in (
        "51 of 203",
        "refusal: 0 right, 2 wrong",
        "AUC  100.0",
        "30.0% (n=60)",
        "ΔP -75.0",
        str(sweep.figures),
    ):
        assert text in outcome.summary


def test_the_report_is_self_contained_and_opens_with_a_figure(built):
    html = built[0].report.read_text()
    assert html.count('src="data:image/png;base64,') == html.count("src=") == 5
    places = [
        html.index(part) for part in ("<nav", "What was found", 'alt="control"', 'alt="delta_p"', "<table")
    ]
    assert places == sorted(places)
    assert "Right, in the curves" in html
    assert "kept_right" not in html
    assert 'href="examples.html"' in html
    assert "probe.site" in html


def test_plot_needs_neither_torch_nor_wandb_nor_a_locale_with_greek(built, tmp_path):
    script = (
        "import sys; from anchoring.cli import main; from anchoring.report import export, results;"
        "assert main(sys.argv[1:]) == 0; assert not {'torch', 'wandb'} & set(sys.modules)"
    )
    options = [f"plot.folder={tmp_path}", "plot.figures=[auc]", "plot.formats=[png]", "plot.dpi=30"]
    command = [sys.executable, "-c", script, "plot", built[0].path, *options, "wandb.mode=disabled"]
    ended = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "latin-1"}, capture_output=True)
    assert ended.returncode == 0, ended.stderr
    assert b"\\u0394P" in ended.stdout
    assert (tmp_path / "figures/auc.png").exists()


def test_tables_are_the_same_bytes_whatever_the_place_and_order(tmp_path, one_chart):
    jobs = [make_job("007", "=cmd()"), make_job("NA", "1e5", ["question"], probe={"c": 0.1})]
    first = make_sweep(tmp_path / "first", jobs, ["probe.c"], values=noisy)
    second = make_sweep(tmp_path / "elsewhere/second", jobs[::-1], ["probe.c"], values=noisy)
    for path in second.jobs.rglob("*-zero.parquet"):
        write_table(path, pd.read_parquet(path).sample(frac=1, random_state=0))
    build(first.path), build(second.path)
    assert contents(first.tables) == contents(second.tables)
    assert "007,'=cmd(),null," in (first.tables / "curves.csv").read_text()

    shutil.rmtree(second.jobs)
    shutil.rmtree(second.figures)
    build(second.path)
    assert contents(first.tables) == contents(second.tables)
    assert contents(first.figures) == contents(second.figures)


def test_several_folders_go_to_a_folder_of_their_own(tmp_path, no_charts):
    a, b = small_sweep(tmp_path / "a"), small_sweep(tmp_path / "b", seed=1)
    export(b.path, tmp_path / "shared")
    before = contents(a.path)
    assert str(tmp_path / "a+shared" / "tables") in build(a.path, tmp_path / "shared").summary
    assert contents(a.path) == before
    merged = pd.read_csv(tmp_path / "a+shared/tables/curves.csv")
    assert merged.groupby("seed").size().to_dict() == {0: 6, 1: 6}
    pd.testing.assert_frame_equal(load_results(a.path, b.path).tables["curves"], merged, check_dtype=False)
    for folders, taken in ([a.path, b.path], a.path), ([a.path], b.path), ([a.path], tmp_path / "shared"):
        with pytest.raises(UserError, match=r"other results.*plot\.folder"):
            build(*folders, folder=str(taken))


def test_a_sweeps_summary_has_a_line_for_each_job_and_details_of_those_that_ran(tmp_path, no_charts):
    jobs = [make_job(model, anchors=["question"]) for model in "ABC"]
    make_sweep(tmp_path, jobs, n=40)
    summary = build_report([tmp_path], QUICK, NO_WANDB, ran=[jobs[1].name]).summary
    assert [summary.count(f"{model} on PopQA") for model in "ABC"] == [1, 2, 1]
    assert summary.count("Dropped") == 1
    (line,) = [line for line in summary.splitlines() if line.startswith("C on PopQA")]
    assert f"{100 * 11 / 43:.1f}%" in line
    assert repr(load_results(tmp_path)).count("Dropped") == 3


def test_old_figures_go_and_the_users_own_stay(tmp_path, one_chart, monkeypatch):
    exact = {"anchors": ["question"]}
    sweep = make_sweep(tmp_path, [make_job("A", **exact), make_job("B", **exact, layers={"name": "late"})])
    monkeypatch.setattr(view, "MAX_PANELS", 2)
    build(tmp_path, panels=(("B", "Absent"), ("Absent",)), formats=("svg",))
    assert pngs(sweep) == ["accuracy", "accuracy_b", "accuracy_layers-late"]
    (sweep.figures / "accuracy_mine.png").write_bytes(b"mine")
    build(tmp_path, models=("A",))
    assert pngs(sweep) == ["accuracy", "accuracy_mine"]
    assert not list(sweep.figures.glob("*.svg"))


def test_a_sweep_in_which_every_job_failed_still_gets_a_report(tmp_path):
    sweep = register(tmp_path, [make_job()])
    fail(sweep, make_job(), "Gated <model>.")
    assert build(tmp_path).missing == ["Tiny on PopQA: Gated <model>."]
    assert "Gated &lt;model&gt;." in sweep.report.read_text()
    save_answers(sweep, make_job(), n=8)
    assert "3 of 11 answers" in build(tmp_path).summary
    assert "Zorbville" in sweep.examples.read_text()
    assert pngs(sweep) == []


def test_an_export_has_the_numbers_and_nothing_private(tmp_path, one_chart):
    good, bad, cut = make_job(anchors=["question"]), make_job("Bad"), Cut("subject")
    sweep = make_sweep(tmp_path / "sweep", [good])
    fail(register(sweep.path, [bad]), bad, "Where is Zorbville? failed in someone's cache")
    reason = "no subject and/or property in /home/someone/q.csv"
    sweep.job(good.name).cut(cut.name).save("knockout", cut.settings, {}, not_applicable=reason)
    sweep.register([], [], plot={"folder": "/home/someone/paper", "dpi": 40}, wandb={"entity": "someone"})
    build(sweep.path)
    (sweep.tables / "notes.csv").write_text("Zorbville")

    export(sweep.path, out := tmp_path / "out")
    files = contents(out)
    top = {name.split("/")[0] for name in files}
    assert top == {".written.json", "sweep.json", "report.html", "tables", "figures"}
    for secret in ("Zorbville", "Quuxland", "Blimland", "31337", "someone", "987654", str(tmp_path)):
        assert not [name for name, content in files.items() if secret.encode() in content]
    assert b"no subject and/or property in <path>" in files["tables/results.csv"]
    assert files["tables/curves.csv"] == (sweep.tables / "curves.csv").read_bytes()
    assert json.loads(files["sweep.json"])["jobs"][good.name]["settings"] == good.settings
    assert load_results(out).missing == ["Bad on PopQA: it had no result when it was exported"]
    export(sweep.path, out)
    assert contents(out) == files


def test_an_export_never_replaces_anything_else(built, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    other = register(tmp_path / "other", [make_job()])
    before = contents(tmp_path)
    for destination in (tmp_path, tmp_path / "thesis.tex", other.path, built[0].path):
        with pytest.raises(UserError, match=r"in use.*empty folder"):
            export(built[0].path, destination)
    assert contents(tmp_path) == before
