import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from anchoring.report.page.samples import marked
from anchoring.report.stats import aucs, intervals
from anchoring.report.tables import facets
from anchoring.store.sheets import read_csv, write_csv


def test_means_and_percentages_match_scipy():
    rng = np.random.default_rng(0)
    values, group = rng.normal(size=(60, 3)), rng.random((60, 3)) < 0.6
    mean, percent = intervals.mean("x", values, group), intervals.percent("x", values > 0, group)
    for layer in range(3):
        own = values[group[:, layer], layer]
        t = stats.ttest_1samp(own, 0).confidence_interval()
        wilson = stats.binomtest(int((own > 0).sum()), len(own)).proportion_ci(method="wilson")
        assert [column[layer] for column in mean.values()] == pytest.approx([own.mean(), *t])
        assert [c[layer] / 100 for c in percent.values()] == pytest.approx([(own > 0).mean(), *wilson])


def test_auc_counts_ties_and_its_interval_agrees_with_a_bootstrap():
    rng = np.random.default_rng(0)
    labels = rng.random(400) < 0.3
    scores = np.round(labels + rng.normal(size=400))
    auc = aucs.auc("auc", scores, labels)
    assert auc["auc"] == pytest.approx(100 * roc_auc_score(labels, scores))
    draws = [aucs.auc("a", scores[i], labels[i])["a"] for i in rng.integers(400, size=(1000, 400))]
    assert [auc["auc_low"], auc["auc_high"]] == pytest.approx(np.percentile(draws, [2.5, 97.5]), abs=0.6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("n", "estimated"), [(0, False), (1, False), (9, False), (10, True)])
def test_a_small_group_has_no_estimate(n, estimated):
    values, group = np.arange(30.0), np.arange(30) < n
    for columns in (
        intervals.mean("x", values, group),
        intervals.percent("x", values > 3, group),
        aucs.auc("x", values, group),
    ):
        assert list(np.isfinite(list(columns.values()))) == [estimated] * 3


def test_facets_are_the_fewest_keys_in_the_settings_order():
    base = {
        "model": "m",
        "prompt": "short",
        "seed": 0,
        "site": "mlp",
        "prompt.chat": False,
        "model.commit": "a",
    }

    def choose(*changes, given=("model",)):
        return facets.choose([base, *(base | change for change in changes)], given)

    assert choose({"model": "n", "model.commit": "b"}) == ["model"]
    assert choose({"prompt": "free", "prompt.chat": True}) == ["model", "prompt"]
    assert choose({"seed": 1, "site": "attention"}, {"site": "residual"}) == ["model", "site"]
    assert choose({"model.commit": "b"}) == ["model", "model.commit"]
    two = choose({"seed": 1, "model.commit": "b"}, {"prompt": "free", "model.commit": "c"})
    assert two == ["model", "prompt", "seed"]
    assert choose(given=("site", "model", "batch_tokens")) == ["model", "site"]


AWKWARD = ["=1+1", "+x", "-3", "@a", "\tb", "\rc", "'", "'=x", "NA", "null", "007", "1e5", "", " ", 'a"b,\n']


@settings(max_examples=30)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), max_size=4))
def test_text_reads_back_the_same_and_is_never_a_formula(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "text.csv"
    table = pd.DataFrame({"reason": AWKWARD + texts, "delta_p": -1.5})
    write_csv(path, table)
    assert read_csv(path).to_dict("list") == table.to_dict("list")
    raw = pd.read_csv(path, dtype=str, keep_default_na=False)
    assert not raw["reason"].str.startswith(("=", "+", "-", "@", "\t", "\r")).any()
    assert set(raw["delta_p"]) == {"-1.5"}


def test_overlapping_spans_keep_the_text_whole():
    assert marked("abcdef", [[2, 5], [1, 3]]) == [("a", False), ("bc", True), ("de", True), ("f", False)]
    assert marked("abc", None) == [("abc", False)]


def test_models_of_a_family_are_ordered_by_size():
    names = [
        *("Llama-3-8B", "Llama-3-70B", "pythia-410m", "pythia-1b", "pythia-1.4b", "pythia-12b"),
        *("SmolLM2-135M-Instruct", "SmolLM2-360M-Instruct", "SmolLM2-1.7B", "SmolLM3-3B"),
    ]
    backwards = names[::-1]
    assert sorted(backwards, key=facets.order) == names
