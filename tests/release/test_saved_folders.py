"""A folder that any release saved still opens, and gives the numbers that the release gave.

In each release's folder, `sweep/` is what it saved, and `sweep/tables/`, `export/`, `detected/` and `traced/`
are its own output. Later releases may add tables, columns and rows, so only the released ones are compared.
Intervals and claims rest on more choices than estimates do, and have tests of their own.
"""

import json
import shutil
from contextlib import chdir
from functools import cache

import pandas as pd
import pytest

import anchoring
from anchoring.cli import main
from anchoring.config.sharing import shared_settings
from tests.release.releases import FIRST, RELEASES, SECOND

FIRST_FIGURES = {
    *("delta_p", "accuracy", "share", "auc", "saliency", "patching", "answer_only", "boundary", "awareness"),
    *("audit_delta_p", "audit_null", "audit_flips", "audit_verdicts", "audit_gaps", "audit_auc", "detectors"),
}
ONE_FIGURE = ["plot.figures=[delta_p]", "plot.formats=[png]", "plot.dpi=30"]

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def each_file(pattern):
    paths = [path for release in RELEASES for path in sorted(release.glob(pattern))]
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parents[1].name}-{path.stem}")


def released_figures(release):
    if release == FIRST:
        return FIRST_FIGURES
    written = json.loads((release / "sweep/.written.json").read_text())
    return {name[len("figures/") : -len(".png")] for name in written if name.endswith(".png")}


@cache
def loaded(release):
    return anchoring.load_results(release / "sweep")


def read_tables(folder):
    tables = {path.stem: pd.read_csv(path) for path in sorted((folder / "tables").glob("*.csv"))}
    # These rows counted a change under any seed, and now give the mean over the seeds.
    return tables | {"audit": tables["audit"][~tables["audit"]["measure"].str.startswith("seed_changes")]}


def is_interval(column):
    return column in ("low", "high") or column.endswith(("_low", "_high"))


def rows_of(table):
    return table.astype(object).where(table.notna(), "").to_numpy().tolist()


def assert_has_rows(table, released, name):
    """Every released row is there, in the same order, in all of its columns. Tables hold 6 decimals."""
    assert [column for column in released if column not in table] == [], f"{name}.csv lacks columns"
    remaining = iter(rows_of(table[list(released)]))
    for row in rows_of(released):
        found = any(other == row or other == pytest.approx(row, abs=1.5e-6) for other in remaining)
        assert found, f"{name}.csv lacks {dict(zip(released, row, strict=True))}"


def assert_has_released_estimates(tables, folder, shared=False):
    """Each table and column of `folder` is still there, and all but intervals and claims are unchanged."""
    released = read_tables(folder)
    if shared:  # a copy withholds private settings, such as the name of the reader's folder
        settings = released["results"]["settings"].map(json.loads)
        released["results"]["settings"] = settings.map(shared_settings).map(json.dumps)
    assert len(released) >= 23
    assert set(tables) >= set(released)
    for name, expected in released.items():
        assert set(tables[name]) >= set(expected), name
        if name != "claims":
            estimates = [column for column in expected if not is_interval(column)]
            assert_has_rows(tables[name], expected[estimates], name)


def assert_has_figures(folder, names):
    assert {path.stem for path in (folder / "figures").glob("*.png")} >= names
    html = (folder / "report.html").read_text()
    assert [name for name in names if f'<img alt="{name}"' not in html] == []


@each_release
def test_it_loads(release):
    results = loaded(release)
    assert_has_released_estimates(results.tables, release / "sweep")
    assert results.missing == []
    assert set(results.figures) >= released_figures(release)
    assert len(results.examples()) == {FIRST: 120, SECOND: 300}[release]
    assert {"id", "layer", "p_clean", "p_cut"} <= set(results.per_example())
    assert {"id", "seed", "p_clean", "p_cut"} <= set(results.per_example("audit", "seeds"))


@each_release
def test_its_intervals_are_the_same(release):
    for name, expected in read_tables(release / "sweep").items():
        if name != "claims" and any(map(is_interval, expected)):
            assert_has_rows(loaded(release).tables[name], expected, name)


@each_release
def test_its_claims_are_judged_by_todays_rules_and_say_what_their_intervals_omit(release):
    released, claims = read_tables(release / "sweep")["claims"], loaded(release).tables["claims"]
    both = released.merge(claims, how="left", on=["job", "claim"], suffixes=("_released", ""))
    assert (
        both["verdict"].isin(["supported", "contradicted", "inconclusive", "not applicable", "not run"]).all()
    )
    assert both.loc[both["verdict_released"] != "not run", "verdict"].ne("not run").all()
    assert set(claims["intervals"]) <= {"probes fixed", ""}
    assert set(loaded(release).tables["curves"]["intervals"]) == {"probes fixed"}


