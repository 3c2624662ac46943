"""Files that look fine and mean something else. Each refusal's advice is followed, and must work."""

import datetime
import gzip
import io
import json
import re
import shlex

import openpyxl
import pytest

from anchoring.data import files
from anchoring.data.load import load_questions
from anchoring.errors import UserError
from anchoring.sweep.compose.grid import expand
from anchoring.text.grading import GRADERS


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append([cell[0] if isinstance(cell, tuple) else cell for cell in row])
            if row and isinstance(row[-1], tuple):
                sheet.cell(sheet.max_row, len(row)).number_format = row[-1][1]
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def load(path, typed=""):
    """The sample, with settings as they are typed in a shell."""
    config = expand(["dataset=file", f"dataset.path={path}", *shlex.split(typed)])[0].points[0]
    return load_questions(config.dataset, None)


def golds(path, typed=""):
    return sorted(question.gold for question in load(path, typed).questions)


HEADER = ["question", "answer"]
JOBS = ["pilot", "potter", "weaver", "miller"]
STEMS = "the sentence,q,answer\n" + "".join(f"The {job} waved as she left.,Who left?,{job}\n" for job in JOBS)
CAPITALS = "land,q,answer\n" + "".join(f"{job}ia,What is its capital?,{job}\n" for job in JOBS)
LISTS = "Question,Correct Answers\nWhich bird?,A heron; A wader\nWhich lake?,Ombry\n"
NESTED = '{"question": "Who?", "answer": {"type": "entity", "answer": [{"label": "Venn"}], "mention": "Oda"}}'
POLISH = "question,answer\nWhich city?,Łódź\n"

# The file, its cause in the message, the setting that the message advises, what NAME stands for, the answers.
SETTLED_BY_A_SETTING = [
    (
        "a.csv",
        "question,A,B,correct\nWhere?,Quito,Lima,Lima\n",
        "first option",
        "answer=NAME",
        "correct",
        ["Lima"],
    ),
    (
        "a.csv",
        "question,choices,answer,text\nWhere?,x y,B,Lima\n",
        "letter or number",
        "answer=NAME",
        "text",
        ["Lima"],
    ),
    (
        "a.csv",
        "q,text,a\n1,Where?,Lima\n2,Who?,Ann\n",
        "only numbers",
        "question=NAME",
        "text",
        ["Ann", "Lima"],
    ),
    (
        "a.csv",
        "q,target,job\n" + "".join(f"{j}?,1,{j}\n" for j in JOBS),
        "labels",
        "answer=NAME",
        "job",
        sorted(JOBS),
    ),
    ("a.csv", LISTS, "line 2.*semicolon in 1 of 2", "separator=semicolon", "", ["A heron+A wader", "Ombry"]),
    ("a.csv", LISTS, "semicolon", "separator=none", "", ["A heron; A wader", "Ombry"]),
    (
        "a.csv",
        "q,a\nWho?,Ann|Lee\nWhere?,Oslo | Norway\n",
        "bar",
        "separator=bar",
        "",
        ["Ann+Lee", "Oslo+Norway"],
    ),
    ("a.csv", STEMS, "4 rows repeat.*'the sentence'", "context='the sentence'", "", sorted(JOBS)),
    ("a.csv", STEMS, "repeat", 'context=""', "", ["+".join(sorted(JOBS))]),
    ("a.csv", CAPITALS, "differ in 'land'", "context=land", "", sorted(JOBS)),
    ("a.json", NESTED, "is an object", "answer=answer.mention", "", ["Oda"]),
    (
        "a.json",
        '{"question": {"stem": "Who?"}, "a": "Oda"}',
        "an object",
        "question=question.stem",
        "",
        ["Oda"],
    ),
    ("a.json", '{"q": "Who?", "a": "Oda", "type": ["x"]}', "'type' holds a list", 'group=""', "", ["Oda"]),
    (
        "a.csv",
        "q,a\nWhere?,東京、\n".encode("shift_jis"),
        "read as|not text in",
        "encoding=NAME",
        "shift_jis",
        ["東京、"],
    ),
    (
        "a.xlsx",
        workbook(dev=[HEADER, ["Who?", "Ann"]], test=[HEADER, ["Who?", "Bo"]]),
        *("sheets 'dev', 'test'", "sheet=NAME", "test", ["Bo"]),
    ),
]


