"""The workspace in which the `llm` runs: jobs that ask it the same things share the work."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field

from tqdm import tqdm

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
        self.share_out(label, [shard for shard, _ in shards], "shard")
        return super().fill(label, shards, unit)

    def share_out(self, label: str, shards: list[Shard], unit: str, threads: int = 1) -> None:
        """Return when every shard is cached. Those that another job is computing are left to it."""
        if missing := [shard for shard in shards if not shard.path.exists()]:
            self.progress(label, 0, len(missing))
            with closing(compute_once(missing, threads)) as cached:
                for done, _ in enumerate(tqdm(cached, label, len(missing), unit=unit, mininterval=1), 1):
                    self.progress(label, done, len(missing))