@each_release
def test_it_plots(release, tmp_path):
    sweep = shutil.copytree(release / "sweep", tmp_path / "sweep")
    shutil.rmtree(sweep / "tables")
    assert main(["plot", str(sweep), *ONE_FIGURE]) == 0
    assert_has_released_estimates(read_tables(sweep), release / "sweep")
    assert_has_figures(sweep, {"delta_p"})


@each_release
def test_it_exports(release, tmp_path):
    sweep = shutil.copytree(release / "sweep", tmp_path / "sweep")
    manifest = json.loads((sweep / "sweep.json").read_text())
    manifest["plot"]["figures"] = ["delta_p"]  # for speed: the next test draws them all
    (sweep / "sweep.json").write_text(json.dumps(manifest))
    assert main(["export", str(sweep), str(tmp_path / "shared")]) == 0
    released = release / ("sweep" if release == FIRST else "export")  # the first's is of another sweep
    assert_has_released_estimates(read_tables(tmp_path / "shared"), released, shared=True)
    assert_has_figures(tmp_path / "shared", {"delta_p"})


@each_release
def test_its_export_plots_every_figure(release, tmp_path):
    """An export has no `jobs/`, so today's figures are drawn from the release's own tables."""
    quick = ["plot.formats=[png]", "plot.dpi=30"]
    if release == FIRST:
        quick += ["plot.models=[SmolLM2-135M-Instruct]", "plot.datasets=[PopQA]"]
    else:
        quick += ["plot.models=[model]", "plot.datasets=[questions]"]
    assert main(["plot", str(release / "export"), f"plot.folder={tmp_path}", *quick]) == 0
    assert_has_released_estimates(read_tables(tmp_path), release / "export", shared=True)
    assert_has_figures(tmp_path, released_figures(release))


@each_release
def test_its_jobs_are_done(release, capsys):
    assert main(["status", str(release / "sweep")]) == 0
    lines = capsys.readouterr().out.splitlines()
    for job in (release / "sweep/jobs").iterdir():
        (line,) = [line for line in lines if job.name[-8:] in line]
        assert "done" in line


def assert_same_output(table, path):
    expected = pd.read_csv(path)
    rows = [pytest.approx(row, abs=1e-4) for row in rows_of(expected)]
    assert rows_of(table[list(expected)]) == rows


@each_file("detected/*.csv")
def test_it_detects(path, tmp_path):
    """The file is named `[<job>.]<detector>.csv`."""
    job, _, name = path.stem.rpartition(".")
    options = [f"--job={job}"] * bool(job) + [f"--detector={name}"] * (name != "default")
    with chdir(path.parents[1]):  # the saved paths are relative to it
        assert (
            main(["detect", "sweep", "new.jsonl", "--device=cpu", f"--output={tmp_path}/o.csv", *options])
            == 0
        )
    assert_same_output(pd.read_csv(tmp_path / "o.csv"), path)


@each_release
def test_its_detector_answers_in_python_with_a_moved_model(release, tmp_path):
    expected = pd.read_csv(
        release / "detected" / ("probe.csv" if release == FIRST else "questions.probe.csv")
    )
    model = shutil.copytree(release / "model", tmp_path / "moved")
    detector = anchoring.Detector.load(release / "sweep", "probe", job="questions", model=model, device="cpu")
    answers = detector.ask(expected["question"].tolist())
    assert answers["p_correct"].tolist() == pytest.approx(expected["p_correct"].tolist(), abs=1e-4)


@each_file("traced/*.csv")
def test_it_traces_new_questions(path):
    questions = []
    for text in pd.read_csv(path)["question"].unique():
        prop, _, place = text.removeprefix("What is the ").removesuffix("?").partition(" of ")
        questions.append(anchoring.Question(place, text, subject=place, property=prop))
    with chdir(path.parents[1]):
        assert_same_output(anchoring.Tracer.load("sweep", job=path.stem, device="cpu").trace(questions), path)


@each_file("traced/*.csv")
def test_it_traces_its_own_questions_to_the_saved_probabilities(path):
    (job,) = path.parents[1].glob(f"sweep/jobs/*-{path.stem}-*")
    examples = pd.read_parquet(job / "examples.parquet").query("fold == 1")
    saved = pd.read_parquet(job / "effects/question-all-zero.parquet").set_index("id").loc[examples["id"]]
    with chdir(path.parents[1]):
        table = anchoring.Tracer.load(job, device="cpu").trace(
            examples["question"], examples["response"], fold=1
        )
    for column in ("layer", "p_clean", "p_cut"):
        assert table[column].tolist() == pytest.approx(saved[column].tolist(), abs=1e-4)
