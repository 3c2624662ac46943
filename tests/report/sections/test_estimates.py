import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013
from sklearn.metrics import average_precision_score, roc_auc_score

from anchoring.report.stats import aucs, ranking
from anchoring.report.tables.groups import gaps
from anchoring.studies.saliency import report


def sample(n=300, seed=0, decimals=1):
    rng = np.random.default_rng(seed)
    labels = rng.random(n) < 0.3
    return (labels + rng.normal(size=n)).round(decimals), labels, rng


def gap_rows(values, q, says_right):
    examples = pd.DataFrame({"flipped": q, "p_clean": np.where(says_right, 0.9, 0.1)})
    return gaps("m", pd.Series(values), examples).set_index("clean_verdict")


def test_a_gap_between_percentages_has_newcombes_interval():
    """Newcombe (1998), example (a): 56/70 − 48/80."""
    hits, q = np.repeat([True, False, True, False], [56, 14, 48, 32]), np.arange(150) < 70
    row = gap_rows(hits, q, np.ones(150, bool)).loc["all"]
    assert [row["gap"], row["gap_low"], row["gap_high"]] == approx([20, 5.24, 33.39], abs=0.01)


def test_a_gap_that_is_the_verdicts_vanishes_within_it():
    says_right = np.arange(400) < 200
    q = np.where(says_right, np.arange(400) % 10 > 0, np.arange(400) % 10 == 0)
    rows = gap_rows(10.0 * says_right, q, says_right)
    assert rows["gap"].tolist() == approx([8, 0, 0, 0])


def test_strata_are_pooled_by_their_information_and_unknown_values_are_not_counted():
    sizes = [20, 20, 90, 10, 5]
    values = np.repeat([4, 0, 1, 0, np.nan], sizes)
    q, says_right = (np.repeat(x, sizes).astype(bool) for x in ([1, 0, 1, 0, 0], [1, 1, 0, 0, 0]))
    row = gap_rows(values, q, says_right).loc["within"]
    assert (row["n_q"], row["n_a"], row["gap"]) == (110, 30, approx((10 * 4 + 9 * 1) / 19))


def test_the_paired_gain_agrees_with_a_bootstrap():
    scores, labels, rng = sample()
    other = scores + rng.normal(size=len(scores))
    found, counts = aucs.gain("g", scores, other, labels), ranking.resample(len(labels))
    drawn = ranking.metrics(scores, labels, counts)["auc"] - ranking.metrics(other, labels, counts)["auc"]
    assert found["g"] == approx(100 * (roc_auc_score(labels, scores) - roc_auc_score(labels, other)))
    assert [found["g_low"], found["g_high"]] == approx(np.percentile(drawn[1:], [2.5, 97.5]), abs=1)


def test_the_auc_within_groups_counts_only_pairs_of_one_group():
    scores, labels, rng = sample()
    groups = rng.integers(40, size=len(labels))
    pairs = labels[:, None] & ~labels & (groups[:, None] == groups)
    expected = 50 * (1 + np.sign(scores[:, None] - scores)[pairs].mean())
    assert aucs.within("a", scores + 100 * groups, labels, groups)["a"] == approx(expected)
    assert aucs.within("a", scores, labels, 0 * groups) == approx(aucs.auc("a", scores, labels), abs=0.05)
    assert np.isnan(aucs.within("a", scores, labels, labels)["a"])


@pytest.mark.parametrize("decimals", [0, 8])
def test_metrics_agree_with_scikit_learn_on_the_sample_and_on_resamples(decimals):
    scores, labels, _ = sample(decimals=decimals)
    counts = ranking.resample(len(labels))
    assert (counts.sum(axis=1) == len(labels)).all()
    found = ranking.metrics(scores, labels, counts)
    for row in (0, 1, 1000):
        x, y = (values.repeat(counts[row].astype(int)) for values in (scores, labels))
        assert found["auc"][row] == approx(100 * roc_auc_score(y, x))
        assert found["ap_wrong"][row] == approx(100 * average_precision_score(~y, -x))
        if decimals:
            assert found["accuracy_abstain_20"][row] == approx(100 * y[x.argsort()][60:].mean())
            assert found["accuracy_abstain_50"][row] == approx(100 * y[x.argsort()][150:].mean())


def test_a_constant_score_gains_nothing_from_the_order_of_the_rows():
    found = ranking.metrics(np.zeros(100), np.arange(100) >= 70, ranking.resample(100))
    assert [values[0] for values in found.values()] == approx([50, 70, 30, 30])


def test_the_calibration_error():
    p, correct = np.repeat([0.25, 1.0], [80, 20]), np.repeat([True, False, True, False], [28, 52, 15, 5])
    assert ranking.calibration_error(p, correct) == approx(0.8 * 10 + 0.2 * 25)


@pytest.mark.parametrize("spread", [0, 1e-12, 0.01, 2])
def test_the_saliency_density_is_a_mean_of_gaussians_of_silvermans_width(spread):
    values, grid = -3 + spread * np.random.default_rng(0).normal(size=200), np.linspace(-9, 3, 241)
    quartiles = np.ptp(np.percentile(values, [25, 75]))
    width = max(0.05, 0.9 * min(values.std(), quartiles / 1.34) * 200**-0.2)
    kernels = np.exp(-0.5 * ((grid[:, None] - values) / width) ** 2) / (width * np.sqrt(2 * np.pi))
    assert report._density(values, grid) == approx(kernels.mean(axis=1), abs=1e-9)
