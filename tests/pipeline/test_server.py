"""`llm.url` with the real client, against a server of our own on loopback."""

import json
import logging
import signal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread, get_ident

import pytest

from anchoring import Detector, Tracer
from anchoring.config import Config
from anchoring.config.base import parse
from anchoring.config.helpers import KEY_VARIABLE, URL_VARIABLE, LlmConfig
from anchoring.data.load import load_questions
from anchoring.errors import UserError
from anchoring.pipeline.labels import instructions, server
from anchoring.pipeline.labels.annotate import find_question_spans
from anchoring.pipeline.labels.assistant import assistant_workspace
from anchoring.pipeline.runner import open_workspace
from anchoring.pipeline.workspace import LlmWorkspace
from anchoring.sweep.record import as_yaml
from tests.tiny import save_tiny

KEY = "made-up-key-123"


def completion(content, finish_reason="stop"):
    message = {"role": "assistant", "content": content}
    return 200, json.dumps({"choices": [{"message": message, "finish_reason": finish_reason}]})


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
        ((200, '{"error": {"message": "Out of credit"}}'), "Out of credit"),
        ((None, ""), "gave no answer"),
    ],
)
def test_a_failure_names_its_remedy_and_never_the_key(served, ask, monkeypatch, reply, message):
    monkeypatch.setattr(server, "RETRIES", 0)
    served.reply = lambda _: reply
    with pytest.raises(UserError, match=message) as raised:
        ask("a")
    assert KEY[:9] not in str(raised.value)
    assert raised.value.__context__.__context__ is None  # the client's own error holds the key


def test_content_in_parts_is_read_without_its_reasoning(served, ask):
    parts = [
        {"type": "thinking", "thinking": "No"},
        {"type": "text", "text": "Ye"},
        {"type": "text", "text": "s"},
    ]
    served.reply = lambda _: completion(parts)
    assert ask("a") == ["Yes"]


def test_requests_carry_an_output_limit_under_the_name_that_the_server_takes(served, ask):
    served.reply = lambda _: (400, "Use max_completion_tokens") if len(served.seen) == 1 else completion("No")
    assert ask("a", max_tokens=7) == ["No"]
    limits = [{key: value for key, value in one["body"].items() if "tokens" in key} for one in served.seen]
    assert limits == [{"max_tokens": 7}, {"max_completion_tokens": 7}]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (completion(None), "empty"),
        (completion("<think>Hm</think>"), "empty"),
        (completion("Yes and", "length"), "llm.max_tokens"),
        (completion("Sorry", "content_filter"), "filtered"),
        ((400, "Against our policy"), "Against our policy"),
    ],
)
def test_an_unanswered_request_is_named_and_not_cached_and_many_fail_the_job(
    served, ask, caplog, reply, cause
):
    served.reply = lambda asked: reply if asked.startswith("bad") else completion(asked)
    assert ask("a", "bad one", "c", concurrency=2) == ["a", "", "c"]
    assert "bad one" in caplog.text
    assert cause in caplog.text
    served.seen.clear()
    with pytest.raises(UserError, match=cause):
        ask(*(f"bad {number}" for number in range(10)))
    assert len(served.seen) == 2
    served.reply = completion
    assert ask("bad one", "bad 0") == ["bad one", "bad 0"]


def test_ctrl_c_does_not_wait_for_open_requests_and_leaves_no_lock(served, ask, tmp_path):
    main, release, answered = get_ident(), Event(), []

    def stall(asked):
        if asked == "a":
            signal.pthread_kill(main, signal.SIGINT)
        release.wait(20)
        answered.append(asked)
        return completion(asked)

    served.reply = stall
    with pytest.raises(KeyboardInterrupt):
        ask("a", concurrency=2)
    assert not answered
    assert not list(tmp_path.rglob("*.lock"))
    release.set()


def test_a_judge_must_be_named_and_an_extractor_need_not():
    with pytest.raises(UserError, match=r"llm\.id"):
        parse(Config, {"grader": "llm"})
    assert "Instruct" in parse(Config, {"spans": "llm"}).helpers["llm"].id


def test_a_url_that_holds_a_secret_is_refused_without_repeating_it(served):
    for url in (served.url.replace("//", f"//me:{KEY}@"), f"{served.url}?key={KEY}"):
        with pytest.raises(UserError, match=KEY_VARIABLE) as raised:
            parse(LlmConfig, {"url": url})
        assert KEY not in str(raised.value)


def test_two_models_jobs_ask_for_question_spans_once_and_save_no_key(served, lab, tmp_path, caplog):
    refused = []

    def reply(asked):
        if "Correct answer" in asked:
            refused[:] = refused or [asked]
            return (400, "Refused") if asked in refused else completion("Perhaps")
        return completion(asked.split()[1])  # the question's first word

    served.reply = reply
    caplog.set_level(logging.INFO)
    settings = ["dataset.limit=36", "probe.c=1", "probe.folds=3", "spans=llm", "grader=llm", "llm.id=judge"]
    settings += [f"llm.url={served.url}", f"output_dir={tmp_path}", "dataset.columns.subject=''"]
    ran = lab.run(*settings)
    questions = [one["body"] for one in served.seen if "Response:" not in one["asked"]]
    kept = ran.examples[ran.examples.dropped.isna()]
    assert len(questions) >= len(kept) > 0
    assert all(spans[0][0] == 0 for spans in kept.question_chars)
    health = json.loads(ran.folder.facts.read_text())["health"]
    assert health["unclear_verdict"]["n"] == health["unclear_verdict"]["of"] > 0
    assert health["unanswered"]["n"] == 1
    assert refused[0].partition("\n")[0] in caplog.text
    assert "neither yes nor no" in caplog.text

    other = lab.job(*settings, f"model.id={save_tiny(tmp_path / 'other', 'mistral')}")
    workspace = open_workspace(other.job, other.folder, lambda *_: None)
    with assistant_workspace(workspace) as llm:
        find_question_spans(workspace, load_questions(workspace.config.dataset, None).questions, llm)
    assert [one["body"] for one in served.seen if "Response:" not in one["asked"]] == questions
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert KEY not in caplog.text


def test_saved_probes_ask_only_the_server_that_their_user_names(served, lab, tmp_path, monkeypatch):
    served.reply = lambda asked: completion(asked.split()[1])
    settings = ["probe.c=1", "probe.folds=3", "spans=llm", "llm.id=judge", f"llm.url={served.url}"]
    settings += ["studies=[detectors]", "detectors=[probe]", "dataset.limit=60", f"output_dir={tmp_path}"]
    ran = lab.run(*settings)
    ran.folder.config.write_text(as_yaml(ran.job.config, []))
    served.seen.clear()
    monkeypatch.delenv(URL_VARIABLE, raising=False)
    for saved in (Detector, Tracer):
        with pytest.raises(UserError, match=f"{served.url}.*{URL_VARIABLE}"):
            saved.load(ran.folder.path)
    assert not served.seen
    monkeypatch.setenv(URL_VARIABLE, f"{served.url}/mine")
    question = ran.examples.question[0]
    assert Detector.load(ran.folder.path).score(question, "Kalomi").p_correct.notna().all()
    Tracer.load(ran.folder.path).trace(question, "Kalomi")
    assert {one["path"] for one in served.seen} == {"/v1/mine/chat/completions"}
