import json
import random
import shutil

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
from anchoring.errors import NotApplicable, UserError
from anchoring.report.tables.refits import with_intervals
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.groups import find_groups, require_current
from anchoring.store.sweeps import SweepFolder
from anchoring.studies.transfer.pooling import SavedSet, fit_pooled
from anchoring.studies.transfer.report import tabulate
from anchoring.sweep.across import has_work_across, run_across
from tests.tiny import PLACES

SIZE, SHARED = 36, 5
SETTINGS = ["studies=[transfer]", "probe.folds=3", "transfer.layers=3"]
SETTINGS += ["dataset.columns.response=response", "dataset.columns.correct=correct"]
LAYERS = [0, 2, 3]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def rows():
    """Three sets of labelled answers. beta also has some of alpha's questions, in capitals."""
    draw = random.Random(0)
    every = [
        {
            "question": f"What is the river of {place}?",
            "response": draw.choice(PLACES[:3] if number % 2 else PLACES[2:6]),
            "correct": number % 2 == 1,
        }
        for number, place in enumerate(draw.sample(PLACES, 3 * SIZE))
    ]
    sets = {name: every[at * SIZE :][:SIZE] for at, name in enumerate(["alpha", "beta", "gamma"])}
    sets["beta"] += [row | {"question": row["question"].upper()} for row in every[:SHARED]]
    return sets


@pytest.fixture(scope="module")
def run_job(lab):
    def run(folder, path, *more):
        place = [f"output_dir={folder.parent}", f"name={folder.name}"]
        return lab.run(*SETTINGS, f"dataset.path={path}", *place, *more)

    return run


@pytest.fixture(scope="module")
def original(lab, rows, run_job, tmp_path_factory):
    """Two data sets, and then a third from the command line, after the cache was deleted."""
    root = tmp_path_factory.mktemp("transfer")
    folder, paths = root / "sweep", {name: write(root / f"{name}.jsonl", own) for name, own in rows.items()}
    for name in ("alpha", "beta"):
        run_job(folder, paths[name])
    assert run_across(SweepFolder(folder)) == []
    shutil.copytree(folder, root / "two")
    shutil.rmtree(root / ".cache")
    command = [
        "~local",
        f"model.id={lab.root / 'model'}",
        "dataset=file",
        "probe.refits=0",
        f"dataset.path={paths['gamma']}",
    ]
    command += [*SETTINGS, "device=cpu", "wandb.mode=disabled", f"output_dir={root}", "name=sweep"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("anchoring.report.registry.charts", list)
        assert main(command) == 0
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "sweep")


def member(folder, dataset):
    return next(one for one in find_groups(folder, "transfer")[0].members if one.dataset == dataset)


def table(folder, dataset):
    one = member(folder, dataset)
    require_current(one.folder, one.result)
    return tabulate(SavedJob(one.folder), one.result)["transfer"].set_index(["train", "detector"])


def activations(one, layer):
    return load_file(one.folder.path / "activations" / one.result.name / f"{layer}.safetensors")["values"]


def copy_job(folder, dataset, name, settings):
    source, copy = member(folder, dataset).folder, SweepFolder(folder).job(name)
    shutil.copytree(source.path, copy.path)
    facts = source.read_facts()
    copy.write_facts(facts | {"settings": facts["settings"] | settings})


def test_each_set_is_scored_by_each_other_and_by_all_others(original, rows):
    found = pd.read_csv(original / "tables" / "transfer.csv").set_index(["dataset", "train", "detector"])
    assert set(found.index) == {
        (dataset, train, detector)
        for dataset in rows
        for train in set(rows) - {dataset} | {"others"}
        for detector in ("probe", "logits_min", "portable")
    }
    assert found.loc[("alpha", "others", "probe"), "trained_on"] == "beta + gamma"
    assert found.loc[("alpha", "others", "probe"), "n_train"] == 2 * SIZE + SHARED
    assert table(original.with_name("two"), "alpha").loc[("others", "probe"), "trained_on"] == "beta"
    own_aucs = pd.read_csv(original / "tables" / "jobs.csv").set_index("dataset")["auc"]
    assert found.loc[("gamma", "others", "probe"), "own_probe_auc"] == pytest.approx(own_aucs["gamma"])
    for dataset in rows:
        one = member(original, dataset)
        correct = pd.read_parquet(one.folder.examples).set_index("id")["correct"]
        for key, scores in one.result.read("scores").groupby(["train", "detector"]):
            expected = 100 * roc_auc_score(correct[scores["id"]], scores["score"])
            assert found.loc[(dataset, *key), "auc"] == pytest.approx(expected, abs=1e-5)


def test_shared_questions_are_left_out_of_the_score(original):
    found = table(original, "alpha").xs("probe", level="detector")
    assert found["shared"].to_dict() == {"beta": SHARED, "gamma": 0, "others": SHARED}
    assert (found["n"] + found["shared"] == SIZE).all()


