"""The workspace in which the `llm` runs: jobs that ask it the same things share the work."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field

from anchoring.pipeline.workspace import Workspace
from anchoring.store.cache import Arrays, Shard
from anchoring.store.claims import compute_once


@dataclass
class LlmWorkspace(Workspace):
    """Its `checkpoint` is the `llm`, unless that is a server.

    No cache key holds the job's own model, so all the jobs on one data set need the same question spans.
    """

    verdicts: list[bool | None] = field(default_factory=list)
    """What the judge has said so far; None for a reply that was neither yes nor no."""

    def fill(self, label: str, shards: list[tuple[Shard, int]], unit: str = "example") -> Iterator[Arrays]:
        self.share_out(label, shards, unit)
        return super().fill(label, shards, unit)

    def share_out(self, label: str, shards: list[tuple[Shard, int]], unit: str, threads: int = 1) -> None:
        """Return when every shard is cached. Those that another job is computing are left to it."""
        if missing := [(shard, size) for shard, size in shards if not shard.path.exists()]:
            with (
                self.bar(label, sum(size for _, size in missing), unit) as bar,
                closing(compute_once([shard for shard, _ in missing], threads)) as cached,
            ):
                for _, size in missing:  # they may end in another order, which only the bar would show
                    with bar.working_on(size):
                        next(cached)
