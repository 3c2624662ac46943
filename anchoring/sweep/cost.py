"""What a job will take: its hardware, its time and its disk space. Imports no torch.

The work is counted in passes, generated answers and fits of the probes, from each plug-in's `Cost`. The CPU's
rates were measured (docs/performance.md); the GPUs' are shares of their makers' figures, and were not.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

from anchoring import plugins
from anchoring.config import Config, ModelConfig
from anchoring.lm.engine.batch_sizes import default_batch_tokens
from anchoring.lm.loading import hub
from anchoring.lm.loading.memory import GIB, Footprint, Lengths, cache_bytes, weight_bytes
from anchoring.lm.loading.planner import Placement, place
from anchoring.plugins import Cost
from anchoring.sweep.hardware import Hardware
from anchoring.sweep.plan import Task, decoders, memory_needs, models, weights_of


def placement(task: Task, model: ModelConfig, shape: dict[str, Any]) -> Placement | None:
    """The plan that the node will make for one of `decoders(task)`; None on CPUs. May raise `DoesNotFit`."""
    config = task.job.config
    hardware = Hardware.of(config)
    if hardware.card is None:
        return None
    return place(
        *memory_needs(task, model, shape),
        [hardware.card.free_bytes] * hardware.gpus,
        gpus=model.gpus,
        name=f"{model.name} in {hardware.dtype(model)}",
    )


MARGIN = 3
"""A time limit is at least this many times the estimate."""

_LIMITS = (30, 60, 120, 240, 480, 720, 1440)
"""Few, so that jobs share arrays. A job that needs more than the last goes back into the queue."""
_UNKNOWN_MINUTES = 120
_DOWNLOADED_BYTES_PER_SECOND = 50e6

_ANSWER_SHARE = 0.3
"""A typical answer's length, as a share of `prompt.max_new_tokens`."""
_HELPER = Cost(passes=3)
_HELPER_FOR_SPANS = Cost(passes=3, answers=3)

_START_SECONDS = 20
_LOADED_BYTES_PER_SECOND = 200e6
"""From a shared file system."""

_CPU_FLOPS_PER_CORE = 70e9
_CPU_16_BIT_SLOWDOWN = 9
_CPU_BYTES_PER_SECOND = 20e9
_CPU_PROBE_SECONDS = 0.1, 2e-7
"""To fit one layer: a fixed part, and a part for each example × feature."""
_CPU_ENTAILMENT_SECONDS = 0.8
"""For `grader=nli` to check one answer on one core."""

_GPU_SHARE_OF_PEAK = 0.3
_GPU_FLOAT32_SLOWDOWN = 8
_GPU_SHARE_OF_BANDWIDTH = 0.6
_GPU_PROBE_SECONDS = 1.0, 4e-8
_LAYER_SECONDS = 1e-3
"""Python's time to start one layer's operations."""


@dataclass(frozen=True)
class _Speed:
    flops: float
    bytes_per_second: float
    probe_seconds: tuple[float, float]
    batch_tokens: int

    @classmethod
    def of(cls, config: Config, hardware: Hardware, dtype: str) -> "_Speed":
        """A model's GPUs work one after the other, so more of them are no faster."""
        card, tokens = hardware.card, config.batch_tokens or default_batch_tokens(gpu=bool(hardware.card))
        if card is None:
            flops = hardware.cpus * _CPU_FLOPS_PER_CORE / (1 if dtype == "float32" else _CPU_16_BIT_SLOWDOWN)
            return cls(flops, _CPU_BYTES_PER_SECOND, _CPU_PROBE_SECONDS, tokens)
        flops = (
            card.teraflops * 1e12 * _GPU_SHARE_OF_PEAK / (_GPU_FLOAT32_SLOWDOWN if dtype == "float32" else 1)
        )
        bandwidth = card.terabytes_per_second * 1e12 * _GPU_SHARE_OF_BANDWIDTH
        return cls(flops, bandwidth, _GPU_PROBE_SECONDS, tokens)


def seconds_per_job(tasks: Sequence[Task]) -> list[float | None]:
    """The `seconds` of each job, when one process runs them all and keeps each model for its later jobs."""
    keys = [weights_of(task.job) for task in tasks]
    passes = [task.job.shared_passes if task.job.siblings else at for at, task in enumerate(tasks)]
    return [
        seconds(task, loaded=keys[at] in keys[:at], shared=passes[at] in passes[:at])
        for at, task in enumerate(tasks)
    ]


def seconds(task: Task, *, loaded: bool = False, shared: bool = False) -> float | None:
    """The whole job from an empty cache, downloads aside. None if its size or its model's is unknown.

    `loaded` says that an earlier job has started the process and left the model in memory, and `shared`
    that it has generated this job's answers and run its cuts.
    """
    if not task.examples or not task.shapes or not task.shapes[0]:
        return None
    config, total = task.job.config, 0.0 if loaded else float(_START_SECONDS)
    hardware = Hardware.of(config)
    for model, shape in decoders(task):
        dtype = hardware.dtype(model)
        footprint, speed = Footprint.of(shape, dtype, model.quantization), _Speed.of(config, hardware, dtype)
        if model is config.model:
            loads = (not loaded) + config.uses_llm  # it makes way for the helper
            work = list(_work(task, task.examples, paired=dtype != "float32", shared=shared))
            if dtype != "float32" and (limit := _examples_in_float32(task, shape)):
                loads += 1 + loaded  # in float32; and an earlier job's check has unloaded the model
                work.append((Cost(passes=3), limit))
                exact = (
                    Footprint.of(shape, "float32", model.quantization),
                    _Speed.of(config, hardware, "float32"),
                )
                total += _seconds(Cost(passes=3), limit, task.lengths.within(shape), config, *exact)
        else:
            loads, work = 1, [(_HELPER_FOR_SPANS if config.spans == "llm" else _HELPER, task.examples)]
        total += loads * Footprint.of(shape, dtype).total_bytes / _LOADED_BYTES_PER_SECOND
        lengths = task.lengths.within(shape)
        total += sum(_seconds(cost, examples, lengths, config, footprint, speed) for cost, examples in work)
    if "nli" in config.helpers and hardware.card is None:
        total += task.examples * _CPU_ENTAILMENT_SECONDS / hardware.cpus
    return total


