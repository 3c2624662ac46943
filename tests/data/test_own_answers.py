"""Users' own responses, labels, phrases and passages."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anchoring.config import Columns, DatasetConfig, parse
from anchoring.data.load import load_questions
from anchoring.data.questions import as_phrase, find_phrase, find_phrases
from anchoring.errors import UserError

LABELLED = {"response": "response", "correct": "correct"}
SEVERAL = [
    {
        "question": f"Who is {n}?",
        "response": f"R{k}",
        "correct": k % 2,
        "id": n,
        "subject": f"S{n}-{k}",
        "by": f"{n}{k}",
    }
    for n in range(8)
    for k in range(3)
]


@pytest.fixture
def load(save):
    def load(content, limit=None, group_by="subject", **columns):
        is_csv = isinstance(content, str)
        path = save(content) if is_csv else save("\n".join(map(json.dumps, content)), "mine.jsonl")
        dataset = DatasetConfig(name="file", path=str(path), limit=limit, columns=Columns(**columns))
        return load_questions(dataset, None, group_by=group_by)

    return load


def test_the_columns_are_never_guessed(load):
    sample = load("question,answer,context,response,correct\nWho?,Ann,Text,Bo,0\n")
    assert [(q.context, q.response, q.correct) for q in sample.questions] == [(None, None, None)]
    assert sample.description.count("is not used") == 3


def test_a_column_of_responses_is_not_also_the_gold_answer(load):
    with pytest.raises(UserError, match=r"no answer column.*dataset\.columns\.correct"):
        load("question,answer\nWho?,Ann\n", response="answer")
    (question,) = load("question,answer,ok\nWho?,Ann,no\n", response="answer", correct="ok").questions
    assert (question.gold, question.response, question.correct) == ((), "Ann", False)


@pytest.mark.parametrize("group_by", ["subject", "question", "answer", "by"])
def test_responses_are_separate_examples_in_one_fold(load, group_by):
    questions = load(SEVERAL, group_by=group_by, **LABELLED).questions
    assert len({question.id for question in questions}) == 24
    assert len({(q.text, q.fold_key) for q in questions}) == len({q.fold_key for q in questions}) == 8


def test_a_shared_question_joins_the_groups_of_its_rows(load):
    content = "q,a,response,by\nA?,1,x,one\nA?,1,y,two\nB?,1,x,two\nC?,1,x,three\n"
    keys = {q.text: q.fold_key for q in load(content, group_by="by", response="response").questions}
    assert keys["A?"] == keys["B?"] != keys["C?"]


def test_the_sample_keeps_a_questions_responses_together(load):
    small = load(SEVERAL, limit=10, **LABELLED)
    assert list(Counter(question.text for question in small.questions).values()) == [3, 3, 3]
    assert small.left_out == {"not in the sample": 15}
    assert small.questions == load(SEVERAL[::-1], limit=20, **LABELLED).questions[:9]


def test_labels_as_people_write_them(load):
    written = [1, 0, 1.0, True, False, "TRUE", "False", " Yes", "no", "right", "Wrong", None]
    sample = load(
        [{"q": "Who?", "response": f"{n:02}", "correct": c} for n, c in enumerate(written)], **LABELLED
    )
    assert [int(question.correct) for question in sample.questions] == [1, 0, 1, 1, 0, 1, 0, 1, 0, 1, 0]
    assert sample.left_out == {"no label": 1}


@pytest.mark.parametrize("label", ["2", "0.5", "maybe", "-1"])
def test_another_label_is_refused_by_line(load, label):
    with pytest.raises(UserError, match=f"line 3: 'correct' is '{label}'.*1/0"):
        load(f"q,response,correct\nWho?,Ann,1\nWhy?,So,{label}\n", **LABELLED)


@pytest.mark.parametrize("key", ["correct", "exact_answer"])
def test_labels_and_answer_phrases_need_responses(key):
    with pytest.raises(UserError, match=r"dataset\.columns\.response"):
        parse(Columns, {key: "x"})


def test_repeats_are_counted_and_contradictions_named(load):
    sample = load("q,response,correct\nA?,x,1\nA?,x,0\nB?,y,1\nB?,y,1\nB?,,0\n", **LABELLED)
    assert [question.response for question in sample.questions] == ["", "y"]
    assert sample.left_out == {"contradictory labels": 2, "merged with the same question and response": 1}
    assert "left out: line 2; line 3." in sample.description


def test_a_phrase_that_is_not_in_its_text_is_named(load):
    content = 'q,a,r,ea,eq\nWho is Bo?,Ann,"Ann\nLee",Ann,"[""Bo"", ""Cy""]"\nWhy?,So,So,Thus,Why\n'
    sample = load(content, response="r", exact_answer="ea", exact_question="eq")
    assert {(q.response, q.exact_question) for q in sample.questions} == {
        ("Ann\nLee", ("Bo", "Cy")),
        ("So", ("Why",)),
    }
    assert "1 phrase of 'ea' not found in the response: line 4 ('Thus')." in sample.description
    assert "1 phrase of 'eq' not found in the question: line 2 ('Cy')." in sample.description


def test_a_repeated_phrase_is_told_apart_by_its_neighbours():
    text = "Lyon? No, not Lyon but Paris."
    assert find_phrases(["Paris", "Rome", "Lyon"], text) == ((0, 4), (23, 28))
    assert as_phrase((14, 18), text) == "not <<Lyon>> but"


@given(st.text("ab A.\n", min_size=1, max_size=20).map(str.strip).filter(bool), st.data())
def test_any_span_can_be_written_as_a_phrase(text, data):
    start = data.draw(st.integers(0, len(text) - 1))
    span = (start, data.draw(st.integers(start + 1, len(text))))
    assert find_phrase(as_phrase(span, text).strip(), text) == span


@pytest.mark.parametrize(
    "context",
    [
        {"title": ["Ash", "Elm"], "sentences": [["It is old.", " It is tall."], ["It fell."]]},
        [["Ash", ["It is old.", " It is tall."]], ["Elm", ["It fell."]]],
        [{"title": "Ash", "text": "It is old. It is tall."}, {"title": "Elm", "text": "It fell."}],
        '["Ash: It is old. It is tall.", "Elm: It fell."]',
    ],
)
def test_passages_in_hotpotqas_forms_and_others(load, context):
    rows = [{"question": "Which?", "answer": "Ash", "context": context}]
    assert load(rows).questions[0].context is None
    assert load(rows, context="context").questions[0].context == "Ash: It is old. It is tall.\nElm: It fell."


def test_passages_of_one_question_keep_their_own_answers(load):
    questions = load("text,q,a\nAnn left.,Who?,Ann\nBo left.,Who?,Bo\n", context="text").questions
    assert {(q.context, q.gold) for q in questions} == {("Ann left.", ("Ann",)), ("Bo left.", ("Bo",))}
    assert (len({q.id for q in questions}), len({q.fold_key for q in questions})) == (2, 1)


def test_an_apostrophe_is_removed_only_where_it_guards_a_cell(load):
    content = "q,a,response\nA?,'-5,'Tis so\n"
    assert load(content).questions[0].gold == ("'-5",)
    assert [(q.gold, q.response) for q in load(content, response="response").questions] == [
        (("-5",), "'Tis so")
    ]
