"""Each study's tables and claims, against the values in `planted`."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013
from sklearn.metrics import roc_auc_score

from anchoring.job import Cut
from tests.report.sections.planted import (
    CLEAN,
    CORRECT,
    IDS,
    INDEX,
    SAYS_RIGHT,
    N,
    Q,
    cells,
    claim,
    flip,
    one,
    plant,
    save_studies,
    set_examples,
    studies,
    tables_of,
)
from tests.report.synthetic import make_job, make_sweep


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return tables_of(plant(tmp_path_factory.mktemp("planted"))[0])


def test_saliency_with_two_modes(tables):
    assert claim(tables, "two modes")["verdict"] == "supported"
    density = tables["saliency_density"].set_index("log10")["to_answer_per_error"]
    assert 0.05 * density.sum() == approx(1, abs=0.01)
    assert 0.05 * density.loc[-4:].sum() == approx(Q.mean(), abs=0.01)


def test_two_modes_from_the_probes_confidence_are_not_support(tmp_path):
    clean = np.where(INDEX % 3 == 0, np.where(CORRECT, 0.9999, 0.0001), CLEAN)
    saliency = np.abs(clean - CORRECT) * 10 ** np.random.default_rng(0).normal(-3, 0.3, N)
    rows = pd.DataFrame({"id": IDS, "to_answer": saliency, "to_all": np.where(INDEX < 7, 0, saliency)})
    found = tables_of(plant(tmp_path, cells(clean), ["saliency"], saliency={"": rows})[0])
    row = one(found["saliency"], quantity="to_answer", scale="log10")
    assert row["dip_p"] < 0.001
    assert row["rho_error"] > 0.8
    assert one(found["saliency"], quantity="to_all", scale="log10")["n_zero"] == 7
    assert claim(found, "two modes")["verdict"] == "inconclusive"
    assert "confidence" in claim(found, "two modes")["reason"]


def test_patching(tables):
    assert tables["patching"]["flips"].tolist() == [100, 0, 0, 0]
    assert one(tables["patching"], patch="exact", pathway="Q-Anchored")["delta_p"] == approx(-60)
    assert claim(tables, "Patching")["verdict"] == "supported"


def test_a_control_that_replaced_nothing_is_not_counted_as_one_that_held(tmp_path):
    rows = studies()["patching"][""]
    control = rows["patch"] == "control"
    empty = control & (rows.index < 200)
    rows = rows.assign(
        n_replaced=np.where(empty, 0, 2), p_patched=rows["p_patched"].mask(control & ~empty, 0.1)
    )
    found = tables_of(plant(tmp_path, asked=["patching"], patching={"": rows})[0])
    row = one(found["patching"], patch="control", pathway="Q-Anchored")
    assert (row["n"], row["flips"], row["left_out"], row["exact_less_control"]) == (25, 100, 50, 0)
    patching = claim(found, "Patching")
    assert (patching["as_stated"], patching["verdict"]) == ("supported", "contradicted")
    assert "control" in patching["reason"]


def test_answer_only_is_read_at_each_folds_best_layer(tmp_path):
    job, best = make_job(studies=["answer_only"]), [0, 1, 2, 3, 3]
    sweep = make_sweep(tmp_path, [job], n=N, depth=4, values=cells(), best=best)
    save_studies(sweep, job, studies())
    found = tables_of(sweep)
    row = one(found["answer_only"], layer=3, pathway="Q-Anchored")
    assert (row["n"], row["delta_p"], row["delta_p_correct"]) == (150, approx(-5), approx(-15))
    assert one(found["answer_only_gaps"], clean_verdict="says right")["gap"] == approx(-5 * np.mean(best))


def test_boundary(tables):
    row = one(tables["boundary"], layer=1, pathway="A-Anchored")
    assert (row["n"], row["accuracy"], row["abstained"]) == (250, 20, 100)
    assert row["popularity"] == approx(
        100 * ((1000 * CORRECT + INDEX).argsort().argsort()[~Q].mean() + 0.5) / N
    )
    assert claim(tables, "abstains less")["verdict"] == "supported"


def test_a_gap_that_vanishes_within_the_clean_verdict_is_not_support(tables):
    gaps = tables["audit_gaps"].query("measure == 'accuracy'")
    assert gaps["gap"].tolist() == approx([100 / 3 - 20, 0, 0, 0])
    assert gaps["gap_low"].iloc[0] > 0
    assert claim(tables, "more accurate")["as_stated"] == "supported"
    assert gaps["gap_high"].iloc[-1] > 5  # so a gap that matters is not ruled out
    assert claim(tables, "more accurate")["verdict"] == "inconclusive"
    assert "same clean verdict" in claim(tables, "more accurate")["reason"]


@pytest.mark.parametrize(
    "q", [SAYS_RIGHT, SAYS_RIGHT & (INDEX % 40 != 2)], ids=["no exception", "ten exceptions"]
)
def test_nor_is_one_that_cannot_be_told_from_the_verdict(tmp_path, q):
    sweep, job = plant(tmp_path, cells(cut=flip(q)), ["boundary"])
    set_examples(sweep, job, correct=np.append(INDEX % 20 == 0, [False] * 3))
    found = claim(tables_of(sweep), "more accurate")
    assert found["verdict"] == "inconclusive"
    assert "clean verdict" in found["reason"]


def test_the_audit(tables):
    values = tables["audit"].set_index("measure")["value"]
    expected = {
        "flips_exact": 37.5,
        "flips_random": 2.5,
        "flips_excess": 35,
        "pathway_auc_activations": 100 * roc_auc_score(Q, studies()["awareness"][""]["p_q_anchored"]),
        "pathway_auc_p_clean": 100 * roc_auc_score(Q, CLEAN),
        "auc_cut": 100 * roc_auc_score(CORRECT, flip(Q)),
        "auc_lost": 100 * roc_auc_score(CORRECT, CLEAN) - 50,
        "auc_text": 100,
        "auc_group": 50,
        "seed_changes": 2.5,
        "seed_changes_q": 100 * 10 / 150,
        "seed_changes_a": 0,
    }
    assert values[list(expected)].to_dict() == approx(expected)
    assert tables["audit_verdicts"][["n_q", "n_a"]].to_numpy().tolist() == [
        [50, 50],
        [50, 50],
        [0, 0],
        [50, 150],
    ]
    shares = tables["audit_delta_p"].set_index("delta_p")["exact"]
    assert shares[shares > 0].to_dict() == {-60: 25, -40: 12.5, 0: 62.5}
    null = one(tables["audit_null"], layer=0, pathway="Q-Anchored")
    assert (null["random_share"], null["random_delta_p"]) == (2.5, approx(-60))


def test_equal_counts_and_rounding(tmp_path):
    audit = studies()["audit"]
    audit[""]["p_rebatched"] = flip(INDEX < 4)
    sweep, job = plant(tmp_path, asked=["audit"], audit=audit)
    cell = Cut("random")
    result = sweep.job(job.name).cut(cell.name)
    rows = result.read()
    result.save(
        "knockout", cell.settings, {"": rows.assign(n_cut=np.where(rows["id"].isin(IDS[SAYS_RIGHT]), 2, 1))}
    )
    values = tables_of(sweep)["audit"].set_index("measure")["value"]
    assert values[["flips_exact_equal", "flips_random_equal", "flips_rounding"]].tolist() == [50, 5, 1]


def test_detectors(tables):
    rows = studies()["detectors"][""]
    probe, mop = (
        100 * roc_auc_score(CORRECT, rows[rows["detector"] == d]["score"]) for d in ("probe", "mop")
    )
    found = tables["detectors"].set_index("detector")
    assert found.loc["mop", ["auc", "gain"]].tolist() == approx([mop, mop - probe])
    assert found.loc["probe", ["gain", "gain_low", "gain_high"]].tolist() == [0, 0, 0]
    assert found.loc["pr", "reason"] == "nothing is read"
    assert np.isnan(found.loc["pr", "auc"])
    assert claim(tables, "Mixture")["verdict"] == "supported"
    assert claim(tables, "Reweighting")["verdict"] == "not applicable"


def test_tuned_experts_that_beat_a_plain_probe_are_not_support_for_the_mixture(tmp_path):
    job = make_job(studies=["detectors"], probe={"kind": "plain"})
    sweep = make_sweep(tmp_path, [job], n=N, depth=4, values=cells())
    save_studies(sweep, job, studies())
    row = claim(tables_of(sweep), "Mixture")
    assert (row["as_stated"], row["verdict"]) == ("supported", "inconclusive")
    assert "probe.kind=tuned" in row["reason"]


def test_each_setting_of_a_study_gets_its_own_claim(tmp_path):
    jobs = [make_job(studies=["boundary"], knockout={"mode": mode}) for mode in ("zero", "renormalize")]

    def values(job, cell, correct, depth):
        return cells(cut=flip(Q if cell.mode == "zero" else ~Q))(job, cell, correct, depth)

    sweep = make_sweep(tmp_path, jobs, n=N, depth=4, values=values)
    for job in jobs:
        save_studies(sweep, job, studies())
    claims = tables_of(sweep)["claims"]
    found = claims[claims["claim"].str.contains("abstains")].set_index("knockout.mode")["verdict"]
    assert found.to_dict() == {"zero": "supported", "renormalize": "contradicted"}
    assert claim({"claims": claims}, "two modes")["reason"] == "add saliency to studies"


def test_knowing_the_fold_is_not_knowing_the_pathway():
    from anchoring.studies.awareness.report import predictors

    rng, fold = np.random.default_rng(0), INDEX % 5
    rate, logit = 0.1 + 0.2 * fold, rng.uniform(0.1, 3, N)
    rows = {"fold": fold, "flipped": rng.random(N) < rate, "p_q_anchored": rate, "logit_clean": logit}
    assert abs(predictors(pd.DataFrame(rows | {"p_clean": 0.8}))[0]["gain_says_right"]) < 8
