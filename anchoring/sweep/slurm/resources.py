"""Whether a job fits what it asks of SLURM, and how much time it asks for."""

from typing import Any

from anchoring.config import ModelConfig
from anchoring.lm.loading import hub
from anchoring.lm.loading.memory import GIB, weight_bytes
from anchoring.lm.loading.planner import DoesNotFit
from anchoring.sweep import cost
from anchoring.sweep.cost import Hardware, decoders, downloads, on_gpu, placement
from anchoring.sweep.plan import Task, models

MARGIN = 3
"""A time limit is at least this many times the estimate."""

_LIMITS = (30, 60, 120, 240, 480, 720, 1440)
"""Few, so that jobs share arrays. A job that needs more than the last goes back into the queue."""
_UNKNOWN_MINUTES = 120
_DOWNLOADED_BYTES_PER_SECOND = 50e6


def time_limit(*tasks: Task) -> int:
    """The minutes for one SLURM task with these jobs: `model.timeout_min`, or the estimate with a margin."""
    model = tasks[0].job.config.model
    if model.timeout_min:
        return model.timeout_min
    estimates = cost.seconds_per_job(tasks)
    seconds = MARGIN * sum(filter(None, estimates))
    # The estimate knows nothing of offloading.
    if unknown := len(tasks) if model.offload else estimates.count(None):
        return max(_rounded(60 * _UNKNOWN_MINUTES * unknown), _rounded(seconds))
    sizes = {key: size for task in tasks for key, size in downloads(task).items()}
    return _rounded(seconds + sum(sizes.values()) / _DOWNLOADED_BYTES_PER_SECOND)


def _rounded(seconds: float) -> int:
    return next((minutes for minutes in _LIMITS if 60 * minutes >= seconds), _LIMITS[-1])


def fit_problems(task: Task) -> list[str]:
    config = task.job.config
    if config.device == "cuda" and not config.model.gpus:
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
            return f"With launcher.gpu_memory_gb={config.launcher.gpu_memory_gb:g}, {misfit}"
        return None
    dtype = Hardware.of(config).dtype(model)
    weights = weight_bytes(shape, dtype, model.quantization) / GIB
    if weights <= config.model.mem_gb:
        return None
    return (
        f"{model.name} has {weights:.1f} GiB of {model.quantization or dtype} weights, which do not fit "
        f"model.mem_gb={config.model.mem_gb} on a CPU: raise that, or use GPUs."
    )
