"""Publishing a report: a run for each job that lacks one, the reducer's run, and the sweep's dashboard."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from anchoring.config import WandbConfig
from anchoring.job import Job
from anchoring.naming import digest
from anchoring.report.collect import tabulate
from anchoring.report.sharing import Report, shared_tables
from anchoring.report.tables.catalogue import JOB, KNOCKOUT, Tables
from anchoring.report.wandb.job_results import LAYER, JobResults, Line, as_table
from anchoring.report.wandb.tracking import group, job_config, open_run, tolerated
from anchoring.store.jobs import JobFolder
from anchoring.store.sweeps import SweepFolder


def dashboard(
    entity: str,
    project: str,
    sweep: str,
    *,
    runs: list[str],
    lines: list[Line],
    figures: list[str],
    legend: list[str],
    examples: bool,
) -> Any:
    """The view of one sweep.

    Args:
        entity: The project's owner.
        project: The project.
        sweep: The sweep's name.
        runs: The ids of the runs to show. Earlier attempts are left out, or a mean would count a job twice.
        lines: The curves of all jobs.
        figures: The names of the report's figures.
        legend: The settings that tell the jobs apart.
        examples: Whether the jobs have tables of examples.
    """
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as workspaces

    fields = [f"config:{key.replace('.', '_')}" for key in legend]
    names = " ".join(f"${{{field}}}" for field in fields)
    plots: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    for line in lines:
        plots[line.section, line.panel, line.label][line.key] = None
    sections: dict[str, list[Any]] = defaultdict(list)
    for (section, title, label), keys in plots.items():
        sections[section].append(
            panels.LinePlot(
                title=title,
                x=LAYER,
                y=list(keys),
                title_x="Layer",
                title_y=label,
                max_runs_to_show=len(runs),
                legend_fields=fields,
                legend_template=f"{names} ${{metricName}}",
            )
        )
    sections["Jobs"] = [
        panels.BarPlot(title=title, metrics=[metric], max_runs_to_show=len(runs), max_bars_to_show=len(runs))
        for metric, title in (("accuracy", "Accuracy (%)"), ("auc", "Probe AUC"))
    ]
    if examples:
        sections["Examples"] = [panels.WeavePanelSummaryTable(table_name="examples")]
    for name in figures:
        sections["Figures"].append(panels.MediaBrowser(title=name, media_keys=[f"figures/{name}"]))
    view = workspaces.Workspace(
        entity=entity,
        project=project,
        name=re.sub(r"[^\w .,()\[\]-]+", " ", sweep).strip() or "anchoring",  # W&B refuses symbols, even +
        sections=[workspaces.Section(name=name, panels=own, is_open=True) for name, own in sections.items()],
        settings=workspaces.WorkspaceSettings(max_runs=len(runs)),
        runset_settings=workspaces.RunsetSettings(filters=[workspaces.Metric("ID").isin(runs)]),
    )
    # The name in its address, which is random unless set. With this one any copy of the folder finds it.
    view._internal_name = f"nw-{digest(sweep)[:11]}-v"
    return view


def save(view: Any) -> str:
    """Create the view, or put its content into the one saved before. Returns its address."""
    try:
        saved = type(view).from_url(view.url)
    except ValueError as error:
        if "not found in project" not in str(error):  # the client has no error class for this
            raise
        return view.save().url
    saved.sections, saved.settings, saved.runset_settings = view.sections, view.settings, view.runset_settings
    return saved.save().url


def log_finished_job(run: Any, sweep: SweepFolder, job: Job) -> None:
    """Log the job's saved results to its run. `publish` logs whatever a failed job has saved."""
    with tolerated("log the job's results"):
        tables = tabulate(sweep, {job.name: {"settings": job.settings}}, [])
        tables = shared_tables(tables, job.config.plot.reveal)
        JobResults.of(tables, job.name, sweep.job(job.name)).log(run, sweep, job.config.wandb)


def publish(
    out: SweepFolder, report: Report, copy: SweepFolder, folders: dict[str, JobFolder], wandb: WandbConfig
) -> str | None:
    """Returns where the report is. If one part fails, the others are still logged.

    Args:
        out: The folder that keeps the runs.
        report: A `shared_report`.
        copy: The folder with that report's files, which becomes the artifact.
        folders: Each job's folder, from which `wandb.examples` of its examples are taken.
        wandb: Where to log.
    """
    tables, missing = report.inputs.tables, report.missing
    config = {"jobs": list(tables.jobs), "swept": tables.swept}
    with open_run(out, wandb, failed=bool(missing), name="report", job_type="reducer", config=config) as run:
        if run is None:
            return None
        import wandb as client

        drawn = [picture for picture in report.pictures if picture.files]
        with tolerated("log what is missing"):
            run.summary.update({"missing": missing, "not_applicable": tables.lines("not applicable")})
        with tolerated("log the figures"):
            files = {picture.name: str(copy.figures / f"{picture.name}.png") for picture in drawn}
            run.log({f"figures/{p.name}": client.Image(files[p.name], caption=p.caption) for p in drawn})
        with tolerated("log the tables"):
            run.log({f"tables/{name}": as_table(table) for name, table in report.inputs.labelled.items()})
        with tolerated("log the artifact"):
            name = re.sub(r"[^A-Za-z0-9_.-]+", "-", group(out))[:100] + "-results"
            artifact = client.Artifact(name, type="results")
            for path in filter(Path.is_file, sorted(copy.path.rglob("*"))):
                artifact.add_file(str(path), path.relative_to(copy.path).as_posix(), skip_cache=True)
            run.log_artifact(artifact)
        jobs = []
        for name in tables.jobs:
            with tolerated(f"log the job {name}"):
                jobs.append(job := JobResults.of(tables, name, folders.get(name)))
                if job.summary and not job.logged_run(out, wandb):
                    _log_job(out, tables, job, wandb)
        if wandb.mode == "offline":
            return f"offline, in {out.path / 'wandb'}"
        place = run.url
        with tolerated("save the dashboard"):
            view = dashboard(
                run.entity,
                run.project,
                group(out),
                runs=[*filter(None, (job.logged_run(out, wandb) for job in jobs)), run.id],
                lines=[line for job in jobs for line in job.lines],
                figures=[picture.name for picture in drawn],
                legend=tables.keys(),
                examples=bool(wandb.examples) and any(job.folder for job in jobs),
            )
            place += f" and {save(view)}"
        return place


def _log_job(out: SweepFolder, tables: Tables, job: JobResults, wandb: WandbConfig) -> None:
    """For a job that ran without W&B, in another mode or project, or before runs had curves."""
    own = [entry for entry in tables.entries.values() if entry.job == job.name]
    cuts = [entry.result for entry in own if entry.kind == KNOCKOUT]
    studies = [entry.result for entry in own if entry.kind not in (JOB, KNOCKOUT)]
    config = job_config(tables.jobs[job.name].settings, cuts, studies)
    failure = next((entry.reason for entry in own if entry.state == "missing"), None)
    with open_run(out, wandb, failed=bool(failure), name=job.name, job_type="job", config=config) as run:
        if run is not None:
            job.log(run, out, wandb)
            run.summary.update({"failure": failure} if failure else {})
