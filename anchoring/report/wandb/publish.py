"""The reducer's W&B run: figures, interactive charts, tables, the result folder, and a dashboard."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from anchoring.config import PlotConfig, WandbConfig
from anchoring.report import registry
from anchoring.report.plots.figures import Picture
from anchoring.report.plots.panels import panels_of, select
from anchoring.report.plots.view import View
from anchoring.report.section import Curve
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import Tables
from anchoring.report.tables.folders import Sources
from anchoring.report.wandb.tracking import group, open_run, tolerated
from anchoring.store.sweeps import SweepFolder


@dataclass(frozen=True)
class LineChart:
    key: str
    title: str
    column: str
    data: pd.DataFrame
    """`layer`, `series` and the column."""


def publish(out: SweepFolder, sources: Sources, pictures: list[Picture], wandb: WandbConfig) -> str | None:
    """Log the reducer's run, and return where it is. If one part fails, the others are still logged."""
    tables, missing = sources.tables, sources.missing(pictures)
    config = {"jobs": list(tables.jobs), "swept": tables.swept}
    with open_run(out, wandb, failed=bool(missing), name="report", job_type="reducer", config=config) as run:
        if run is None:
            return None
        import wandb as client

        drawn, charts = [picture for picture in pictures if picture.files], []
        with tolerated("log what is missing"):
            run.summary.update({"missing": missing, "not_applicable": tables.lines("not applicable")})
        with tolerated("log the figures"):
            files = {picture.name: str(out.figures / f"{picture.name}.png") for picture in drawn}
            run.log({f"figures/{p.name}": client.Image(files[p.name], caption=p.caption) for p in drawn})
        with tolerated("log the charts"):
            charts = list(line_charts(tables))
            run.log(
                {
                    c.key: client.plot.line(_table(c.data), "layer", c.column, "series", c.title)
                    for c in charts
                }
            )
        with tolerated("log the tables"):
            run.log({f"tables/{name}": _table(table) for name, table in sources.labelled.items()})
        with tolerated("log the result folder"):
            run.log_artifact(_artifact(out))
        if wandb.mode == "offline":
            return f"offline, in {out.path / 'wandb'}"
        place = run.url
        with tolerated("save the dashboard"):
            place += f" and {dashboard(run.entity, run.project, group(out), drawn, charts).save().url}"
        return place


def line_charts(tables: Tables) -> Iterator[LineChart]:
    """One for each curve, model and combination of settings, whatever `plot.*` says."""
    view = View(tables, PlotConfig())
    for curve in (curve for section in registry.sections().values() for curve in section.curves):
        for title, rows in _panels(view, curve):
            key = f"{curve.table}_{curve.column}/{_name(title)}"
            series = rows[curve.by] + " (" + rows["dataset"] + ")" if curve.by in rows else rows["dataset"]
            data = rows[["layer", curve.column]].assign(series=series)
            yield LineChart(key, f"{curve.column}: {title}", curve.column, data)


def dashboard(entity: str, project: str, sweep: str, pictures: list[Picture], charts: list[LineChart]) -> Any:
    """A saved view of one sweep's runs. Building it needs no service."""
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as workspaces

    sections: dict[str, list[Any]] = {
        "Figures": [panels.MediaBrowser(title=p.name, media_keys=[f"figures/{p.name}"]) for p in pictures]
    }
    for chart in charts:
        fields = {"x": "layer", "y": chart.column, "stroke": "series"}
        panel = panels.CustomChart.from_table(f"{chart.key}_table", fields, {"title": chart.title})
        panel.chart_name = "wandb/line/v0"
        sections.setdefault(f"{chart.column} by layer", []).append(panel)
    sections["Jobs"] = [panels.BarPlot(title=metric, metrics=[metric]) for metric in ("accuracy", "auc")]
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=sweep,
        sections=[workspaces.Section(name=name, panels=own, is_open=True) for name, own in sections.items()],
        runset_settings=workspaces.RunsetSettings(
            filters=workspaces.And(workspaces.Metric("Group") == sweep)
        ),
    )


def _panels(view: View, curve: Curve) -> Iterator[tuple[str, pd.DataFrame]]:
    if not view.has(curve.table):
        return
    frame = select(view.get(curve.table), dict(curve.where))
    for panel in panels_of(view, frame, view.facets(curve.table)):
        settings = facets.describe({key: value for key, value in panel.items() if key != "model"})
        yield f"{panel['model']} {settings}".strip(), select(frame, panel)


def _name(text: str) -> str:
    """A name that W&B accepts for an artifact. The hash keeps different texts' names apart."""
    return f"{re.sub(r'[^A-Za-z0-9_]+', '_', text)[:56]}_{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _table(frame: pd.DataFrame) -> Any:
    import wandb as client

    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return client.Table(columns=list(frame), data=rows, allow_mixed_types=True)


def _artifact(out: SweepFolder) -> Any:
    import wandb as client

    artifact = client.Artifact(
        re.sub(r"[^A-Za-z0-9_.-]+", "-", group(out))[:100] + "-results", type="results"
    )
    for path in _files(out):
        # Results are large and never rewritten, so they need no staged copy.
        result = path.is_relative_to(out.jobs) and path.suffix in (".parquet", ".safetensors")
        policy: Any = "immutable" if result else "mutable"
        artifact.add_file(str(path), path.relative_to(out.path).as_posix(), skip_cache=True, policy=policy)
    return artifact


def _files(out: SweepFolder) -> list[Path]:
    inside = (path for folder in (out.tables, out.figures, out.jobs) for path in sorted(folder.rglob("*")))
    return [out.manifest, out.report, *(path for path in inside if path.is_file() and path.name[0] != ".")]
