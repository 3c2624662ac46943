"""A job on a user's own passages, responses and labels, with no gold answers."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from anchoring import Detector, Question, Tracer
from anchoring.config import PromptConfig
from anchoring.detection.command import detect_file
from anchoring.errors import UserError
from anchoring.pipeline import drops
from anchoring.studies.patching.measure import substitute
from tests.tiny import PLACES
from tests.tiny_reader import save_tiny_reader

COLUMNS = [f"dataset.columns.{name}={name}" for name in ("context", "response", "correct")]
TOWNS = PLACES[:24]


def rows():
    """A right and a wrong response to each question. Two countries are the right answers."""
    for index, town in enumerate(TOWNS):
        right, wrong = ("Norland", "Sudland")[:: 1 if index % 2 else -1]
        asked = {"question": f"What is the river of {town}?", "context": f"{town} lies in {right}."}
        yield asked | {"response": right, "correct": True}
        yield asked | {"response": f"{wrong}\nKalo", "correct": False}
    yield {"question": "What is Long?", "context": "Kalomi " * 3000, "response": "Ru", "correct": True}


def write(path, records):
    path.write_text("".join(json.dumps(row) + "\n" for row in records))
    return f"dataset.path={path}"


@pytest.fixture(scope="module")
def ran(lab):
    studies = "studies=[knockout,patching,answer_only,boundary,detectors]"
    path = write(lab.root / "own.jsonl", rows())
    options = ["detectors=[probe,p_true,logits_mean]", "probe.folds=3", "probe.c=0.1", "anchor.name=context"]
    reader = ["prompt.answer_span=reader", f"reader.id={save_tiny_reader(lab.root / 'own_reader')}"]
    ran = lab.run("name=own", path, *COLUMNS, studies, *options, *reader)
    ran.folder.config.write_text(json.dumps(asdict(ran.job.config)))  # as a sweep does
    return ran


@pytest.fixture(scope="module")
def examples(ran):
    return ran.probed().examples


def test_responses_are_scored_in_place_after_their_passages(lab, examples):
    model = AutoModelForCausalLM.from_pretrained(lab.root / "model")
    tokenizer = AutoTokenizer.from_pretrained(lab.root / "model")
    assert len(examples) == 2 * len(TOWNS)
    for one in examples[:4]:
        ids, asked = torch.tensor(one.input_ids), one.question
        text = f"\nPassage: {asked.context}\nQ: {asked.text}\nA: {asked.response}"
        assert tokenizer.decode(ids).endswith(text)
        assert tokenizer.decode(ids[list(one.context_tokens)]).strip() == asked.context
        logprobs = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None]).detach()
        np.testing.assert_allclose(one.logprobs, logprobs[one.prompt_length - 1 :, 0], atol=1e-4)


def test_a_passage_that_does_not_fit_is_dropped_and_named(ran):
    assert ran.examples.dropna(subset="dropped")[["question", "dropped"]].values.tolist() == [
        ["What is Long?", drops.TOO_LONG]
    ]
    assert "1 of 49 questions" in ran.folder.read_facts()["prompt_warnings"][0]


def test_the_context_anchor_cuts_the_passage(ran, examples):
    (effect,) = (one for one in ran.folder.cuts() if one.note["settings"]["anchor"] == "context")
    cut = effect.read().groupby("id").n_cut.first().to_dict()
    assert cut == {one.question.id: len(one.context_tokens) for one in examples}


def test_a_donor_has_another_answer_although_there_is_no_gold(ran, examples):
    country = {one.question.id: one.question.context.split()[-1] for one in examples}
    table = ran.study("patching").read()
    assert len(table) == 2 * len(TOWNS)
    assert (table.id.map(country) != table.donor.map(country)).all()


def test_the_boundary_study_asks_the_model_and_answer_only_removes_the_passage(ran, examples):
    assert not ran.study("boundary").read().response.str.contains("land").any()
    first = examples[0]
    alone = substitute(first, dict.fromkeys(first.context_tokens + first.whole_question_tokens, ()))
    saved = ran.study("answer_only").read().query("id == @first.question.id")
    np.testing.assert_allclose(saved.p_alone, ran.probed().score("test", [0], [alone])[0, 0], atol=1e-5)


def test_a_tracer_gives_the_jobs_probabilities(ran, examples, caplog):
    tracer, first = Tracer.load(ran.folder.path), examples[0]
    fold = int(ran.examples.set_index("id").fold[first.question.id])
    saved = ran.study("answer_only").read().query("id == @first.question.id").p_clean
    for table in (
        tracer.trace(first.question, fold=fold, anchor="context"),
        tracer.trace(first.question.text, first.response, fold=fold, anchor="context"),
    ):
        np.testing.assert_allclose(table.p_clean, saved, atol=1e-4)
        assert set(table.anchor_text) == {first.question.context}
    tracer.trace("What is Ru?", "Kalo")
    assert "fitted on questions with passages" in caplog.text


@pytest.mark.parametrize("name", ["probe", "p_true"])
def test_a_detector_reads_the_passage_and_the_response(ran, name, tmp_path):
    detector = Detector.load(ran.folder.path, name)
    questions = [Question("", "What is Ru?", context=text) for text in ("Ru is Kalo.", "Zo.", "Zo.", "Zo.")]
    responses = ["Kalo", "Kalo", "Mite", ""]
    table = detector.score(questions, responses)
    assert table.response.tolist() == responses
    assert (table.p_correct.nunique(), table.dropped[3]) == (3, drops.EMPTY)

    write(tmp_path / "new.jsonl", [{"question": "What is Ru?", "text": "Zo.", "said": "Mite"}])
    detect_file(
        ran.folder.path, tmp_path / "new.jsonl", detector=name, response_column="said", context_column="text"
    )
    assert pd.read_csv(tmp_path / "new.detected.csv").p_correct[0] == pytest.approx(
        table.p_correct[2], abs=1e-4
    )
    with pytest.raises(UserError, match="4 questions and 1 responses"):
        detector.score(questions, "Kalo")


def test_a_context_placeholder_needs_passages(lab):
    with pytest.raises(UserError, match=r"no question has a passage.*dataset\.columns\.context"):
        lab.run("name=unfilled", "prompt.template='{context} {question}'")


def test_when_most_answers_are_dropped_the_error_says_why(lab, tmp_path):
    path = write(
        tmp_path / "refusals.jsonl", [row | {"response": "I don't know"} for row in list(rows())[::2]]
    )
    with pytest.raises(UserError, match=r"refusal: 24.*longer.*: 1.*supply responses"):
        lab.run("name=refusals", path, *COLUMNS)
    assert "max_new_tokens from 16" in drops.remedy([drops.UNFINISHED_REASONING], PromptConfig(), False)
