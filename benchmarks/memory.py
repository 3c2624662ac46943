"""This process's peak memory."""

import resource
import sys
from pathlib import Path


def peak_gb() -> float:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
    # Linux's ru_maxrss starts at the parent's peak.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
