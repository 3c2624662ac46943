"""A sweep's saved view in W&B. Building it needs no service, and saving it again updates the same view."""

import re
from collections import defaultdict
from typing import Any

from anchoring.job import digest
from anchoring.report.wandb.curves import Line
from anchoring.report.wandb.job_results import LAYER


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