@pytest.mark.parametrize(
    ("name", "content", "cause", "advice", "value", "expected"),
    SETTLED_BY_A_SETTING,
    ids=[case[2] for case in SETTLED_BY_A_SETTING],
)
def test_the_setting_that_a_refusal_names_works(save, name, content, cause, advice, value, expected):
    path = save(content, name)
    with pytest.raises(UserError, match=cause) as refusal:
        load(path)
    typed = re.search(rf"dataset\.[\w.]*{re.escape(advice)}", str(refusal.value))[0]
    assert ["+".join(gold) for gold in golds(path, typed.replace("NAME", value))] == expected


PERU = "question,answer,subject\nWhat is the capital of Peru?,Lima,Peru\n"
INCHES = 'Who wrote Emma?,Austen\nHow long is a foot?,12"\nWho wrote Ulysses?,Joyce\n'


@pytest.mark.parametrize(
    ("content", "message", "wrong", "mended", "gold"),
    [
        (
            PERU + "In Paris, what river flows?,Seine,\n",
            "line 3: 4 cells",
            "In Paris, what river flows?",
            None,
            "Seine",
        ),
        (
            PERU + "In Paris, what river flows?,Seine\n",
            "line 3: the question",
            "In Paris, what river flows?",
            None,
            "Seine",
        ),
        (PERU + "How many live in Lyon?,513,275,\n", "line 3: 4 cells", "513,275", None, "513,275"),
        (PERU + "Who?,Ann,\nWhere?,Austin,TX,\n", "line 4: 4 cells", "Austin,TX", None, "Austin,TX"),
        (
            'question,answer\n"Who sang it?,Ann\n' + INCHES,
            "line 2: a quote.*line 4",
            '"Who sang it?',
            '"Who sang it?"',
            "Ann",
        ),
        (
            'question,answer\nWhich song?,"Rain\n' + INCHES,
            "line 2: a quote.*line 4",
            '"Rain',
            '"Rain"',
            "Rain",
        ),
    ],
)
def test_quoting_the_cell_that_a_refusal_points_to_works(save, content, message, wrong, mended, gold):
    with pytest.raises(UserError, match=message):
        load(save(content))
    found = golds(save(content.replace(wrong, mended or f'"{wrong}"')))
    assert (gold,) in found
    assert len(found) == content.count("\n") - 1


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("q,a\nWho?,B\n", [("B",)]),
        (PERU + "Who wrote Emma?,Austen,Emma,\n", [("Austen",), ("Lima",)]),
        ("question,answer\nWho?,Ann,\nHow many?,12,\n", [("12",), ("Ann",)]),
        ("question, answer\nname the game, Guess Who?\n", [("Guess Who?",)]),
        ('question,answer\n"Well, then,\nin Rome, who?",Ann\n', [("Ann",)]),
        ('question,answer\nWho?,"[\n""a"",\n""b"",\n""c""\n]"\n', [("a", "b", "c")]),
        ("question,answer\nWhich game?,Steins;Gate\nWho?,Ann\n", [("Ann",), ("Steins;Gate",)]),
        ("id,question,answer,by\n1,Who?,A,x\n2,Who?,B,y\n3,Why?,C,x\n4,Why?,D,y\n", [("A", "B"), ("C", "D")]),
        ("question,answer,notes\nWho?,Ann," + "x" * 200_000 + "\n", [("Ann",)]),
    ],
    ids=range(9),
)
def test_files_that_resemble_a_mistake_are_read(save, content, expected):
    assert golds(save(content)) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "question,answer\nHow many?,[12.0]\n"),
        ("a.csv", "question,answer\nHow many?,12.0\n"),
        ("a.jsonl", '{"question": "How many?", "answer": 1.2e1}'),
    ],
)
def test_a_whole_number_that_was_saved_as_a_float(save, name, content):
    (gold,) = golds(save(content, name))
    for grader in ("substring", "exact"):
        assert [GRADERS[grader](response, gold, "How many?") for response in ("12", "13")] == [True, False]


