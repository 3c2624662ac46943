"""The options that a job gives to sbatch, and the environment variables that could override them.

They come in layers: ours, then `launcher.sbatch`, then for the reducer `launcher.reducer.sbatch`. An option
replaces those of earlier layers that sbatch would not take beside it.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations

from anchoring.config import Config, LauncherConfig
from anchoring.config.launcher import SbatchOptions
from anchoring.errors import UserError

RESERVED = (
    *("array", "dependency", "error", "job-name", "ntasks", "ntasks-per-gpu"),
    *("output", "signal", "wait", "wrap"),
)
GPU_COUNTS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
PER_GPU = ("cpus-per-gpu", "mem-per-gpu", "gpu-bind", "gpu-freq")

_CONFIG_KEY_FOR = {"time": "model.timeout_min", "cpus-per-task": "launcher.cpus"}
_GPU_ONLY = ("gres", "gres-flags", "constraint", *GPU_COUNTS, *PER_GPU)
_EXCLUSIVE = (  # from sbatch's manual: at most one of each group
    ("mem", "mem-per-cpu", "mem-per-gpu"),
    ("cpus-per-task", "cpus-per-gpu"),
    ("requeue", "no-requeue"),
    ("exclusive", "oversubscribe"),
    ("core-spec", "thread-spec"),
    ("hint", "extra-node-info", "threads-per-core"),
    ("hint", "extra-node-info", "ntasks-per-core"),
)


def job_options(config: Config, minutes: int) -> SbatchOptions:
    """A job's options, with a time limit of `minutes`. False marks one that is off."""
    launcher, model = config.launcher, config.model
    gres = ":".join(filter(None, ("gpu", launcher.gpu_type, str(model.gpus or 1))))
    ours: SbatchOptions = {
        "partition": launcher.partition,
        "constraint": launcher.constraint,
        "gres": None if model.gpus == 0 else gres,
        "cpus-per-task": launcher.cpus,
        "mem": f"{model.mem_gb}G",
        "time": minutes,
    }
    extra = _checked(launcher.sbatch)
    if model.gpus == 0 and not any(_asks_for_gpus(key, extra) for key in extra):
        extra = _without(extra, PER_GPU) | dict.fromkeys((*GPU_COUNTS, *PER_GPU), False)
    return _layered(launcher, ours, extra)


def reducer_options(launcher: LauncherConfig) -> SbatchOptions:
    reducer, shared = launcher.reducer, _checked(launcher.sbatch)
    ours: SbatchOptions = {
        "partition": reducer.partition or shared.get("partition", launcher.partition),
        "cpus-per-task": 1,
        "mem": f"{reducer.mem_gb}G",
        "time": reducer.timeout_min,
    }
    shared = _without(shared, ("partition",)) | dict.fromkeys(_GPU_ONLY, False)
    return _layered(launcher, ours, shared, _checked(reducer.sbatch))


def given(options: SbatchOptions) -> SbatchOptions:
    """The options that are not switched off."""
    return {key: value for key, value in options.items() if value is not False}


def as_flags(options: SbatchOptions) -> list[str]:
    return [f"--{key}" if value is True else f"--{key}={value}" for key, value in given(options).items()]


def conflict(first: str, second: str, options: SbatchOptions) -> bool:
    """Whether two different options, whose values are in `options`, cannot go together."""
    if "gres" in (first, second):  # it may also name other things than GPUs, such as scratch space
        return _asks_for_gpus(first, options) and _asks_for_gpus(second, options)
    return any(first in group and second in group for group in _EXCLUSIVE)


def _asks_for_gpus(key: str, options: SbatchOptions) -> bool:
    return "gpu" in str(options[key]) if key == "gres" else key in GPU_COUNTS and bool(options[key])


def _without(options: SbatchOptions, keys: tuple[str, ...]) -> SbatchOptions:
    return {key: value for key, value in options.items() if key not in keys}


