"""Answers and log-probabilities under an edit, against the literal reference."""

from contextlib import nullcontext

import pytest
import torch

from anchoring import AddVector, Detector, Knockout, Question, RemoveDirection, Tracer, UserError
from tests.lm import reference
from tests.tiny import tiny_model

QUESTIONS = ["What is the capital of Nowhereland?", "Which river runs through Kalomi?"]
VECTOR = 3 * torch.randn(32, generator=torch.Generator().manual_seed(0))
EDITS = {
    "none": None,
    "add": AddVector("residual", 1, VECTOR, "from_read"),
    "add_once": AddVector("mlp", 2, VECTOR),
    "remove": RemoveDirection("residual", 2, VECTOR, "all"),
    "cut": Knockout(range(4)),
}


@pytest.fixture(scope="module")
def tracer(swept):
    return Tracer.load(swept[0])


@pytest.fixture(scope="module")
def ran(lab):
    return lab.run(
        "name=answering", "studies=[detectors]", "detectors=[probe]", "probe.folds=3", "probe.c=0.1"
    )


@pytest.fixture(scope="module")
def job(ran):
    return ran.probed()


@pytest.fixture(scope="module")
def eager():
    model = tiny_model()
    model.set_attn_implementation("eager")
    return model


def literally(name, model, prompt, keys):
    """A context in which the model runs under the edit, and the options for its softmax."""
    last = len(prompt) - 1
    if name.startswith("add"):
        positions = range(last, 999) if name == "add" else [last]
        return reference.adding(model, EDITS[name].site, EDITS[name].layer, VECTOR, positions), {}
    if name == "remove":
        return reference.removing(model, "residual", 2, VECTOR, range(999)), {}
    return nullcontext(), reference.cutting(keys) if name == "cut" else {}


def total(model, prompt, response, **softmax):
    every = reference.logprobs(model, [*prompt, *response], **softmax)
    return sum(every[len(prompt) - 1 + at, token].item() for at, token in enumerate(response))


def tokens_of(tracer, tokenizer, question):
    """The prompt's ids, its exact question tokens, and the ids of the response Kalomi."""
    tokens = tracer.tokens(question, "Kalomi")
    ids, start = tokenizer("".join(tokens.token[1:])).input_ids, int(tokens.exact_answer.idxmax())
    start -= tokens.token[start - 1] == " "
    return ids[:start], tokens.position[tokens.exact_question].tolist(), ids[start:]


@pytest.mark.parametrize("name", EDITS)
def test_the_tracer_answers_and_scores_as_the_reference_does(tracer, eager, tokenizer, name):
    answers = tracer.answer(QUESTIONS, EDITS[name])
    scores = tracer.logprobs(QUESTIONS, ["Kalomi"] * 2, EDITS[name])
    for at, question in enumerate(QUESTIONS):
        prompt, keys, response = tokens_of(tracer, tokenizer, question)
        context, softmax = literally(name, eager, prompt, keys)
        with context:
            new, _ = reference.greedy(eager, prompt, 16, [tokenizer.eos_token_id], **softmax)
            assert scores.logprob[at] == pytest.approx(total(eager, prompt, response, **softmax), abs=1e-3)
        expected = tokenizer.decode(new).strip().partition("\n")[0]
        assert answers.response[at] == expected.rstrip("\ufffd").strip()
    if name != "none":
        assert (scores.logprob - tracer.logprobs(QUESTIONS, ["Kalomi"] * 2).logprob).abs().min() > 1e-2


@pytest.mark.parametrize("name", EDITS)
def test_a_plug_in_gets_the_same_through_its_job(tracer, job, name):
    examples, responses = job.examples[:3], ["Kalomi", "Ru te", "Vin"]
    questions = [one.question for one in examples]
    answers = job.answer("test", range(3), EDITS[name])
    assert answers == tracer.answer(questions, EDITS[name]).response.tolist()
    assert (answers == [one.response for one in examples]) or name != "none"
    scores = job.logprobs("test", range(3), responses, EDITS[name])
    expected = tracer.logprobs(questions, responses, EDITS[name]).logprob
    assert scores.tolist() == pytest.approx(expected.tolist(), abs=1e-3)


def test_a_refusal_is_scored_and_an_unusable_row_says_why(tracer):
    responses = ["I don't know", "", "Kalomi</s>", "Kalomi " * 3000]
    table = tracer.logprobs(QUESTIONS[:1] * 4, responses)
    assert table.logprob.notna().tolist() == table.dropped.isna().tolist() == [True, False, False, False]
    named = Question("", QUESTIONS[0], subject="Nowhereland", response="Kalomi")
    table = tracer.answer([QUESTIONS[0], named, "What is </s>?"], EDITS["cut"], anchor="subject")
    assert table.response.notna().tolist() == table.dropped.isna().tolist() == [False, True, False]
    assert table.response[1] != "Kalomi"
    with pytest.raises(UserError, match="paired=False"):
        tracer.answer(QUESTIONS, Knockout(range(4), paired=True))
    with pytest.raises(UserError, match="in the prompt"):
        tracer.answer(QUESTIONS, anchor="answer")


@pytest.mark.parametrize("token", ["before_answer", "last_answer", "final"])
def test_activations_are_read_at_the_chosen_token(tracer, eager, tokenizer, token):
    tokens = tracer.tokens(QUESTIONS[0], "Kalomi.")
    ids, exact = tokenizer("".join(tokens.token[1:])).input_ids, tokens.position[tokens.exact_answer]
    position = {"before_answer": exact.min() - 1, "last_answer": exact.max(), "final": len(ids) - 1}[token]
    found = tracer.activations(QUESTIONS[0], "Kalomi.", token=token)[0, 3]
    torch.testing.assert_close(
        found, reference.site_output(eager, ids, position, 3, "mlp"), atol=1e-4, rtol=1e-4
    )


def test_a_model_that_is_edited_after_loading_is_noticed(swept, ran, model, tokenizer, caplog):
    detector = Detector.load(ran.folder.path, "probe", model=model, tokenizer=tokenizer)
    tracer, norm = Tracer.load(swept[0], model, tokenizer), model.model.norm
    epsilon, norm.variance_epsilon = norm.variance_epsilon, 0.1
    with pytest.raises(UserError, match=r"has changed.*undo"):
        detector.score(QUESTIONS[0], "Kalomi")
    tracer.logprobs(QUESTIONS[0], "Kalomi")
    assert "has changed" in caplog.text
    norm.variance_epsilon = epsilon
    assert detector.score(QUESTIONS[0], "Kalomi").p_correct.notna().all()
