"""`anchoring answers` writes a file, and prints a command that reads it back as it was."""

import csv
import json
import shlex
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

from anchoring.data.load import load_questions
from anchoring.data.questions import find_phrases
from anchoring.errors import UserError
from anchoring.store.io import write_json, write_table, write_text
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.answers import write_answers
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.record import as_yaml

COLUMNS = ["question", "gold", "response", "correct", "answer_chars", "question_chars"]
EXAMPLES = [
    ("Is New York in New York?", ("yes",), "Ann, not Bo.\nIt is Ann.", True, ((19, 22),), ((3, 6), (15, 23))),
    ("=1+1 is what?", ("-2", "two"), '=HYPERLINK("x")', False, ((1, 10),), ((0, 4),)),
    ("'Tis who?", ("A; B",), "'Tis Zoë", True, ((0, 4),), ((1, 4),)),
    ("Which list?", ("[1]",), "[1, 2]", False, ((0, 6),), ((6, 10),)),
    ("Which version?", ("2.0",), "", False, (), ((6, 13),)),
    ("Who won?", ("Bo",), "Bo?\r\nNo.\rSo\r\nBo\r\nLee", True, ((13, 15), (17, 20)), ((4, 7),)),
]
SETTINGS = [
    "model=llama3_8b",
    "model.revision=v1",
    "prompt=free",
    'prompt.template="It\'s, \\${x}:\n{question}"',
    r"prompt.system=Write \\n or \nu.\nBe brief.",
    "probe.group_by=era",
]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """A sweep with two jobs, of which only what the command reads."""
    sweep = SweepFolder(tmp_path_factory.mktemp("answers") / "my run, 1")
    job = {"settings": {}, "cells": [], "studies": []}
    write_json(sweep.manifest, {"format": 1, "swept": [], "jobs": {"one-a": job, "two-b": job}})
    table = pd.DataFrame(EXAMPLES, columns=COLUMNS).assign(id=list("abcdef"), fold_key=list("xxyyzz"))
    for name in ("one-a", "two-b"):
        write_table(sweep.job(name).examples, table)
        write_text(sweep.job(name).config, as_yaml(expand(SETTINGS)[0].points[0], []))
    return sweep.path


def printed_config(printed):
    return expand(shlex.split(printed.partition("\nanchoring ")[2]))[0].points[0]


@pytest.mark.parametrize("name", ["it's, mine.csv", "mine.jsonl"])
def test_the_printed_command_reads_the_same_examples(sweep, tmp_path, name):
    config, before = (
        printed_config(write_answers(sweep, tmp_path / name, "one")),
        expand(SETTINGS)[0].points[0],
    )
    assert (replace(config.model, shapes=before.model.shapes), config.prompt) == (before.model, before.prompt)
    assert config.folder == sweep.with_name("my run, 1-edited")
    questions = load_questions(config.dataset, None, group_by=config.probe.group_by).questions
    questions.sort(key=lambda question: question.id)
    assert [question.fold_key for question in questions] == list("xxyyzz")
    for q, example in zip(questions, EXAMPLES, strict=True):
        spans = find_phrases(q.exact_answer, q.response), find_phrases(q.exact_question, q.text)
        assert (q.text, q.gold, q.response, q.correct, *spans) == example


def test_phrases_are_found_after_an_editor_changes_the_line_endings(sweep, tmp_path):
    config = printed_config(write_answers(sweep, path := tmp_path / "a.csv", "one"))
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode())
    (q,) = (one for one in load_questions(config.dataset, None).questions if one.id == "f")
    assert find_phrases(q.exact_answer, q.response) == ((11, 13), (14, 17))


def test_a_spreadsheet_runs_no_cell(sweep, tmp_path):
    write_answers(sweep, tmp_path / "a.csv", "one")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert "'=1+1 is what?" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]


def test_refusals_write_nothing(sweep, tmp_path):
    (tmp_path / "a.csv").write_text("my edits")
    for name, job, message in [
        ("a.csv", "one", "exists"),
        ("b.csv", None, "--job.*one-a, two-b"),
        ("c.txt", "one", ".jsonl"),
    ]:
        with pytest.raises(UserError, match=message):
            write_answers(sweep, tmp_path / name, job)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my edits"]


def test_the_command_needs_no_torch(sweep, tmp_path):
    code = "import sys; from anchoring.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    subprocess.run(
        [sys.executable, "-c", code, "answers", sweep, tmp_path / "a.jsonl", "--job", "two"], check=True
    )
    assert json.loads((tmp_path / "a.jsonl").read_text().splitlines()[0])["exact_answer"] == ["is <<Ann>>."]