def test_portable_is_its_recipe_in_scikit_learn(original):
    scored, *trained = (member(original, name) for name in ("gamma", "alpha", "beta"))
    known, logits = pd.concat([one.result.read() for one in trained]), {}
    for at, layer in enumerate(LAYERS):
        c = np.sqrt(np.prod([one.result.note["details"]["c"][at] for one in trained]))
        model = make_pipeline(StandardScaler(), LogisticRegression(C=c, class_weight="balanced", tol=1e-10))
        pooled = np.concatenate([activations(one, layer) for one in trained]).astype(float)
        model.fit(pooled, known["correct"])
        logits[layer] = model.decision_function(pooled), model.decision_function(activations(scored, layer))
        found = scored.result.read("layers").query(f"train == 'others' and layer == {layer}")["score"]
        np.testing.assert_allclose(found, logits[layer][1], atol=0.02 * found.std())

    def standardised(fitted, new):
        return (new - np.mean(fitted)) / np.std(fitted, ddof=1)

    expected = standardised(*((logits[2][side] + logits[3][side]) / 2 for side in (0, 1)))
    expected += standardised(known["logits_min"], scored.result.read()["logits_min"].to_numpy())
    found = scored.result.read("scores").query("train == 'others' and detector == 'portable'")["score"]
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_permuting_the_scored_sets_labels_leaves_its_scores_unchanged(original, folder, rows, run_job):
    """The whole job is run again on the permuted labels, so its own tuning changes too."""
    labels = np.random.default_rng(0).permutation([row["correct"] for row in rows["gamma"]]).tolist()
    permuted = [row | {"correct": label} for row, label in zip(rows["gamma"], labels, strict=True)]
    shutil.rmtree(member(folder, "gamma").folder.path)
    run_job(folder, write(folder.with_name("gamma.jsonl"), permuted))
    assert run_across(SweepFolder(folder)) == []

    before, after = (member(one, "gamma").result for one in (original, folder))
    assert all(before.note["details"][key] != after.note["details"][key] for key in ("c", "auc"))
    for part, by in (("scores", "detector"), ("layers", "layer")):
        old, new = (one.read(part).set_index(["train", by, "id"]).sort_index() for one in (before, after))
        pd.testing.assert_frame_equal(old, new, atol=1e-4)
    old, new = (
        member(one, "alpha").result.read("scores").query("train == 'gamma'") for one in (original, folder)
    )
    assert not np.allclose(old["score"], new["score"], atol=0.01)


def test_a_reloaded_portable_gives_the_same_scores(original, tmp_path):
    """The detector of the sweep without gamma is the one that scored gamma in the sweep with it."""
    gamma, two = member(original, "gamma"), original.with_name("two")
    saved = gamma.result.read("scores").query("train == 'others' and detector == 'portable'")
    asked = pd.read_parquet(gamma.folder.examples).set_index("id").loc[saved["id"], ["question", "response"]]
    (path,) = two.glob("across/*")
    slope, intercept = load_file(path / "detectors.safetensors")["portable/calibration"]
    expected = 1 / (1 + np.exp(-(slope * saved["score"] + intercept)))
    assert expected.std() > 1e-2

    copy = anchoring.Detector.load(shutil.copytree(path, tmp_path / "copy"))
    found = copy.score(asked["question"].tolist(), asked["response"].tolist())
    np.testing.assert_allclose(found["p_correct"], expected, atol=1e-5)
    asked.head(5).to_csv(tmp_path / "new.csv", index=False)
    options = ["--detector", "portable", "--job", "beta", "--response-column", "response"]
    assert main(["detect", str(two), str(tmp_path / "new.csv"), *options]) == 0
    detected = pd.read_csv(tmp_path / "new.detected.csv")
    np.testing.assert_allclose(detected["p_correct"], expected[:5], atol=1e-5)


def test_numbers_from_other_jobs_than_the_finished_ones_are_never_shown(original, folder):
    sweep = SweepFolder(folder)
    shutil.rmtree(member(folder, "gamma").folder.path)
    results = anchoring.load_results(folder)
    assert "transfer" not in results.tables
    assert sum("has not run on the jobs that are finished now" in line for line in results.missing) == 2
    assert has_work_across(sweep)
    assert run_across(sweep) == []
    assert not has_work_across(sweep)
    pd.testing.assert_frame_equal(table(folder, "alpha"), table(original.with_name("two"), "alpha"))

    shutil.rmtree(member(folder, "beta").folder.path)
    assert run_across(sweep) == []
    with pytest.raises(NotApplicable, match="two data sets"):
        table(folder, "alpha")
    assert not list(folder.rglob("*.scores.parquet"))
    with pytest.raises(UserError, match=r"portable.*studies=\[transfer\]"):
        anchoring.Detector.load(folder, "portable")


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({"probe.site": "residual"}, [1, 3]),
        ({"model.commit": "other"}, [1, 3]),
        ({"dataset.limit": 80, "probe.group_by": "subject"}, [4]),
    ],
)
def test_only_jobs_that_differ_in_their_data_alone_are_grouped(folder, settings, sizes):
    copy_job(folder, "alpha", "other", settings)
    assert sorted(len(group.members) for group in find_groups(folder, "transfer")) == sizes


