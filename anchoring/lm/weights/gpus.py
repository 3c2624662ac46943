"""This machine's GPUs and memory, as they are now."""

import os
from pathlib import Path

import psutil
import torch

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def first() -> torch.device | None:
    """The device of a job that uses GPUs; None if torch finds none."""
    return torch.device("cuda") if torch.cuda.is_available() else None


def free_bytes(*, once_unloaded: bool = False) -> list[int]:
    """What this process can still use on each visible GPU, or could if it let go of all its tensors."""
    return [
        torch.cuda.mem_get_info(gpu)[0]
        + torch.cuda.memory_reserved(gpu)
        - (0 if once_unloaded else torch.cuda.memory_allocated(gpu))
        for gpu in range(torch.cuda.device_count())
    ]


def free_host_bytes() -> int:
    """The host memory that is available, within a SLURM job's or a container's limit."""
    limits = []
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE") or 0):
        limits.append(megabytes * 2**20)
    if megabytes := int(os.environ.get("SLURM_MEM_PER_CPU") or 0):
        limits.append(megabytes * 2**20 * int(os.environ.get("SLURM_CPUS_ON_NODE") or 1))
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        limits.append(int(limit))
    used = psutil.Process().memory_info().rss
    return max(min([psutil.virtual_memory().available, *(limit - used for limit in limits)]), 0)
