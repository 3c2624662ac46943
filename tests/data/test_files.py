"""Every form of a file gives the same questions, or one sentence that says what is wrong and where."""

import csv
import datetime
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from anchoring.config import Columns, DatasetConfig
from anchoring.data import files, rows, table
from anchoring.data.load import load_questions, read_unanswered
from anchoring.errors import UserError

RECORDS = [
    {"question": "Who founded Café Ölm?", "answer": "Zoë Marsh", "popularity": 1520.5},
    {"question": 'Who sang "Tin, Glass; Rain"?', "answer": "N/A", "popularity": 3},
    {"question": "What is the agent’s number?", "answer": "007", "popularity": None},
    {"question": "How many moons has Velk?", "answer": "None", "popularity": 12},
]
EXPECTED = {(r["question"], (r["answer"],), r["popularity"]) for r in RECORDS}


def delimited(delimiter=",", header="question,answer,popularity", **options):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n", **options)
    writer.writerows([header.split(","), *(record.values() for record in RECORDS)])
    return text.getvalue()


CSV = delimited()
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
BY_COLUMN = {key: [record[key] for record in RECORDS] for key in RECORDS[0]}


def load(path, **columns):
    return load_questions(DatasetConfig(name="file", path=str(path), columns=Columns(**columns)), None)


def found(path, **columns):
    return {(q.text, q.gold, q.popularity) for q in load(path, **columns).questions}


