import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from anchoring import Detector, Question, UserError
from anchoring.cli import main
from anchoring.detection import validation
from anchoring.detection.saved import CARD, read_card, read_parameters, save_detectors
from tests.release.releases import RELEASES

ASKED = "Who wrote Hamlet?"


def answers(rng, n, strength):
    correct = rng.random(n) < 0.5
    return expit(strength * (correct - 0.5) + rng.normal(size=n)), correct


def threshold(p_correct, correct, risk=0.1, questions=None, datasets=None):
    questions = np.arange(len(correct)) if questions is None else questions
    saved = validation.held_out_answers(torch.tensor(p_correct), torch.tensor(correct), questions, datasets)
    return validation.threshold(saved, risk)


@pytest.mark.parametrize(("n", "responses"), [(600, 1), (3000, 1), (600, 8)])
def test_a_threshold_keeps_its_risk_and_accepts_most_of_what_it_could(n, responses):
    rng = np.random.default_rng(0)
    new, right = answers(rng, 50_000, 2)
    order = np.argsort(-new)
    could = ((~right[order]).cumsum() / np.arange(1, len(new) + 1) <= 0.1).sum()
    broken, accepted = [], []
    for _ in range(200):
        copies = (np.repeat(values, responses) for values in (*answers(rng, n, 2), np.arange(n)))
        p_correct, correct, questions = copies
        kept = new >= (threshold(p_correct, correct, questions=questions) or np.inf)
        broken.append((~right[kept]).sum() > 0.1 * kept.sum())
        accepted.append(kept.sum())
    assert np.mean(broken) <= 0.05
    assert np.mean(accepted) > 0.5 * could


def test_a_score_that_tells_nothing_seldom_gets_a_threshold():
    """Every threshold's risk is just too high, so each of the many tests is a chance to pass by luck."""
    rng = np.random.default_rng(0)
    found = [threshold(rng.random(1000), rng.random(1000) > 0.101) for _ in range(400)]
    assert np.mean([one is not None for one in found]) <= 0.05


def test_a_threshold_needs_enough_answers_and_never_splits_a_tie():
    assert threshold(np.linspace(0.5, 1, 29), np.ones(29, bool)) == 0.5  # 0.9 ** 29 is just below 5%
    assert threshold(np.linspace(0.5, 1, 28), np.ones(28, bool)) is None
    assert threshold(np.full(400, 0.9), np.arange(400) < 300) is None


def test_a_threshold_holds_on_each_data_set():
    p_correct, datasets = np.tile(np.linspace(0, 1, 500), 2), torch.arange(1000) // 500
    correct = p_correct > np.repeat([0.1, 0.6], 500)
    assert threshold(p_correct, correct, datasets=datasets) == threshold(p_correct[500:], correct[500:]) > 0.5


@pytest.fixture
def folder(every_study, tmp_path):
    return shutil.copytree(next(every_study.folder.path.glob("detectors/*")), tmp_path / "copy")


def test_the_validation_is_the_studys_and_travels_with_the_folder(every_study, folder):
    detector = Detector.load(every_study.folder.path, "probe")
    rows = (
        every_study.study("detectors")
        .read()
        .query("detector == 'probe'")
        .merge(every_study.examples, on="id")
    )
    assert detector.validation["auc"] == pytest.approx(100 * roc_auc_score(rows.correct, rows.score))
    assert detector.validation["auc_low"] < detector.validation["auc"] < detector.validation["auc_high"]
    assert (detector.validation["n"], detector.validation["fitted_on"]) == (len(rows), ["questions"])
    assert detector.threshold(risk=0.9) == rows.p_correct.min()
    assert detector.threshold(risk=0.01) is None

    copy = Detector.load(folder, "probe")
    assert (copy.validation, copy.threshold(0.9)) == (detector.validation, detector.threshold(0.9))


