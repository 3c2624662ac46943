import shutil

import numpy as np
import pandas as pd
import pytest

from anchoring.errors import UserError
from anchoring.job import Cut
from anchoring.report.export import export
from anchoring.report.results import load_results
from anchoring.store.io import write_table
from tests.report.synthetic import (
    fail,
    make_job,
    make_sweep,
    noisy,
    register,
    save_answers,
    save_cell,
    save_job,
)


def row(table, **values):
    (found,) = table[(table[list(values)] == pd.Series(values)).all(axis=1)].to_dict("records")
    return found


def test_the_planted_values_come_back(built):
    sweep, _ = built
    curves = pd.read_csv(sweep.tables / "curves.csv")
    assert list(curves)[:8] == ["model", "dataset", "anchor", "layers", "layer", "pathway", "n", "share"]
    q = row(curves, anchor="question", layer=4, pathway="Q-Anchored")
    assert (q["n"], q["share"]) == (60, 30)
    assert q["delta_p"] == pytest.approx((50 * -80 + 10 * -50) / 60)
    assert q["delta_p_correct"] == pytest.approx((50 * -80 + 10 * 50) / 60)
    assert q["accuracy"] == pytest.approx(100 * 50 / 60)
    a = row(curves, anchor="question", layer=4, pathway="A-Anchored")
    assert (a["n"], a["delta_p"], a["delta_p_correct"], a["accuracy"]) == (140, 2, -2, 0)
    control = row(curves, anchor="random", layer=4, pathway="Q-Anchored")
    assert (control["n"], control["delta_p_correct"]) == (60, -5)
    empty = row(curves, anchor="question", layer=1, pathway="Q-Anchored")
    assert (empty["n"], empty["share"]) == (0, 0)
    assert np.isnan([empty["delta_p"], empty["accuracy"]]).all()


def test_the_other_groupings_and_the_overview(built):
    tables = load_results(built[0].path).tables
    early = row(tables["curves_reference"], anchor="question", layer=1, pathway="Q-Anchored")
    assert (early["n"], early["delta_p"]) == (60, 0)
    assert row(tables["curves_ungrouped"], anchor="question", layer=4)["delta_p"] == (-4500 + 280) / 200
    assert list(tables["auc"]["auc"]) == [50, 100, 100, 100, 100, 100]
    assert list(tables["auc"]["above_chance"]) == [False, True, True, True, True, True]
    job = row(tables["jobs"], model="Tiny")
    assert (job["questions"], job["right"], job["kept_right"], job["kept_wrong"]) == (203, 51, 50, 150)
    refusals = row(tables["dropped"], reason="refusal")
    assert (refusals["right"], refusals["wrong"]) == (0, 2)
    assert row(tables["dropped"], stage="source")["n"] == 7


def test_each_fold_is_read_at_its_own_best_layer(tmp_path):
    tables = load_results(make_sweep(tmp_path, best=[1, 4, 4, 4, 4]).path).tables
    # Fold 0 holds 10 of the 60 that flip, and nothing flips at layer 1.
    assert row(tables["pathways"], anchor="question", pathway="Q-Anchored")["n"] == 50
    assert tables["jobs"]["best_layers"].item() == "1 4 4 4 4"


def test_pathways_come_from_the_question_cell_with_the_same_layers(tmp_path):
    tables = load_results(make_sweep(tmp_path, [make_job(layers={"name": "late"})]).path).tables
    late = {"anchor": "random", "layers": "late", "pathway": "Q-Anchored"}
    assert [row(tables["curves"], layer=layer, **late)["n"] for layer in (4, 5)] == [0, 60]
    assert row(tables["curves_reference"], layer=4, **late)["n"] == 60


def test_cells_are_joined_by_id_and_use_their_own_clean_probability(tmp_path):
    job = make_job()
    sweep, rng = make_sweep(tmp_path, [job], values=noisy), np.random.default_rng(0)
    ids = [f"q{i}" for i in rng.permutation(200)[:120]]
    save_cell(sweep, job, Cut("subject"), ids, rng.random((120, 6)), rng.random((120, 6)))
    folder, tables = sweep.job(job.name), load_results(tmp_path).tables

    both = folder.cut("subject-all-zero").read()
    both = both.merge(folder.cut("question-all-zero").read(), on=["id", "layer"], suffixes=("", "_q"))
    both = both.merge(pd.read_parquet(folder.examples)[["id", "correct"]]).query("layer == 5")
    flips = both[[(r.p_clean_q > 0.5) != (r.p_cut_q > 0.5) for r in both.itertuples()]]
    changes = [
        r.p_cut - r.p_clean if r.p_clean > 0.5 else (1 - r.p_cut) - (1 - r.p_clean)
        for r in flips.itertuples()
    ]

    found = row(tables["curves"], anchor="subject", layer=5, pathway="Q-Anchored")
    expected = [len(flips), 100 * len(flips) / 120, 100 * np.mean(changes), 100 * flips["correct"].mean()]
    assert [found[key] for key in ("n", "share", "delta_p", "accuracy")] == pytest.approx(expected, abs=1e-6)
    assert row(tables["pathways"], anchor="subject", pathway="All")["left_out"] == 80


