"""A folder saved by release 36ff9fc still opens, and gives the numbers that the release gave.

`make_fixture.py` made `saved/`. Its `sweep/tables/` and `detected/` are the release's own output. Later
releases may add tables, columns and rows, so only the released ones are compared.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import anchoring
from anchoring.cli import main

SAVED = Path(__file__).with_name("saved")
REFERENCE = SAVED / "export"
"""The tables and `sweep.json` of the reference study, as the release exported them."""
FIGURES = {
    *("delta_p", "accuracy", "share", "auc", "saliency", "patching", "answer_only", "boundary", "awareness"),
    *("audit_delta_p", "audit_null", "audit_flips", "audit_verdicts", "audit_gaps", "audit_auc", "detectors"),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A copy to work in. The saved paths are relative to it."""
    monkeypatch.chdir(shutil.copytree(SAVED, tmp_path / "saved"))
    return Path.cwd()


def read_tables(sweep):
    return {path.stem: pd.read_csv(path) for path in (sweep / "tables").glob("*.csv")}


def rows_of(table):
    return table.astype(object).where(table.notna(), "").to_dict("records")


def assert_has_released_rows(tables, released):
    """Every released row is there, in the same order. Tables hold 6 decimals."""
    assert len(released) >= 23
    for name, expected in released.items():
        remaining = iter(rows_of(tables[name][list(expected)]))
        for row in rows_of(expected):
            assert pytest.approx(row, abs=1.5e-6) in remaining, f"{name}.csv lacks {row}"


def assert_has_released_figures(sweep):
    assert {path.stem for path in (sweep / "figures").glob("*.png")} >= FIGURES
    html = (sweep / "report.html").read_text()
    assert [name for name in FIGURES if f'<img alt="{name}"' not in html] == []


def test_it_plots(folder):
    shutil.rmtree(folder / "sweep/tables")
    assert main(["plot", "sweep"]) == 0
    assert_has_released_rows(read_tables(folder / "sweep"), read_tables(SAVED / "sweep"))
    assert_has_released_figures(folder / "sweep")


def test_it_loads():
    results = anchoring.load_results(SAVED / "sweep")
    assert_has_released_rows(results.tables, read_tables(SAVED / "sweep"))
    assert results.missing == []
    assert set(results.figures) >= FIGURES
    assert results.figure("delta_p", anchors=["random"]).axes
    assert len(results.examples()) == 120
    assert {"id", "layer", "p_clean", "p_cut"} <= set(results.per_example())
    assert {"id", "seed", "p_clean", "p_cut"} <= set(results.per_example("audit", "seeds"))


def test_it_exports(folder):
    assert main(["export", "sweep", "shared"]) == 0
    assert_has_released_rows(read_tables(folder / "shared"), read_tables(SAVED / "sweep"))
    assert_has_released_figures(folder / "shared")


def test_it_has_a_status(folder, capsys):
    assert main(["status", "sweep"]) == 0
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "a77880ed" in line]
    assert "done" in line


@pytest.mark.parametrize("name", sorted(path.stem for path in SAVED.glob("detected/*.csv")))
def test_it_detects(folder, name):
    choice = [] if name == "default" else ["--detector", name]
    assert main(["detect", "sweep", "new.jsonl", "--device", "cpu", *choice]) == 0
    expected = pd.read_csv(SAVED / "detected" / f"{name}.csv")
    found = pd.read_csv("new.detected.csv")[list(expected)]
    pd.testing.assert_frame_equal(found, expected, rtol=0, atol=1e-4)


def test_its_detector_answers_in_python_with_a_moved_model(tmp_path):
    expected = pd.read_csv(SAVED / "detected/probe.csv")
    model = shutil.copytree(SAVED / "model", tmp_path / "moved")
    detector = anchoring.Detector.load(SAVED / "sweep", "probe", model=str(model), device="cpu")
    answers = detector.ask(expected["question"].tolist())
    assert answers["p_correct"].tolist() == pytest.approx(expected["p_correct"].tolist(), abs=1e-4)


def test_its_export_plots(tmp_path):
    """An export has no `jobs/`, so it is drawn from its tables."""
    quick = [
        "plot.formats=[png]",
        "plot.dpi=30",
        "plot.models=[SmolLM2-135M-Instruct]",
        "plot.datasets=[PopQA]",
    ]
    assert main(["plot", str(REFERENCE), f"plot.folder={tmp_path}", *quick]) == 0
    assert_has_released_rows(read_tables(tmp_path), read_tables(REFERENCE))
    assert_has_released_figures(tmp_path)
