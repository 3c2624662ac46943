import html
import json
import math
import re
import shutil
import statistics
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import anchoring
from anchoring import plugins
from anchoring.cli import main
from anchoring.config import Config
from anchoring.detection import reweighting
from anchoring.detection.reweighting import scales
from anchoring.detection.saved import read_card
from anchoring.detection.training import Evidence, Training
from anchoring.errors import UserError
from anchoring.naming import METHOD_VERSION
from anchoring.pipeline.refits import fit_halves
from anchoring.probes.crossfit import Probes, fit_probe
from anchoring.probes.pathways import Contrast
from anchoring.report.stats import aucs, ranking
from anchoring.report.stats.intervals import within
from anchoring.report.tables.refits import with_intervals
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.io import write_json
from anchoring.studies.detectors import BASELINES, measure, report
from anchoring.studies.detectors.report import better_baseline
from tests.tiny import save_tiny, tiny_model

METHODS = {name: plugins.find_detector(name).load_method(Config()) for name in Config().detectors}
TRAINED = [
    "probe_default",
    "probe",
    "mop",
    "mop_random_gate",
    "mop_vanilla",
    "pr",
    "probe_logprobs",
    "stacked",
]


@pytest.fixture(scope="module")
def probed(every_study):
    return every_study.probed()


def training_sets(probed, config):
    return measure.training_sets(probed, measure.evidence_of(probed, config), config)


def relabelled(probed, labels):
    """Everything that is fitted is fitted again, on the same folds."""
    probes = Probes.stack(fit_probe(probed.clean(layer), labels, probed.folds) for layer in range(4))
    return replace(probed, labels=labels, probes=probes)


def held_out(probed, ran, tmp_path):
    study = next(study for study in ran.job.studies if study.kind == "detectors")
    folder = type(ran.folder)(tmp_path)
    shutil.copy(ran.folder.facts, folder.facts)
    return measure.run(replace(probed, folder=folder), study).table


def test_permuting_a_folds_labels_leaves_its_scores_unchanged(every_study, probed, tmp_path):
    labels, own = probed.labels.clone(), probed.folds == 1
    labels[own] = labels[own][torch.randperm(int(own.sum()), generator=torch.Generator().manual_seed(0))]
    before, after = (
        every_study.study("detectors").read(),
        held_out(relabelled(probed, labels), every_study, tmp_path),
    )
    inside = before.id.isin(probed.ids(own.nonzero()[:, 0].tolist()))
    assert set(after.detector) == set(METHODS)
    pd.testing.assert_frame_equal(before[inside], after[inside], atol=1e-6)
    moved = (before.score != after.score)[~inside].groupby(before.detector).mean()
    assert (moved[TRAINED] > 0.9).all()


def test_on_shuffled_labels_every_trained_detector_is_near_chance(every_study, probed, tmp_path):
    aucs = []
    for seed in range(3):
        labels = probed.labels[
            torch.randperm(len(probed.labels), generator=torch.Generator().manual_seed(seed))
        ]
        table = held_out(relabelled(probed, labels), every_study, tmp_path)
        aucs.append({name: roc_auc_score(labels, rows.score) for name, rows in table.groupby("detector")})
    assert pd.DataFrame(aucs)[TRAINED].mean().between(0.4, 0.6).all()


def test_a_mixture_finds_two_planted_pathways_that_one_probe_cannot():
    torch.manual_seed(0)
    labels, q_anchored, folds = torch.rand(1200) < 0.5, torch.rand(1200) < 0.4, torch.arange(1200) % 4
    clean = torch.randn(1200, 8)
    clean[:, 0] += 6 * q_anchored
    clean[:, 1] += (2 * labels - 1) * torch.where(q_anchored, 2.0, 0.0)
    clean[:, 2] += (2 * labels - 1) * torch.where(q_anchored, 0.0, 2.0)
    clean[:, 1:3] += 4 * torch.randn(1200, 2) * torch.stack([~q_anchored, q_anchored], dim=1)
    cut = clean.clone()
    cut[q_anchored, 1:3] *= -1
    evidence = Evidence(
        lambda _: clean, Contrast(lambda _: clean, lambda _: cut), [], torch.rand(1200) < 0.5, None, None
    )
    training = Training(evidence, labels, folds, folds != 0, torch.ones(1), None, torch.device("cpu"))
    auc = {
        name: roc_auc_score(
            labels[folds == 0], METHODS[name].score(METHODS[name].fit(training), evidence)[folds == 0]
        )
        for name in ("probe", "mop", "mop_random_gate", "mop_vanilla")
    }
    assert auc.pop("mop") > 0.95 > 0.88 > max(auc.values())