@pytest.mark.parametrize("typed", ["", "dataset.columns.question=data.paragraphs.qas.question"])
def test_squads_nesting(save, typed):
    qas = [{"id": "b1", "question": "Who?", "answers": [{"text": "Oda", "answer_start": 0}]}]
    paragraphs = [{"context": "Oda founded it.", "qas": qas}, {"context": "Nothing.", "qas": []}]
    path = save(json.dumps({"version": "1", "data": [{"title": "B", "paragraphs": paragraphs}]}), "a.json")
    assert "dataset.columns.context=context" in load(path, typed).description
    sample = load(path, f"{typed} dataset.columns.context=context")
    assert [(q.id, q.gold, q.context) for q in sample.questions] == [("b1", ("Oda",), "Oda founded it.")]
    assert sample.left_out == {"no question": 1}


def test_dotted_names(save):
    path = save(NESTED, "a.jsonl")
    assert golds(path, "dataset.columns.answer=answer.answer.label") == [("Venn",)]
    with pytest.raises(UserError, match=r"no 'answer.text'.*answer=answer\.mention"):
        load(path, "dataset.columns.answer=answer.text")
    assert golds(save("question,answer.text\nWho?,Ann\n"), "dataset.columns.answer=answer.text") == [("Ann",)]


def test_a_workbook_is_read_as_it_is_shown(save):
    shown = {
        "007": (7, "000"),
        "25%": (0.25, "0%"),
        "0.3": 0.1 + 0.2,
        "1969-07-20": datetime.date(1969, 7, 20),
        "Jul-69": (datetime.date(1969, 7, 1), "mmm-yy"),
        "20 July": (datetime.date(2024, 7, 20), r"[$-409]d\ mmmm;@"),
        "3:45": (datetime.time(3, 45), "h:mm"),
        "3:05 PM": (datetime.time(15, 5), "h:mm AM/PM"),
        "03:45.5": (datetime.time(0, 3, 45, 500_000), "mm:ss.0"),
        "26:01:09": (datetime.timedelta(hours=26, seconds=69), "[h]:mm:ss"),
        "1/2": (0.5, "# ?/?"),
        "-2 3/16": (-2.1875, "# ??/??"),
        "4/8": (0.5, "# ?/8"),
        "3.14": (3.14159, "0.00"),
        "2.68": (2.675, "0.00"),
        "33.3%": (1 / 3, "0.0%"),
        "$1,234.50": (1234.5, '"$"#,##0.00_);[Red]("$"#,##0.00)'),
        "(1,235)": (-1234.5, "#,##0_);(#,##0)"),
        "5 €": (5, r"#,##0\ [$€-407]"),
        "1.2 million": (1_230_000, '0.0,," million"'),
        "42 km": (42, 'General" km"'),
        "6.02E+23": (6.022e23, "0.00E+00"),
        "01234-5678": (12345678, "00000-0000"),
        "0": (0, '_(* #,##0_);_(* (#,##0);_(* "-"_);_(@_)'),
        "two lines": "two_x000D_\nlines",
    }
    rows = [["Quiz"], [], HEADER, *([f"Is it {text}?", cell] for text, cell in shown.items())]
    assert golds(save(workbook(about=[["Read me"]], quiz=rows), "a.xlsx")) == sorted(
        (text,) for text in shown
    )