FORMS = {
    "clean.csv": CSV,
    "UPPER.CSV": CSV,
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.tsv": delimited("\t").encode("utf-16"),
    "utf16-no-bom.csv": CSV.encode("utf-16-be"),
    "windows.csv": CSV.encode("cp1252"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": delimited(";"),
    "decimal-comma.csv": delimited(";").replace("1520.5", "1.520,5"),
    "thousands.csv": CSV.replace("1520.5", '"1,520.5"'),
    "excel-hint.csv": "sep=;\n" + delimited(";"),
    "tabs.csv": delimited("\t"),
    "all-quoted.csv": delimited(quoting=csv.QUOTE_ALL),
    "headers.csv": delimited(header=" Question ,Gold Answer, POPULARITY"),
    "title.csv": 'Questions, 2024\n"Exported on Monday",,\n\n' + CSV,
    "empty-rows.csv": CSV.replace("\nHow", "\n\n,,\n  \nHow") + "\n\n",
    "empty-columns.csv": CSV.replace("\n", ",,\n"),
    "two-files-joined.csv": CSV.replace("\nHow", "\n\ufeffquestion,answer,popularity\nHow"),
    "line-break.csv": CSV.replace("How many moons has Velk?", '"How many moons\r\nhas Velk?"'),
    "decomposed.csv": CSV.replace("é", "e\u0301").replace("many ", "many\xa0"),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "packed.jsonl.GZ": gzip.compress(JSONL.encode()),
    "by-id.json": json.dumps(dict(enumerate(RECORDS))),
    "clean.jsonl": JSONL,
    "windows.jsonl": JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "lines.json": JSONL,
    "list.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps(BY_COLUMN),
    "pandas.json": json.dumps({key: dict(enumerate(cells)) for key, cells in BY_COLUMN.items()}),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_questions(save, name):
    assert found(save(FORMS[name], name)) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["£5 in €?\nWho?\n", "一番高い山は？\n", "Qui est né?"])
def test_unicode_is_recognised_whatever_it_starts_with(save, text, encoding):
    questions = read_unanswered(save(text.encode(encoding), "a.txt"), Columns()).questions
    assert [question.text for question in questions] == text.splitlines()


def test_parquet(tmp_path):
    pq.write_table(pa.table(BY_COLUMN), tmp_path / "mine.parquet")
    assert found(tmp_path / "mine.parquet") == EXPECTED


@pytest.mark.parametrize(
    ("value", "gold"),
    [
        (1969.0, "1969"),
        (2.5, "2.5"),
        (0, "0"),
        (True, "True"),
        (datetime.datetime(1969, 7, 20), "1969-07-20"),
    ],
)
def test_typed_answers_become_text(tmp_path, value, gold):
    pq.write_table(pa.table({"question": ["Q?"], "answer": [value]}), tmp_path / "mine.parquet")
    assert found(tmp_path / "mine.parquet") == {("Q?", (gold,), None)}


def test_json_numbers_keep_their_spelling(save):
    assert found(save('{"question": "Q?", "answer": [1.50, 0]}', "a.jsonl")) == {("Q?", ("1.50", "0"), None)}


@pytest.mark.parametrize(
    ("cell", "gold"),
    [
        ('["Oslo", "Christiania"]', ("Oslo", "Christiania")),
        ("['Oslo', \"d'Or\"]", ("Oslo", "d'Or")),
        ("['Oslo' 'Christiania']", ("Oslo", "Christiania")),
        ("[1969, 1970]", ("1969", "1970")),
        ('{"text": ["Oslo"], "answer_start": [4]}', ("Oslo",)),
        ("[REC]", ("[REC]",)),
        ("Oslo, Norway", ("Oslo, Norway",)),
    ],
)
def test_a_list_in_a_cell(save, cell, gold):
    escaped = cell.replace('"', '""')
    assert found(save(f'question,answer\nQ?,"{escaped}"\n')) == {("Q?", gold, None)}


def test_tabs_joined_without_quoting(save):
    path = save('question\tanswer\n"Rain" is by whom?\tAnn\n', "a.tsv")
    assert found(path) == {('"Rain" is by whom?', ("Ann",), None)}


def test_mapped_columns(save):
    path = save("Title\n" + delimited(header="Frage,Antwort,Aufrufe"))
    assert found(path, question="frage", answer="Antwort", popularity="Aufrufe") == EXPECTED


def test_every_row_is_counted(save):
    sample = load(save("question,answer\nA?,1\nA?,2\n\nB?,\nC?,[]\n,3\nquestion,answer\nD?,4\n"))
    assert (sample.rows, len(sample.questions)) == (8, 2)
    assert sample.left_out == {
        "empty row": 1,
        "merged with the same question": 1,
        "no answer": 2,
        "no question": 1,
        "repeated header": 1,
    }


BAD = [
    ("a.csv", "", "no question column.*empty"),
    ("a.csv", "question,answer\n", "no usable question"),
    ("a.csv", "question,reply\nA?,1\n", "no answer column.*'reply'.*dataset.columns.answer"),
    ("a.csv", "question,answer,gold\nA?,1,2\n", "both 'answer' and 'gold'"),
    ("a.csv", "question,answer,answer\nA?,1,2\n", "line 1: .*'answer'.*rename"),
    ("a.csv", 'question,answer\n"A\nB?",1\nIn 1990, who?,Ann\n', "line 4: 3 cells under 2 headers"),
    ("a.csv", 'question,answer\nA?,1\n"B?,2\nC?,3\n', "line 3: a quoted cell"),
    ("a.csv", 'question,answer\n"A?,1\n"B?",2\n', "line 2: a quoted cell"),
    ("a.csv", "question,answer\nA?,\"['x', 'y\"\n", "line 2: 'answer' starts as a list"),
    ("a.csv", "question,answer,popularity\nA?,1,5\nB?,1,high\n", "line 3: 'popularity' is 'high'"),
    ("a.csv", "question;answer;popularity\nA?;1;1.234\n", "line 2: .*1.234 or 1234"),
    ("a.csv", "question,answer\nA?,1\n" + "x" * 2001 + ",2\n", "line 3: .*2,001 characters"),
    (
        "a.csv",
        "question,answer\n東京は?,日本語、\n".encode("shift_jis"),
        "not text in Unicode.*dataset.encoding",
    ),
    ("a.csv", "question,answer\nWhich one comes first?,1\nA\0?,1\n", "line 3: 'question' holds a character"),
    ("a.jsonl", '{"question": "A?", "answer": "1"}\n{"question": B}\n', "line 2: not valid JSON"),
    ("a.jsonl", '{"question": "A?", "answer": "1"}\n"B?"\n', "line 2: expected an object"),
    ("a.jsonl", '{"question": "\\ud800", "answer": "1"}', "line 1: 'question' holds a character"),
    ("a.jsonl", '{"question": ["A?"], "answer": "1"}', "line 1: 'question' holds a list"),
    ("a.jsonl", '{"question": "A?", "answer": {"x": 1}}', "line 1: 'answer' is an object"),
    ("a.json", "[" * 100_000, "nested too deeply"),
    ("a.parquet", "question,answer\n", "not a Parquet file"),
    ("a.xls", "PK", "not a known kind of file"),
    ("a.xlsx", "PK", "not an Excel workbook"),
    ("a.csv.gz", "question,answer\n", "not gzipped"),
]


@pytest.mark.parametrize(("name", "content", "message"), BAD, ids=[message for *_, message in BAD])
def test_a_bad_file_is_named_with_its_cause(save, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        load(save(content, name))


def test_a_mapped_column_must_exist(save):
    with pytest.raises(UserError, match="no 'topic' column"):
        load(save(CSV), subject="topic")


def test_a_usual_column_can_be_turned_off(save):
    path = save("question,answer,subject\nWho wrote on history?,Ann,history\n")
    assert [load(path, subject=name).questions[0].subject for name in (None, "")] == ["history", None]


def test_limits(save, monkeypatch):
    for module in (rows, table):
        monkeypatch.setattr(module, "MAX_ROWS", 3)
    with pytest.raises(UserError, match=r"3 rows.*smaller file"):
        load(save(CSV))
    monkeypatch.setattr(files, "MAX_FILE_MB", 0)
    with pytest.raises(UserError, match="larger than 0 MB"):
        load(save(CSV))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Who, then?\r\nWhy?\r\n\r\nWho, then?\r\n".encode("utf-16")),
        ("a.csv", "Question\nWho, then?\nWhy?\n\nWho, then?\n"),
        ("a.jsonl", '{"question": "Who, then?"}\n{"question": "Why?"}\n{}\n{"question": "Who, then?"}'),
    ],
)
def test_unanswered_questions_keep_their_order_and_repeats(save, name, content):
    sample = read_unanswered(save(content, name), Columns(answer="gold", subject="topic"))
    assert [question.text for question in sample.questions] == ["Who, then?", "Why?", "Who, then?"]
    assert len({question.id for question in sample.questions}) == 3
    assert (sample.rows, sample.left_out) == (4, {"empty row": 1})


@pytest.mark.parametrize("header", ["text,topic", "question,query"])
def test_unanswered_questions_name_the_option_that_detect_takes(save, header):
    with pytest.raises(UserError, match="--question-column NAME"):
        read_unanswered(save(f"{header}\nWho?,Why?\n", "a.csv"), Columns())
