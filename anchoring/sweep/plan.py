"""From grid points to jobs, with whatever is wrong with each that can be known before a model loads."""

import logging
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

from anchoring.config import Config, ModelConfig, PlotConfig
from anchoring.data.load import fingerprint, sample_of
from anchoring.errors import UserError
from anchoring.job import Job, helpers_of
from anchoring.lm.loading import hub
from anchoring.lm.loading.memory import (
    Footprint,
    Lengths,
    Workload,
    depth_and_width,
    require_loadable,
    weight_bytes,
)
from anchoring.lm.loading.planner import gpus_to_ask_for
from anchoring.naming import digest
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.compose.grid import Grid
from anchoring.sweep.hardware import Hardware
from anchoring.sweep.ineffective import warn_of_ineffective

log = logging.getLogger(__name__)
T = TypeVar("T")

UNRESOLVED = "unresolved-"
"""Starts the stand-in for a commit that could not be had, so that its jobs can still be listed."""
_CHECKED_PLOT_KEYS = (
    *("font", "palette", "model_palette", "models", "datasets", "anchors", "where"),
    *("figures", "apply_to", "equal_cuts"),
)


@dataclass
class Task:
    """A job, and what was learned about it."""

    job: Job
    done: bool = False
    problems: list[str] = field(default_factory=list)
    shapes: list[dict[str, Any] | None] = field(default_factory=list)
    """The architecture of each of `models(job)`, where it is known."""
    examples: int | None = None
    """The sample's size, or its limit if the rows were not read."""
    lengths: Lengths = field(default_factory=Lengths)


@dataclass
class Plan:
    grid: Grid
    tasks: list[Task]
    pins: dict[str, str]
    """The commit of each hub model and data set. A results folder pins them, so reruns use the same."""

    @property
    def config(self) -> Config:
        return self.grid.points[0]

    @property
    def sweep(self) -> SweepFolder:
        return SweepFolder(self.config.folder)

    @property
    def pending(self) -> list[Task]:
        return [task for task in self.tasks if not task.done]

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(problem for task in self.tasks for problem in task.problems))


def models(job: Job) -> list[tuple[ModelConfig, str]]:
    """The job's model and then its helpers, such as a judge, each with its commit."""
    named = {key: model for point in job.points for key, model in helpers_of(point).items()}
    helpers = [(named[key], commit) for key, commit in job.helper_commits.items()]
    return [(job.config.model, job.model_commit), *helpers]


def decoders(task: Task) -> list[tuple[ModelConfig, dict[str, Any]]]:
    """The job's model and its helpers, each with its shape, where that is known.

    One is in memory at a time. The encoders are left out: they are small, and use the CPU if a GPU is full.
    """
    keys = ["model", *task.job.helper_commits]
    found = zip(keys, models(task.job), task.shapes, strict=False)
    return [(model, shape) for key, (model, _), shape in found if shape and key not in ("reader", "nli")]


def memory_needs(task: Task, model: ModelConfig, shape: dict[str, Any]) -> tuple[Footprint, Workload]:
    """The sizes of one of `decoders(task)`, and the work that it must have room for."""
    config = task.job.config
    gradients, lengths = model is config.model and task.job.needs.gradients, task.lengths.within(shape)
    return (
        Footprint.of(shape, Hardware.of(config).dtype(model), model.quantization),
        Workload.of(config.prompt, config.batch_tokens, gradients=gradients, lengths=lengths),
    )


def choose_gpus(task: Task) -> Job:
    """The job with a number in `model.gpus`. One that may offload, or whose shape is unknown, takes one."""
    job, config = task.job, task.job.config
    if config.model.gpus is not None:
        return job
    card, count = Hardware.of(config).card, 1
    if card and not config.model.offload:
        count = max((gpus_to_ask_for(*memory_needs(task, *one), card) for one in decoders(task)), default=1)
    return replace(
        job, points=tuple(replace(one, model=replace(one.model, gpus=count)) for one in job.points)
    )


def weights_of(job: Job) -> Hashable:
    """Equal for jobs that can share one load of their model."""
    model = job.config.model
    return job.model_commit, model.dtype, model.quantization, job.config.device


