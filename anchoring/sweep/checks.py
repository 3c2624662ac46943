"""Checks of the place where a sweep will run: its folders, their free space, its GPUs and the W&B login.

plan.py checks its models and data.
"""

import shutil
import tempfile
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anchoring.config import ModelConfig
from anchoring.errors import UserError
from anchoring.lm.loading import hub
from anchoring.lm.loading.memory import GIB, weight_bytes
from anchoring.lm.loading.planner import DoesNotFit
from anchoring.sweep.cost import cache_size, downloads, placement
from anchoring.sweep.hardware import Hardware, on_gpu
from anchoring.sweep.plan import Plan, Task, decoders, models

_IF_NEWER = (
    "These cards were taken to lack bfloat16, as a V100 or a T4 does. If they have it, name them in "
    "launcher.gpu_type or set model.dtype=bfloat16; if not, model.dtype=float16 halves the weights too."
)


def shared_problems(plan: Plan) -> list[str]:
    """What would stop any job, whichever the launcher."""
    folders = {plan.config.folder: "output_dir"} | {t.job.config.cache: "cache_dir" for t in plan.pending}
    problems = [problem for folder, key in folders.items() if (problem := unwritable(folder, key))][:1]
    problems = problems or disk_problems(plan)
    if plan.config.wandb.mode == "online":
        from anchoring.report.wandb.tracking import check_login

        try:
            check_login(plan.config.wandb)
        except UserError as error:
            problems.append(str(error))
    return problems


def fit_problems(task: Task) -> list[str]:
    """Why a job would not fit what it asks of SLURM."""
    config = task.job.config
    if config.device == "cuda" and config.model.gpus == 0:
        return ["device=cuda needs a GPU, but model.gpus=0: raise that, or set device=cpu."]
    found = [] if config.model.offload else [_misfit(task, *one) for one in decoders(task)]
    problems = [problem for problem in found if problem]
    for model, commit in models(task.job):
        if config.launcher.offline and not task.problems and not hub.on_disk(model, commit):
            problems.append(
                f"{model.id} has not been downloaded, and launcher.offline=true: "
                "run `anchoring prefetch` with the same settings."
            )
    return problems


def _misfit(task: Task, model: ModelConfig, shape: dict[str, Any]) -> str | None:
    config = task.job.config
    if on_gpu(config):
        try:
            placement(task, model, shape)
        except DoesNotFit as misfit:
            problem = f"With launcher.gpu_memory_gb={config.launcher.gpu_memory_gb:g}, {misfit}"
            if model.dtype == "auto" and Hardware.of(config).dtype(model) == "float32":
                return f"{problem} {_IF_NEWER}"
            return problem
        return None
    dtype = Hardware.of(config).dtype(model)
    weights = weight_bytes(shape, dtype, model.quantization) / GIB
    if weights <= config.model.mem_gb:
        return None
    return (
        f"{model.name} has {weights:.1f} GiB of {model.quantization or dtype} weights, which do not fit "
        f"model.mem_gb={config.model.mem_gb} on a CPU: raise that, or use GPUs."
    )


def unwritable(folder: Path, key: str) -> str | None:
    """Tries a real write, since permission bits miss quotas and read-only mounts. Leaves nothing behind."""
    try:
        with tempfile.TemporaryFile(dir=nearest_existing(folder), buffering=0) as file:
            file.write(b"?")
    except OSError as error:
        return f"Cannot write to {folder} ({error.strerror}): fix that, or choose another {key}."
    return None


@dataclass(frozen=True)
class Demand:
    """Files that a sweep will write to one folder."""

    what: str
    folder: Path
    size: int
    remedy: str
    earlier: tuple[Path, ...]
    """Folders whose files may be part of `size`, left by a run that was interrupted."""

    @property
    def free(self) -> int:
        return shutil.disk_usage(nearest_existing(self.folder)).free


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.absolute().parents) if folder.exists())


def gib(size: int | None) -> str:
    return "?" if size is None else f"{size / GIB:.1f} GiB"


def demands(plan: Plan) -> list[Demand]:
    """Each cache folder's activations, and then the weights that are still to be downloaded."""
    caches: defaultdict[Path, dict[str, int]] = defaultdict(dict)
    for task in plan.pending:
        sizes, key = caches[task.job.config.cache], task.job.shared_passes
        sizes[key] = max(sizes.get(key, 0), cache_size(task) or 0)
    remedy = "set cache_dir to a folder on another disk"
    found = [
        Demand("cache", folder, sum(sizes.values()), remedy, (folder / "read",))
        for folder, sizes in caches.items()
    ]
    weights = {model: size for task in plan.pending for model, size in downloads(task).items()}
    if weights:
        from huggingface_hub import constants

        folder = Path(constants.HF_HUB_CACHE)
        begun = tuple({folder / f"models--{id.replace('/', '--')}" / "blobs" for id, _ in weights})
        remedy = "set HF_HOME to a folder on another disk"
        found.append(Demand("weights to download", folder, sum(weights.values()), remedy, begun))
    return found


def disk_problems(plan: Plan) -> list[str]:
    """Folders on one disk share its space. A rerun is not refused for files that it may have written."""
    disks: defaultdict[int, list[Demand]] = defaultdict(list)
    for demand in demands(plan):
        if demand.size:
            disks[_disk_of(demand.folder)].append(demand)
    problems = []
    for shared in disks.values():
        needed, free = sum(demand.size for demand in shared), shared[0].free
        if needed > free and (needed := needed - sum(map(_already_there, shared))) > free:
            parts = " and ".join(f"{gib(one.size)} of {one.what} in {one.folder}" for one in shared)
            remedies = " or ".join(one.remedy for one in shared)
            problems.append(
                f"The sweep needs {parts}, and that disk has {gib(free)} free: "
                f"free {gib(max(needed - free, GIB // 10))} more, or {remedies}."
            )
    return problems


def _disk_of(folder: Path) -> int:
    return nearest_existing(folder).stat().st_dev


def _already_there(demand: Demand) -> int:
    held = 0
    for file in (file for folder in demand.earlier for file in folder.glob("*")):
        with suppress(FileNotFoundError):  # a running job has renamed it
            held += file.stat().st_size
    return min(held, demand.size)
