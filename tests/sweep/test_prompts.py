"""What a typed prompt becomes, and how a run shows it."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anchoring.config import PromptConfig, parse
from anchoring.store.jobs import JobFolder
from anchoring.sweep.compose.escapes import escape, unescape
from anchoring.sweep.compose.grid import expand
from tests.tiny import CHAT_TEMPLATE

RULE = "-" * 40


def prompt_of(*arguments, **options):
    return expand(list(arguments), **options)[0].points[0].prompt


def shown(text):
    return text.split(RULE)[1][1:-1]


@pytest.mark.parametrize("key", ["template", "user", "system"])
@pytest.mark.parametrize("quote", ["", '"', "'"])
def test_a_typed_line_break_is_one(key, quote):
    start = "" if key == "system" else "{question}"
    assert getattr(prompt_of(rf"prompt.{key}={quote}Q: {start}\nA:{quote}"), key) == f"Q: {start}\nA:"


@pytest.mark.parametrize("line", [r"Q {question}\nA", r"'Q {question}\nA'", r'"Q {question}\nA"'])
def test_a_line_break_in_yaml_is_one_under_any_quotes(tmp_path, line):
    (tmp_path / "prompt").mkdir()
    (tmp_path / "prompt" / "mine.yaml").write_text(f"template: {line}")
    assert prompt_of("prompt=mine", config_dir=tmp_path).template == "Q {question}\nA"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (r"a\n\nanswer:\nuser:\nnote\ne.g.", "a\n\nanswer:\nuser:\nnote\ne.g."),
        (r"Q:\tA\r\n", "Q:\tA\r\n"),
        (r"\nu \neq \nabla_x \text{a} \times \rho \ne 1 \boxed{}",) * 2,
        (r"\\nA", r"\nA"),
    ],
)
def test_escapes_leave_latex_alone(typed, meant):
    assert unescape(typed) == meant


@given(st.text("\\nrtuA \n"))
def test_any_text_can_be_typed(text):
    assert unescape(escape(text)) == text


def test_saved_settings_and_paths_keep_their_backslashes():
    assert parse(PromptConfig, {"template": r"{question}\nA:"}).template == r"{question}\nA:"
    assert expand([r"dataset.path=a\n.csv"])[0].points[0].dataset.path.endswith(r"a\n.csv")


def test_a_failed_run_shows_the_prompt_and_responses_but_not_in_its_reason(base, cli, unanswerable):
    arguments = [
        *base,
        f"dataset.path={unanswerable}",
        "dataset.limit=8",
        r"prompt.template=Q: {question}\nA:",
    ]
    planned, result = shown(cli(*arguments, "--dry-run").out), cli(*arguments)
    question = planned.removeprefix("Q: ").removesuffix("\nA:")
    assert question in [json.loads(line)["question"] for line in unanswerable.read_text().splitlines()]
    (job,) = Path("outputs/default/jobs").iterdir()
    for text in (result.err, JobFolder(job).log.read_text()):
        assert shown(text) == "<s>" + planned
        assert f"{question!r} -> " in text
    reason = json.loads(JobFolder(job).status.read_text())["reason"]
    assert "0 right" in reason
    assert "What is" not in reason


@pytest.mark.parametrize(
    ("name", "ends_turns", "chat", "refused"),
    [
        ("Tiny-Base", True, "null", True),
        ("Tiny-7B", False, "null", True),
        ("Tiny-7B", True, "null", False),
        ("Tiny-Instruct", False, "null", False),
        ("Tiny-Base", False, "true", False),
    ],
)
def test_a_base_model_with_a_chat_template_must_be_declared(base, cli, tiny, name, ends_turns, chat, refused):
    folder = Path(shutil.copytree(tiny, name)).absolute()
    if not ends_turns:
        (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE.replace("{{ eos_token }}", ""))
    arguments = [
        *base,
        f"model.id={folder}",
        f"model.chat={chat}",
        "prompt=free",
        "prompt.answer_span=entity",
    ]
    dry = cli(*arguments, "dataset.limit=2", "--dry-run")
    run = cli(*arguments, "dataset.limit=2", "prompt.max_new_tokens=2")
    assert shown(dry.out) == shown(run.err)
    assert shown(dry.out).startswith("<s>Today is 26 Jul 2024.\nuser: What is")
    assert ["model.chat=false" in result.err for result in (dry, run)] == [refused, refused]
    assert dry.code == refused
    assert any(Path().rglob("examples.parquet")) != refused
