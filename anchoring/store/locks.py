"""Sharing out cache shards among jobs that need the same ones at the same time.

A job locks a shard by creating an empty file beside it, which only one can do, and touches the file while it
works. The others take the next shard meanwhile. This needs no `flock`, and no result depends on it: a
lock that is wrongly taken over only means that a shard is computed twice.
"""

import logging
import time
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from anchoring.store.cache import Shard
from anchoring.store.processes import heartbeat

logger = logging.getLogger(__name__)

HEARTBEAT = 10.0
"""Seconds between two touches of a lock."""
PATIENCE = 120.0
"""Seconds after which a lock that nobody touches is taken over. NFS can show old times for a minute."""
POLL = 1.0


def compute_once(shards: Iterable[Shard], threads: int = 1) -> Generator[Shard, None, None]:
    """Yield each shard when it is in the cache, whether this job or another computed it."""
    waiting, locks, announced = list(shards), _Locks(), False
    pool = ThreadPoolExecutor(threads)
    run = pool.map if threads > 1 else map  # a model runs in this thread, where signals reach it
    try:
        while waiting:
            attempted, waiting = waiting, []
            for shard, done in zip(attempted, run(locks.attempt, attempted), strict=True):
                if done:
                    yield shard
                else:
                    waiting.append(shard)
            if waiting and not announced:
                logger.info("Waiting for %d cache files that another job has locked.", len(waiting))
                announced = True
            time.sleep(POLL if waiting else 0)
    finally:
        pool.shutdown(cancel_futures=True)


class _Locks:
    def __init__(self) -> None:
        self._failed = False
        self._first_seen: dict[tuple[Path, int], float] = {}

    def attempt(self, shard: Shard) -> bool:
        """Compute the shard unless another job is at it. Returns whether it is in the cache now."""
        if shard.path.exists():
            return True
        lock = shard.path.with_suffix(".lock")
        if self._failed or not self._take(lock):
            return False
        try:
            with heartbeat([lock], HEARTBEAT):
                shard.read()
        except BaseException:
            self._failed = True  # the other threads start no more work
            raise
        finally:
            with suppress(OSError):
                lock.unlink()
        return True

    def _take(self, lock: Path) -> bool:
        with suppress(OSError):
            # Only this machine's clock is read, since the clocks of a cluster can differ.
            since = self._first_seen.setdefault((lock, lock.stat().st_mtime_ns), time.monotonic())
            if time.monotonic() - since > PATIENCE:
                return True
        with suppress(OSError):  # saving the shard will say what is wrong with the cache
            lock.parent.mkdir(parents=True, exist_ok=True)
            try:
                lock.touch(exist_ok=False)
            except FileExistsError:
                return False
        return True