def time_limit(*tasks: Task) -> int:
    """The minutes for one SLURM task with these jobs: `model.timeout_min`, or the estimate with a margin."""
    model = tasks[0].job.config.model
    if model.timeout_min:
        return model.timeout_min
    estimates = seconds_per_job(tasks)
    needed = MARGIN * sum(filter(None, estimates))
    # The estimate knows nothing of offloading.
    if unknown := len(tasks) if model.offload else estimates.count(None):
        return max(_rounded(60 * _UNKNOWN_MINUTES * unknown), _rounded(needed))
    sizes = {key: size for task in tasks for key, size in downloads(task).items()}
    return _rounded(needed + sum(sizes.values()) / _DOWNLOADED_BYTES_PER_SECOND)


def _rounded(seconds: float) -> int:
    return next((minutes for minutes in _LIMITS if 60 * minutes >= seconds), _LIMITS[-1])


def basis(config: Config) -> str:
    """What the estimate assumes of the hardware."""
    hardware = Hardware.of(config)
    if (card := hardware.card) is None:
        return f"{hardware.cpus} CPU cores at {_CPU_FLOPS_PER_CORE / 1e9:.0f} GFLOP/s each in float32"
    return (
        f"{config.launcher.gpu_memory_gb:g} GB cards (launcher.gpu_memory_gb) at "
        f"{_GPU_SHARE_OF_PEAK:.0%} of the {card.name}'s peak"
    )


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


def _work(task: Task, examples: int, *, paired: bool, shared: bool) -> Iterator[tuple[Cost, int]]:
    """Each part of a job, with the number of examples that it takes."""
    job = task.job
    yield Cost(passes=not shared, answers=not shared and task.lengths.response is None, probes=1), examples
    halves = 2 * job.config.probe.refits
    yield Cost(passes=0, probes=halves), examples // 2
    for cut in () if shared else job.cuts:
        yield Cost(passes=(cut.layers.window or 1) + paired), examples
    for request in job.studies:
        study = plugins.find_study(request.kind)
        within, counted = _within_limit(examples, request.options), set()
        for plugin in (study, *(study.parts(request.config) if study.parts else ())):
            settings = plugin.settings_in(request.config)
            cost = plugin.cost(settings) if callable(plugin.cost) else plugin.cost
            # Plug-ins that share their settings share their generated answers too.
            yield replace(cost, answers=0) if plugin.key in counted else cost, _within_limit(within, settings)
            counted.add(plugin.key)
            if study.refits:  # the halves share its passes, and fit their own probes
                yield Cost(passes=0, probes=halves * cost.probes), _within_limit(within, settings) // 2


def _examples_in_float32(task: Task, shape: dict[str, Any]) -> int:
    """How many examples the `rounding` study runs again; none if the weights would not fit."""
    config = task.job.config
    hardware = Hardware.of(config)
    room = hardware.card.free_bytes * hardware.gpus if hardware.card else config.model.mem_gb * GIB
    if weight_bytes(shape, "float32", config.model.quantization) > room:
        return 0
    (limit,) = plugins.find_study("rounding").identity(config).values()
    return min(limit, task.examples or 0)


def _within_limit(examples: int, settings: object) -> int:
    limit = getattr(settings, "limit", None)
    return min(examples, limit) if isinstance(limit, int) else examples


def _seconds(
    cost: Cost, examples: int, lengths: Lengths, config: Config, model: Footprint, speed: _Speed
) -> float:
    answer = lengths.response or _ANSWER_SHARE * config.prompt.max_new_tokens
    row = lengths.mean + answer
    # A token is multiplied by every weight, and attends to half of its row on average.
    per_token = 2 * model.depth * (model.layer_weights + row * model.query_width) / speed.flops
    # However few its tokens, a pass starts every layer and reads every weight.
    # Quantised ones are also written unpacked, and read again.
    unpacked = 2 * model.depth * model.layer_weights * model.number_bytes if model.quantized_bytes else 0
    per_pass = model.depth * _LAYER_SECONDS + (model.total_bytes + unpacked) / speed.bytes_per_second
    tokens = examples * row
    batches = max(ceil(examples / config.shard_size), ceil(tokens / speed.batch_tokens))

    reading = tokens * per_token + batches * per_pass
    logits = examples * answer * 2 * model.vocabulary * model.width / speed.flops
    generating = reading + logits + batches * config.prompt.max_new_tokens * per_pass
    fixed, per_number = speed.probe_seconds
    fitting = model.depth * (fixed + per_number * examples * model.width)
    return cost.passes * reading + cost.answers * generating + cost.probes * fitting
