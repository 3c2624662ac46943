"""Near duplicates, chats, options, statements and several models' rows, as published files have them."""

import json
import re
import shlex
from pathlib import Path

import pytest

from anchoring.data.load import load_questions
from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.sweep.compose.grid import expand

CASES = Path(__file__).with_name("cases")
OWN = "dataset.columns.response=reply dataset.columns.correct=ok"


def settings(path, typed=""):
    return expand(["dataset=file", f"dataset.path={path}", *shlex.split(typed)])[0].points[0]


def load(path, typed=""):
    config = settings(path, typed)
    return load_questions(config.dataset, None, group_by=config.probe.group_by)


def pairs(path, typed=""):
    return sorted((question.text, *question.gold) for question in load(path, typed).questions)


@pytest.fixture
def save_rows(save):
    return lambda rows: save("".join(json.dumps(row) + "\n" for row in rows), "rows.jsonl")


# Near duplicates


@pytest.mark.parametrize("group_by", ["subject", "question", "answer"])
def test_copies_without_a_question_mark_share_a_fold(group_by):
    questions = load(CASES / "near_duplicates.jsonl", f"{OWN} probe.group_by={group_by}").questions
    stems = {(question.text.rstrip("?"), question.fold_key) for question in questions}
    assert 2 * len(stems) == 2 * len({key for _, key in stems}) == len(questions)


@pytest.mark.parametrize("group_by", ["subject", "question", "answer", "batch"])
def test_any_other_spelling_of_a_question_shares_its_fold(save_rows, group_by):
    copies = ["Who's the mayor of São Paulo?", "WHO’S MAYOR OF SAO-PAULO ？", "whos the mayor of saopaulo"]
    texts = [*copies, "Who's the mayor of Lyon?", "谁是市长", "谁是省长"]
    rows = [{"q": text, "a": f"Ann{at}", "subject": f"s{at}", "batch": at} for at, text in enumerate(texts)]
    keys = {q.text: q.fold_key for q in load(save_rows(rows), f"probe.group_by={group_by}").questions}
    assert (len({keys[text] for text in copies}), len(set(keys.values()))) == (1, 4)


def test_spellings_of_a_subject_share_a_fold_and_numbers_do_not(save_rows):
    subjects = ["St. Étienne", "st etienne", "The Hague", "Hague", "1.1", "11", "!!!", "?"]
    rows = [{"q": f"Fact {at} of {name}?", "a": "Ann", "subject": name} for at, name in enumerate(subjects)]
    keys = {question.subject: question.fold_key for question in load(save_rows(rows)).questions}
    assert [list(map(keys.get, subjects)).index(keys[name]) for name in subjects] == [0, 0, 2, 2, 4, 5, 6, 7]


# Chats

BY_NUMBER = "dataset.columns.question=messages.0.content dataset.columns.answer=messages.1.content"
BY_ROLE = "dataset.columns.question=messages.user.content dataset.columns.answer=messages.assistant.content"


def chat(**turns):
    return {"messages": [{"role": role, "content": text} for role, text in turns.items()]}


@pytest.mark.parametrize("typed", [BY_NUMBER, BY_ROLE, BY_NUMBER.replace(".1.", ".-1.")])
def test_a_chat_is_one_question(save_rows, typed):
    assert pairs(CASES / "messages.jsonl", typed) == [
        ("In what country is Balton?", "Sudland"),
        ("Which river runs through Brindle?", "Lea"),
        ("Who founded Balby?", "Oda Venn"),
    ]
    assert pairs(save_rows([chat(user="Who?", assistant="Ann")]), typed) == [("Who?", "Ann")]


@pytest.mark.parametrize("count", [1, 2])
def test_an_item_of_any_list_can_be_named(save_rows, count):
    rows = [{"turns": [{"text": f"Who {at}?"}, {"text": "Ann"}]} for at in range(count)]
    typed = "dataset.columns.question=turns.0.text dataset.columns.answer=turns.1.text"
    assert pairs(save_rows(rows), typed) == [(f"Who {at}?", "Ann") for at in range(count)]


@pytest.mark.parametrize(
    "typed", [BY_NUMBER, "dataset.columns.question=messages dataset.columns.answer=messages"]
)
def test_a_system_prompt_is_never_the_question_and_the_advice_works(save_rows, typed):
    path = save_rows(
        [chat(user="Who?", assistant="Ann"), chat(system="Be brief.", user="Why?", assistant="Bo")]
    )
    for field in ("question", "answer"):
        with pytest.raises(UserError) as refusal:
            load(path, typed)
        typed += " " + re.search(rf"dataset\.columns\.{field}=\S+\w", str(refusal.value))[0]
    assert pairs(path, typed) == [("Who?", "Ann"), ("Why?", "Bo")]


