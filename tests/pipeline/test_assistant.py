import json
from dataclasses import replace

import pytest

from anchoring.config import Config
from anchoring.data.questions import Question
from anchoring.pipeline.labels import assistant
from anchoring.pipeline.labels.questions import find_question_spans
from anchoring.pipeline.labels.responses import find_answer_spans
from anchoring.pipeline.workspace import Workspace
from tests.tiny import save_tiny


def test_a_models_phrase_is_used_only_if_it_is_in_the_text(default_checkpoint, tmp_path):
    workspace = Workspace(Config(cache_dir=str(tmp_path)), default_checkpoint)
    question = "What is the currency of South Korea?"
    assert assistant.pick(workspace, "subject", [question] * 2, [question, "Another text"]) == [
        ((24, 35),),
        (),
    ]


def test_the_rules_stand_in_for_a_missing_span_and_are_counted(monkeypatch):
    named = Question("a", "What is the capital of Peru?", subject="Peru", property="capital")
    questions = [named, replace(named, subject=None, property=None), named]
    picked = {
        "subject": [(), ((23, 27),), ((20, 27),)],
        "property": [(), (), ((0, 4),)],
        "answer": [(), (), ((0, 2),)],
    }
    monkeypatch.setattr(assistant, "pick", lambda workspace, kind, *_: picked[kind])
    workspace = Workspace(Config(spans="llm"), None)
    asked, in_questions = find_question_spans(workspace, questions, workspace)
    answered, in_answers = find_answer_spans(workspace, questions, ["Lima"] * 3, workspace)
    assert [spans.exact for spans in asked] == [((12, 19), (23, 27))] * 2 + [((0, 4), (20, 27))]
    assert answered == [((0, 4),), ((0, 4),), ((0, 2),)]
    assert in_questions | in_answers == {"subject": 1, "property": 2, "answer": 2}


def test_the_judge_sees_only_attempts_that_the_rules_fail(default_checkpoint, monkeypatch):
    shown = []

    def verdicts(workspace, label, prompter, cases, words):
        shown.extend(cases)
        return [0.9 if "Britain" in case else 0.1 for case in cases]

    monkeypatch.setattr(assistant, "first_choice_probability", verdicts)
    responses = ["UK", "Britain", "Spain", "", "I don't know."]
    questions = [Question("a", "Where is Leeds?", ("UK",))] * 5
    graded = assistant.judge(
        Workspace(Config(), default_checkpoint), questions, responses, [True] + [False] * 4
    )
    assert (graded, len(shown)) == ([True, True, False, False, False], 2)


@pytest.mark.parametrize("key", ["spans", "grader"])
def test_a_job_with_a_second_model_keeps_its_answers(lab, tmp_path, key):
    settings = ["dataset.limit=60", "probe.c=1"]
    by_rules = lab.run(*settings)
    ran = lab.job(*settings, f"{key}=llm", f"llm.id={save_tiny(tmp_path, 'qwen3')}")
    ran.probed()
    assert ran.examples.response.tolist() == by_rules.examples.response.tolist()
    assert (ran.examples.correct >= by_rules.examples.correct).all()
    fallbacks = json.loads(ran.folder.facts.read_text())["span_fallbacks"]
    assert fallbacks.get("subject") == (60 if key == "spans" else None)  # random weights copy nothing