def test_swept_settings_and_those_of_a_folder_that_grew_become_columns(tmp_path):
    make_sweep(tmp_path, [make_job(seed=0), make_job(seed=1)], swept=["seed", "batch_tokens"])
    make_sweep(tmp_path, [make_job(probe={"site": "attention"}, knockout={"mode": "renormalize"})])
    curves = load_results(tmp_path).tables["curves"]
    keys = ["model", "dataset", "seed", "probe.site", "anchor", "layers", "knockout.mode", "layer", "pathway"]
    assert list(curves)[:9] == keys
    assert len(curves) == len(curves.drop_duplicates(keys)) == 3 * 2 * 6 * 2


def test_several_folders_count_a_result_once_and_keep_dtypes_apart(tmp_path):
    make_sweep(tmp_path / "a")
    make_sweep(tmp_path / "b", [make_job(anchors=("question", "answer"))])
    make_sweep(tmp_path / "gpu", dtype="bfloat16")
    fail(register(tmp_path / "failed", [make_job()]), make_job(), "no luck")

    same = load_results(*(tmp_path / name for name in ("failed", "a", "b", "a")))
    assert same.missing == []
    assert same.tables["curves"].groupby("anchor").size().to_dict() == {
        "question": 12,
        "random": 12,
        "answer": 12,
    }
    assert len(same.examples()) == 203
    assert same.per_example().groupby("anchor").size().tolist() == [1200] * 3

    apart = load_results(tmp_path / "a", tmp_path / "gpu")
    assert apart.tables["curves"].groupby("dtype").size().to_dict() == {"bfloat16": 24, "float32": 24}
    assert apart.examples().groupby("dtype").size().tolist() == [203, 203]


def test_a_result_from_a_run_with_other_answers_is_named_and_its_rows_are_not_mixed_in(
    tmp_path, no_charts, caplog
):
    more = [make_job(anchors=("question", "answer"))]
    make_sweep(tmp_path / "a", [make_job(anchors=["question"])])
    make_sweep(tmp_path / "same", more)
    make_sweep(tmp_path / "other", more, n=190)
    export(tmp_path / "same", tmp_path / "shared")

    load_results(tmp_path / "a", tmp_path / "same", tmp_path / "other")
    load_results(tmp_path / "a", tmp_path / "shared")
    assert "other answers" not in caplog.text

    mixed = load_results(tmp_path / "a", tmp_path / "other")
    (warning,) = [message for message in caplog.messages if "other answers" in message]
    assert make_job().name in warning
    assert "result answer-all-zero" in warning
    with pytest.raises(UserError, match="are not here"):
        mixed.per_example()


def test_what_is_missing_is_named_with_its_reason(tmp_path):
    whole, few, never = make_job("Whole"), make_job("Few"), make_job("Never")
    part = make_job("Part", studies=["knockout", "saliency"])
    sweep = register(tmp_path, [whole, few, never, part])
    save_job(sweep, whole)
    save_answers(sweep, few, n=12)
    fail(sweep, few, "Only 3 answers are right.")
    save_job(sweep, part)
    fail(sweep, part, "Out of memory.")
    (sweep.job(part.name).path / "effects/random-all-zero.parquet").write_bytes(b"damaged")

    results = load_results(tmp_path)
    assert results.missing[:2] == [
        "Few on PopQA: Only 3 answers are right.",
        "Never on PopQA: it has not run, or its files are gone",
    ]
    assert results.missing[2].startswith("Part on PopQA, random-all-zero: Cannot read")
    assert results.missing[3:] == [f"Part on PopQA, {part.studies[0].name}: Out of memory."]
    assert row(results.tables["jobs"], model="Few")["questions"] == 15
    assert set(results.tables["curves"]["model"]) == {"Part", "Whole"}
    assert results.examples().groupby("model")["pathway"].count().to_dict() == {
        "Few": 0,
        "Part": 200,
        "Whole": 200,
    }


def test_a_cell_with_a_hole_is_missing_and_not_averaged(tmp_path):
    cell = make_sweep(tmp_path).job(make_job().name).cut("random-all-zero")
    write_table(cell.folder / "random-all-zero.parquet", cell.read()[1:])
    (line,) = load_results(tmp_path).missing
    assert "lacks one finite probability" in line


def test_per_example_frames(built, tmp_path):
    examples = load_results(built[0].path).examples().set_index("id")
    assert examples["pathway"].value_counts().to_dict() == {"A-Anchored": 140, "Q-Anchored": 60}
    assert examples.loc["q0", ["layer", "p_clean", "delta_p"]].tolist() == pytest.approx([4, 0.9, -80])
    shutil.copytree(built[0].path, tmp_path / "copy", ignore=shutil.ignore_patterns("jobs"))
    with pytest.raises(UserError, match="jobs/"):
        load_results(tmp_path / "copy").examples()
    with pytest.raises(UserError, match=r"no sweep\.json"):
        load_results(tmp_path)