def test_lost_files_are_named_and_made_again(original, folder, run_job):
    next(folder.glob("across/*/detectors.safetensors")).write_bytes(b"damaged")
    (lost := next(member(folder, "beta").folder.path.glob("activations/*/0.safetensors"))).unlink()
    (failure,) = run_across(SweepFolder(folder))
    assert str(lost) in failure
    assert "again" in failure
    with pytest.raises(UserError, match=r"across data sets.*failed"):
        table(folder, "alpha")
    run_job(folder, original.with_name("beta.jsonl"))
    assert run_across(SweepFolder(folder)) == []
    pd.testing.assert_frame_equal(table(folder, "alpha"), table(original, "alpha"))
    assert anchoring.Detector.load(folder, "portable").name == "portable"


def test_a_set_whose_questions_are_all_shared_has_no_estimate(folder):
    copy_job(folder, "gamma", "twin", {"dataset": "twin"})
    assert run_across(SweepFolder(folder)) == []
    found = table(folder, "twin").xs("probe", level="detector")
    assert found["n"].to_dict() == {"alpha": SIZE, "beta": SIZE, "gamma": 0, "others": 0}
    assert found["auc"].isna().tolist() == [False, False, True, True]


def test_an_outside_study_can_have_a_step_across_data_sets(original, folder, run_job, own_plugins):
    def run(job, request):
        return anchoring.Findings(pd.DataFrame({"id": job.ids(range(len(job.examples)))}))

    def across(group):
        total = sum(len(one.result.read()) for one in group.members)
        return {one.name: {"total": pd.DataFrame({"n": [total]})} for one in group.members}

    anchoring.register(anchoring.Study("counted", run, across=across))
    paths = [original.with_name(f"{name}.jsonl") for name in ("alpha", "beta")]
    jobs = [run_job(folder, path, "studies=[counted]") for path in paths]
    assert run_across(SweepFolder(folder)) == []
    assert [job.study("counted").read("total")["n"].item() for job in jobs] == [2 * SIZE + SHARED] * 2


def test_the_figures_need_only_the_tables(folder):
    shutil.rmtree(folder / "jobs")
    results = anchoring.load_results(folder)
    aucs = results.tables["transfer"].query("train == 'alpha' and dataset == 'gamma'").set_index("detector")
    cells = {text.get_position(): text.get_text() for text in results.figure("transfer").axes[0].texts}
    assert cells[2, 0] == f"{aucs.loc['probe', 'auc']:.0f}"
    assert results.figure("transfer_layers", average_seeds=True).axes[0].lines


def test_intervals_include_the_fit_on_the_other_sets(rows, run_job, tmp_path):
    folder = tmp_path / "sweep"
    for name, own in (("alpha", rows["alpha"] + rows["gamma"]), ("beta", rows["beta"][:SIZE])):
        run_job(folder, write(tmp_path / f"{name}.jsonl", own), "probe.refits=2")
    assert run_across(SweepFolder(folder)) == []
    alpha, beta = member(folder, "alpha"), member(folder, "beta")
    job = SavedJob(alpha.folder)
    fixed = tabulate(job, alpha.result)
    for name, found in with_intervals(tabulate, job, alpha.result, fixed).items():
        assert set(found["intervals"]) == {"refitted"}
        assert (found["auc_low"] < fixed[name]["auc_low"]).any()

    half = SavedSet(beta, 0)
    assert len(half.ids) == SIZE // 2
    probe = fit_pooled([half], [half.activations(2)], 2)
    saved = alpha.result.read("layers_refits").query("half == 0 and train == 'beta' and layer == 2")
    np.testing.assert_allclose(saved["score"], probe.logits(SavedSet(alpha, 0).activations(2)), atol=1e-5)

    validation = anchoring.Detector.load(folder, "portable").validation
    assert (validation["fitted_on"], validation["n"]) == (["alpha", "beta"], 3 * SIZE)
    assert validation["intervals"] == "refitted"


def test_intervals_hold_the_probes_fixed_if_a_job_is_too_small_to_halve(rows, run_job, tmp_path, monkeypatch):
    folder = tmp_path / "sweep"
    run_job(folder, write(tmp_path / "alpha.jsonl", rows["alpha"]), "probe.refits=1", "probe.c=1")
    monkeypatch.setattr("anchoring.pipeline.refits.draw_halves", lambda *_: [])
    run_job(folder, write(tmp_path / "beta.jsonl", rows["beta"]), "probe.refits=1", "probe.c=1")
    assert run_across(SweepFolder(folder)) == []
    alpha = member(folder, "alpha")
    job = SavedJob(alpha.folder)
    found = with_intervals(tabulate, job, alpha.result, tabulate(job, alpha.result))
    assert set(found["transfer"]["intervals"]) == {"probes fixed"}
