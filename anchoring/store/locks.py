"""Sharing out cache shards among jobs that need the same ones at the same time.

A job locks a shard by creating a file beside it, which only one can do. The file names the job's process,
which touches it while it works. The others take the next shard meanwhile. This needs no `flock`, and no
result depends on it: a lock that is wrongly taken over only means that a shard is computed twice.
"""

import logging
import os
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path

from anchoring.store.cache import Shard
from anchoring.store.processes import heartbeat, is_running, machine_id

logger = logging.getLogger(__name__)

HEARTBEAT = 10.0
"""Seconds between two touches of a lock."""
PATIENCE = 120.0
"""Seconds after which a lock that nobody touches is taken over. NFS can show old times for a minute."""
POLL = 1.0


def compute_once(
    shards: Iterable[Shard], threads: int = 1, work: Callable[[Shard], object] = Shard.read
) -> Generator[Shard, None, None]:
    """Yield each shard when another job has cached it, or this one has done its `work` on it."""
    waiting, locks, announced = list(shards), _Locks(work), False
    with ExitStack() as stack:
        # Unlike an executor, this pool does not wait for its threads, so Ctrl-C takes effect at once.
        # A model runs in the calling thread, where signals reach it.
        run = stack.enter_context(ThreadPool(threads)).imap_unordered if threads > 1 else map
        stack.callback(locks.release_all)
        while waiting:
            attempted, waiting = waiting, []
            for shard, done in run(lambda shard: (shard, locks.attempt(shard)), attempted):
                if done:
                    yield shard
                else:
                    waiting.append(shard)
            if waiting and not announced:
                logger.info("Waiting for %d cache files that another job has locked.", len(waiting))
                announced = True
            time.sleep(POLL if waiting else 0)


class _Locks:
    def __init__(self, work: Callable[[Shard], object]) -> None:
        self._work = work
        self._stopped = False
        self._held: set[Path] = set()
        self._first_seen: dict[tuple[Path, int], float] = {}

    def attempt(self, shard: Shard) -> bool:
        """Work on the shard unless another job is at it. Returns whether it is done with."""
        if shard.path.exists():
            return True
        lock = shard.path.with_suffix(".lock")
        if self._stopped or not self._take(lock):
            return False
        self._held.add(lock)
        try:
            with heartbeat([lock], HEARTBEAT):
                self._work(shard)
        except BaseException:
            self._stopped = True  # the other threads start no more work
            raise
        finally:
            self._release(lock)
        return True

    def release_all(self) -> None:
        self._stopped = True
        for lock in list(self._held):
            self._release(lock)

    def _release(self, lock: Path) -> None:
        with suppress(KeyError, OSError):
            self._held.remove(lock)
            lock.unlink()

    def _take(self, lock: Path) -> bool:
        with suppress(OSError):  # saving the shard will say what is wrong with the cache
            lock.parent.mkdir(parents=True, exist_ok=True)
            try:
                with lock.open("w" if self._is_abandoned(lock) else "x") as file:
                    file.write(f"{machine_id()} {os.getpid()}")
            except FileExistsError:
                return False
        return True

    def _is_abandoned(self, lock: Path) -> bool:
        with suppress(OSError, ValueError):
            # Only this machine's clock is read, since the clocks of a cluster can differ.
            since = self._first_seen.setdefault((lock, lock.stat().st_mtime_ns), time.monotonic())
            if time.monotonic() - since > PATIENCE:
                return True
            machine, pid = lock.read_text().split()
            return machine == machine_id() and not is_running(int(pid))
        return False
