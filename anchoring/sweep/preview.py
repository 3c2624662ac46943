"""`--dry-run`: what a launch would do. It writes nothing to the results folder and queues nothing."""

import shutil

from anchoring.lm.weights import hub
from anchoring.lm.weights.memory import cache_bytes, weight_bytes
from anchoring.sweep.checks import nearest_existing, shared_problems
from anchoring.sweep.console import complain, count, table
from anchoring.sweep.plan import Plan, Task, models
from anchoring.sweep.slurm.resources import as_flags, on_gpu, planned_dtype, reducer_options
from anchoring.sweep.slurm.submit import already_queued, describe_array, plan_arrays, problems_before_queueing
from anchoring.sweep.status import ask_slurm


def preview(plan: Plan) -> int:
    slurm = plan.config.launcher.name == "slurm"
    entries = (ask_slurm(plan.sweep) if slurm and plan.sweep.manifest.is_file() else None) or {}
    queued = already_queued(plan, entries)
    header = ["model", "dataset", "job", "cells", "studies", *(["GPUs", "memory", "time"] if slurm else [])]
    print(table([[*header, "cache", "state"], *(_row(plan, task, queued) for task in plan.tasks)]))
    done = len(plan.tasks) - len(plan.pending)
    print(f"\n{count(len(plan.tasks), 'job')} in {plan.sweep.path}: {done} done, {len(plan.pending)} to do.")
    if slurm and plan.pending:
        for array in plan_arrays(plan, entries):
            print(f"Array of {count(len(array.jobs), 'job')}: {describe_array(array)}")
        print(f"Reducer, after them: {' '.join(as_flags(reducer_options(plan.config.launcher)))}")
    print(_disk(plan))
    problems = problems_before_queueing(plan) if slurm else plan.problems + shared_problems(plan)
    for problem in problems:
        complain(problem)
    return 1 if problems else 0


def _row(plan: Plan, task: Task, queued: dict[str, str]) -> list[str]:
    job, model = task.job, task.job.config.model
    folder = plan.sweep.job(job.name)
    cells = [folder.effect(cell.name).done for cell in job.cells]
    studies = [folder.study(study.name).done for study in job.studies]
    row = [model.name, job.config.dataset.title, "" if task.problems else job.name.rpartition("-")[2]]
    row += [f"{sum(done)}/{len(done)}" for done in (cells, studies)]
    if plan.config.launcher.name == "slurm":
        row += [str(model.gpus), f"{model.mem_gb} GB", f"{model.timeout_min} min"]
    if task.done:
        return [*row, "", "done"]
    state = "fails a check" if task.problems else "queued" if job.name in queued else "to do"
    return [*row, _size(_cache(task)), state]


def _cache(task: Task) -> int | None:
    config, shape = task.job.config, task.shapes[0]
    if not shape or not task.examples:
        return None
    dtype = planned_dtype(config.model, gpu=config.launcher.name == "slurm" and on_gpu(config))
    return cache_bytes(shape, dtype, task.examples, studies=task.job.needs.cut_activations)


def _disk(plan: Plan) -> str:
    downloads = {
        model.id: weight_bytes(shape, shape.get("dtype") or shape.get("torch_dtype") or "bfloat16")
        for task in plan.pending
        for (model, commit), shape in zip(models(task.job), task.shapes, strict=True)
        if shape and not hub.on_disk(model, commit)
    }
    sizes = [_cache(task) for task in plan.pending]
    free = shutil.disk_usage(nearest_existing(plan.config.cache)).free
    unknown = f", without {count(sizes.count(None), 'job')} of unknown size" if None in sizes else ""
    return (
        f"Disk: up to {_size(sum(filter(None, sizes)))} of cache{unknown} in {plan.config.cache} "
        f"({_size(free)} free), and {_size(sum(downloads.values()))} of weights to download."
    )


def _size(size: int | None) -> str:
    return "?" if size is None else f"{size / 2**30:.1f} GB"