def _checked(options: SbatchOptions) -> SbatchOptions:
    """The user's options under sbatch's spelling."""
    extra: SbatchOptions = {
        key.lstrip("-").replace("_", "-"): False if value is None else value for key, value in options.items()
    }
    for key in extra:
        if key in RESERVED:
            raise UserError(f"The sweep sets sbatch's --{key} itself: remove it from launcher.sbatch.")
        if key in _CONFIG_KEY_FOR:
            raise UserError(f"Set {_CONFIG_KEY_FOR[key]} instead of sbatch's --{key}.")
    for first, second in combinations(given(extra), 2):
        if conflict(first, second, extra):
            raise UserError(f"sbatch takes --{first} or --{second}, not both: set one of them to null.")
    return extra


def _layered(launcher: LauncherConfig, ours: SbatchOptions, *layers: SbatchOptions) -> SbatchOptions:
    ours = {"account": launcher.account, "qos": launcher.qos, "requeue": True} | ours
    options: SbatchOptions = {key: value for key, value in ours.items() if value is not None}
    for layer in layers:
        options |= layer
        for old in given(options).keys() - layer.keys():
            if any(conflict(old, new, options) for new in given(layer)):
                options[old] = False
    if broken := next((flag for flag in as_flags(options) if "\n" in flag), None):
        raise UserError(f"The sbatch option {broken!r} holds a line break: remove it.")
    return options


_ALLOCATION_VARIABLES = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_", "SBATCH_MEM_BIND", "CUDA_VISIBLE_DEVICES")
_SITE_VARIABLES = (
    *("SLURM_CLUSTERS", "SLURM_CONF", "SLURM_DEBUG_FLAGS", "SLURM_EXIT_", "SLURM_HINT", "SLURM_JWT"),
    *("SLURM_TIME_FORMAT", "SLURM_UMASK"),
)
_TORCHRUN_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_OPTION_OF = {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_REQ_SWITCH": "switches",
    "SBATCH_TIMELIMIT": "time",
    "SLURM_HINT": "hint",
}
"""The variables that are not simply named after their option."""
_NEEDED_AS_THEY_ARE = (*RESERVED, "export", "open-mode")


def for_sbatch(options: SbatchOptions) -> dict[str, str]:
    """This process's environment, without what would change `options` or leak from an enclosing job.

    sbatch lets an `SBATCH_*` variable override the script's options, so one is kept only if it sets
    something that the job leaves open.
    """
    in_a_job = "SLURM_JOB_ID" in os.environ
    return {
        name: value
        for name, value in os.environ.items()
        if not (in_a_job and _comes_from_allocation(name)) and not _overrides(name, value, options)
    }


def for_queries() -> dict[str, str]:
    """For `squeue` and `scancel`, without the user's default filters, which would hide jobs."""
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))
    }
    if "SBATCH_CLUSTERS" in variables:  # ask the cluster to which sbatch sends the jobs
        variables["SLURM_CLUSTERS"] = variables["SBATCH_CLUSTERS"]
    return variables


@contextmanager
def using_environment(environment: dict[str, str]) -> Iterator[None]:
    """Hide the variables that `environment` lacks, since submitit calls sbatch in this process's own."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name not in environment}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _comes_from_allocation(name: str) -> bool:
    return name in _TORCHRUN_VARIABLES or (
        name.startswith(_ALLOCATION_VARIABLES) and not name.startswith(_SITE_VARIABLES)
    )


def _overrides(name: str, value: str, options: SbatchOptions) -> bool:
    if not name.startswith("SBATCH_") and name not in _OPTION_OF:
        return False
    option = _OPTION_OF.get(name) or name.removeprefix("SBATCH_").lower().replace("_", "-")
    if option in options or option in _NEEDED_AS_THEY_ARE:
        return True
    if option in GPU_COUNTS and any(options.get(count) for count in GPU_COUNTS):
        return True
    return any(conflict(option, ours, options | {option: value}) for ours in given(options))
