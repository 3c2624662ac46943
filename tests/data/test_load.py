"""Choosing a source, sampling it, and the traps of the four benchmarks, in made-up rows."""

import json
import subprocess
import sys

import pytest

from anchoring.data.load import fingerprint, load_questions
from anchoring.errors import UserError
from anchoring.text.grading import grade
from anchoring.text.question_spans import question_spans

NUMBERED = [{"question": f"Question {n}?", "answer": f"A{n % 3}", "Era": n % 2} for n in range(40)]


@pytest.fixture
def load(tmp_path, preset):
    """Load these rows as the copy of a preset in `data_dir`."""

    def load(name, rows, limit=None, **options):
        text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        (tmp_path / f"{name}.jsonl").write_text(text, encoding="utf-8")
        return load_questions(preset(name, limit=limit), str(tmp_path), **options)

    return load


def popqa(subject, answers, prop="author", popularity=5, question=None):
    question = question or f"Who is the {prop} of {subject}?"
    row = {"subj": subject, "prop": prop, "s_pop": popularity, "o_pop": 9}
    return row | {"question": question, "possible_answers": json.dumps(answers)}


def test_cities(preset):
    sample = load_questions(preset("cities"), "/a/folder/for/the/other/sets")
    assert len(sample.questions) == sample.rows > 1900
    lyon = next(question for question in sample.questions if question.subject == "Lyon")
    assert (lyon.text, lyon.gold, lyon.group) == ("In what country is Lyon?", ("France",), None)
    assert lyon.popularity > 400_000
    for question in sample.questions:
        spans = question_spans(question.text, question.subject, question.property)
        assert [question.text[slice(*span)] for span in spans.exact] == ["country", question.subject]
        assert not grade(question.subject, question.gold, question.text)


def test_the_sample_is_seeded_and_nested_whatever_the_row_order(load):
    small = load("nq", NUMBERED, limit=10)
    assert small.left_out == {"not in the sample": 30}
    assert small.questions == load("nq", NUMBERED[::-1], limit=25).questions[:10]
    assert small.questions != load("nq", NUMBERED, limit=10, seed=1).questions


def test_a_set_sorted_by_relation_is_mixed(load):
    rows = [popqa(f"Book {n}", ["X"], prop) for prop in ("author", "genre") for n in range(50)]
    assert {question.group for question in load("popqa", rows, limit=10).questions} == {"author", "genre"}


def test_repeats_with_other_answers_are_merged(load):
    rows = [popqa("Ember", ["Ann Lee"], popularity=5), popqa("Ember", ["Bo Kim", "Kim"], popularity=70)]
    (question,) = load("popqa", rows).questions
    assert (question.gold, question.popularity) == (("Bo Kim", "Kim", "Ann Lee"), 70)
    assert load("popqa", rows[::-1]).questions == [question]


def test_null_and_numeric_subjects(load):
    rows = [
        popqa(None, ["A"], question="Who is the author of Null?"),
        popqa(1907, ["B"]),
        popqa("NaN", ["C"]),
    ]
    assert {question.subject for question in load("popqa", rows).questions} == {None, "1907", "NaN"}


def test_triviaqa_traps(load):
    rows = [
        {"question": '"Who sang ""Tin Rain""?"', "answer": {"value": "Ann", "aliases": ["Ann Lee", "Ann"]}},
        {"question": "How many legs\x85has a velk?", "answer": {"value": "0", "aliases": ["None"]}},
        {"question": "A row of the test split?", "answer": {"value": "<unk>", "aliases": []}},
    ]
    sample = load("triviaqa", [*rows, rows[0]])
    assert {question.text: question.gold for question in sample.questions} == {
        'Who sang "Tin Rain"?': ("Ann", "Ann Lee"),
        "How many legs has a velk?": ("0", "None"),
    }
    assert sample.left_out == {"no answer": 1, "merged with the same question": 1}


def test_nq_traps(load):
    (question,) = load(
        "nq", [{"question": "when did velk open", "answer": ["May\xa05", "N/A", "*"]}]
    ).questions
    assert (question.text, question.gold) == ("when did velk open", ("May 5", "N/A", "*"))


