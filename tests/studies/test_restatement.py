"""Copies of the question in a response: their anchor, and the study that cuts them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from anchoring.config import PromptConfig
from anchoring.data.questions import Question
from anchoring.errors import NotApplicable
from anchoring.lm.engine.decoder import Decoder
from anchoring.lm.engine.generation import Completion
from anchoring.lm.prompting.prompts import Prompter
from anchoring.pipeline import answers
from anchoring.pipeline.examples import make_example
from anchoring.pipeline.runner import run_job
from anchoring.probes.crossfit import fit_probe
from anchoring.report.claims import _decide
from anchoring.store.health import measure_health
from anchoring.studies.restatement import measure, report
from anchoring.text.question_spans import question_spans
from tests.lm import reference
from tests.tiny import PLACES, tiny_model, tiny_tokenizer

SENTENCES = [
    "I say that {place} lies in {answer}.",
    "It is in {answer}, as {place} is.",
    "{shouted}: {answer}",
]


@pytest.fixture(scope="module")
def settings(lab, tmp_path_factory):
    """Supplied responses that repeat the subject before their answer, after it, or in capitals."""
    rows = []
    for at, (place, answer) in enumerate(zip(PLACES[:36], PLACES[100:], strict=False)):
        reply = SENTENCES[at % 3].format(place=place, shouted=place.upper(), answer=answer)
        row = {"question": f"Where is {place}?", "subject": place, "reply": reply, "phrase": answer}
        rows.append(row | {"answer": answer if at % 2 else PLACES[200 + at]})
    path = tmp_path_factory.mktemp("restated") / "own.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    columns = ("dataset.columns.response=reply", "dataset.columns.exact_answer=phrase")
    return (f"dataset.path={path}", *columns, "name=restated", "prompt=free", "probe.folds=3", "probe.c=1")


@pytest.fixture(scope="module")
def ran(lab, settings):
    return lab.run(*settings, "studies=[knockout,restatement]", "anchor=question_everywhere")


@pytest.fixture(scope="module")
def probed(ran):
    return ran.probed()


def spelled(example, positions):
    return tiny_tokenizer().decode([example.input_ids[at] for at in positions]).strip()


def literal_logit(probe, fold, example, keys, layer):
    features = reference.knockout(tiny_model(), example.input_ids, example.read_token, keys, layer)
    return probe.logits(features[None], fold[None]).item()


def test_the_anchor_cuts_the_subject_and_its_copy_as_the_reference_does(ran, probed):
    saved = ran.folder.cut("question_everywhere-all-zero").read().set_index(["id", "layer"])
    by_opening = {one.response[:2]: at for at, one in enumerate(probed.examples)}
    for index in (by_opening["I "], by_opening["It"], by_opening["KA"]):
        one = probed.examples[index]
        assert spelled(one, one.copy_tokens).casefold() == one.question.subject.casefold()
        keys = one.question_tokens + one.copy_tokens
        expected = literal_logit(probed.probes[3], probed.folds[index], one, keys, 3)
        assert saved.loc[(one.question.id, 3), "logit_cut"] == pytest.approx(expected, abs=1e-4)


def test_health_counts_the_responses_with_a_copy(ran):
    examples = ran.examples
    examples.loc[:26, "response"] = "Nowhere"
    for table, n, warns in ((ran.examples, 36, True), (examples, 9, False)):
        row = measure_health(table, {}).set_index("measure").loc["restated"]
        assert (row["n"], row["of"], row["warning"]) == (n, 36, warns)


@pytest.mark.parametrize("supplied", [False, True])
def test_copies_in_the_reasoning_count_too(supplied):
    tokenizer, reply = tiny_tokenizer(), "<think>So, Kalote?</think> Kalote is in Rumika"
    prompter, question = Prompter(tokenizer, PromptConfig(template="Q: {question}\nA:")), "Where is Kalote?"
    (prompt,) = prompter.encode([question])
    ids = tokenizer(" " + reply, add_special_tokens=False).input_ids
    generated = answers.to_answer(prompter, prompt, Completion(ids, [0.0] * len(ids), 1))
    answer = answers._supplied(prompter, prompt, reply) if supplied else generated
    assert answer.text == "Kalote is in Rumika"
    one = make_example(
        Question("", question), answer, question_spans(question, "Kalote"), ((13, 19),), "final"
    )
    assert spelled(one, one.copy_tokens) == "Kalote Kalote"


def test_the_control_cuts_as_many_other_tokens_of_the_response_before_the_read(probed):
    seen = set()
    for one in probed.examples:
        keys = measure.cut_tokens(one, seed=0)
        copies, others = (set(keys[name]) - set(one.question_tokens) for name in ("everywhere", "control"))
        free = set(range(one.prompt_length, one.answer_tokens[0])) - copies
        assert bool(copies) == (not one.response.startswith("It is"))
        assert others <= free
        assert len(others) == min(len(copies), len(free))
        seen.add(len(others) == len(copies))
    assert seen == {True, False}


@pytest.mark.parametrize(
    ("form", "wording"),
    [("bare", "{a}"), ("framed", "The answer is {a}"), ("quoted", 'The answer to "{q}" is {a}')],
)
def test_a_form_holds_the_same_exact_answer(probed, form, wording):
    for one, new in zip(
        probed.examples[:3], measure.reword(probed.workspace, probed.examples[:3], form), strict=True
    ):
        text = wording.format(q=one.question.text, a=one.question.exact_answer[0])
        assert new.input_ids[: new.prompt_length] == one.input_ids[: one.prompt_length]
        assert spelled(new, range(new.prompt_length, new.read_token + 1)) == text
        assert spelled(new, new.answer_tokens) == one.question.exact_answer[0]
        assert spelled(new, new.copy_tokens) == (one.question.subject if form == "quoted" else "")


@pytest.mark.parametrize("form", ["own", "quoted"])
def test_saved_logits_are_those_of_probes_fitted_on_the_form_under_the_literal_cuts(ran, probed, form):
    examples = probed.examples if form == "own" else measure.reword(probed.workspace, probed.examples, form)
    saved, model = ran.study("restatement").read().query("form == @form").set_index("id"), tiny_model()
    index = next(at for at, one in enumerate(probed.examples) if one.response.startswith("I say"))
    row = saved.loc[examples[index].question.id]
    features = [
        reference.site_output(model, e.input_ids, e.read_token, row["layer"], "mlp") for e in examples
    ]
    probe = fit_probe(torch.stack(features), probed.labels, probed.folds, 1.0)
    cuts = {"clean": ()} | measure.cut_tokens(examples[index], 0)
    assert len(set(cuts.values())) == 4
    for name, keys in cuts.items():
        expected = literal_logit(probe, probed.folds[index], examples[index], keys, row["layer"])
        assert row[f"logit_{name}"] == pytest.approx(expected, abs=2e-3)


def test_both_studies_run_in_bfloat16_where_only_a_further_cut_changes_the_logit(lab, settings):
    studies = ("studies=[restatement,candidates]", "restatement.forms=[own]", "restatement.limit=12")
    low = lab.run(*settings, *studies, "model.dtype=bfloat16")
    rows = low.study("restatement").read()
    assert (len(rows), low.study("restatement").note["details"]["left_out"]) == (
        12,
        {"past the study's limit": 24},
    )
    same = rows["logit_everywhere"] == rows["logit_question"]
    assert same.tolist() == (rows["n_copies"] == 0).tolist()
    assert np.isfinite(low.study("candidates").read().filter(like="log").to_numpy()).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("before", ["knockout", "knockout,audit"])
def test_the_own_form_runs_only_the_two_cuts_that_the_knockout_has_not(
    lab, settings, tmp_path, monkeypatch, dtype, before
):
    asked = (*settings, f"output_dir={tmp_path}", f"model.dtype={dtype}", "audit.float32_limit=0")
    asked += ("restatement.forms=[own]", "probe.refits=0", "audit.seeds=1")
    lab.run(*asked, f"studies=[{before}]")
    lanes, read = [], Decoder.read

    def counted(self, *args, **kwargs):
        found = read(self, *args, **kwargs)
        lanes.append(len(found))
        return found

    monkeypatch.setattr(Decoder, "read", counted)
    rows = lab.run(*asked, f"studies=[{before},restatement]").study("restatement").read()
    assert (rows["logit_everywhere"] != rows["logit_question"]).mean() > 0.5
    assert lanes == [1, 1]


def test_a_job_that_differs_only_in_its_probes_shares_every_forms_passes(
    lab, settings, tmp_path, monkeypatch
):
    asked = (*settings, "studies=[restatement]", "restatement.forms=[own,quoted]", "probe.refits=1")
    alone = lab.run(*asked, "probe.kind=plain").study("restatement")
    tuned, plain = (lab.job(*asked, f"output_dir={tmp_path}", f"probe.kind={k}") for k in ("tuned", "plain"))
    run_job(replace(tuned.job, siblings=(plain.job,)), tuned.folder)
    monkeypatch.delattr(Decoder, "_run_model")
    run_job(plain.job, plain.folder)
    for part in ("", "refits"):
        pd.testing.assert_frame_equal(plain.study("restatement").read(part), alone.read(part))


def test_too_few_examples_to_fit_on_name_the_remedy(lab, settings, ran):
    small = lab.run(*settings, "studies=[restatement]", "restatement.limit=4")
    assert "restatement.limit" in small.study("restatement").note["not_applicable"]


def simulated(seed, copies, others, n=150, with_copy=0.8, control=2):
    """The A-Anchored row. Cutting an example's copies, or its other tokens, flips it at these rates."""
    rng = np.random.default_rng(seed)
    has_copy = rng.random(n) < with_copy
    rows = {
        "form": "own",
        "question": np.arange(n),
        "correct": True,
        "logit_clean": 1.0,
        "logit_question": 1.0,
    }
    rows |= {"n_copies": 2 * has_copy, "n_control": control * has_copy}
    for name, rate in (("everywhere", copies), ("control", others)):
        rows[f"logit_{name}"] = np.where(has_copy & (rng.random(n) < rate), -1.0, 1.0)
    return report.tabulate_forms(pd.DataFrame(rows))["restatement_copies"].iloc[-1].to_dict()


def verdict(row, checks=report.copies_matter_no_more_than_other_tokens):
    return _decide("restatement", checks, lambda *_, **__: row)[0]


@pytest.mark.parametrize(
    ("copies", "others", "expected"),
    [(0.5, 0.05, "contradicted"), (0.02, 0.02, "supported"), (0.9, 0.9, "inconclusive")],
)
def test_planted_rates_get_their_verdict_and_an_interval_that_covers(copies, others, expected):
    rows = [simulated(seed, copies, others) for seed in range(20)]
    assert sum(verdict(row) == expected for row in rows) >= 18
    assert sum(row["excess_low"] <= 80 * (copies - others) <= row["excess_high"] for row in rows) >= 17


def test_the_control_decides_what_flips_alone_cannot():
    assert verdict(simulated(0, 0.9, 0.9), report.most_keep_their_verdict) == "contradicted"
    assert verdict(simulated(0, 0.9, 0.05, control=1)) == "inconclusive"
    assert verdict(simulated(0, 0, 0, n=12, with_copy=1)) == "inconclusive"
    with pytest.raises(NotApplicable, match="prompt=free"):
        report.most_keep_their_verdict(lambda *_, **__: simulated(0, 0, 0, with_copy=0))