@pytest.mark.parametrize("risk", [0, 10, "0.1", float("nan"), True])
def test_a_risk_is_a_share(folder, risk):
    with pytest.raises(UserError, match=r"risk=.*between 0 and 1"):
        Detector.load(folder).threshold(risk)


@pytest.mark.parametrize(("low", "warns"), [(49.0, True), (None, True), (51.0, False)])
def test_a_detector_at_chance_warns_when_loaded(folder, caplog, low, warns):
    card = read_card(folder)
    card["validation"]["probe"] |= {"auc": low and 56.0, "auc_low": low}
    save_detectors(folder, read_parameters(folder), card, card["validation"])
    Detector.load(folder, "probe")
    assert ("chance" in caplog.text) == warns


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_a_released_detector_says_that_it_has_no_validation(release, monkeypatch, caplog):
    monkeypatch.chdir(release)
    detector = Detector.load("sweep", "probe", job="questions")
    assert detector.validation is None
    assert "without a validation" in caplog.text
    with pytest.raises(UserError, match="run the sweep again"):
        detector.threshold()


def test_a_saved_detector_holds_only_the_settings_that_it_uses(folder):
    card = read_card(folder)
    assert set(card["config"]) == {"model", "seed", "prompt", "spans", "probe", "knockout", "plugin_settings"}
    assert set(card["config"]["plugin_settings"]) == {"pr"}
    card["config"]["llm"] = {"id": "judge", "url": "http://judge.invalid/v1"}
    for spans, needed in (("rules", False), ("llm", True)):
        card["config"]["spans"] = spans
        save_detectors(folder, read_parameters(folder), card, card["validation"])
        assert ("judge.invalid" in (folder / CARD).read_text()) == needed


def test_a_row_says_what_was_scored_and_what_was_not(folder):
    long = "Shakespeare. He was born in Tokyo in 1987"
    cases = [
        (long, "Shakespeare", "born in Tokyo in 1987"),
        (long, "Tokyo", "Shakespeare. He was born … 1987"),
        ("I think Shakespeare wrote Hamlet.", "Shakespeare", ""),
    ]
    asked = [Question("", ASKED, response=response, exact_answer=(phrase,)) for response, phrase, _ in cases]
    table = Detector.load(folder, "probe").ask([*asked, Question("", ASKED, response="")])
    assert table.scored.fillna("").tolist() == [*(phrase for _, phrase, _ in cases), ""]
    assert table.unscored.fillna("").tolist() == [*(rest for _, _, rest in cases), ""]
    assert table.p_correct[0] != table.p_correct[1]


def test_without_the_pathway_no_cut_is_run(folder, monkeypatch):
    detector = Detector.load(folder, "probe")
    expected = detector.score(ASKED, "Kalomi")
    monkeypatch.setattr("anchoring.detection.detector.read_contrast", lambda *_: pytest.fail("ran the cut"))
    table = detector.score(ASKED, "Kalomi", pathway=False)
    assert table.pathway.isna().all()
    assert table.p_correct.equals(expected.p_correct)


def test_detect_writes_only_csv_and_replaces_only_its_own(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "new.txt").write_text(ASKED)
    (tmp_path / "mine.csv").write_text("id,question\n1,Why?\n")

    def detect(output):
        return main(["detect", str(folder), "new.txt", f"--output={output}"]), capsys.readouterr()

    for output, remedy in (("res.xlsx", ".csv"), ("mine.csv", "another file")):
        status, printed = detect(output)
        assert status != 0
        assert remedy in printed.err
    assert not (tmp_path / "res.xlsx").exists()
    assert (tmp_path / "mine.csv").read_text() == "id,question\n1,Why?\n"
    assert detect("out.csv")[0] == 0
    status, printed = detect("out.csv")
    assert (status, "AUC" in printed.out) == (0, True)
    pd.read_csv("out.csv").assign(note="checked").to_csv("out.csv", index=False)
    assert detect("out.csv")[0] != 0
