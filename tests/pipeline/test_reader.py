from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from anchoring.config import Config, PromptConfig, ReaderConfig
from anchoring.data.questions import Question
from anchoring.errors import UserError
from anchoring.lm.loading.hub import resolve_commit
from anchoring.lm.reader import Reader
from anchoring.pipeline.labels.annotate import find_answer_spans, grade_examples
from anchoring.pipeline.workspace import Workspace
from anchoring.text.answer_spans import choose_proposal
from tests.tiny_reader import save_tiny_reader

WHERE = Question("1", "In what country is Brindle?", ("Norland",))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return ReaderConfig(id=str(save_tiny_reader(tmp_path_factory.mktemp("reader"))))


def workspace_with(reader, folder, answer_span="reader", grader="rules"):
    config = Config(
        prompt=PromptConfig(answer_span=answer_span),
        grader=grader,
        reader=reader,
        output_dir=str(folder),
        shard_size=2,
    )
    checkpoint = SimpleNamespace(device=torch.device("cpu"))  # the job's own model is not needed
    return Workspace(config, checkpoint, helper_commits={"reader": resolve_commit(reader.model)})


def marked(workspace, *rows):
    questions, responses = zip(*rows, strict=True)
    spans, stand_ins = find_answer_spans(workspace, questions, responses, None)
    return [
        "|".join(text[a:b] for a, b in own) for own, text in zip(spans, responses, strict=True)
    ], stand_ins


def test_the_reader_marks_open_answers_and_rules_mark_the_rest(tiny, tmp_path):
    assert marked(
        workspace_with(tiny, tmp_path),
        (WHERE, "Old Brindle lies by Lake Orm in Norland, I think."),
        (Question("2", "Is Brindle a town?"), "Yes, a town in Norland."),
        (Question("3", "Is it red or blue?"), "In Norland it is blue."),
        (WHERE, "I don't know Norland."),
        (WHERE, ""),
        (WHERE, "Brindle"),
    ) == (["Norland", "Yes", "blue", "", "", "Brindle"], {"answer": 1})


def test_a_long_question_and_response_are_read_to_their_end(tiny):
    reader = Reader(tiny.model, resolve_commit(tiny.model), torch.device("cpu"))
    texts = ["far away " * 100 + "in Norland.", "Norland", " "]
    found = reader.read(["Where, oh where? " * 50] * 3, texts, 1)
    assert [[(one.start, one.stop) for one in own] for own in found] == [[(903, 910)], [(0, 7)], []]


def test_spans_are_cached_and_ignore_the_gold_answer_and_the_passage(tiny, tmp_path, monkeypatch):
    workspace, response = workspace_with(tiny, tmp_path), "By Lake Orm in Norland."
    first = marked(workspace, *[(WHERE, response)] * 3)
    monkeypatch.delattr(Reader, "read")
    other = replace(WHERE, gold=("Lake Orm",), context="Brindle is in Norland.")
    assert marked(workspace, *[(other, response)] * 3) == first == (["Norland"] * 3, {"answer": 0})


def test_a_model_without_a_trained_head_is_refused(tmp_path):
    headless = ReaderConfig(id=str(save_tiny_reader(tmp_path / "model", head=False)))
    with pytest.raises(UserError, match=r"reader\.id=.*no trained question-answering head"):
        marked(workspace_with(headless, tmp_path), (WHERE, "Norland"))


def test_the_users_phrases_and_grades_come_first(tiny, tmp_path):
    workspace, response = workspace_with(tiny, tmp_path), "By Lake Orm in Norland."
    own, absent = replace(WHERE, exact_answer=("Orm", "by")), replace(WHERE, exact_answer=("Velk",))
    assert marked(workspace, (own, response), (absent, response))[0] == ["By|Orm", ""]
    questions = [WHERE, replace(WHERE, correct=False), replace(WHERE, gold=(), correct=True)]
    examples = [SimpleNamespace(question=question, response=response) for question in questions]
    assert grade_examples(workspace, examples, None) == [True, False, True]


@pytest.mark.parametrize(("grader", "denied"), [("rules", "Norland"), ("substring", "Orm")])
def test_a_gold_span_is_a_right_answers_first_accepted_one_and_a_wrong_ones_is_the_readers(
    tiny, tmp_path, grader, denied
):
    orm = replace(WHERE, gold=("Velk", "Orm"))
    assert marked(
        workspace_with(tiny, tmp_path, "gold", grader),
        (orm, "In Orm, Velk, Norland."),
        (orm, "Not in Orm but in Norland."),
        (replace(orm, correct=False), "In Orm, Norland."),
        (replace(orm, correct=True), "By the lake in Norland."),
        (replace(orm, exact_answer=("In",)), "In Orm, Norland."),
    ) == (["Orm", denied, "Norland", "Norland", "In"], {"answer": 0, "gold": 1})


@pytest.mark.parametrize("answer_span", ["response", "entity", "reader"])
def test_a_worked_solution_is_read_at_its_final_answer_whatever_is_accepted(tiny, tmp_path, answer_span):
    question, response = (
        Question("1", "What is 3 times 6, doubled?"),
        "3 * 6 = 18, and 18 * 2 = 36 in Norland.",
    )
    rows = [(replace(question, gold=gold), response) for gold in (("36",), ("18",), ())]
    assert marked(workspace_with(tiny, tmp_path, answer_span), *rows)[0] == ["36"] * 3


def test_a_passage_is_no_echo(tiny, tmp_path):
    passage = "Brindle is a town in Norland."
    example = SimpleNamespace(question=replace(WHERE, context=passage), response=passage)
    assert grade_examples(workspace_with(tiny, tmp_path), [example], None) == [True]


def test_the_default_reader(tmp_path):
    assert marked(
        workspace_with(ReaderConfig(), tmp_path),
        (WHERE, "Brindle is a town in the province of Orm, in the country of Norland. It has a harbour."),
        (
            Question("2", "Who wrote Tin Rain?"),
            "Tin Rain, a novel set in Velk, was written by Ann Lee in 1990.",
        ),
        (Question("3", "What does a velk eat?"), "A hungry velk usually eats moss, which grows in Orm."),
    ) == (["Norland", "Ann Lee", "moss"], {"answer": 0})


@pytest.mark.parametrize(
    ("response", "proposed", "expected"),
    [
        ("It was J.M.W. Venn.", "J.M.W. Venn", "J.M.W. Venn"),
        ("It was Oda Venn. She came early.", "Oda Venn. She", "Oda Venn"),
        ("It was Oda Venn, a weaver.", "Oda Venn, a weaver", "Oda Venn"),
        ('It was "the weaver." She came early.', 'the weaver." She', "the weaver"),
        ("A weaver founded it.", "weaver founded it", "weaver"),
        ("It was Oda of Brindle.", "Oda of Brindle", "Oda of Brindle"),
        ("It was the richest 2% of weavers.", "2", "2%"),
        ("It was Oda Venn.", "Od", "Oda Venn"),
        ("Brindle was founded by Oda Venn.", "Brindle", None),
    ],
)
def test_a_proposal_becomes_one_whole_phrase_that_the_question_lacks(response, proposed, expected):
    start = response.index(proposed)
    span = choose_proposal("Who founded Brindle?", response, [(start, start + len(proposed))])
    assert (span and response[slice(*span)]) == expected
