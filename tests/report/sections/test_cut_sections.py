"""The tables and figures of `sources`, `tokens`, `heads` and `behaviour`, from planted per-example values."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from anchoring.config import PlotConfig
from anchoring.errors import NotApplicable
from anchoring.report import registry
from anchoring.report.build import build_report
from anchoring.report.collect import collect
from anchoring.report.plots.view import View
from anchoring.report.stats import bootstrap
from anchoring.studies.sources import report
from tests.report.offline import curve_keys
from tests.report.sections.planted import (
    CLEAN,
    CORRECT,
    DEPTH,
    IDS,
    INDEX,
    N,
    Q,
    flip,
    layered,
    one,
    plant,
    save_studies,
    tables_of,
)
from tests.report.synthetic import NO_WANDB, QUICK, make_job, make_sweep

STUDIES = ["sources", "tokens", "heads", "behaviour"]
NOISE = np.random.default_rng(0).normal(size=(4, N))
RANKING = [(1, 0), (0, 1), (0, 0), (1, 1)]
FALL = np.where(INDEX % 2, 5, 1) + 0.1 * NOISE[0]  # odd examples are wrong, and the cut moves them most


def frames(rows, ids=IDS):
    return pd.concat(pd.DataFrame({"id": ids} | row) for row in rows)


def saved_heads(summed=4.0):
    effects = dict(zip(RANKING, summed * np.array([0.75, 0.25, 0, 0]), strict=True))
    left = {("attribution", 1): 1.0, ("attribution", 4): 0.0, ("random", 1): 3.0, ("random", 4): 0.0}
    return {
        "": frames([{"use": np.where(INDEX < 200, "rank", "check"), "logit_clean": 4.0, "logit_cut": 0.0}]),
        "effects": frames(
            [{"layer": at, "head": h, "effect": e} for (at, h), e in effects.items()], IDS[:200]
        ),
        "check": frames([{"ranking": r, "k": k, "logit_cut": x} for (r, k), x in left.items()], IDS[200:]),
    }


def saved():
    parts = {
        "kind": NOISE[0],
        "answer": NOISE[1] + CORRECT,
        "question": NOISE[2],
        "match": NOISE[3] + 3 * CORRECT,
    }
    tokens = [("subject", 0.2), ("subject", 0.6), ("other", 0.8)]
    behaviour = {
        **{"logprob_clean": -1.0, "logprob_cut": -1 - FALL, "response_changed": True, "answer_changed": Q},
        **{"logit_clean": 1.0 * (CORRECT | (INDEX % 2 == 1)), "logit_cut": NOISE[1] - FALL},
        **{"correct_clean": CORRECT, "correct_cut": CORRECT & ~Q, "response_cut": np.where(Q, "No", IDS)},
    }
    return {
        "sources": {"": frames({"layer": k, "logit": sum(parts.values())} | parts for k in range(DEPTH))},
        "tokens": {
            "": frames(
                {"layer": k, "position": at, "token": "x", "role": role, "p_clean": 0.8, "p_cut": p}
                for k in range(DEPTH)
                for at, (role, p) in enumerate(tokens)
            )
        },
        "heads": saved_heads(),
        "behaviour": {"": frames([behaviour])},
    }


def planted_sweep(path, **tables):
    details = {"probe_layer": 1, "ranking": RANKING}
    return plant(path, asked=STUDIES, details=details, **saved() | tables)[0]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return planted_sweep(tmp_path_factory.mktemp("cuts"))


@pytest.fixture(scope="module")
def tables(sweep):
    return tables_of(sweep)


def test_a_share_is_a_sources_part_of_the_gap_between_right_and_wrong(tables):
    rows = saved()["sources"][""].query("layer == 2")
    gaps = rows[CORRECT].mean(numeric_only=True) - rows[~CORRECT].mean(numeric_only=True)
    row = one(tables["sources"], layer=2, source="answer")
    assert (row["share"], row["gap"]) == pytest.approx((100 * gaps["answer"] / gaps["logit"], gaps["answer"]))
    error = np.sqrt(1 / CORRECT.sum() + 1 / (~CORRECT).sum())
    assert row["gap_high"] - row["gap_low"] == pytest.approx(2 * 1.96 * error, rel=0.15)


def test_responses_to_one_question_are_resampled_together():
    counts = bootstrap.draws(pd.Series(["Who?", "Why?", "Who?", "How?"]))
    assert (counts[:, 0] == counts[:, 2]).all()
    assert (counts[:, 0] != counts[:, 1]).any()


def test_a_roles_change_is_the_mean_over_each_examples_tokens(tables):
    subject = one(tables["tokens"], layer=1, role="subject", answers="right")
    assert (subject["n"], subject["delta_p"]) == (CORRECT.sum(), -40)
    assert one(tables["tokens_best"], role="other", answers="all")["delta_p"] == 0


def test_heads_are_ranked_and_their_cuts_are_shares_of_the_whole(tables):
    top = one(tables["heads"], rank=1)
    assert (top["layer"], top["head"], top["effect"]) == (1, 0, 3)
    check = tables["heads_check"].set_index(["ranking", "k"])
    assert check["share"].tolist() == [75, 100, 25, 100]
    assert check.loc[("attribution", 4), "heads"] == "L1H0+L0H1+L0H0+L1H1"
    assert one(tables["heads_total"])["warning"] == ""


def test_heads_that_do_not_add_up_or_have_no_whole_effect_say_so(tmp_path):
    heads = saved_heads(summed=3.0)
    heads[""]["logit_cut"] = np.where(INDEX < 200, 0, 4 + (-1.0) ** INDEX)
    tables = tables_of(planted_sweep(tmp_path, heads=heads))
    assert "raise heads.steps" in one(tables["heads_total"])["warning"]
    assert tables["heads_check"]["share"].isna().all()
    assert "not shown to move" in tables["heads_check"]["reason"][0]


def test_behaviours_measures(tables):
    def value(measure, pathway="All", answers="all"):
        return one(tables["behaviour"], anchor="question", measure=measure, pathway=pathway, answers=answers)[
            "value"
        ]

    assert value("logprob_change", "Q-Anchored", "wrong") == pytest.approx(-FALL[Q & ~CORRECT].mean())
    assert (value("answer_changed", "Q-Anchored"), value("answer_changed", "A-Anchored")) == (100, 0)
    assert (value("accuracy_clean", answers="right"), value("accuracy_cut", answers="right")) == (100, 50)
    assert value("same_response") == 100 * Q.mean()
    rows = saved()["behaviour"][""]
    expected = spearmanr(-FALL, rows["logit_cut"] - rows["logit_clean"]).statistic
    assert value("rank_correlation") == pytest.approx(expected, abs=1e-5)
    # The probe scores odd examples like right ones. They fill the upper half, and a third of the lower.
    assert (value("auc_moved"), value("auc_unmoved")) == pytest.approx((50, 100 - 50 / 3))


def test_each_study_has_its_figures_and_interactive_charts(sweep, monkeypatch):
    charts = [chart for study in STUDIES for chart in registry.sections()[study].charts]
    monkeypatch.setattr(registry, "charts", lambda: charts)
    assert build_report([sweep.path], QUICK, NO_WANDB).missing == []
    assert {path.stem for path in sweep.figures.glob("*.png")} == {c.name for c in charts} - {"sources_size"}
    metrics = [key.partition("/")[0] for key in curve_keys(collect(sweep))]
    assert (metrics.count("sources_gap"), metrics.count("tokens_delta_p")) == (4, 2)


def view_of_models(path, sizes, **seeds):
    """`sizes` has each model's parameters, or None. The match carries 0%, 25%, 50%, … of their signal."""
    jobs = [make_job(m, "NQ", ["question"], m * 40, studies=["sources"], seed=seeds.get(m, 0)) for m in sizes]
    sweep = make_sweep(path, jobs, swept=["seed"] if seeds else [], n=N, depth=DEPTH)
    for at, (job, size) in enumerate(zip(jobs, sizes.values(), strict=True)):
        parts = {"kind": 0.0, "answer": CORRECT * (4.0 - at), "question": 0.0, "match": CORRECT * 1.0 * at}
        rows = frames({"layer": k, "logit": 4.0 * CORRECT} | parts for k in range(DEPTH))
        save_studies(sweep, job, {"sources": {"": rows}})
        folder = sweep.job(job.name)
        folder.write_facts(folder.read_facts() | ({"parameters": size} if size else {}))
    return View.of(collect(sweep), QUICK)


