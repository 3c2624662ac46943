import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from anchoring.config import Config, NliConfig
from anchoring.data.questions import Question
from anchoring.errors import UserError
from anchoring.lm.entailment import Entailment
from anchoring.lm.loading.hub import resolve_commit
from anchoring.pipeline.labels.annotate import grade_responses
from anchoring.pipeline.workspace import Workspace
from tests.tiny_reader import save_tiny_nli, save_tiny_reader

WHERE = Question("1", "Where?", ("Orm",))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return NliConfig(id=str(save_tiny_nli(tmp_path_factory.mktemp("nli"))))


def graded(nli, folder, *rows):
    config = Config(grader="nli", nli=nli, output_dir=str(folder), shard_size=2)
    checkpoint = SimpleNamespace(device=torch.device("cpu"))
    workspace = Workspace(config, checkpoint, helper_commits={"nli": resolve_commit(nli.model)})
    return grade_responses(workspace, *zip(*rows, strict=True), None)


def test_the_model_only_rescues_open_answers_and_its_verdicts_are_cached(tiny, tmp_path, monkeypatch):
    right = [(WHERE, "Orm"), (WHERE, "Norland"), (replace(WHERE, gold=("x", "Norland")), "Velk")]
    wrong = [
        (WHERE, "Velk"),
        (replace(WHERE, gold=("x", "y", "Norland")), "Velk"),
        (replace(WHERE, correct=False), "Norland"),
        (WHERE, "I don't know Norland."),
        (replace(WHERE, text="Orm or Norland?"), "Norland"),
        (replace(WHERE, text="A. Orm B. Norland"), "B"),
        (replace(WHERE, gold=("yes",)), "Norland"),
        (replace(WHERE, gold=("3",)), r"Norland: \boxed{4}"),
    ]
    expected = [True] * len(right) + [False] * len(wrong)
    assert graded(tiny, tmp_path, *right, *wrong) == expected
    monkeypatch.delattr(Entailment, "probabilities")
    assert graded(tiny, tmp_path, *right, *wrong) == expected


def test_a_long_response_is_cut_and_a_long_question_keeps_the_rules_grade(tiny, tmp_path, caplog):
    rows = [(WHERE, "Norland " + "far " * 99), (replace(WHERE, text="Norland " + "far " * 99), "Velk")]
    assert graded(tiny, tmp_path, *rows) == [True, False]
    assert "1 questions are too long" in caplog.text


def test_a_model_for_another_task_is_refused(tmp_path):
    for folder in (save_tiny_nli(tmp_path / "a", labels=("sad", "glad")), save_tiny_reader(tmp_path / "b")):
        with pytest.raises(UserError, match=r"nli\.id=.*natural language inference"):
            graded(NliConfig(id=str(folder)), tmp_path, (WHERE, "Velk"))


def test_a_job_is_pinned_to_its_entailment_model(lab, tiny):
    ran = lab.job("dataset.limit=60", "probe.c=1", "grader=nli", f"nli.id={tiny.id}")
    ran.probed()
    assert json.loads(ran.folder.facts.read_text())["settings"]["nli.commit"] == resolve_commit(tiny.model)