def by_weights(jobs: Iterable[Job]) -> list[Job]:
    """The jobs in their order, but with those of one model together."""
    groups: dict[Hashable, list[Job]] = {}
    for job in jobs:
        groups.setdefault(weights_of(job), []).append(job)
    return [job for group in groups.values() for job in group]


def make_plan(grid: Grid, *, fetch: bool = True) -> Plan:
    warn_of_ineffective(grid)
    sweep = SweepFolder(grid.points[0].folder)
    pins = sweep.read().get("pins", {}) if sweep.exists else {}
    inputs = {one.key: one for point in grid.points for one in _inputs(point, pins)}
    if any(one.remote and key not in pins for key, one in inputs.items()):
        import_module("huggingface_hub.file_download")  # threads that race to import it can fail
    commits = _side_by_side({key: one.resolve for key, one in inputs.items()})
    tasks = _group(grid.points, commits)
    for task in tasks:
        task.done = not task.problems and sweep.job(task.job.name).is_complete(task.job)
    plan = Plan(grid, tasks, pins)
    _link_siblings(plan.pending)
    _check_plot_options(plan)
    _check_models(plan.pending, commits)
    _check_rows(plan.pending, commits, fetch)
    for task in plan.pending:
        task.job = choose_gpus(task)
    return plan


@dataclass(frozen=True)
class _Input:
    """A model or a data set, whose commit becomes part of a job's name."""

    key: str
    remote: bool
    resolve: Callable[[], str]
    """Gives its commit. What comes from the hub is looked up in the sweep's pins first, and added to them."""


def _inputs(point: Config, pins: dict[str, str]) -> list[_Input]:
    """A point's model, its data and its helpers, in the order of `Job`'s fields."""
    helpers = (_model_input(model, pins) for model in helpers_of(point).values())
    return [_model_input(point.model, pins), _data_input(point, pins), *helpers]


def _model_input(model: ModelConfig, pins: dict[str, str]) -> _Input:
    remote = hub.is_remote(model) or bool(model.adapter and hub.is_remote(ModelConfig(id=model.adapter)))
    return _Input(_model_key(model), remote, lambda: hub.resolve_commit(model, pins))


def _model_key(model: ModelConfig) -> str:
    adapter = f" with {model.adapter}@{model.adapter_revision or ''}" if model.adapter else ""
    return f"model {model.id}@{model.revision or ''}{adapter}"


def _data_input(point: Config, pins: dict[str, str]) -> _Input:
    dataset, split = point.dataset, point.dataset.hub
    if split and not dataset.path and not point.data_dir:
        key = f"dataset {split.id}:{split.config or ''}:{split.split or ''}@{dataset.revision or ''}"
        return _Input(key, True, lambda: pins.get(key) or pins.setdefault(key, fingerprint(dataset, None)))
    return _Input(repr((dataset, point.data_dir)), False, lambda: fingerprint(dataset, point.data_dir))


def _attempt(call: Callable[..., T], *arguments: Any, **options: Any) -> T | UserError:
    """The call's result, or its error."""
    try:
        return call(*arguments, **options)
    except UserError as error:
        return error


def _side_by_side(calls: Mapping[str, Callable[[], T]]) -> dict[str, T | UserError]:
    """Attempt calls that mostly wait for the hub."""
    if len(calls) < 2:  # in this thread, where Ctrl-C reaches it
        return {key: _attempt(call) for key, call in calls.items()}
    with ThreadPoolExecutor(16) as pool:
        return dict(zip(calls, pool.map(_attempt, calls.values()), strict=True))


def _group(points: list[Config], commits: dict[str, Any]) -> list[Task]:
    tasks: dict[str, Task] = {}
    for point in points:
        found = [(one.key, commits[one.key]) for one in _inputs(point, {})]
        pinned = [commit if isinstance(commit, str) else UNRESOLVED + digest(key) for key, commit in found]
        job = Job((point,), pinned[0], pinned[1], dict(zip(helpers_of(point), pinned[2:], strict=True)))
        name, problems = job.name, _errors(dict(found).values())
        if earlier := tasks.get(name):
            commits_so_far = earlier.job.helper_commits
            problems = earlier.problems + problems
            problems += [
                f"One job's studies cannot use two values of {key}.id: give each a name of its own."
                for key, commit in job.helper_commits.items()
                if commits_so_far.get(key, commit) != commit
            ]
            job = replace(
                job, points=(*earlier.job.points, point), helper_commits=commits_so_far | job.helper_commits
            )
        tasks[name] = Task(job, problems=list(dict.fromkeys(problems)))
    return list(tasks.values())


