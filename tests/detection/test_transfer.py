import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import anchoring
from anchoring.cli import main
from anchoring.errors import UserError
from anchoring.store.groups import find_groups
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.across import has_work_across, run_across
from tests.detection.conftest import SHARED


@pytest.fixture(scope="module")
def launch(lab, data_sets):
    """Runs the command without drawing, which takes most of a tiny sweep's time."""

    def run(folder, names, *more):
        paths = ",".join(str(data_sets.get(name, name)) for name in names)
        arguments = [
            "-m",
            "~local",
            f"model.id={lab.root / 'model'}",
            "dataset=file",
            f"dataset.path={paths}",
        ]
        arguments += ["studies=[transfer]", "probe.folds=3", "device=cpu", "wandb.mode=disabled"]
        arguments += [f"output_dir={folder.parent}", f"name={folder.name}"]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("anchoring.report.plots.figures.draw_all", lambda *_: [])
            return main([*arguments, *more])

    return run


@pytest.fixture(scope="module")
def original(launch, tmp_path_factory):
    """Two data sets, and then a third in a launch of its own, after the cache was deleted."""
    folder = tmp_path_factory.mktemp("transfer") / "sweep"
    assert launch(folder, ["alpha", "beta"]) == 0
    shutil.copytree(folder, folder.with_name("two"))
    shutil.rmtree(folder.with_name(".cache"))
    assert launch(folder, ["gamma"]) == 0
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "sweep")


def member(folder, dataset):
    return next(one for one in find_groups(folder, "transfer")[0].members if one.dataset == dataset)


def table(folder):
    return pd.read_csv(folder / "tables" / "transfer.csv").set_index(["dataset", "train", "detector"])


def activations(one, layer):
    return load_file(one.folder.path / "activations" / one.result.name / f"{layer}.safetensors")["values"]


def test_each_set_is_scored_by_each_other_and_by_all_others(original):
    found, names = table(original), {"alpha", "beta", "gamma"}
    assert set(found.index) == {
        (dataset, train, detector)
        for dataset in names
        for train in names - {dataset} | {"others"}
        for detector in ("probe", "logits_min", "portable")
    }
    assert found.loc[("alpha", "others", "probe"), "trained_on"] == "beta + gamma"
    assert table(original.with_name("two")).loc[("alpha", "others", "probe"), "trained_on"] == "beta"
    results = anchoring.load_results(original)
    correct = results.examples().set_index(["dataset", "id"])["correct"]
    for key, rows in results.per_example("transfer", "scores").groupby(["dataset", "train", "detector"]):
        expected = 100 * roc_auc_score(correct[key[0]][rows["id"]], rows["score"])
        assert found.loc[key, "auc"] == pytest.approx(expected, abs=1e-5)


def test_shared_questions_are_left_out_of_the_score(original):
    examples = {name: pd.read_parquet(member(original, name).folder.examples) for name in ("alpha", "beta")}
    asked = [set(one.dropna(subset="fold")["question"].str.lower()) for one in examples.values()]
    shared = len(asked[0] & asked[1])
    assert 0 < shared <= SHARED
    found = table(original).xs(("alpha", "probe"), level=["dataset", "detector"])
    assert found["shared"].to_dict() == {"beta": shared, "gamma": 0, "others": shared}
    assert (found["n"] + found["shared"] == len(asked[0])).all()


def test_a_pooled_probe_is_scikit_learns(original):
    scored, *trained = (member(original, name) for name in ("gamma", "alpha", "beta"))
    c = np.sqrt(np.prod([one.result.note["details"]["c"][2] for one in trained]))
    model = make_pipeline(StandardScaler(), LogisticRegression(C=c, class_weight="balanced", tol=1e-10))
    model.fit(
        np.concatenate([activations(one, 2) for one in trained]).astype(float),
        np.concatenate([one.result.read()["correct"] for one in trained]),
    )
    found = scored.result.read("layers").query("train == 'others' and layer == 2")["score"]
    expected = model.decision_function(activations(scored, 2))
    np.testing.assert_allclose(found, expected, atol=0.02 * expected.std())


def test_permuting_the_scored_sets_labels_leaves_its_scores_unchanged(original, folder, launch):
    """The whole job is run again on the permuted labels, so its own tuning changes too."""
    before = member(original, "gamma")
    examples = pd.read_parquet(before.folder.examples)
    labels = np.random.default_rng(0).permutation(examples["correct"])
    answers = np.where(labels & (examples["response"] != ""), examples["response"], "Nowhere")
    rows = examples[["id", "question", "subject", "property"]].assign(answer=answers)
    rows.to_json(folder.parent / "gamma.jsonl", orient="records", lines=True)
    shutil.rmtree(member(folder, "gamma").folder.path)
    assert launch(folder, [folder.parent / "gamma.jsonl"]) == 0

    after = member(folder, "gamma")
    both = before.result.read().merge(after.result.read(), on="id")
    assert (both["correct_x"] != both["correct_y"]).mean() > 0.3
    for part, by in (("scores", "detector"), ("layers", "layer")):
        old, new = (
            one.result.read(part).set_index(["train", by, "id"]).sort_index() for one in (before, after)
        )
        pd.testing.assert_frame_equal(old, new, atol=1e-4)
    old, new = (
        member(one, "alpha").result.read("scores").query("train == 'gamma'") for one in (original, folder)
    )
    assert not np.allclose(old["score"], new["score"], atol=0.01)