def test_reweighting_follows_the_gradient_of_its_loss(every_study, probed):
    training = training_sets(probed, every_study.job.config)[0]
    training.layer_auc = torch.arange(4.0)
    model, learner = (
        reweighting.Reweighter(probed.workspace, probed.examples),
        reweighting._Learner(training, reweighting.initial(training), 0.1),
    )
    batch = list(range(len(probed.examples)))

    def loss(alpha):
        logits = learner.probe.logits(model(scales(learner.gate, alpha)), probed.folds)
        return (
            torch.nn.functional.softplus(torch.where(training.labels, -logits, logits))
            @ learner.weights.double()
        )

    shallow = replace(training, layer_auc=-training.layer_auc)
    other = reweighting._Learner(shallow, reweighting.initial(shallow), 0.1)
    gradient = reweighting._gradients(model, [other, learner], batch)[1]
    nudge = torch.zeros(2, 4, dtype=torch.float64)
    nudge[0, 1] = 0.01
    assert gradient[0, 1].item() == pytest.approx((loss(nudge) - loss(-nudge)).item() / 0.02, rel=0.05)
    learner.step(gradient)
    alpha = learner.alpha.detach()
    assert alpha.min() == 0 < alpha.max()
    assert loss(0.1 * alpha) < loss(0 * alpha)


def test_a_reloaded_detector_gives_the_same_scores(every_study, probed, tmp_path):
    config, questions = every_study.job.config, [one.question for one in probed.examples[:8]]
    trainings = training_sets(probed, config)
    shutil.copytree(next(every_study.folder.path.glob("detectors/*")), tmp_path / "copy")
    for name, method in METHODS.items():
        fitted = measure.fit(name, probed, trainings, config)
        measure.calibrate(name, method, fitted, trainings)
        slope, intercept = fitted[-1]["calibration"]
        expected = (slope * method.score(fitted[-1], trainings[-1].evidence) + intercept).sigmoid()[:8]
        answers = anchoring.Detector.load(tmp_path / "copy", name, device="cpu").ask(questions)
        assert answers.p_correct.tolist() == pytest.approx(expected.tolist(), abs=1e-4), name
    assert answers.response.tolist() == [one.response for one in probed.examples[:8]]
    detector = anchoring.Detector.load(tmp_path / "copy", "probe", device="cpu")
    pathways = detector.ask([one.question for one in probed.examples]).pathway
    assert set(pathways) == {"Q-Anchored", "A-Anchored"}


def test_a_detector_takes_a_copy_of_its_model_and_no_other(lab, every_study, tmp_path):
    shutil.copytree(lab.root / "model", tmp_path / "moved")
    assert len(anchoring.Detector.load(every_study.folder.path, model=tmp_path / "moved").ask("Why?")) == 1
    with pytest.raises(UserError, match=r"fitted on .*other.*studies=\[detectors\]"):
        anchoring.Detector.load(every_study.folder.path, model=save_tiny(tmp_path / "other", seed=1))


def test_the_detect_command_keeps_every_question_and_overwrites_nothing(every_study, tmp_path, capsys):
    (tmp_path / "new.csv").write_text("Question\nWhat is the river of Kalomi?\n=1+1\nWhat is </s>?\n")
    arguments = ["detect", str(every_study.job.config.folder), str(tmp_path / "new.csv")]
    assert main(arguments) == 0
    table = pd.read_csv(tmp_path / "new.detected.csv")
    assert table.question.tolist() == ["What is the river of Kalomi?", "'=1+1", "What is </s>?"]
    assert table.p_correct.notna().tolist() == table.dropped.isna().tolist() == [True, True, False]
    assert "1 not scored" in capsys.readouterr().out
    assert main(arguments) != 0
    assert main([*arguments, "--output", str(tmp_path / "new.csv")]) != 0


def test_saved_detectors_record_their_method_version(every_study):
    (card,) = every_study.folder.path.glob("detectors/*/detectors.json")
    assert json.loads(card.read_text())["method_version"] == METHOD_VERSION


def test_loading_names_the_choices(every_study, tmp_path):
    with pytest.raises(UserError, match=r"best.*p_true"):
        anchoring.Detector.load(every_study.folder.path, "best")
    with pytest.raises(UserError, match=r"no saved detectors.*studies=\["):
        anchoring.Detector.load(tmp_path)


def test_rauq_follows_its_formula_on_the_models_own_attention(every_study, probed):
    model = tiny_model()
    model.set_attn_implementation("eager")
    scores = METHODS["rauq"].score({}, measure.evidence_of(probed, every_study.job.config))
    examples = probed.examples[:12]
    assert max(len(one.answer_tokens) for one in examples) > 2
    for one, score in zip(examples, scores, strict=False):
        attentions = model(torch.tensor([one.input_ids]), output_attentions=True).attentions
        p = [math.exp(one.logprobs[at - one.prompt_length]) for at in one.answer_tokens]
        by_layer = []
        for (heads,) in attentions[1:4]:  # the middle third of four layers, rounded outwards
            weights = max(
                ([head[at, at - 1].item() for at in one.answer_tokens[1:]] for head in heads), key=sum
            )
            confidence = p[:1]
            for own, weight in zip(p[1:], weights, strict=True):
                confidence.append(0.2 * own + 0.8 * weight * confidence[-1])
            by_layer.append(statistics.mean(map(math.log, confidence)))
        assert score.item() == pytest.approx(min(by_layer), abs=1e-3)


