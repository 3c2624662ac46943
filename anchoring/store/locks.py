"""Sharing out cache shards among jobs that need the same ones at the same time.

A job claims a shard by creating an empty file beside it, which only one can do, and touches the file while it
works. The others take the next shard meanwhile. This needs no file locks, and no result depends on it: a
claim that is wrongly taken over only means that a shard is computed twice.
"""

import logging
import time
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from os import utime
from pathlib import Path
from threading import Event, Thread

from anchoring.store.cache import Shard

logger = logging.getLogger(__name__)

HEARTBEAT = 10.0
"""Seconds between two touches of a claim."""
PATIENCE = 120.0
"""Seconds after which a claim that nobody touches is taken over. NFS can show old times for a minute."""
POLL = 1.0


def compute_once(shards: Iterable[Shard], threads: int = 1) -> Generator[Shard, None, None]:
    """Yield each shard when it is in the cache, whether this job or another computed it."""
    waiting, claims, announced = list(shards), _Claims(), False
    pool = ThreadPoolExecutor(threads)
    run = pool.map if threads > 1 else map  # a model runs in this thread, where signals reach it
    try:
        while waiting:
            attempted, waiting = waiting, []
            for shard, done in zip(attempted, run(claims.attempt, attempted), strict=True):
                if done:
                    yield shard
                else:
                    waiting.append(shard)
            if waiting and not announced:
                logger.info("Waiting for %d cache files that another job has claimed.", len(waiting))
                announced = True
            time.sleep(POLL if waiting else 0)
    finally:
        pool.shutdown(cancel_futures=True)


class _Claims:
    def __init__(self) -> None:
        self._failed = False
        self._first_seen: dict[tuple[Path, int], float] = {}

    def attempt(self, shard: Shard) -> bool:
        """Compute the shard unless another job is at it. Returns whether it is in the cache now."""
        if shard.path.exists():
            return True
        claim = shard.path.with_suffix(".claim")
        if self._failed or not self._take(claim):
            return False
        with _held(claim):
            try:
                shard.read()
            except BaseException:
                self._failed = True  # the other threads start no more work
                raise
        return True

    def _take(self, claim: Path) -> bool:
        with suppress(OSError):
            # Only this machine's clock is read, since the clocks of a cluster can differ.
            since = self._first_seen.setdefault((claim, claim.stat().st_mtime_ns), time.monotonic())
            if time.monotonic() - since > PATIENCE:
                return True
        with suppress(OSError):  # saving the shard will say what is wrong with the cache
            claim.parent.mkdir(parents=True, exist_ok=True)
            try:
                claim.touch(exist_ok=False)
            except FileExistsError:
                return False
        return True


@contextmanager
def _held(claim: Path) -> Iterator[None]:
    """Touch the claim now and every few seconds, and remove it at the end."""
    ended = Event()

    def beat() -> None:
        while not ended.is_set():
            with suppress(OSError):
                utime(claim)
            ended.wait(HEARTBEAT)

    Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        with suppress(OSError):
            claim.unlink()
