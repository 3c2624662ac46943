"""Doing whatever a job still lacks."""

import logging
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from anchoring.errors import NotApplicable, UserError
from anchoring.job import Job
from anchoring.lm import cpu
from anchoring.lm.weights.checkpoint import Checkpoint, resolve_device, resolve_dtype
from anchoring.pipeline.prepare import prepare
from anchoring.pipeline.probed import Findings
from anchoring.pipeline.workspace import Progress, Timings, Workspace
from anchoring.store.io import read_json, write_json
from anchoring.store.jobs import JobFolder, Result

logger = logging.getLogger(__name__)


def run_job(job: Job, folder: JobFolder, progress: Progress = lambda stage, done, total: None) -> None:
    """Each result is saved as it ends. A study that fails stops no other, and its error is raised last."""
    workspace = open_workspace(job, folder, progress)
    if folder.timings.exists():
        workspace.timings.seconds.update(read_json(folder.timings))
    try:
        _run(workspace, job, folder)
    finally:
        workspace.checkpoint.unload()
        write_json(
            folder.timings, {stage: round(seconds, 3) for stage, seconds in workspace.timings.seconds.items()}
        )


def open_workspace(job: Job, folder: JobFolder, progress: Progress) -> Workspace:
    config, timings = job.config, Timings()
    cpu.use_allotted_cpus()
    device = resolve_device(config.device)
    dtype = resolve_dtype(config.model.dtype, device)
    if folder.facts.exists() and (began := read_json(folder.facts)["dtype"]) != dtype:
        logger.warning("This job began in %s, so it goes on in that. Set model.dtype for a new job.", began)
        dtype = began
    checkpoint = Checkpoint(
        config.model,
        job.model_commit,
        device,
        dtype,
        batch_tokens=config.batch_tokens,
        gradients=job.needs_gradients,
        scratch=config.cache,
        loading=partial(timings.stage, "load"),
    )
    return Workspace(config, checkpoint, progress, timings)


def _run(workspace: Workspace, job: Job, folder: JobFolder) -> None:
    for cell in job.cells:
        cell.layers.resolve(workspace.checkpoint.depth)
    probed = prepare(workspace, job, folder)
    keep = any(study.kind in ("awareness", "audit", "detectors") for study in job.studies)
    for cell in job.cells:
        with workspace.timings.stage("knockout"):
            run = partial(import_module("anchoring.studies.knockout").run_cell, probed, cell, keep=keep)
            _save(folder.effect(cell.name), "knockout", cell.settings, run)

    failures = []
    for study in job.studies:
        run = partial(import_module(f"anchoring.studies.{study.kind}").run, probed, study, folder)
        try:
            with workspace.timings.stage(study.kind):
                _save(folder.study(study.name), study.kind, study.settings, run)
        except Exception as error:
            logger.error(
                "The study %s failed: %s", study.kind, error, exc_info=not isinstance(error, UserError)
            )
            failures.append(error)
    if failures:
        raise failures[0]


def _save(result: Result, kind: str, settings: dict[str, Any], run: Callable[[], Findings]) -> None:
    if result.done:
        return
    try:
        found = run()
    except NotApplicable as reason:
        logger.info("%s is not applicable: %s.", result.name, reason)
        result.save(kind, settings, {}, not_applicable=str(reason))
    else:
        left_out = {reason: count for reason, count in found.left_out.items() if count}
        result.save(
            kind, settings, {"": found.table} | found.parts, details={"left_out": left_out} | found.details
        )