def test_a_half_samples_detectors_never_see_the_other_halfs_labels(every_study, probed):
    config, whole = every_study.job.config, replace(probed, refits=fit_halves(probed))
    evidence, half = measure.evidence_of(probed, config), whole.in_half(0)
    flipped = replace(half, labels=torch.where(half.among, half.labels, ~half.labels))
    names = ["probe", "probe_logprobs", "stacked", "question_only"]
    before, after = (measure.cross_validate(names, one, evidence, config)[0] for one in (half, flipped))
    pd.testing.assert_frame_equal(before, after)
    saved = (
        every_study.study("detectors").read("refits").query("half == 0").merge(before, on=["id", "detector"])
    )
    assert len(saved) == 3 * half.among.sum()
    assert saved.score_x.tolist() == pytest.approx(saved.score_y.tolist(), abs=1e-4)


def test_intervals_include_the_fit_and_are_those_of_the_saved_validation(every_study):
    job, result = SavedJob(every_study.folder), every_study.study("detectors")
    fixed = report.tabulate(job, result)
    table = within(with_intervals(report.tabulate, job, result, fixed)["detectors"], report.SECTION.ranges)
    kinds = table.set_index("detector").intervals
    assert kinds[["probe", "stacked", "pr"]].tolist() == ["refitted", "refitted", "probes fixed"]
    assert (table.gain_low < fixed["detectors"].gain_low).any()
    saved = read_card(next(every_study.folder.path.glob("detectors/*")))["validation"]
    for row in table.to_dict("records"):
        for column in ("auc", "auc_low", "auc_high", "intervals"):
            assert saved[row["detector"]][column] == pytest.approx(row[column], abs=1e-2), row["detector"]


def test_a_gain_over_two_close_baselines_covers_and_is_found_only_where_it_is_real():
    rng, correct, counts = np.random.default_rng(0), np.arange(300) % 2 == 0, ranking.resample(300)[:201]
    strengths = {"probe": 1.2, "logits_min": 1.2, "equal": 1.2, "better": 2.2}
    ends = {"equal": [], "better": []}
    for _ in range(60):
        shared = rng.normal(size=300)
        scores = {k: d * correct + 0.8 * shared + 0.6 * rng.normal(size=300) for k, d in strengths.items()}
        drawn = {name: {"auc": aucs.resampled(one, correct, counts)} for name, one in scores.items()}
        baseline = better_baseline(drawn)
        assert baseline[0] == pytest.approx(100 * max(roc_auc_score(correct, scores[k]) for k in BASELINES))
        for name, own in ends.items():
            own.append(np.percentile((drawn[name]["auc"] - baseline)[1:], [2.5, 97.5]))
    low, high = np.array(ends["equal"]).T
    assert (low > 0).mean() <= 0.05
    assert ((low < 0) & (high > 0)).mean() >= 0.85
    assert np.min(ends["better"]) > 0


def test_a_run_prints_the_comparison_and_its_report_explains_each_detector(lab, tmp_path, capsys):
    assert all(one.description for one in plugins.detectors() if one.builtin)
    data = [f"model.id={lab.root / 'model'}", "dataset=file", f"dataset.path={lab.root / 'questions.jsonl'}"]
    places = [f"output_dir={tmp_path}", f"cache_dir={lab.root / '.cache'}", "shard_size=50", "device=cpu"]
    quick = [
        "probe.folds=3",
        "probe.refits=1",
        "plot.figures=[detectors]",
        "plot.formats=[png]",
        "plot.dpi=30",
    ]
    assert (
        main(
            [
                "~local",
                *data,
                *places,
                *quick,
                "wandb.mode=disabled",
                "studies=[detectors]",
                "detectors=[stacked]",
            ]
        )
        == 0
    )
    table = anchoring.load_results(tmp_path / "default").tables["detectors"].set_index("detector")
    assert set(table.index) == {"probe", "logits_min", "stacked"}
    baseline = table.auc - table.gain_over_baseline
    assert baseline.tolist() == pytest.approx([table.auc[list(BASELINES)].max()] * 3, abs=1e-3)
    row = table.loc["stacked"]
    assert re.search(
        rf"stacked +{row.auc:.1f} \[.*\] +{row.gain_over_baseline:z.1f} \[", capsys.readouterr().out
    )
    page = html.unescape((tmp_path / "default/report.html").read_text())
    assert plugins.find_detector("stacked").description in page
    assert plugins.find_detector("mop").description not in page


def test_probes_of_a_gold_span_cannot_score_new_answers(every_study, tmp_path):
    folder = shutil.copytree(next(every_study.folder.path.glob("detectors/*")), tmp_path / "copy")
    card = read_card(folder)
    card["config"]["prompt"]["answer_span"] = "gold"
    write_json(folder / "detectors.json", card, checked=True)
    with pytest.raises(UserError, match=r"answer_span=gold.*another answer span"):
        anchoring.Detector.load(folder)
