"""The options that a job gives to sbatch.

They come in layers: ours, then `launcher.sbatch`, then for the reducer `launcher.reducer.sbatch`. An option
replaces those of earlier layers that sbatch would not take beside it.
"""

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

_OWN_KEYS = {"time": "model.timeout_min", "cpus-per-task": "launcher.cpus"}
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
    gres = ":".join(filter(None, ("gpu", launcher.gpu_type, str(model.gpus))))
    ours: SbatchOptions = {
        "partition": launcher.partition,
        "constraint": launcher.constraint,
        "gres": gres if model.gpus else None,
        "cpus-per-task": launcher.cpus,
        "mem": f"{model.mem_gb}G",
        "time": minutes,
    }
    extra = _checked(launcher.sbatch)
    if not model.gpus and not any(_asks_for_gpus(key, extra) for key in extra):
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
        if key in _OWN_KEYS:
            raise UserError(f"Set {_OWN_KEYS[key]} instead of sbatch's --{key}.")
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