def _link_siblings(tasks: list[Task]) -> None:
    groups: dict[str, list[Task]] = {}
    for task in tasks:
        groups.setdefault(task.job.shared_passes, []).append(task)
    for group in groups.values():
        jobs = [task.job for task in group]
        for task in group:
            task.job = replace(task.job, siblings=tuple(job for job in jobs if job is not task.job))


def _errors(results: Iterable[Any]) -> list[str]:
    return [str(result) for result in results if isinstance(result, UserError)]


def _check_models(tasks: list[Task], commits: dict[str, Any]) -> None:
    used = {_model_key(model): model for task in tasks for model, _ in models(task.job)}
    if any(_model_input(model, {}).remote for model in used.values()):
        import_module("huggingface_hub.file_download")
    configs = _side_by_side(
        {
            key: partial(hub.read_config, model, commits[key])
            for key, model in used.items()
            if isinstance(commits[key], str)
        }
    )
    for task in tasks:
        for model, commit in models(task.job):
            found = configs.get(_model_key(model))
            task.shapes.append(_usable_shape(found if isinstance(found, dict) else model.shape))
            task.problems += _errors([found])
            if isinstance(found, dict):
                adapter = hub.has_adapter(model, commit)
                task.problems += _errors([_attempt(require_loadable, model, found, adapter=adapter)])
        if shape := task.shapes[0]:
            depth, heads = depth_and_width(shape)[0], _query_heads(shape)
            task.problems += _errors(_attempt(cut.check, depth, heads) for cut in task.job.cuts)


def _query_heads(shape: dict[str, Any]) -> int | None:
    shape = shape.get("text_config", shape)
    return shape.get("num_attention_heads") or shape.get("n_head") or shape.get("n_heads")


def _usable_shape(shape: dict[str, Any] | None) -> dict[str, Any] | None:
    """None if the estimates cannot read this config. The job can still run."""
    try:
        return shape if shape and weight_bytes(shape, "auto") else None
    except (KeyError, TypeError):
        return None


def _check_rows(tasks: list[Task], commits: dict[str, Any], fetch: bool) -> None:
    """Read each sample once, which also fetches a hub data set, and say what was taken from a user's rows."""
    shown: set[str] = set()

    def key(config: Config) -> Hashable:
        return config.dataset, config.data_dir, config.probe.group_by

    def measure(job: Job) -> tuple[int, Lengths]:
        sample = sample_of(job.config, job.data_fingerprint)
        if sample.description and sample.description not in shown:
            shown.add(sample.description)
            log.info("%s", sample.description)
        return len(sample.questions), Lengths.of(sample.questions)

    def readable(config: Config) -> bool:
        data = _data_input(config, {})
        return isinstance(commits[data.key], str) and (fetch or not data.remote)

    jobs = {key(task.job.config): task.job for task in tasks if readable(task.job.config)}
    sizes = {rows: _attempt(measure, job) for rows, job in jobs.items()}
    for task in tasks:
        found = sizes.get(key(task.job.config))
        unread = task.job.config.dataset.limit, Lengths()
        task.examples, task.lengths = found if isinstance(found, tuple) else unread
        task.problems += _errors([found])


def _check_plot_options(plan: Plan) -> None:
    """Refuse a bad plot option now, or the report would fail after all the jobs had run."""
    plot, default = plan.config.plot, PlotConfig()
    if all(getattr(plot, key) == getattr(default, key) for key in _CHECKED_PLOT_KEYS):
        return
    from anchoring.report.figures import Expected, check_options  # matplotlib is slow to import

    sweep, jobs = plan.sweep, Expected()
    for name, saved in (sweep.read()["jobs"] if sweep.exists else {}).items():
        results = [*sweep.job(name).cuts(), *sweep.job(name).studies()]
        jobs[name] = saved["settings"], [result.note["settings"] for result in results]
    for job in (task.job for task in plan.tasks):
        _, asked = jobs.setdefault(job.name, (job.settings, []))
        asked += [cut.settings for cut in job.cuts] + [study.settings for study in job.studies]
    check_options(plot, jobs)
