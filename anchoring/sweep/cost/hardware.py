"""What a job will run on, as far as that is known before it starts and without torch."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anchoring.config import Config, ModelConfig
from anchoring.lm.loading.memory import Footprint, Workload
from anchoring.lm.loading.planner import Card, Placement, card, place
from anchoring.sweep.plan import Task, models

_NVIDIA_DRIVER = Path("/dev/nvidiactl")


def on_gpu(config: Config) -> bool:
    """Whether a SLURM job has GPUs and may use them."""
    return config.model.gpus > 0 and config.device != "cpu"


def planned_dtype(model: ModelConfig, *, gpu: bool) -> str:
    return model.dtype if model.dtype != "auto" else "bfloat16" if gpu else "float32"


@dataclass(frozen=True)
class Hardware:
    card: Card | None
    """None for a job on CPUs."""
    gpus: int
    cpus: int

    @classmethod
    def of(cls, config: Config) -> "Hardware":
        """A local job is taken to have the GPUs of the config, if this machine has an NVIDIA driver."""
        if config.launcher.name == "slurm":
            gpu, cpus = on_gpu(config), config.launcher.cpus
        else:
            gpu = config.device == "cuda" or (config.device == "auto" and _NVIDIA_DRIVER.exists())
            cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        if not gpu:
            return cls(None, 0, cpus)
        return cls(card(config.launcher.gpu_memory_gb), max(config.model.gpus, 1), cpus)

    def dtype(self, model: ModelConfig) -> str:
        return planned_dtype(model, gpu=self.card is not None)


def decoders(task: Task) -> list[tuple[ModelConfig, dict[str, Any]]]:
    """The job's model and its helpers, each with its shape, where that is known.

    They take turns in memory. The reader is left out: it is small, and takes the CPU if a GPU lacks room.
    """
    keys = ["model", *task.job.config.helpers]
    found = zip(keys, models(task.job), task.shapes, strict=False)
    return [(model, shape) for key, (model, _), shape in found if shape and key != "reader"]


def placement(task: Task, model: ModelConfig, shape: dict[str, Any]) -> Placement | None:
    """The plan that the node will make for one of `decoders(task)`; None on CPUs. May raise `DoesNotFit`."""
    config = task.job.config
    hardware = Hardware.of(config)
    if hardware.card is None:
        return None
    dtype, gradients = hardware.dtype(model), model is config.model and task.job.needs.gradients
    return place(
        Footprint.of(shape, dtype, model.quantization),
        Workload.of(config.prompt, config.batch_tokens, gradients=gradients),
        [hardware.card.free_bytes] * hardware.gpus,
        gpus=max(model.gpus, 1),
        name=f"{model.name} in {dtype}",
    )
