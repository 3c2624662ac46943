"""`--dry-run`: what a launch would do and cost. It leaves the results folder alone and queues nothing."""

from math import ceil
from typing import NamedTuple

from anchoring.lm.loading.planner import DoesNotFit
from anchoring.sweep import cost
from anchoring.sweep.checks import demands, gib, shared_problems
from anchoring.sweep.console import complain, count, table
from anchoring.sweep.cost import MARGIN, cache_size, placement, time_limit
from anchoring.sweep.hardware import Hardware
from anchoring.sweep.plan import Plan, Task, decoders
from anchoring.sweep.prompts import show_prompts
from anchoring.sweep.slurm.options import as_flags, reducer_options
from anchoring.sweep.status import ask_slurm
from anchoring.sweep.submit import (
    Array,
    already_queued,
    describe_array,
    plan_arrays,
    plan_packs,
    problems_before_queueing,
)

_GPU_COLUMNS = ("GPUs", "each needs", "batch")
_SLURM_COLUMNS = ("host memory", "time limit")


def preview(plan: Plan) -> int:
    slurm = plan.config.launcher.name == "slurm"
    entries = (ask_slurm(plan.sweep) if slurm and plan.sweep.exists else None) or {}
    queued = already_queued(plan, entries)
    shares = _shares(plan)
    rows = [_row(plan, task, queued, shares.get(task.job.name)) for task in plan.tasks]
    gpus = any(Hardware.of(task.job.config).gpus for task in plan.tasks)
    header = [
        *("model", "dataset", "prompt", "job", "cuts", "studies", "questions"),
        *(_GPU_COLUMNS if gpus else ()),
        *("cache", "estimate"),
        *(_SLURM_COLUMNS if slurm else ()),
        "state",
    ]
    print(table([header, *([row.get(column, "") for column in header] for row in rows)]))
    done = len(plan.tasks) - len(plan.pending)
    print(f"\n{count(len(plan.tasks), 'job')} in {plan.sweep.path}: {done} done, {len(plan.pending)} to do.")
    if plan.pending:
        if slurm:
            arrays = plan_arrays(plan, entries)
            for array in arrays:
                print(f"Array of {array.size}: {describe_array(array)}")
            print(f"Reducer, after them: {' '.join(as_flags(reducer_options(plan.config.launcher)))}")
            print(_asked_for(arrays))
        print(_time(plan, shares), _disk(plan), sep="\n")
    show_prompts(plan)
    problems = problems_before_queueing(plan) if slurm else plan.problems + shared_problems(plan)
    for problem in problems:
        complain(problem)
    return 1 if problems else 0


class _Share(NamedTuple):
    """A job's part of the process that runs it."""

    seconds: float | None
    limit: int
    """The minutes that the whole process asks of SLURM."""


def _shares(plan: Plan) -> dict[str, _Share]:
    processes = plan_packs(plan.pending) if plan.config.launcher.name == "slurm" else [plan.pending]
    shares = {}
    for tasks in filter(None, processes):
        limit = time_limit(*tasks)
        for task, seconds in zip(tasks, cost.seconds_per_job(tasks), strict=True):
            shares[task.job.name] = _Share(seconds, limit)
    return shares


def _row(plan: Plan, task: Task, queued: dict[str, str], share: _Share | None) -> dict[str, str]:
    job, config = task.job, task.job.config
    folder = plan.sweep.job(job.name)
    cuts = [folder.cut(cut.name).done for cut in job.cuts]
    studies = [folder.study(study.name).done for study in job.studies]
    row = {
        "model": config.model.name,
        "dataset": config.dataset.title,
        "prompt": config.prompt.name,
        "job": "" if task.problems else job.name.rpartition("-")[2],
        "cuts": f"{sum(cuts)}/{len(cuts)}",
        "studies": f"{sum(studies)}/{len(studies)}",
    }
    if share is None:
        return row | {"state": "done"}
    at_most = "≤" if task.examples == config.dataset.limit else ""  # a hub data set's rows are not read
    row |= {
        "questions": f"{at_most}{task.examples}" if task.examples else "?",
        "cache": gib(cache_size(task)),
        "estimate": _duration(share.seconds),
        "host memory": f"{config.model.mem_gb} GB",
        "time limit": f"{share.limit} min{', shared' if config.launcher.pack or task.job.siblings else ''}",
        "state": "fails a check" if task.problems else "queued" if job.name in queued else "to do",
    }
    return row | _gpu_columns(task)


def _gpu_columns(task: Task) -> dict[str, str]:
    """The memory that the largest of the job's models needs on a GPU, and the job's own batch size."""
    gpus = Hardware.of(task.job.config).gpus
    if not gpus or not task.shapes[0]:
        return {"GPUs": str(gpus), "each needs": "?" if gpus else ""}
    try:
        plans = [plan for one in decoders(task) if (plan := placement(task, *one))]
    except DoesNotFit:
        return {"GPUs": str(gpus), "each needs": "offloads" if task.job.config.model.offload else "too much"}
    needed = max(max(plan.needed) for plan in plans)
    return {"GPUs": str(gpus), "each needs": gib(needed), "batch": str(plans[0].batch_tokens)}


def _asked_for(arrays: list[Array]) -> str:
    minutes = sum(
        Hardware.of(pack[0].config).gpus * int(one.options["time"] or 0)
        for one in arrays
        for pack in one.packs
    )
    return (
        f"Asked for: {minutes / 60:g} GPU-hours. A time limit is model.timeout_min, or if that is null "
        f"at least {MARGIN} × the estimate; a job that reaches it is queued again and resumes."
    )


def _time(plan: Plan, shares: dict[str, _Share]) -> str:
    estimates = [(shares[task.job.name].seconds, task.job.config) for task in plan.pending]
    known = [(seconds, config) for seconds, config in estimates if seconds is not None]
    if not known:
        return "Time: unknown, without the models' shapes and the number of questions (dataset.limit)."
    gpu_hours = sum(seconds * Hardware.of(config).gpus for seconds, config in known) / 3600
    return (
        f"Time: about {_duration(sum(seconds for seconds, _ in known))} of work"
        f"{f', or {gpu_hours:.1f} GPU-hours' if gpu_hours else ''}{_without(len(estimates) - len(known))}. "
        "This is a model, not a measurement: it counts each study's passes over the questions' own lengths "
        "(typical ones where the rows were not read), from an "
        f"empty cache, on {' or '.join(dict.fromkeys(cost.basis(config) for _, config in known))}."
    )


def _disk(plan: Plan) -> str:
    parts = [f"{gib(one.size)} of {one.what} in {one.folder} ({gib(one.free)} free)" for one in demands(plan)]
    unknown = [cache_size(task) for task in plan.pending].count(None)
    return f"Disk: up to {', and '.join(parts)}{_without(unknown)}."


def _without(jobs: int) -> str:
    return f", without {count(jobs, 'job')} of unknown size" if jobs else ""


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "?"
    return f"{ceil(seconds / 60)} min" if seconds < 2 * 3600 else f"{seconds / 3600:.1f} h"
