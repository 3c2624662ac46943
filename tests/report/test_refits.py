"""Intervals that include the probes' fit, and the fair control. `make validate` is the large version."""

import numpy as np
import pandas as pd
import pytest
import torch

from anchoring.probes.crossfit import draw_halves
from anchoring.report.checks import beyond
from anchoring.report.stats import intervals
from anchoring.report.tables.refits import widen
from validation import answering, scores
from validation.job import tables_of
from validation.worlds import EQUAL_CUTS, NO_SIGNAL, ONE_SIGNAL, TWO_PATHWAYS, Simulated


def table(values, half=0.0, **columns):
    values = np.asarray(values, float)
    return pd.DataFrame(columns | {"x": values, "x_low": values - half, "x_high": values + half})


@pytest.mark.parametrize("variance_of_a_half", [1.3, 2])
def test_halves_recover_a_spread_that_the_interval_over_examples_misses(variance_of_a_half):
    rng, runs = np.random.default_rng(0), 4000
    pairs = [tuple(table(rng.normal(0, np.sqrt(variance_of_a_half), runs)) for _ in "ab") for _ in range(5)]
    found = widen(table(rng.normal(0, 1, runs), half=0.4), pairs)
    assert 0.94 < ((found["x_low"] < 0) & (found["x_high"] > 0)).mean() < 0.99
    assert (found["x_high"] - found["x"]).mean() < 1.65 * intervals.Z


def test_rows_are_matched_by_name_and_none_gets_an_interval_that_no_pair_measured():
    whole = table([0, 0, 0, 0], 1, name=list("abcd"), intervals=[None, None, None, "probes fixed"])
    pair = table([9, 0, 9], name=list("dba")), table([0, 0, 0, 0], name=list("abcd"))
    found = widen(whole, [pair])
    assert found["x_high"].tolist() == pytest.approx([73.623, 1, np.nan, 1], rel=1e-4, nan_ok=True)
    assert found["intervals"].tolist() == ["refitted"] * 3 + ["probes fixed"]
    assert set(widen(table([0], 1), [])["intervals"]) == {"probes fixed"}


def test_an_auc_gets_no_allowance_however_its_table_names_it():
    def tables(value, half=0.0):
        own = table([value] * 2, half, measure=["delta_p_q", "auc_cut"])
        return own.join(table([value] * 2, half).rename(columns=lambda name: name.replace("x", "auc")))

    found = widen(tables(0), [(tables(1), tables(-1))] * 5)
    assert found["x_high"].tolist() == pytest.approx([2.5706 * np.sqrt(5 / 3), 2.5706], rel=1e-4)
    assert found["auc_high"].tolist() == pytest.approx([2.5706] * 2, rel=1e-4)


def test_responses_to_one_question_stay_in_one_half_and_count_once():
    questions, labels = [f"q{at // 4}" for at in range(200)], torch.arange(200) % 8 < 4
    halves = draw_halves(labels, questions, questions, folds=3, pairs=2, seed=0)
    assert len(halves) == 4
    for one, other in zip(halves[::2], halves[1::2], strict=True):
        assert torch.equal(one.among, ~other.among)
        assert (one.among.view(-1, 4) == one.among[::4, None]).all()
    copies = intervals.percent_of_questions("x", pd.Series(labels.numpy()), pd.Series(questions))
    assert copies == pytest.approx(intervals.percent("x", labels[::4].numpy()))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("low", "high", "expected"), [(1, 3, (True, False)), (-3, 6, (False, False)), (-3, 4, (False, True))]
)
def test_only_an_interval_that_excludes_the_stated_size_contradicts(sign, low, high, expected):
    row = intervals.estimate("x", sign * (low + high) / 2, *sorted([sign * low, sign * high]))
    check = beyond("", row, "x", "", sign=sign, size=5 * sign)
    assert (check.passed, check.contradicted) == expected


def simulate(world, seed):
    return tables_of(Simulated(world, 400, seed, width=48, depth=2), probe={"folds": 3, "refits": 3})


@pytest.fixture(scope="module")
def runs():
    return {
        world: [simulate(world, seed) for seed in range(4)] for world in (NO_SIGNAL, ONE_SIGNAL, EQUAL_CUTS)
    }


def test_the_real_probes_and_tables_cover_and_are_not_too_wide(runs):
    estimates = pd.concat(
        [scores.estimates_of(one).assign(world=world) for world, own in runs.items() for one in own],
        ignore_index=True,
    )
    found = scores.coverage(estimates.assign(kind="all")).iloc[0]
    assert found["coverage"] >= 90
    assert found["width"] <= 2  # three pairs give wider intervals than the default five


def test_the_control_finds_a_stronger_cut_and_not_an_equal_one_which_the_papers_groups_favour(runs):
    def says_right(world):
        return pd.concat(one["control"] for one in runs[world]).query("clean_verdict == 'says right'")

    assert (says_right(ONE_SIGNAL)["excess_high"] < 0).sum() >= 3
    equal = says_right(EQUAL_CUTS)
    assert ((equal["excess_low"] < 0) & (equal["excess_high"] > 0)).all()
    grouped = pd.concat(one["pathways"] for one in runs[EQUAL_CUTS]).query("pathway == 'Q-Anchored'")
    by_cut = grouped.groupby("anchor")["delta_p"].mean()
    assert by_cut["question"] - by_cut["random"] < -3 * abs(equal["excess"].mean())


@pytest.mark.parametrize("world", [NO_SIGNAL, TWO_PATHWAYS])
def test_a_shift_that_any_change_causes_does_not_pass_for_dependence_on_the_question(world):
    probe = {"kind": "plain", "refits": 0}
    tables = tables_of(Simulated(world, 1000, 0, depth=1), studies=["knockout", "answer_only"], probe=probe)
    within = tables["answer_only_gaps"].set_index("clean_verdict").loc["within"]
    claim = tables["claims"].set_index("claim").loc["Removing the question moves Q-Anchored more"]
    assert within["gap_high"] < 0
    assert claim["as_stated"] == "supported"
    assert (claim["verdict"] == "supported") == (world == TWO_PATHWAYS)


def test_a_probe_of_truth_passes_candidates_and_needed_copies_show_in_restatement():
    sample = answering.Answering(answering.READS_TRUTH, 500, 0)
    tables = tables_of(sample, probe={"refits": 0}, **answering.STUDIES)
    verdicts = tables["claims"].set_index("claim").loc[list(answering.TRUTH), "verdict"]
    assert verdicts.eq("supported").tolist() == [True, False]
    assert tables["restatement_copies"].set_index("among").loc["A-Anchored", "excess_low"] > 0
