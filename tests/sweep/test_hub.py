"""Finding models: in real folders, and through the real hub client against a stand-in server."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlparse

import pytest
from huggingface_hub import constants

from anchoring.config import ModelConfig
from anchoring.errors import UserError
from anchoring.lm.loading import hub, model_files
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.plan import make_plan
from anchoring.sweep.record import register

COMMIT = "a" * 40
CONFIG = json.dumps({"num_hidden_layers": 4, "hidden_size": 8, "vocab_size": 10}).encode()
SIDE = {"config.json": CONFIG, "tokenizer.json": b"{}", "chat_template.jinja": b"chat"}
SHARDED = {
    "model.safetensors.index.json": json.dumps(
        {"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}}
    ).encode(),
    "model-1.safetensors": b"one",
    "model-2.safetensors": b"two",
}
SPARE = dict.fromkeys(
    ["pytorch_model.bin", "consolidated.safetensors", "original/params.json", "onnx/model.onnx", "README.md"],
    b"spare",
)
REPOS = {
    "org/sharded": SIDE | SHARDED | SPARE,
    "org/old": SIDE | {"pytorch_model.bin": b"old"},
    "org/gguf": {"model.gguf": b"gguf"},
    "org/weightless": SIDE,
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        owner, name, kind, revision, *file = (
            urlparse(self.path).path.removeprefix("/api/models")[1:].split("/")
        )
        repo, commit = REPOS.get(f"{owner}/{name}"), {"X-Repo-Commit": self.server.main}
        if len(revision) == 40:
            commit = {"X-Repo-Commit": revision}
        if name == "gated":
            self.reply(401, b"", {"X-Error-Code": "GatedRepo"})
        elif repo is None:
            self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif revision not in ("main", COMMIT, self.server.main):
            self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        elif kind == "tree":
            tree = [{"type": "file", "path": p, "size": len(b), "oid": _etag(b)} for p, b in repo.items()]
            self.reply(200, json.dumps(tree).encode(), {})
        elif kind == "revision":
            info = {"id": name, "sha": revision, "siblings": [{"rfilename": path} for path in repo]}
            self.reply(200, json.dumps(info).encode(), {})
        elif (body := repo.get("/".join(file))) is None:
            self.reply(404, b"", commit | {"X-Error-Code": "EntryNotFound"})
        else:
            self.reply(200, body, commit | {"ETag": _etag(body)})

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _etag(body):
    return hashlib.sha1(body).hexdigest()


@pytest.fixture
def server(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.requests, server.main = [], COMMIT
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    yield server
    server.shutdown()
    server.server_close()


def fetch(id, **settings):
    model = ModelConfig(id=str(id), **settings)
    return hub.download(model, hub.resolve_commit(model))


def write(folder, contents):
    for name, body in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(body)
    return ModelConfig(id=str(folder))


@pytest.mark.parametrize(("id", "expected"), [("org/sharded", SIDE | SHARDED), ("org/old", REPOS["org/old"])])
def test_one_weight_format_is_fetched(server, id, expected):
    folder = fetch(id)
    assert folder.name == COMMIT
    assert {path.name: path.read_bytes() for path in folder.rglob("*")} == expected


def test_a_fetched_model_needs_no_network(server, monkeypatch):
    folder = fetch("org/sharded")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetch("org/sharded") == folder
    (folder / "model-2.safetensors").unlink()
    with pytest.raises(UserError, match="anchoring prefetch"):
        fetch("org/sharded")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert (fetch("org/sharded") / "model-2.safetensors").read_bytes() == b"two"


@pytest.mark.parametrize(
    ("id", "revision", "message"),
    [
        ("org/gated", None, "is gated: request access at https://huggingface.co/org/gated.*hf auth login"),
        ("org/nope", None, "neither a folder nor a model on the hub"),
        ("org/old", "v9", "no revision v9"),
        ("org/gguf", None, "no config.json"),
        ("org/weightless", None, "no model.safetensors"),
        ("not an id", None, "neither a folder nor a hub id"),
        ("./nowhere", None, "no folder"),
        ("~nobody-at-all/x", None, "no folder"),
    ],
)
def test_a_model_that_cannot_be_had_is_explained(server, id, revision, message):
    with pytest.raises(UserError, match=message):
        fetch(id, revision=revision)


def test_prefetch_gets_what_it_can(server, cli):
    arguments = ["-m", "model.id=org/sharded,org/gated", "grader=llm", "llm.id=org/old"]
    result = cli("prefetch", *arguments)
    assert (result.code, result.err.count("error: ")) == (1, 1)
    assert "org/gated is gated" in result.err
    assert hub.on_disk(ModelConfig(id="org/sharded"), COMMIT)
    assert hub.on_disk(ModelConfig(id="org/old"), COMMIT)


def test_nodes_without_a_network_need_a_prefetch(server, cli):
    arguments = ["model.id=org/old", "launcher=slurm", "launcher.offline=true"]
    assert "run `anchoring prefetch`" in cli(*arguments, "--dry-run").err
    assert cli("prefetch", *arguments).code == 0
    assert "prefetch" not in cli(*arguments, "--dry-run").err


def test_a_sweep_keeps_its_commit_when_the_hub_moves_on(server, cli, tiny, base, monkeypatch, no_report):
    monkeypatch.setitem(REPOS, "org/tiny", {path.name: path.read_bytes() for path in tiny.iterdir()})
    assert cli(*base, "model.id=org/tiny").code == 0
    server.main = "b" * 40
    server.requests.clear()
    shutil.rmtree(constants.HF_HUB_CACHE)
    assert "1 done, 0 to do" in cli(*base, "model.id=org/tiny", "--dry-run").out
    assert server.requests == []
    assert hub.resolve_commit(ModelConfig(id="org/tiny")) == "b" * 40


def adapter(base):
    settings = {"peft_type": "LORA", "base_model_name_or_path": base}
    return {"adapter_config.json": json.dumps(settings).encode(), "adapter_model.safetensors": b"lora"}


@pytest.mark.parametrize(
    "keys", [["model.id=org/lora"], ["model.id=org/old", "model.adapter=org/lora"], ["model.id=./lora"]]
)
def test_an_adapter_and_its_base_are_prefetched_and_pinned(server, cli, monkeypatch, keys):
    monkeypatch.setitem(REPOS, "org/lora", adapter("org/old") | {"adapter_model.bin": b"spare"})
    write(Path("lora"), adapter("org/old"))
    (grid,) = expand(["~local", *keys])
    plan, model = make_plan(grid), grid.points[0].model
    commit = plan.tasks[0].job.model_commit
    assert commit.startswith(f"{COMMIT}+")
    assert (hub.on_disk(model, commit), hub.missing_weights(model, commit)) == (None, ("org/old", COMMIT))
    assert cli("prefetch", "~local", *keys).code == 0
    register(plan)

    server.main = "b" * 40
    assert make_plan(grid).tasks[0].job.model_commit == commit
    assert hub.resolve_commit(model, hub.pins_of(model, commit)) == commit
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert hub.resolve_commit(model) == commit
    base = hub.on_disk(model, commit)
    assert (base / "pytorch_model.bin").read_bytes() == b"old"
    assert {path.name for path in hub.adapter_folder(model, commit, base).iterdir()} == set(adapter(""))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert hub.resolve_commit(model).startswith(server.main)


def test_a_hub_adapter_whose_base_was_a_folder_asks_for_the_base(server, monkeypatch):
    monkeypatch.setitem(REPOS, "org/lora", adapter("/home/someone/llama"))
    with pytest.raises(UserError, match=r"set model\.id to the base model, and model\.adapter=org/lora"):
        fetch("org/lora")
    assert fetch("org/old", adapter="org/lora").name == COMMIT


def test_a_fingerprint_survives_a_copy_and_ignores_what_is_not_loaded(tmp_path):
    original = hub.resolve_commit(write(tmp_path / "a", SIDE | SHARDED))
    assert hub.resolve_commit(write(tmp_path / "b [1]", SIDE | SHARDED | SPARE)) == original


@pytest.mark.parametrize("name", [*SIDE, *SHARDED, "generation_config.json", "adapter_model.safetensors"])
def test_a_changed_folder_is_refused(tmp_path, name):
    model = write(tmp_path / "model", SIDE | SHARDED)
    commit = hub.resolve_commit(model)
    write(tmp_path / "model", {name: (SIDE | SHARDED).get(name, b"{}") + b" "})
    with pytest.raises(UserError, match="has changed"):
        hub.download(model, commit)


def test_a_large_file_is_hashed_once_and_again_when_one_byte_changes(tmp_path, monkeypatch):
    hashed, sha256 = [], model_files._sha256
    monkeypatch.setattr(model_files, "_LARGE", 1000)
    monkeypatch.setattr(model_files, "_sha256", lambda file: hashed.append(file.name) or sha256(file))
    model = write(tmp_path / "model", SIDE | {"model.safetensors": bytes(2000)})
    first = hub.resolve_commit(model)
    assert hub.resolve_commit(model) == first
    assert hashed.count("model.safetensors") == 1
    write(tmp_path / "model", {"model.safetensors": bytes(999) + b"x" + bytes(1000)})
    assert hub.resolve_commit(model) != first


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model-2.safetensors"])
def test_a_folder_that_is_no_model_names_what_it_lacks(name):
    write(Path("model"), {key: body for key, body in (SIDE | SHARDED).items() if key != name})
    with pytest.raises(UserError, match=f"has no {name}"):
        fetch("model")
