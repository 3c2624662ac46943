"""`llm.url` with the real client, against a server of our own on loopback."""

import json
import logging
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from anchoring.config import Config
from anchoring.config.base import parse
from anchoring.config.helpers import KEY_VARIABLE, LlmConfig
from anchoring.data.load import load_questions
from anchoring.errors import UserError
from anchoring.pipeline.labels import instructions, server
from anchoring.pipeline.labels.annotate import find_question_spans
from anchoring.pipeline.labels.assistant import assistant_workspace
from anchoring.pipeline.labels.server import LlmWorkspace
from anchoring.pipeline.runner import open_workspace
from tests.tiny import save_tiny

KEY = "made-up-key-123"


def completion(text):
    return 200, json.dumps({"choices": [{"index": 0, "message": {"role": "assistant", "content": text}}]})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        asked = body["messages"][-1]["content"]
        self.server.seen.append({"path": self.path, "headers": self.headers, "body": body, "asked": asked})
        status, text = self.server.reply(asked)
        if status is None:  # hang up
            return
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if text.startswith("{") else "text/html")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def served(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        own.seen, own.reply, own.url = [], completion, f"http://127.0.0.1:{own.server_port}/v1"
        Thread(target=own.serve_forever, args=(0.01,), daemon=True).start()
        yield own
        own.shutdown()


@pytest.fixture
def ask(served, tmp_path):
    def ask(*requests, **settings):
        llm = LlmConfig(**{"id": "judge", "url": served.url, "concurrency": 1, **settings})
        workspace = LlmWorkspace(Config(llm=llm, cache_dir=str(tmp_path)), None)
        return server.replies(workspace, "judge", instructions.JUDGE, requests)

    return ask


def test_replies_keep_their_order_lose_their_reasoning_and_are_cached(served, ask):
    served.reply = lambda asked: completion(f"<think>No.</think>\n{asked.upper()}")
    assert ask("a", "é", "a", "c", concurrency=3) == ["A", "É", "A", "C"]
    assert ask("c", "d") == ["C", "D"]
    assert sorted(one["asked"] for one in served.seen) == ["a", "c", "d", "é"]
    first = served.seen[0]
    assert (first["path"], first["headers"]["Authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert (first["body"]["model"], first["body"]["temperature"]) == ("judge", 0)
    ask("a", id="another", temperature=None)
    assert (len(served.seen), "temperature" in served.seen[-1]["body"]) == (5, False)


def test_nothing_of_an_openai_account_goes_to_the_server(served, ask, monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE)
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    ask("a")
    assert "private" not in str(served.seen[0]["headers"])


def test_retries_are_bounded_and_earlier_replies_are_kept(served, ask):
    served.reply = lambda asked: (429, "{}") if asked == "b" else completion(asked)
    with pytest.raises(UserError, match=r"429.*lower llm\.concurrency"):
        ask("a", "b", "c")
    assert [one["asked"] for one in served.seen] == ["a"] + ["b"] * (server.RETRIES + 1)
    served.seen.clear()
    served.reply = lambda asked: (503, "{}") if len(served.seen) == 1 else completion(asked)
    assert ask("a", "b", "c") == ["a", "b", "c"]
    assert [one["asked"] for one in served.seen] == ["b", "b", "c"]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((401, f"Wrong key {KEY[:9]}"), f"401: check the key in {KEY_VARIABLE}"),
        ((404, f"No such model for {KEY}"), r"404 \(No such model for <key>\): check llm\.id"),
        ((200, "<html>Welcome</html>"), "did not answer with a chat completion"),
        ((200, '{"choices": []}'), "did not answer with a chat completion"),
        ((None, ""), "gave no answer"),
    ],
)
def test_a_failure_names_its_remedy_and_never_the_key(served, ask, monkeypatch, reply, message):
    monkeypatch.setattr(server, "RETRIES", 0)
    served.reply = lambda _: reply
    with pytest.raises(UserError, match=message) as raised:
        ask("a")
    assert KEY[:9] not in str(raised.value)
    assert raised.value.__context__ is None


def test_a_url_that_holds_a_secret_is_refused_without_repeating_it(served):
    for url in (served.url.replace("//", f"//me:{KEY}@"), f"{served.url}?key={KEY}"):
        with pytest.raises(UserError, match=KEY_VARIABLE) as raised:
            parse(LlmConfig, {"url": url})
        assert KEY not in str(raised.value)


def test_two_models_jobs_ask_for_question_spans_once_and_save_no_key(served, lab, tmp_path, caplog):
    def reply(asked):
        if "Correct answer" in asked:
            return completion("Perhaps")
        return completion(asked.split()[1])  # the question's first word

    served.reply = reply
    caplog.set_level(logging.INFO)
    settings = ["dataset.limit=60", "probe.c=1", "probe.folds=3", "spans=llm", "grader=llm", "llm.id=judge"]
    settings += [f"llm.url={served.url}", f"output_dir={tmp_path}", "dataset.columns.subject=''"]
    ran = lab.run(*settings)
    questions = [one["body"] for one in served.seen if "Response:" not in one["asked"]]
    kept = ran.examples[ran.examples.dropped.isna()]
    assert len(questions) >= len(kept) > 0
    assert all(spans[0][0] == 0 for spans in kept.question_chars)
    unclear = json.loads(ran.folder.facts.read_text())["health"]["unclear_verdict"]
    assert unclear["n"] == unclear["of"] > 0
    assert "neither yes nor no" in caplog.text

    other = lab.job(*settings, f"model.id={save_tiny(tmp_path / 'other', 'mistral')}")
    workspace = open_workspace(other.job, other.folder, lambda *_: None)
    with assistant_workspace(workspace) as llm:
        find_question_spans(workspace, load_questions(workspace.config.dataset, None).questions, llm)
    assert [one["body"] for one in served.seen if "Response:" not in one["asked"]] == questions
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert KEY not in caplog.text