def test_a_reloaded_portable_gives_the_same_scores(original, tmp_path):
    """The detector of the sweep without gamma is the one that scored gamma in the sweep with it."""
    gamma, two = member(original, "gamma"), original.with_name("two")
    saved = gamma.result.read("scores").query("train == 'others' and detector == 'portable'")
    questions = pd.read_parquet(gamma.folder.examples).set_index("id").loc[saved["id"], "question"].tolist()
    (path,) = two.glob("across/*")
    slope, intercept = load_file(path / "detectors.safetensors")["portable/calibration"]
    expected = 1 / (1 + np.exp(-(slope * saved["score"] + intercept)))
    assert expected.std() > 1e-3

    found = anchoring.Detector.load(two, "portable").ask(questions)
    np.testing.assert_allclose(found["p_correct"], expected, atol=1e-5)
    assert anchoring.Detector.load(shutil.copytree(path, tmp_path / "copy")).name == "portable"
    (tmp_path / "new.txt").write_text("\n".join(questions[:5]))
    assert (
        main(["detect", str(two), str(tmp_path / "new.txt"), "--detector", "portable", "--job", "beta"]) == 0
    )
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "new.detected.csv")["p_correct"], expected[:5], atol=1e-5
    )


def test_numbers_from_other_jobs_than_the_finished_ones_are_never_shown(original, folder, launch):
    shutil.rmtree(member(folder, "gamma").folder.path)
    results = anchoring.load_results(folder)
    assert "transfer" not in results.tables
    assert sum("has not run on the jobs that are finished now" in line for line in results.missing) == 2
    assert launch(folder, ["alpha", "beta"]) == 0  # both are done already
    pd.testing.assert_frame_equal(table(folder), table(original.with_name("two")))
    assert not has_work_across(SweepFolder(folder))

    shutil.rmtree(member(folder, "beta").folder.path)
    assert run_across(SweepFolder(folder)) == []
    entry = anchoring.load_results(folder).tables["results"].query("kind == 'transfer'").iloc[0]
    assert (entry["state"], entry["reason"][:22]) == ("not applicable", "it needs two data sets")
    assert not list(folder.rglob("*.scores.parquet"))
    with pytest.raises(UserError, match="at least two data sets"):
        anchoring.Detector.load(folder, "portable")


def test_jobs_with_other_settings_are_not_mixed(folder, launch):
    assert launch(folder, ["alpha"], "probe.site=residual") == 0
    assert launch(folder, ["alpha"], "dataset.limit=80") == 0
    assert sorted(len(group.members) for group in find_groups(folder, "transfer")) == [1, 4]
    found = pd.read_csv(folder / "tables" / "transfer.csv").query("dataset == 'alpha'")
    assert (found["job"].nunique(), set(found["train"])) == (2, {"beta", "gamma", "others"})


def test_lost_files_are_named_and_made_again(original, folder, launch, capsys):
    next(folder.glob("across/*/detectors.safetensors")).write_bytes(b"damaged")
    (lost := next(member(folder, "beta").folder.path.glob("activations/*/1.safetensors"))).unlink()
    assert launch(folder, ["alpha", "beta"]) == 1
    assert f"{lost} is missing or damaged" in capsys.readouterr().err
    assert not (folder / "tables" / "transfer.csv").exists()
    assert launch(folder, ["alpha", "beta"]) == 0
    pd.testing.assert_frame_equal(table(folder), table(original))
    assert anchoring.Detector.load(folder, "portable").name == "portable"


def test_a_set_whose_questions_are_all_shared_has_no_estimate(folder):
    alpha, twin = member(folder, "alpha").folder, SweepFolder(folder).job("twin")
    shutil.copytree(alpha.path, twin.path)
    facts = alpha.read_facts()
    twin.write_facts(facts | {"settings": facts["settings"] | {"dataset": "twin"}})
    assert run_across(SweepFolder(folder)) == []
    results = anchoring.load_results(folder)
    found = results.tables["transfer"].query("dataset == 'twin' and detector == 'probe'").set_index("train")
    assert found.loc[["alpha", "others"], "n"].eq(0).all()
    assert found["auc"].notna().to_dict() == {"alpha": False, "beta": True, "gamma": True, "others": False}
    assert "–" in {text.get_text() for text in results.figure("transfer").axes[0].texts}


def test_an_export_and_a_merge_are_drawn_without_activations_or_torch(original, folder, tmp_path):
    for path in folder.glob("jobs/*/activations"):
        shutil.rmtree(path)
    script = (
        "import sys, anchoring; from anchoring.cli import main; sweep, out, two = sys.argv[1:];"
        "assert main(['export', sweep, out]) == 0;"
        "merged = anchoring.load_results(out, two); merged.figure('transfer_layers', average_seeds=True);"
        "print(len(merged.tables['transfer']), 'torch' in sys.modules)"
    )
    arguments = [folder, tmp_path / "export", original.with_name("two")]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert done.stdout.split()[-2:] == [str(len(table(original))), "False"], done.stderr
    pd.testing.assert_frame_equal(table(tmp_path / "export"), table(original))
    assert (tmp_path / "export" / "figures" / "transfer.png").exists()
