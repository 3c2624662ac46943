"""Where panels stand when not every model was run with the same settings and data sets."""

import random
from itertools import product

import pandas as pd
import pytest

from anchoring.report.collect import collect
from anchoring.report.plots.dots import Dots
from anchoring.report.plots.panels import PanelRow, grid, panels_of
from anchoring.report.plots.view import View
from anchoring.report.results import load_results
from tests.report.synthetic import QUICK, make_job, make_sweep, small_sweep


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    jobs = [make_job(model, dataset, ["question"]) for model in ("1B", "8B") for dataset in ("PopQA", "NQ")]
    return View.of(collect(make_sweep(tmp_path_factory.mktemp("placing"), jobs)), QUICK)


def drawn(view, *results):
    """The axes at each (row, column), for results that are written as `model dataset prompt`."""
    frame = pd.DataFrame([result.split() for result in results], columns=["model", "dataset", "prompt"])
    row = PanelRow("y", lambda axes, panel: axes.set_label(" ".join(panel.values())))
    figure = grid(view, panels_of(view, frame, ["dataset", "prompt"]), [row], "x")
    return {(a.get_subplotspec().rowspan.start, a.get_subplotspec().colspan.start): a for a in figure.axes}


def names(panels):
    return {place: axes.get_label() for place, axes in panels.items()}


def test_a_second_prompt_of_one_model_stands_beside_that_model(view):
    results = ["8B PopQA short", "8B NQ short", "8B NQ free", "1B PopQA free", "1B NQ free"]
    assert names(drawn(view, *results)) == {
        (0, 0): "1B PopQA free",
        (0, 1): "8B PopQA short",
        (1, 0): "1B NQ free",
        (1, 1): "8B NQ short",
        (1, 2): "8B NQ free",
    }


def test_a_setting_that_every_model_has_gets_a_row(view):
    panels = drawn(view, "1B NQ free", "1B NQ short", "8B NQ free", "8B NQ short")
    assert [names(panels)[row, 1] for row in (0, 1)] == ["8B NQ short", "8B NQ free"]


def test_a_missing_result_leaves_a_gap_and_every_row_and_column_keeps_its_label(view):
    paper = view.with_options(style="paper")
    panels = drawn(paper, "8B PopQA free", "1B NQ free", "8B NQ free")
    assert names(panels) == {(0, 1): "8B PopQA free", (1, 0): "1B NQ free", (1, 1): "8B NQ free"}
    assert [place for place, axes in panels.items() if axes.get_ylabel()] == [(0, 1), (1, 0)]
    panels = drawn(paper, "1B PopQA free", "8B PopQA free", "8B NQ free")
    assert [place for place, axes in panels.items() if axes.get_xlabel()] == [(0, 0), (1, 1)]


def test_panels_close_up_where_gaps_would_be_half_of_the_figure(view):
    assert set(drawn(view, "1B PopQA free", "8B NQ free")) == {(0, 0), (0, 1)}


@pytest.mark.parametrize("seed", range(12))
def test_any_results_get_a_place_each(view, seed):
    rng = random.Random(seed)
    every = list(map(" ".join, product(["1B", "8B"], ["PopQA", "NQ"], ["free", "short", "mine"])))
    results = rng.sample(every, seed + 1)
    options = {"style": rng.choice(["paper", "report"]), "columns": rng.choice([None, 2, 6])}
    assert sorted(names(drawn(view.with_options(**options), *results)).values()) == sorted(results)


def test_gaps_may_take_a_further_row(view):
    results = [f"{model} {dataset} free" for model in ("1B", "8B") for dataset in ("PopQA", "NQ")]
    panels = names(drawn(view, *results, "1B PopQA short", "8B NQ short"))
    assert (panels[0, 0], panels[2, 1]) == ("1B PopQA short", "8B NQ short")


def test_each_method_version_gets_a_panel_that_names_it(tmp_path, monkeypatch):
    for version in (1, 2):
        monkeypatch.setattr("anchoring.job.METHOD_VERSION", version)
        small_sweep(tmp_path)
    titles = [axes.get_title() for axes in load_results(tmp_path).figure("auc").axes]
    assert titles == ["Tiny\nmethod_version=1", "Tiny\nmethod_version=2"]


def test_only_what_was_run_is_said_to_have_no_estimate(view):
    labels = {"Q-Anchored": "Q", "A-Anchored": "A", "not run": "?"}
    dots = Dots(view.only(model=["1B"], anchor=["question"]), "pathways", ["kind"], labels)
    rows = dots.frame.rename(columns={"pathway": "kind"})
    rows.loc[(rows["kind"] == "A-Anchored") & (rows["dataset"] == "NQ"), "share"] = None
    rows = rows[(rows["kind"] != "Q-Anchored") | (rows["dataset"] != "NQ")]
    (axes,) = dots.figure([dots.row("share", "Share", rows)]).axes
    assert [(text.get_text(), round(text.get_position()[0])) for text in axes.texts] == [("no estimate", 1)]
