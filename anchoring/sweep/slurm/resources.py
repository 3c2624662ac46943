"""What a job asks of SLURM, and whether that is enough."""

from typing import Any

from anchoring.config import Config, LauncherConfig, ModelConfig
from anchoring.config.launcher import SbatchOptions
from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.lm.weights import hub
from anchoring.lm.weights.memory import weight_bytes, working_bytes
from anchoring.sweep.console import count
from anchoring.sweep.plan import Task, models

_GIB = 2**30
_RESERVED = ("array", "dependency", "error", "job-name", "ntasks", "output", "signal", "wait", "wrap")
_OWN_KEYS = {"time": "model.timeout_min", "cpus-per-task": "launcher.cpus"}
_GPU_ONLY = ("gres", "gpu", "constraint", "cpus-per-gpu", "mem-per-gpu")


def job_options(config: Config) -> SbatchOptions:
    launcher, model = config.launcher, config.model
    gres = ":".join(filter(None, ("gpu", launcher.gpu_type, str(model.gpus))))
    options: SbatchOptions = {
        "partition": launcher.partition,
        "constraint": launcher.constraint,
        "gres": gres if model.gpus else None,
        "cpus-per-task": launcher.cpus,
        "mem": f"{model.mem_gb}G",
        "time": model.timeout_min,
    }
    return _finish(launcher, options, _extra(launcher.sbatch))


def reducer_options(launcher: LauncherConfig) -> SbatchOptions:
    reducer = launcher.reducer
    extra = {key: value for key, value in _extra(launcher.sbatch).items() if not key.startswith(_GPU_ONLY)}
    options: SbatchOptions = {
        "partition": reducer.partition or extra.pop("partition", launcher.partition),
        "cpus-per-task": 1,
        "mem": f"{reducer.mem_gb}G",
        "time": reducer.timeout_min,
    }
    extra.pop("partition", None)
    return _finish(launcher, options, extra | _extra(reducer.sbatch))


def as_flags(options: SbatchOptions) -> list[str]:
    return [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]


def _extra(options: SbatchOptions) -> SbatchOptions:
    extra = {key.lstrip("-").replace("_", "-"): value for key, value in options.items()}
    for key in extra:
        if key in _RESERVED:
            raise UserError(f"The sweep sets sbatch's --{key} itself: remove it from launcher.sbatch.")
        if key in _OWN_KEYS:
            raise UserError(f"Set {_OWN_KEYS[key]} instead of sbatch's --{key}.")
    return extra


def _finish(launcher: LauncherConfig, options: SbatchOptions, extra: SbatchOptions) -> SbatchOptions:
    options = {"account": launcher.account, "qos": launcher.qos, "requeue": True} | options | extra
    if extra.get("mem-per-cpu") or extra.get("mem-per-gpu"):  # sbatch takes only one of the three
        del options["mem"]
    options = {key: value for key, value in options.items() if value is not None and value is not False}
    if broken := next((flag for flag in as_flags(options) if "\n" in flag), None):
        raise UserError(f"The sbatch option {broken!r} holds a line break: remove it.")
    return options


def on_gpu(config: Config) -> bool:
    """Whether a SLURM job has GPUs and may use them."""
    return config.model.gpus > 0 and config.device != "cpu"


def fit_problems(task: Task) -> list[str]:
    config = task.job.config
    if config.device == "cuda" and not config.model.gpus:
        return ["device=cuda needs a GPU, but model.gpus=0: raise that, or set device=cpu."]
    problems = []
    for (model, commit), shape in zip(models(task.job), task.shapes, strict=True):
        if shape and not model.offload and (problem := _misfit(task.job, model, shape)):
            problems.append(problem)
        if config.launcher.offline and not task.problems and not hub.on_disk(model, commit):
            problems.append(
                f"{model.id} has not been downloaded, and launcher.offline=true: "
                "run `anchoring prefetch` with the same settings."
            )
    return problems


def planned_dtype(model: ModelConfig, *, gpu: bool) -> str:
    return model.dtype if model.dtype != "auto" else "bfloat16" if gpu else "float32"


def _misfit(job: Job, model: ModelConfig, shape: dict[str, Any]) -> str | None:
    config = job.config
    dtype = planned_dtype(model, gpu=on_gpu(config))
    gradients = model is config.model and job.needs.gradients
    weights = weight_bytes(shape, dtype) / _GIB
    if not on_gpu(config):
        if weights <= config.model.mem_gb:
            return None
        return (
            f"{model.name} has {weights:.0f} GB of {dtype} weights, which do not fit "
            f"model.mem_gb={config.model.mem_gb} on a CPU: raise that, or use GPUs."
        )
    gpus, each = config.model.gpus, config.launcher.gpu_memory_gb
    room = (
        working_bytes(shape, dtype, batch_tokens=config.batch_tokens, gradients=gradients, gpus=gpus) / _GIB
    )
    if weights + gpus * room <= gpus * each:
        return None
    return (
        f"{model.name} does not fit {count(gpus, 'GPU')} of {each:g} GB: its {dtype} weights take "
        f"{weights:.1f} GB, and each GPU needs {room:.1f} GB more to work in. Raise model.gpus, lower "
        "batch_tokens, or raise launcher.gpu_memory_gb if your GPUs are larger."
    )


def time_limit(task: Task) -> int:
    """The minutes that the job asks for."""
    return task.job.config.model.timeout_min
