"""Where jobs run. A model's own needs (GPUs, memory, time) are in its preset."""

from dataclasses import field
from typing import Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from anchoring.config.base import section

SbatchOptions = dict[str, bool | int | str | None]


@section
class ReducerConfig:
    """The CPU-only job that draws the report once the others have ended."""

    partition: str | None = None
    """`launcher.partition` when null."""
    mem_gb: PositiveInt = 8
    timeout_min: PositiveInt = 30
    sbatch: SbatchOptions = field(default_factory=dict)
    """Laid over `launcher.sbatch`."""


@section
class LauncherConfig:
    name: Literal["local", "slurm"] = "local"
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    gpu_type: str | None = None
    """The type in `--gres=gpu:TYPE:N`. With `constraint`, it tells the plan whether the card has bfloat16."""
    gpu_memory_gb: PositiveFloat = 80
    """One GPU's memory, against which each model is checked before queueing."""
    cpus: PositiveInt = 4
    """CPUs for each job."""
    array_parallelism: PositiveInt = 64
    """The most jobs of one array that run at once."""
    max_requeues: NonNegativeInt = 5
    """How often a job that reaches its time limit goes back into the queue."""
    setup: tuple[str, ...] = ()
    """Shell lines that run before each job, such as `module load cuda`."""
    sbatch: SbatchOptions = field(default_factory=dict)
    """Further sbatch options by long name. True is a bare flag; false or null removes an option."""
    offline: bool = False
    """The compute nodes have no network: queue nothing until every model has been prefetched."""
    wait: bool = False
    """Follow the sweep to its end, instead of returning once it is queued."""
    reducer: ReducerConfig = field(default_factory=ReducerConfig)
    pack: bool = False
    """Run the jobs of one model one after the other in one SLURM task, which loads the model once."""
