"""The stopwatch."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Clock:
    cpu_time: bool = False
    """Count this process's CPU seconds, which other work on the machine disturbs less than wall time."""

    def now(self) -> float:
        return time.process_time() if self.cpu_time else time.perf_counter()

    def timed(self, run: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
        """The least time of `repeats` runs, and the result."""
        seconds = []
        for _ in range(repeats):
            start = self.now()
            result = run()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds.append(self.now() - start)
        return min(seconds), result