def test_shares_are_drawn_against_the_saved_sizes(tmp_path):
    sizes = {"a": 8_030_000_000, "b": 134_515_008, "c": 7_240_000_000, "d": None}
    figure = report.draw_sizes(view_of_models(tmp_path, sizes))
    (axes,) = figure.axes
    means, dots = (line for line in axes.lines if line.get_color() == report.SOURCES["match"].colour)
    assert dots.get_xydata() == pytest.approx(np.array([[8.03e9, 0], [1.35e8, 25], [7.24e9, 50]]), rel=0.1)
    assert means.get_ydata().tolist() == [25, 25]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["135M", "7B–8B"]
    assert figure.get_suptitle() == "Left out, with no saved size: d"


def test_no_line_joins_the_sizes_of_models_whose_settings_differ(tmp_path):
    figure = report.draw_sizes(view_of_models(tmp_path, {"a": 10**8, "b": 10**9, "c": 10**10}, c=1))
    (axes,) = figure.axes
    lines = [line for line in axes.lines if line.get_color() == report.SOURCES["match"].colour]
    drawn = [(line.get_marker(), line.get_ydata().tolist()) for line in lines]
    assert drawn == [("None", [0, 25]), ("o", [0, 25]), ("None", [50]), ("s", [50])]
    legend = figure.legends[0]
    named = {
        t.get_text(): line.get_marker() for t, line in zip(legend.texts, legend.get_lines(), strict=True)
    }
    assert (named["seed=0"], named["seed=1"]) == ("o", "s")


def test_a_folder_without_sizes_says_so(tmp_path):
    with pytest.raises(NotApplicable, match="lack the number of parameters of b"):
        report.draw_sizes(view_of_models(tmp_path, {"a": 1000, "b": None}))


def test_a_cell_of_some_heads_is_grouped_by_the_cut_of_all_and_can_be_selected(tmp_path):
    def values(job, cell, correct, depth):
        return layered(CLEAN), layered(CLEAN if cell.heads else flip(Q))

    sweep = make_sweep(tmp_path, [make_job(knockout={"heads": "L1H0"})], n=N, depth=DEPTH, values=values)
    for heads, change in (("L1H0", 0), ("null", -100 * np.abs(2 * CLEAN[Q] - 1).mean())):
        view = View.of(collect(sweep), PlotConfig(where=(f"knockout.heads:{heads}",)))
        row = one(view.get("curves"), anchor="question", layer=2, pathway="Q-Anchored")
        assert (row["n"], row["delta_p"]) == pytest.approx((Q.sum(), change))
