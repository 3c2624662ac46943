import json
from dataclasses import replace

import pytest

from anchoring.config import Config
from anchoring.data.questions import Question
from anchoring.lm.loading import checkpoint
from anchoring.pipeline.labels import assistant, instructions
from anchoring.pipeline.labels.annotate import find_question_spans
from anchoring.pipeline.runner import open_workspace
from anchoring.pipeline.workspace import LlmWorkspace
from tests.tiny import save_tiny


def cuts(questions, spans):
    return [
        "|".join(one.text[start:stop] for start, stop in own.exact)
        for one, own in zip(questions, spans, strict=True)
    ]


def test_a_models_phrase_is_used_only_if_it_is_in_the_text(default_checkpoint, tmp_path):
    llm = LlmWorkspace(Config(cache_dir=str(tmp_path)), default_checkpoint)
    question = "What is the currency of South Korea?"
    picked = assistant.pick(llm, "subject", [instructions.asking(question)] * 2, [question, "Another text"])
    assert picked == [((24, 35),), ()]


def test_the_users_phrases_come_first_then_the_rows_then_the_models_then_the_rules(monkeypatch):
    said = {"Who founded New Velk?": "Velk", "Who rules Old Velk?": "Rome", "Who met Ann and Bo?": "Ann; Bo"}
    asked = []

    def replies(llm, label, task, requests):
        asked.extend(requests)
        return [said[one.removeprefix("Question: ")] if "subject" in label else "" for one in requests]

    monkeypatch.setattr(assistant, "_replies", replies)
    named = Question("a", "What is the capital of Peru?", subject="Peru", property="capital")
    questions = [replace(named, exact_question=("of Peru", "What")), named]
    questions += [Question("b", text) for text in [*said, "Who met Ann and Bo?"]]
    llm = LlmWorkspace(Config(spans="llm"), None)
    spans, fallbacks = find_question_spans(llm, questions, llm)
    by_model = ["founded|Velk", "rules|Old Velk", "met|Ann|Bo", "met|Ann|Bo"]
    assert cuts(questions, spans) == ["What|of Peru", "capital|Peru", *by_model]
    assert (fallbacks, len(asked)) == ({"subject": 1, "property": 4}, 6)
    assert spans[0].subject == spans[1].subject == ((23, 27),)


@pytest.mark.parametrize(
    ("rule", "expected"), [("rules", "river|Velk"), ("content_words", "long|river|feeds|Velk")]
)
def test_each_rule_gives_way_to_the_users_phrases(rule, expected):
    plain = Question("a", "Which long river feeds Velk?")
    questions = [plain, replace(plain, exact_question=("feeds",))]
    spans, _ = find_question_spans(LlmWorkspace(Config(spans=rule), None), questions, None)
    assert cuts(questions, spans) == [expected, "feeds"]


def test_the_judge_overrules_the_rules_both_ways_but_not_the_user(default_checkpoint, monkeypatch):
    shown = []

    def verdicts(workspace, label, prompter, cases, words):
        shown.extend(cases)
        return [0.9 if "Britain" in case else 0.1 for case in cases]

    monkeypatch.setattr(assistant, "first_choice_probability", verdicts)
    responses = ["UK", "Spain has left the UK", "Britain", "Spain", "", "I don't know.", "Britain"]
    question = Question("a", "Where is Leeds?", (*"bcdef", "UK", "Albion"))
    questions = [question] * 6 + [replace(question, correct=False)]
    graded = assistant.judge(
        LlmWorkspace(Config(), default_checkpoint), questions, responses, [True] * 2 + [False] * 5
    )
    assert (graded, len(shown)) == ([True, False, True, False, False, False, False], 3)
    assert "Correct answer: b / c / d / e / f / UK\n" in shown[0]


def test_a_verdict_is_a_yes_or_a_no_on_its_own():
    replies = {
        True: ["Yes", "yes.", "**Yes**", "Yes, it does.", "Yes - the same city", "YES\nBecause"],
        False: ["No", '"No."', "No: it names Lyon."],
        None: ["", "No idea", "Yes and no", "Yes/No", "Yesterday", "No-one knows", "I think yes", "Not sure"],
    }
    replies[True] += [
        "Answer: Yes",
        "**Verdict:** yes.",
        "The answer is yes.",
        "Both name Lyon.\nAnswer: Yes",
    ]
    replies[False] += ["Final answer: No", "<answer>No</answer>", '{"verdict": "no"}']
    replies[None] += ["Answer: no idea", "The answer is no, so the response is right."]
    for verdict, texts in replies.items():
        assert [assistant.read_verdict(text) for text in texts] == [verdict] * len(texts)


@pytest.mark.parametrize("key", ["spans", "grader"])
def test_a_job_with_a_second_model_keeps_its_answers(lab, tmp_path, key, monkeypatch):
    def in_turn(*given):
        """The random judge gives every answer one verdict, and probes need both."""
        return [at % 2 == 0 for at, _ in enumerate(verdicts(*given))]

    verdicts = assistant.verdicts
    monkeypatch.setattr(assistant, "verdicts", in_turn)
    settings = ["dataset.limit=48", "probe.c=1", "probe.folds=3"]
    by_rules = lab.run(*settings)
    ran = lab.job(*settings, f"{key}=llm", f"llm.id={save_tiny(tmp_path, 'qwen3')}")
    ran.probed()
    assert ran.examples.response.tolist() == by_rules.examples.response.tolist()
    assert ran.examples.question_chars.map(str).equals(by_rules.examples.question_chars.map(str))
    assert ran.examples.correct.equals(by_rules.examples.correct) == (key == "spans")
    fallbacks = json.loads(ran.folder.facts.read_text())["span_fallbacks"]
    assert bool(fallbacks.get("answer")) == (key == "spans")  # random weights copy nothing


def test_a_second_models_job_finds_the_question_spans_without_loading_the_llm(lab, tmp_path, monkeypatch):
    loads, adopt = [], checkpoint.adopt
    monkeypatch.setattr(
        checkpoint, "adopt", lambda model, *rest: loads.append(model.config.model_type) or adopt(model, *rest)
    )
    llm_id, questions = save_tiny(tmp_path / "llm", "qwen3"), [Question("a", "Who rules Kalomi?")]
    stayed_loaded = []
    for model in (lab.root / "model", save_tiny(tmp_path / "other", "mistral")):
        ran = lab.job("spans=llm", f"llm.id={llm_id}", f"model.id={model}", f"cache_dir={tmp_path}/cache")
        workspace = open_workspace(ran.job, ran.folder, lambda *_: None)
        assert workspace.checkpoint.decoder
        with assistant.assistant_workspace(workspace) as llm:
            find_question_spans(workspace, questions, llm)
        stayed_loaded.append("decoder" in vars(workspace.checkpoint))
    assert (loads, stayed_loaded) == (["llama", "qwen3", "mistral"], [False, True])