def test_a_format_hides_neither_a_whole_date_nor_a_popularity(save):
    rows = [HEADER, ["When?", (datetime.date(1969, 7, 20), "mm-dd-yy")], ["How many?", (12, "0.00")]]
    assert golds(save(workbook(quiz=rows), "a.xlsx")) == [("12.00", "12"), ("7/20/1969", "1969-07-20")]
    rows = [[*HEADER, "popularity"], ["Who?", "Ann", (1234, '0,"k"')]]
    assert load(save(workbook(quiz=rows), "a.xlsx")).questions[0].popularity == 1234


@pytest.mark.parametrize(("cell", "cause"), [("#REF!", "error #REF!"), ("=1+1", "never calculated")])
def test_a_workbook_cell_without_a_value_matters_only_in_a_used_column(save, cell, cause):
    path = save(workbook(quiz=[[*HEADER, "other"], ["Who?", cell, "Ann"]]), "a.xlsx")
    with pytest.raises(UserError, match=f"sheet 'quiz', row 2: 'answer' .*{cause}"):
        load(path)
    assert golds(path, "dataset.columns.answer=other") == [("Ann",)]


def test_a_gzipped_file_is_limited_by_its_unpacked_size(save, monkeypatch):
    path = save(gzip.compress(b"q,a\nWho?,Ann" + b" " * 10**6), "a.csv.gz")
    assert golds(path) == [("Ann",)]
    monkeypatch.setattr(files, "MAX_FILE_MB", 1)
    with pytest.raises(UserError, match="larger than 1 MB"):
        load(path)


def test_an_encoding_other_than_utf8_is_announced(save):
    assert "Encoding" not in load(save(POLISH)).description
    path = save(POLISH.encode("cp1250"))
    assert re.search(r"Windows-1252.*'£ódŸ'.*dataset\.encoding", load(path).description)
    assert golds(path, "dataset.encoding=windows-1250") == [("Łódź",)]
    with pytest.raises(UserError, match="not a known encoding"):
        load(path, "dataset.encoding=polish")


def test_garbled_words_do_not_change_the_encoding(save):
    path = save("question,answer\nWho is the author of \x91Pygmalion'?,Zoë\n")
    assert golds(path) == [("Zoë",)]


def test_the_description(save):
    path = save("Question,gold,subject,response\nWho?,Ann,history,Bo\nWhy?,,art,So\n")
    assert load(path).description.splitlines() == [
        f"{path}: took 1 question from 2 rows (no answer: 1)",
        "  Columns: question='Question', answer='gold', subject='subject'",
        "  Example (line 2): question 'Who?', answers ['Ann']",
        "  1 of 1 subjects are not in their question, so they only group the folds. "
        "If 'subject' is a topic, set dataset.columns.subject=\"\".",
        "  The column 'response' is not used: that takes dataset.columns.response=response.",
    ]


@pytest.mark.parametrize(
    "content",
    [
        "question,answer,note\nHow many?,513,275,\n",
        'question,answer,note\nSong?,"Rain,x\nWho?,Ann\nWhy?,So\nFoot?,12",foot\n',
        'question\tanswer\n"Who sang it?\tAnn\nWho?\tBo\nFoot?\t12"\n',
    ],
)
def test_a_mistake_is_found_without_a_clean_row_to_compare(save, content):
    with pytest.raises(UserError, match=r"line 2: .*quote"):
        load(save(content))


QAS = [[{"question": "Who?", "answer": "Ann"}], [{"question": "Why?", "answer": "So"}]]


@pytest.mark.parametrize(
    "value",
    [
        {f"p{n}": {"passage": "Text.", "qas": qas} for n, qas in enumerate(QAS)},
        [{"passage": {"text": "Text.", "questions": qas}} for qas in QAS],
        {"licences": [{"name": "MIT"}], "data": QAS[0] + QAS[1]},
    ],
)
def test_other_nestings_lose_no_question(save, value):
    assert golds(save(json.dumps(value), "a.json")) == [("Ann",), ("So",)]


def test_one_of_two_lists_of_questions_is_not_chosen_in_silence(save):
    with pytest.raises(UserError, match="both 'train' and 'dev'"):
        load(save(json.dumps({"train": QAS[0], "dev": QAS[1]}), "a.json"))
