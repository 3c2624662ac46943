import json
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.plugins import config_from
from anchoring.store.cache import Shard
from anchoring.store.io import write_bytes
from anchoring.store.sweeps import FORMAT_VERSION, SweepFolder


def counting_shard(cache, key="key"):
    calls = []

    def compute():
        calls.append(1)
        return {"0": np.arange(500.0), "1": np.ones((20, 30), dtype=np.float32), "none": np.zeros(0)}

    return Shard.of(cache, "stage", key, compute), calls


def test_a_shard_is_computed_once_for_its_key(tmp_path):
    shard, calls = counting_shard(tmp_path)
    shard.read()
    assert list(shard.read("1")) == ["1"]
    assert len(calls) == 1
    assert not counting_shard(tmp_path, "other")[0].path.exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data[:-9] + b"\x55" + data[-8:],
        lambda data: b"\xff" * 8 + data[8:],
        lambda data: data.replace(b"[20,30]", b"[30,20]"),
    ],
)
def test_a_damaged_shard_is_made_again(tmp_path, damage, caplog):
    shard, calls = counting_shard(tmp_path)
    expected = shard.read()
    shard.path.write_bytes(damage(shard.path.read_bytes()))
    np.testing.assert_equal(shard.read(), expected)
    np.testing.assert_equal(shard.read(), expected)
    assert len(calls) == 2
    assert "damaged" in caplog.text


def test_writers_can_share_a_shard(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        sums = list(pool.map(lambda _: counting_shard(tmp_path)[0].read()["0"].sum(), range(32)))
    assert set(sums) == {124750}
    assert len(list((tmp_path / "stage").iterdir())) == 1


def test_a_full_disk_leaves_the_old_file_and_no_half_file(tmp_path):
    write_bytes(tmp_path / "file", b"old")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(UserError, match="disk is full"):
            write_bytes(tmp_path / "file", bytes(5000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"file": b"old"}


def job(*points, commit="commit", data="data"):
    return Job(tuple(config_from(point) for point in points or [{}]), commit, data)


def test_a_job_is_named_by_what_changes_its_results():
    same = [
        {},
        {"batch_tokens": 7},
        {"name": "x", "cache_dir": "y"},
        {"model": {"gpus": 8}},
        {"anchor": {"name": "random"}},
    ]
    other = [{"seed": 1}, {"probe": {"c": 1}}, {"prompt": {"max_new_tokens": 5}}, {"grader": "exact"}]
    assert len({job(point).name for point in same}) == 1
    assert len({one.name for one in [job(), *map(job, other), job(commit="new"), job(data="new")]}) == 7


def test_every_cell_comes_with_those_that_define_its_pathways():
    point = {"anchor": {"name": "random"}, "layers": {"name": "late", "start": 2}}
    assert [cut.name for cut in job(point).cuts] == [
        "question-all-zero",
        "question-2-end-zero",
        "random-2-end-zero",
    ]


def test_a_manifest_grows_and_a_later_format_is_refused(tmp_path):
    sweep = SweepFolder(tmp_path)
    sweep.register([job({"anchor": {"name": "random"}})], ["anchor"])
    sweep.register([job(), job({"seed": 1})], ["seed"])
    manifest = sweep.read()
    assert manifest["swept"] == ["anchor", "seed"]
    assert [len(entry["cells"]) for entry in manifest["jobs"].values()] == [2, 1]
    sweep.manifest.write_text(json.dumps(manifest | {"format": FORMAT_VERSION + 1}))
    with pytest.raises(UserError, match="upgrade"):
        sweep.read()
    sweep.manifest.write_text("{}")
    with pytest.raises(UserError, match="not written by anchoring"):
        sweep.read()


def test_a_shard_gives_its_arrays_in_one_order_whether_computed_or_loaded(tmp_path):
    shard = Shard.of(tmp_path, "stage", "key", lambda: {name: np.zeros(1) for name in "dbca"})
    assert {"".join(shard.read()) for _ in range(20)} == {"abcd"}
