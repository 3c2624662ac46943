"""The real hub clients, against a local server with files in the hub's schemas."""

import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from anchoring.config.sharing import shared_settings
from anchoring.data.load import fingerprint, load_questions
from anchoring.errors import UserError
from tests.data.local_hub import LocalHub, keep_to_one_host

POPQA = (
    "id\tsubj\tprop\tobj\ts_pop\tquestion\tpossible_answers\n"
    '7\tEmber\tauthor\tAnn Lee\t41\tWho is the author of Ember?\t"[""Ann Lee"", ""N/A""]"\n'
    '8\t\tgenre\tjazz\t5\tWhat genre is NaN?\t"[""jazz""]"\n'
)
PARQUET = {
    "triviaqa": {
        "question": "Who sang Rain?",
        "question_id": "tc_1",
        "search_results": {"title": ["Rain"]},
        "answer": {"aliases": ["None"], "normalized_aliases": ["none"], "value": "Ann", "type": "Entity"},
    },
    "hotpotqa": {
        "id": "5a",
        "question": "Is Orm a lake?",
        "answer": "no",
        "type": "comparison",
        "level": "hard",
    },
    "nq": {"question": "when did velk open", "answer": ["1990", "May 1990"]},
}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with LocalHub(tmp_path_factory.mktemp("hub")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def client(hub, tmp_path_factory):
    """Start a process that knows only the local hub: the libraries read their settings once, on import."""
    home = tmp_path_factory.mktemp("home")
    settings = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    settings |= {"HF_HOME": str(home), "HF_ENDPOINT": hub.url, "no_proxy": "*"}
    pools = []

    def client(**more):
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        pools.append(pool)
        with mock.patch.dict(os.environ, settings | more, clear=True):
            pool.submit(int).result()
        return lambda action, dataset, **options: pool.submit(action, dataset, None, **options).result()

    yield client
    for pool in pools:
        pool.shutdown()


@pytest.fixture(scope="module")
def online(client):
    call = client()
    call(keep_to_one_host, None)
    return call


@pytest.fixture(scope="module")
def offline(client):
    return client(HF_HUB_OFFLINE="1")


def publish(hub, id, answer):
    rows = pa.table({"question": ["Q?"], "answer": [answer]})
    pq.write_table(rows, hub.commit(id) / "test.parquet")


def test_popqa_from_tsv(hub, online, preset, tmp_path):
    for folder in (hub.commit("akariasai/PopQA"), tmp_path):
        (folder / "test.tsv").write_text(POPQA)
    sample = online(load_questions, preset("popqa"))
    assert sample == load_questions(preset("popqa", path=str(tmp_path / "test.tsv")), None)
    assert {(q.id, q.subject, q.group, q.popularity, q.gold) for q in sample.questions} == {
        ("7", "Ember", "author", 41, ("Ann Lee", "N/A")),
        ("8", None, "genre", 5, ("jazz",)),
    }


@pytest.mark.parametrize(
    ("name", "gold", "group"),
    [
        ("triviaqa", ("Ann", "None"), None),
        ("hotpotqa", ("no",), "comparison"),
        ("nq", ("1990", "May 1990"), None),
    ],
)
def test_presets_from_parquet(hub, online, preset, name, gold, group):
    source = preset(name).hub
    folder = hub.commit(source.id)
    for split, question in [("validation", PARQUET[name]["question"]), ("train", "Another?")]:
        pq.write_table(
            pa.Table.from_pylist([PARQUET[name] | {"question": question}]), folder / f"{split}.parquet"
        )
    files = "[{split: train, path: train.parquet}, {split: validation, path: validation.parquet}]"
    card = f"---\nconfigs:\n- config_name: {source.config or 'nq_open'}\n  data_files: {files}\n---\n"
    (folder / "README.md").write_text(card)
    (question,) = online(load_questions, preset(name)).questions
    assert (question.text, question.gold, question.group) == (PARQUET[name]["question"], gold, group)


def test_only_a_benchmarks_fingerprint_is_shared_since_it_names_the_rows(hub, online, preset):
    def shared(dataset):
        publish(hub, dataset.hub.id, "A")
        return shared_settings({"dataset.fingerprint": online(fingerprint, dataset)})["dataset.fingerprint"]

    assert shared(preset("hub", id="clinic/patients", split="ward_7", label="A")).startswith("withheld-")
    for name in ("popqa", *PARQUET):
        assert shared(preset(name)).endswith(hub.main[preset(name).hub.id])


@pytest.mark.parametrize("typed", [False, True])
def test_text_in_a_hub_csv_stays_text(hub, online, preset, typed):
    folder = hub.commit(f"me/codes-{typed}")
    (folder / "test.csv").write_text("q,a,subject\nA?,007,N/A\nB?,1.50,None\n")
    if typed:
        types = "[{name: q, dtype: string}, {name: a, dtype: float64}, {name: subject, dtype: string}]"
        (folder / "README.md").write_text(f"---\ndataset_info:\n  features: {types}\n---\n")
    sample = online(load_questions, preset("hub", id=f"me/codes-{typed}"))
    assert {(*q.gold, q.subject) for q in sample.questions} == {("007", "N/A"), ("1.50", "None")}


def test_a_pinned_commit_loads_offline_after_the_hub_moves_on(hub, online, offline, preset):
    dataset = preset("hub", id="me/moving")
    publish(hub, "me/moving", "old")
    old = online(fingerprint, dataset)
    assert old == f"me/moving@{hub.main['me/moving']}"
    publish(hub, "me/moving", "new")
    assert online(load_questions, dataset, pinned=old).questions[0].gold == ("old",)
    new = online(fingerprint, dataset)
    with pytest.raises(UserError, match=r"reach.*data_dir"):
        offline(load_questions, dataset, pinned=new)
    assert online(load_questions, dataset).questions[0].gold == ("new",)
    assert offline(fingerprint, dataset) == new
    assert offline(load_questions, dataset, pinned=old).questions[0].gold == ("old",)


def test_an_unreachable_hub_names_data_dir(offline, preset):
    with pytest.raises(UserError, match=r"reach.*me/unfetched.*data_dir.*unfetched\.jsonl"):
        offline(fingerprint, preset("hub", id="me/unfetched"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"id": "me/absent"}, "me/absent.*data_dir"),
        ({"id": "/a/folder/birds.csv"}, "not a hub id.*dataset.path"),
        ({"revision": "v9"}, "no revision v9"),
        ({"split": "dev"}, "dev.*dataset.split"),
        ({}, "splits train, test: choose one"),
    ],
)
def test_a_wrong_hub_setting(hub, online, preset, overrides, message):
    if "me/two" not in hub.main:
        folder = hub.commit("me/two")
        for split in ("train", "test"):
            pq.write_table(pa.table({"question": ["Q?"], "answer": ["A"]}), folder / f"{split}.parquet")
    with pytest.raises(UserError, match=message):
        online(load_questions, preset("hub", **{"id": "me/two"} | overrides))
