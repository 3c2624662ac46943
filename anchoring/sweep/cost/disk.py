"""The disk space that a sweep still needs, and whether its disks have it."""

import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from anchoring.lm.loading import hub
from anchoring.lm.loading.memory import GIB, cache_bytes, weight_bytes
from anchoring.sweep.cost.hardware import Hardware
from anchoring.sweep.plan import Plan, Task, models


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


def cache_size(task: Task) -> int | None:
    config, shape = task.job.config, task.shapes[0]
    if not shape or not task.examples:
        return None
    dtype = Hardware.of(config).dtype(config.model)
    return cache_bytes(shape, dtype, task.examples, studies=task.job.needs.cut_activations)


def downloads(task: Task) -> dict[tuple[str, str], int]:
    """The bytes of each of the job's models that is not on disk yet, by id and commit."""
    return {
        missing: weight_bytes(shape, shape.get("dtype") or shape.get("torch_dtype") or "bfloat16")
        for (model, commit), shape in zip(models(task.job), task.shapes, strict=True)
        if shape and (missing := hub.missing_weights(model, commit))
    }


def demands(plan: Plan) -> list[Demand]:
    """Each cache folder's activations, and then the weights that are still to be downloaded."""
    caches: defaultdict[Path, dict[str, int]] = defaultdict(dict)
    for task in plan.pending:
        sizes, key = caches[task.job.config.cache], _activations_key(task)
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


def _activations_key(task: Task) -> str:
    """Jobs that differ only in how they grade answers or fit probes share their activations."""
    apart = ("grader", "probe.folds", "probe.group_by", "probe.seed", "probe.c")
    return repr({key: value for key, value in task.job.settings.items() if key not in apart})


def _already_there(demand: Demand) -> int:
    held = 0
    for file in (file for folder in demand.earlier for file in folder.glob("*")):
        with suppress(FileNotFoundError):  # a running job has renamed it
            held += file.stat().st_size
    return min(held, demand.size)