def test_ids_are_the_sources_and_unique(load):
    rows = [{"id": id, "question": text, "answer": "x"} for id, text in [(1, "A?"), (2, "B?"), (2, "C?")]]
    ids = {question.text: question.id for question in load("hotpotqa", rows).questions}
    assert ids["A?"] == "1"
    assert ids["B?"] != ids["C?"]
    assert ids == {question.text: question.id for question in load("hotpotqa", rows[::-1]).questions}


@pytest.mark.parametrize(
    ("group_by", "count"), [("subject", 40), ("question", 40), ("answer", 3), ("era", 2)]
)
def test_fold_keys(load, group_by, count):
    assert len({question.fold_key for question in load("nq", NUMBERED, group_by=group_by).questions}) == count


def test_fold_keys_from_fields(load):
    rows = [popqa("Ember", ["A"], "author"), popqa("Ember", ["B"], "genre"), popqa("Ash", ["C"], "genre")]
    for group_by, expected in [("subject", {"ember", "ash"}), ("group", {"author", "genre"})]:
        assert {
            question.fold_key for question in load("popqa", rows, group_by=group_by).questions
        } == expected
    with pytest.raises(UserError, match=r"group_by=era.*'subj'"):
        load("popqa", rows, group_by="era")


def test_a_changed_file_is_refused(load, preset, tmp_path):
    load("nq", NUMBERED)
    pinned = fingerprint(preset("nq"), str(tmp_path))
    assert len(load("nq", NUMBERED, pinned=pinned).questions) == 40
    with pytest.raises(UserError, match="has changed"):
        load("nq", NUMBERED[1:], pinned=pinned)


@pytest.mark.parametrize(
    ("name", "overrides", "title", "hub"),
    [
        ("cities", {}, "cities", None),
        ("cities", {"path": "a/birds.csv"}, "birds", None),
        ("cities", {"id": "me/birds"}, "birds", ("me/birds", None, None)),
        ("hub", {"id": "me/birds", "label": "Birds"}, "Birds", ("me/birds", None, None)),
        ("triviaqa", {"id": "me/birds"}, "birds", ("me/birds", None, None)),
        ("popqa", {"path": "copy.tsv"}, "PopQA", ("akariasai/PopQA", None, "test")),
        ("hotpotqa", {"split": "train"}, "HotpotQA", ("hotpotqa/hotpot_qa", "distractor", "train")),
    ],
)
def test_the_name_follows_the_rows(preset, name, overrides, title, hub):
    dataset = preset(name, **overrides)
    assert dataset.title == title
    assert (dataset.hub and (dataset.hub.id, dataset.hub.config, dataset.hub.split)) == hub


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("file", {}, "needs dataset.path"),
        ("hub", {}, "needs dataset.id"),
        ("file", {"path": "absent.csv"}, "absent.csv does not exist"),
        ("cities", {"path": "a.csv", "id": "me/birds"}, "two sources"),
        ("cities", {"id": "me/birds"}, "data_dir=.*no copy.*birds"),
        ("nq", {"id": "me/birds"}, "data_dir=.*no copy.*birds"),
        ("nq", {"split": "train"}, "dataset.split applies to the hub"),
        ("popqa", {}, "has both"),
    ],
)
def test_no_source_stands_in_for_another(preset, tmp_path, name, overrides, message):
    for copy in ("nq.csv", "popqa.csv", "PopQA.tsv"):
        (tmp_path / copy).write_text("question,answer\nA?,1\n")
    for action in (fingerprint, load_questions):
        with pytest.raises(UserError, match=message):
            action(preset(name, **overrides), str(tmp_path))


def test_local_questions_need_no_heavy_library():
    code = (
        "import sys; from anchoring.config import DatasetConfig; from anchoring.data import load;"
        "load.load_questions(DatasetConfig(), None);"
        "print({'pandas', 'pyarrow', 'datasets', 'huggingface_hub', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("name", ["popqa", "triviaqa", "hotpotqa", "nq"])
def test_real_rows(real_data, preset, name):
    sample = load_questions(preset(name, limit=300), str(real_data))
    assert sample.rows == 300 + sum(sample.left_out.values())
    for question in sample.questions:
        spans = question_spans(question.text, question.subject, question.property)
        assert spans.exact
        assert bool(spans.subject) == bool(spans.property) == (name == "popqa")
        assert grade(question.gold[0], question.gold, question.text)
        assert not grade("I don't know.", question.gold, question.text)
