"""Running a job: its probes, then its cuts, then its studies. What is saved already is skipped."""

import logging
from functools import partial

from anchoring import plugins
from anchoring.errors import NotApplicable, UserError
from anchoring.job import Cut, Job, StudyRequest
from anchoring.lm.engine import torch_settings
from anchoring.lm.loading.checkpoint import Checkpoint, resolve_device, resolve_dtype
from anchoring.lm.loading.gpus import describe_device
from anchoring.pipeline.prepare import prepare, repair
from anchoring.pipeline.probed import Findings, ProbedJob
from anchoring.pipeline.refits import fit_halves, run_on_halves
from anchoring.pipeline.variants import fit_siblings
from anchoring.pipeline.workspace import Timings, Workspace
from anchoring.progress import Progress
from anchoring.store.io import clear_stale, damage, write_json
from anchoring.store.jobs import JobFolder, Result

logger = logging.getLogger(__name__)


def run_job(job: Job, folder: JobFolder, progress: Progress = lambda stage, done, total: None) -> None:
    """Each result is saved as it ends. A study that fails stops no other, and its error is raised last."""
    workspace = open_workspace(job, folder, progress)
    workspace.timings.seconds.update(folder.read_timings())
    clear_stale(folder.path)
    clear_stale(job.config.cache)
    try:
        _run(workspace, job, folder)
    finally:
        workspace.checkpoint.unload()
        write_json(
            folder.timings, {stage: round(seconds, 3) for stage, seconds in workspace.timings.seconds.items()}
        )


def open_workspace(job: Job, folder: JobFolder, progress: Progress) -> Workspace:
    config, timings = job.config, Timings()
    torch_settings.apply()
    device = resolve_device(config.device)
    dtype = resolve_dtype(config.model.dtype, device)
    if not damage(folder.facts) and (began := folder.read_facts()["dtype"]) != dtype:
        logger.warning("This job began in %s, so it goes on in that. Set model.dtype for a new job.", began)
        dtype = began
    logger.info("Device %s, dtype %s.", describe_device(device), dtype)
    checkpoint = Checkpoint(
        config.model,
        job.model_commit,
        device,
        dtype,
        batch_tokens=config.batch_tokens,
        gradients=job.needs.gradients,
        scratch=config.cache,
        loading=partial(timings.stage, "load"),
        prompt=config.prompt,
    )
    return Workspace(config, checkpoint, progress, timings, job.helper_commits)


def _run(workspace: Workspace, job: Job, folder: JobFolder) -> None:
    for cut in job.cuts:
        cut.layers.resolve(workspace.checkpoint.depth)
    repair(workspace, job, folder)
    probed = prepare(workspace, job, folder)
    probed.keeps_cut_activations = job.needs.cut_activations
    if not folder.is_complete(job):
        with workspace.timings.stage("refit"):
            probed.refits = fit_halves(probed)
        probed.siblings = fit_siblings(probed, job)
    run_studies(probed, job)


def run_studies(probed: ProbedJob, job: Job) -> None:
    """Save each of the job's cuts, and then each of its studies."""
    folder, stage = probed.folder, probed.workspace.timings.stage
    for cut in job.cuts:
        with stage(plugins.KNOCKOUT):
            _save(folder.cut(cut.name), plugins.KNOCKOUT, probed, cut)

    failures = []
    for study in (*job.studies, *job.checks(probed.workspace.checkpoint.dtype)):
        try:
            with stage(study.kind):
                _save(folder.study(study.name), study.kind, probed, study)
        except Exception as error:
            logger.error(
                "The study %s failed: %s", study.kind, error, exc_info=not isinstance(error, UserError)
            )
            failures.append(error)
    if failures:
        raise failures[0]


def _save(result: Result, kind: str, probed: ProbedJob, request: Cut | StudyRequest) -> None:
    if result.done:
        return
    if result.damage:
        logger.warning("%s has a damaged or missing file; making it again.", result.name)
    study, settings = plugins.find_study(kind), request.settings
    run = study.load_run()
    try:
        found = run(probed, request)
    except NotApplicable as reason:
        logger.info("%s is not applicable: %s.", result.name, reason)
        result.save(kind, settings, {}, not_applicable=str(reason))
    else:
        if not isinstance(found, Findings):
            raise UserError(
                f"The study {kind} gave {type(found).__name__}: return Findings(table) from its run."
            )
        left_out = {reason: count for reason, count in found.left_out.items() if count}
        tables = {"": found.table} | found.parts
        if study.refits:
            tables |= run_on_halves(lambda half: run(half, request), probed)
        result.save(kind, settings, tables, details={"left_out": left_out} | found.details)
