"""This machine's GPUs and memory, and why torch may be unable to use them."""

import logging
import os
import subprocess
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from anchoring.lm.loading.memory import GIB
from anchoring.lm.loading.planner import CONTEXT_GIB

logger = logging.getLogger(__name__)

_OLDEST_DRIVER = {12: 525, 13: 580}
"""For each major version of CUDA, from NVIDIA's release notes."""
_OLDEST_GPU_FOR_CUDA_13 = 7.5
_OLDEST_GPU_PAST_CUDA_12_6 = 10.0
_LAST_WITH_CUDA_12 = "2.14.0"
_TIMEOUT_S = 30
_AS_FREE = 0.9
"""A GPU with this share of the freest one's memory is as good."""
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: str
    capability: float
    """The compute capability, such as 7.0 for a V100."""


class DriverError(Exception):
    """`nvidia-smi` is installed, and fails."""


def find_gpus() -> list[Gpu]:
    """What `nvidia-smi` lists, whatever torch can use. Empty on a machine without GPUs."""
    rows = _ask_driver("name", "driver_version", "compute_cap")
    try:
        return [Gpu(name, driver, float(capability)) for name, driver, capability in rows]
    except ValueError:
        raise DriverError(" ".join(map(", ".join, rows))) from None


def _ask_driver(*fields: str) -> list[list[str]]:
    """These fields of each GPU, from `nvidia-smi`."""
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT_S, check=False)
    except FileNotFoundError:
        return []
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DriverError(str(error)) from None
    said = " ".join((done.stdout + done.stderr).split())
    if "No devices were found" in said:
        return []
    if done.returncode:
        raise DriverError(said)
    return [line.rsplit(", ", len(fields) - 1) for line in done.stdout.splitlines()]


def mismatch(gpus: list[Gpu]) -> str | None:
    """Why this build of torch cannot use these GPUs, with the remedy. None if it should be able to."""
    driver, cuda = int(gpus[0].driver.split(".")[0]), torch.version.cuda
    oldest, newest = (choose(gpus, key=lambda gpu: gpu.capability) for choose in (min, max))
    build = tuple(map(int, cuda.split("."))) if cuda else None
    if build is None:
        cause = "is built without CUDA"
    elif driver < _OLDEST_DRIVER.get(build[0], 0):
        cause = f"is built for CUDA {cuda}, which needs driver {_OLDEST_DRIVER[build[0]]}, not {driver}"
    elif build > (12, 6) and oldest.capability < _OLDEST_GPU_FOR_CUDA_13:
        cause = f"is built for CUDA {cuda}, which leaves out the {oldest.name}"
    elif build <= (12, 6) and newest.capability >= _OLDEST_GPU_PAST_CUDA_12_6:
        cause = f"is built for CUDA {cuda}, which is too old for the {newest.name}"
    else:
        return None
    version = torch.__version__.split("+")[0]
    if driver >= _OLDEST_DRIVER[13] and oldest.capability >= _OLDEST_GPU_FOR_CUDA_13:
        remedy = _install(version, "cu130")
    elif driver >= _OLDEST_DRIVER[12] and newest.capability < _OLDEST_GPU_PAST_CUDA_12_6:
        remedy = _install(version if torch.__version__ < "2.15" else _LAST_WITH_CUDA_12, "cu126")
    else:
        remedy = f"have the NVIDIA driver updated to {_OLDEST_DRIVER[13]} or later"
    return f"torch {version} {cause}: {remedy}."


def _install(version: str, build: str) -> str:
    """uv finds PyTorch's builds by name. `python -m` makes it install into this environment."""
    options = f"--reinstall-package torch torch=={version} --torch-backend={build}"
    return f"run `pip install uv && python -m uv pip install {options}`"


def why_no_gpu() -> str | None:
    """When torch finds no GPU: the cause and the remedy, or None if there is none or all are hidden."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return None
    try:
        gpus = find_gpus()
    except DriverError as error:
        return f"nvidia-smi fails ({error}): have the driver repaired, or with no GPU set device=cpu."
    if not gpus:
        return None
    return mismatch(gpus) or (
        f"torch cannot open the {gpus[0].name}: check CUDA_VISIBLE_DEVICES, and that this shell or "
        "container was given the GPU."
    )


def warn_of_unusable_gpu() -> None:
    """For `device=auto`, when it has to choose the CPU."""
    if reason := why_no_gpu():
        logger.warning(
            "WARNING: NO USABLE GPU, so this runs on the CPU, far more slowly. %s "
            "`anchoring doctor` checks the machine, and device=cpu silences this.",
            reason,
        )


def describe_device(device: torch.device) -> str:
    """Such as "cpu" or "cuda (2 × NVIDIA H100)", with every GPU that the job can see."""
    if device.type != "cuda":
        return device.type
    names = Counter(torch.cuda.get_device_name(gpu) for gpu in range(torch.cuda.device_count()))
    return f"cuda ({', '.join(f'{number} × {name}' for name, number in names.items())})"


def first() -> torch.device | None:
    """The device of a job that uses GPUs: the freest one. None if torch finds none."""
    if not torch.cuda.is_available():
        return None
    if (count := torch.cuda.device_count()) == 1:
        return torch.device("cuda", 0)
    used = [gpu for gpu in range(count) if _is_open(gpu)]
    return torch.device("cuda", freest_first(free_bytes(once_unloaded=True), used)[0])


def has_bfloat16(device: torch.device) -> bool:
    """Whether a device computes in bfloat16 itself. torch would emulate it on older GPUs, slowly."""
    return device.type == "cuda" and bool(
        torch.version.hip or torch.cuda.get_device_properties(device).major >= 8
    )


def freest_first(free: list[int], preferred: Collection[int | None]) -> list[int]:
    """The GPUs' numbers. Those that are about as free as the freest keep their order, after `preferred`."""
    enough = _AS_FREE * max(free)
    return sorted(range(len(free)), key=lambda gpu: (-min(free[gpu], enough), gpu not in preferred))


def free_bytes(*, once_unloaded: bool = False) -> list[int]:
    """What this process can still use on each visible GPU, or could if it let go of all its tensors.

    Asking torch would open a CUDA context on a GPU, which holds memory there until the process ends. So the
    driver is asked about those that the process has not used.
    """
    count = torch.cuda.device_count()
    listed = _listed_free_bytes() if count > 1 else {}
    free = []
    for gpu in range(count):
        uuid = f"GPU-{torch.cuda.get_device_properties(gpu).uuid}"
        if uuid in listed and not _is_open(gpu):
            free.append(max(listed[uuid] - int(CONTEXT_GIB * GIB), 0))
        else:
            held = 0 if once_unloaded else torch.cuda.memory_allocated(gpu)
            free.append(torch.cuda.mem_get_info(gpu)[0] + torch.cuda.memory_reserved(gpu) - held)
    return free


def _is_open(gpu: int) -> bool:
    return torch.cuda.max_memory_reserved(gpu) > 0


def _listed_free_bytes() -> dict[str, int]:
    """By UUID, since the driver numbers GPUs in another way. It gives no figure for slices of a GPU (MIG)."""
    try:
        rows = _ask_driver("uuid", "memory.free")
    except DriverError as error:
        logger.warning("nvidia-smi fails (%s), so every GPU is opened to find a free one.", error)
        return {}
    return {row[0]: int(row[-1].split()[0]) * 2**20 for row in rows if row[-1].endswith(" MiB")}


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
