"""This machine's GPUs and memory, and why torch may be unable to use them."""

import logging
import os
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

logger = logging.getLogger(__name__)

_OLDEST_DRIVER = {12: 525, 13: 580}
"""For each major version of CUDA, from NVIDIA's release notes."""
_OLDEST_GPU_FOR_CUDA_13 = 7.5
_OLDEST_GPU_PAST_CUDA_12_6 = 10.0
_LAST_WITH_CUDA_12 = "2.14.0"
_TIMEOUT_S = 30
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
    command = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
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
    try:
        rows = [line.rsplit(", ", 2) for line in done.stdout.splitlines()]
        return [Gpu(name, driver, float(capability)) for name, driver, capability in rows]
    except ValueError:
        raise DriverError(said) from None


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
