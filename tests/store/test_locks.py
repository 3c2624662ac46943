import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from anchoring.store import locks
from anchoring.store.cache import Shard
from anchoring.store.processes import machine_id


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for name, seconds in {"HEARTBEAT": 0.02, "PATIENCE": 0.7, "POLL": 0.02}.items():
        monkeypatch.setattr(locks, name, seconds)


def shards(cache, count, computed, seconds=0.0):
    def compute(index):
        computed.append(index)
        time.sleep(seconds)
        return {"value": np.array([index])}

    return [Shard.of(cache, "stage", index, lambda index=index: compute(index)) for index in range(count)]


@pytest.mark.parametrize(("count", "seconds"), [(9, 0.03), (1, 1.2)], ids=["many", "slower than patience"])
def test_jobs_that_start_together_compute_each_shard_once(tmp_path, count, seconds):
    computed = []

    def job(_):
        cached = locks.compute_once(shards(tmp_path, count, computed, seconds))
        return sorted(shard.read()["value"].item() for shard in cached)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(job, range(3))) == [list(range(count))] * 3
    assert sorted(computed) == list(range(count))
    assert not list(tmp_path.rglob("*.lock"))


def test_the_lock_of_a_killed_job_is_taken_over_after_the_other_shards(tmp_path):
    computed = []
    wanted = shards(tmp_path, 2, computed)
    wanted[0].path.parent.mkdir()
    wanted[0].path.with_suffix(".lock").touch()
    assert len(list(locks.compute_once(wanted))) == 2
    assert computed == [1, 0]
    assert not list(tmp_path.rglob("*.lock"))


def test_a_job_that_fails_gives_up_its_lock(tmp_path):
    with pytest.raises(ZeroDivisionError):
        list(locks.compute_once([Shard.of(tmp_path, "stage", 0, lambda: 1 / 0)]))
    assert not list(tmp_path.rglob("*.lock"))


@pytest.mark.parametrize(
    ("machine", "order"), [(machine_id(), [0, 1]), ("elsewhere", [1, 0])], ids=["here", "elsewhere"]
)
def test_the_lock_of_a_dead_process_is_taken_at_once_only_on_its_own_machine(tmp_path, machine, order):
    with subprocess.Popen(["true"]) as dead:
        computed = []
    wanted = shards(tmp_path, 2, computed)
    wanted[0].path.parent.mkdir()
    wanted[0].path.with_suffix(".lock").write_text(f"{machine} {dead.pid}")
    list(locks.compute_once(wanted))
    assert computed == order
