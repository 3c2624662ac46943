"""What every stage of a job needs: its model, the cache, progress and timings."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

from tqdm import tqdm

from anchoring import progress
from anchoring.config import Config
from anchoring.lm.loading.checkpoint import Checkpoint
from anchoring.progress import Progress
from anchoring.store.cache import Arrays, Shard
from anchoring.store.keys import value_key
from anchoring.store.locks import compute_once

T = TypeVar("T")


@dataclass
class Timings:
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    _open: list[str] = field(default_factory=list)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Count the time inside towards `name`, and not towards a stage around it."""
        self._open.append(name)
        start = perf_counter()
        try:
            yield
        finally:
            self._open.pop()
            elapsed = perf_counter() - start
            self.seconds[name] += elapsed
            if self._open:
                self.seconds[self._open[-1]] -= elapsed


@dataclass
class Workspace:
    config: Config
    checkpoint: Checkpoint
    progress: Progress = lambda stage, done, total: None
    timings: Timings = field(default_factory=Timings)
    helper_commits: dict[str, str] = field(default_factory=dict)
    """The pinned commit of each model that helps with spans or grades, as in `Job.helper_commits`."""

    @property
    def low_precision(self) -> bool:
        """Whether the model runs below float32, where results depend on the batch."""
        return self.checkpoint.dtype != "float32"

    def shards(
        self, stage: str, key: Any, items: Sequence[T], compute: Callable[[Sequence[T]], Arrays]
    ) -> list[tuple[Shard, int]]:
        """Split `items` into cached shards, each with its size.

        `key` and the items must hold all that `compute` depends on, besides the model.
        """
        size = self.config.shard_size
        return [
            (self.shard(stage, [key, part], partial(compute, part)), len(part))
            for part in (items[start : start + size] for start in range(0, len(items), size))
        ]

    def shard(self, stage: str, key: Any, compute: Callable[[], Arrays]) -> Shard:
        return Shard.of(self.config.cache, stage, value_key([self.checkpoint.identity, key]), compute)

    def fill(self, label: str, shards: list[tuple[Shard, int]], unit: str = "example") -> Iterator[Arrays]:
        """Each shard's arrays, computed if need be, under a progress bar that counts only the work left."""
        missing = [not shard.path.exists() for shard, _ in shards]
        total = sum(size for _, size in shards)
        done = total - sum(size for (_, size), new in zip(shards, missing, strict=True) if new)
        with self.bar(label, total, unit, done) as bar:
            for (shard, size), new in zip(shards, missing, strict=True):
                with bar.working_on(size if new else 0):
                    arrays = shard.read()
                yield arrays

    def bar(self, label: str, total: int, unit: str = "example", done: int = 0) -> "closing[Bar]":
        """A progress bar to use in a `with`, for long work that is not in shards."""
        return closing(Bar(label, unit, done, total, self.progress))

    def track(self, label: str, steps: Sequence[T], unit: str) -> Iterator[T]:
        """Progress for work that is not cached."""
        for done, step in enumerate(tqdm(steps, desc=label, unit=unit, mininterval=1)):
            self.progress(label, done, len(steps))
            yield step


@dataclass
class LlmWorkspace(Workspace):
    """Its `checkpoint` is the `llm`, unless that is a server.

    No cache key holds the job's own model, so all the jobs on one data set need the same question spans.
    """

    verdicts: list[bool | None] = field(default_factory=list)
    """What a server has said as judge so far; None for a reply that was neither yes nor no."""
    unanswered: list[bool] = field(default_factory=list)
    """For each request to a server so far, whether it was refused or got no whole reply."""

    def fill(self, label: str, shards: list[tuple[Shard, int]], unit: str = "example") -> Iterator[Arrays]:
        self.share_out(label, shards, unit)
        return super().fill(label, shards, unit)

    def share_out(
        self,
        label: str,
        shards: list[tuple[Shard, int]],
        unit: str,
        threads: int = 1,
        work: Callable[[Shard], object] = Shard.read,
    ) -> None:
        """Do the `work` of caching each missing shard. Those that another job is computing are left to it."""
        if missing := [(shard, size) for shard, size in shards if not shard.path.exists()]:
            with (
                self.bar(label, sum(size for _, size in missing), unit) as bar,
                closing(compute_once([shard for shard, _ in missing], threads, work)) as cached,
            ):
                for _, size in missing:  # they may end in another order, which only the bar would show
                    with bar.working_on(size):
                        next(cached)


class Bar:
    """One stage's progress, on the console and in the job's status. It moves with each layer of a pass."""

    def __init__(self, label: str, unit: str, done: int, total: int, tell: Progress) -> None:
        self.label, self.done, self.total, self.tell = label, done, total, tell
        self.console = tqdm(
            desc=label,
            total=total,
            initial=done,
            unit=unit,
            disable=done == total,
            mininterval=1,
            miniters=0,
            smoothing=0,
        )
        tell(label, done, total)

    @contextmanager
    def working_on(self, size: int) -> Iterator[None]:
        """The work inside is worth `size` units, of which the last counts only when all of it is done."""
        start = self.done
        with progress.listening(lambda share: self._move_to(start + min(int(share * size), size - 1))):
            yield
        self._move_to(start + size)

    def _move_to(self, done: int) -> None:
        self.console.update(max(done - self.done, 0))  # even by 0, so that its clock runs
        if done > self.done:
            self.done = done
            self.tell(self.label, done, self.total)

    def close(self) -> None:
        self.console.close()