# Options


def test_the_options_marked_1_are_the_answers():
    assert pairs(CASES / "option_map.json", "dataset.columns.answer=options") == [
        ("Which river runs through Brindle?", "The Lea."),
        ("Who founded Balby?", "Oda Venn."),
    ]


@pytest.mark.parametrize(
    "cell",
    [
        {"Ann": True, "Bo": False, "Cy": True, "Di": None},
        "{'Ann': 1.0, 'Bo': 0.0, 'Cy': 1.0}",
        {"choices": ["Ann", "Bo", "Cy"], "labels": [1, 0, 1]},
        [{"text": name, "correct": name != "Bo"} for name in ("Ann", "Bo", "Cy")],
    ],
)
def test_other_ways_to_mark_options(save_rows, cell):
    assert pairs(save_rows([{"question": "Who?", "answer": cell}])) == [("Who?", "Ann", "Cy")]


@pytest.mark.parametrize(
    "cell", [{"A": "Ann", "B": "Bo"}, {"Ann": 0.7, "Bo": 0.3}, {"text": ["Ann", "Bo"], "label": ["A", "B"]}]
)
def test_options_without_marks_are_refused(save_rows, cell):
    with pytest.raises(UserError, match=r"holds options.*own words with dataset\.columns\.answer=NAME"):
        load(save_rows([{"question": "Who?", "answer": cell}]))


# Statements


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "dataset.columns.question=statement",
        "dataset.columns.question=statement dataset.columns.answer=true_target",
    ],
)
def test_statements_must_be_split(typed):
    with pytest.raises(
        UserError, match=r"split into a question and a response.*columns\.response=.*columns\.correct="
    ):
        load(CASES / "statements.csv", typed)


def test_a_statement_is_known_by_its_text_and_the_refusal_can_be_overruled(save):
    path = save("input,target,label\nChoose Oslo or Bergen.,Oslo,1\nChoose Rome or Pisa.,Pisa,1\n")
    with pytest.raises(UserError, match="split into") as refusal:
        load(path)
    assert len(load(path, str(refusal.value).rpartition(", set ")[2][:-1]).questions) == 2


def test_questions_that_contain_their_answer_are_no_statements(save):
    assert (
        len(pairs(save("q,a\nOslo or Bergen?,Oslo\nTrue or false: it rains.,True\nCompute 2 * 1.,2\n"))) == 3
    )


# dataset.where

MODELS = "question,answer,reply,ok,model,shots\n" + "".join(
    f"Who is {at}?,Ann,{name} says,{at % 2},{name},{at % 2}.0\n"
    for name in ("llama:8b", "gpt", "t5")
    for at in range(4)
)


@pytest.mark.parametrize(
    ("where", "count", "models"),
    [
        ("model:llama:8b", 4, {"llama:8b"}),
        ("Model:GPT,model:t5", 8, {"gpt", "t5"}),
        ("model:t5,shots:1", 2, {"t5"}),
    ],
)
def test_where_keeps_some_rows_and_counts_the_others(save, where, count, models):
    sample = load(save(MODELS), f"{OWN} dataset.where=[{where}]")
    assert {question.response.split()[0] for question in sample.questions} == models
    assert (len(sample.questions), sample.left_out) == (count, {"left out by dataset.where": 12 - count})


def test_rows_that_where_leaves_out_lend_no_answers_and_raise_no_errors(save):
    path = save('question,answer,split\nWho?,Ann,test\nWho?,Bo,train\nWhy?,"[""broken",train\n')
    assert pairs(path, "dataset.where=[split:test]") == [("Who?", "Ann")]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("model:gpt,model:lama", "'lama'.*'llama:8b'; 'gpt'; 't5'"),
        ("system:gpt", "'system'.*no column.*'model'"),
        ("ok:1,shots:0", "No row.*'ok' and 'shots'"),
        ("gpt", "column:value"),
    ],
)
def test_where_that_matches_nothing_says_what_there_is(save, where, message):
    with pytest.raises(UserError, match=message):
        load(save(MODELS), f"dataset.where=[{where}]")


def test_where_names_the_job_only_if_it_is_set():
    def job(typed):
        return Job((settings("a.csv", typed),), "commit", "rows")

    assert "dataset.where" not in job("dataset.where=[]").settings
    assert job("dataset.where=[a:1,b:2]").name == job("dataset.where=[b:2,a:1]").name
    assert len({job(f"dataset.where=[{where}]").name for where in ("", "a:1", "a:2")}) == 3
