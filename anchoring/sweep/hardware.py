"""The hardware that a job will have, as far as the config tells. Imports no torch."""

import os
from dataclasses import dataclass
from pathlib import Path

from anchoring.config import Config, ModelConfig
from anchoring.lm.loading.planner import Card, card, choose_dtype

_NVIDIA_DRIVER = Path("/dev/nvidiactl")


def on_gpu(config: Config) -> bool:
    """Whether a SLURM job has GPUs and may use them."""
    return config.model.gpus != 0 and config.device != "cpu"


@dataclass(frozen=True)
class Hardware:
    card: Card | None
    """None for a job on CPUs."""
    gpus: int
    cpus: int

    @classmethod
    def of(cls, config: Config) -> "Hardware":
        """A local job is taken to have the GPUs of the config, if this machine has an NVIDIA driver."""
        launcher = config.launcher
        if launcher.name == "slurm":
            gpu, cpus = on_gpu(config), launcher.cpus
        else:
            gpu = config.device == "cuda" or (config.device == "auto" and _NVIDIA_DRIVER.exists())
            cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        if not gpu:
            return cls(None, 0, cpus)
        names = " ".join(filter(None, (launcher.gpu_type, launcher.constraint)))
        return cls(card(launcher.gpu_memory_gb, names), config.model.gpus or 1, cpus)

    def dtype(self, model: ModelConfig) -> str:
        return choose_dtype(model.dtype, has_bfloat16=self.card is not None and self.card.has_bfloat16)
