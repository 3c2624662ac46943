"""The report's pages: `report.html`, and `examples.html` beside it. Neither needs another file."""

import base64
import io
from typing import Any

import pandas as pd
from PIL import Image

from anchoring.report import registry
from anchoring.report.figures import Picture
from anchoring.report.inputs import ReportInputs
from anchoring.report.opening import doubts, findings
from anchoring.report.page.browser import examples_page
from anchoring.report.page.grids import SIGNS, Grid, claims_grid, health_grid, readable
from anchoring.report.page.templates import fill
from anchoring.report.saved_sections import SectionRecord
from anchoring.report.section import Section
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import CLAIMS, JOB, Tables

_PAGE_DPI = 130
_OVERVIEW = {
    "jobs": "Answers, and the probe's AUC with each fold at its own best layer.",
    "dropped": "Rows left out: of the source before answering, and of the curves after it.",
}
_HEALTH = "The health of the inputs. ⚠ marks a share beyond its limit, and a dash one that was not measured."
_SEEDS = "The mean and the spread over seeds."


def pages(inputs: ReportInputs, pictures: list[Picture], missing: list[str]) -> dict[str, bytes]:
    """Each page by its file's name. `examples.html` needs `jobs/`, so an export has only the report."""
    examples = examples_page(inputs)
    report = _report(inputs, pictures, missing, has_examples=examples is not None)
    return {"report.html": report.encode()} | ({"examples.html": examples.encode()} if examples else {})


def shrink(png: bytes, scale: float = 1) -> bytes:
    """The picture in 256 colours, which takes about a third of the space."""
    image = Image.open(io.BytesIO(png)).convert("RGB")
    if scale < 1:
        size = (round(image.width * scale), round(image.height * scale))
        image = image.resize(size, Image.Resampling.HAMMING)
    buffer = io.BytesIO()
    image.quantize().save(buffer, "png")
    return buffer.getvalue()


def _report(inputs: ReportInputs, pictures: list[Picture], missing: list[str], *, has_examples: bool) -> str:
    manifest, tables = inputs.manifest, inputs.tables
    claims, notices = inputs.labelled.get(CLAIMS), inputs.saved_sections.notices(tables)
    drawn = {one.name: one for one in pictures if one.files}
    choices = [names for section in registry.sections().values() for names in section.opening_charts]
    opening = [one for names in choices for one in [drawn[n] for n in names if n in drawn][:1]]
    rest = [one for one in pictures if one not in opening]
    described: dict[str, Section | SectionRecord] = {**registry.sections(), **inputs.saved_sections.records}
    sections = [
        {
            "id": f"study-{study}",
            "title": section.title,
            "text": section.text,
            "terms": section.terms(tables) if isinstance(section, Section) else {},
            "notice": notices.get(study, ""),
            "figures": [_figure(one) for one in rest if one.study == study],
            "tables": _grids(inputs, dict(section.shown)),
        }
        for study, section in described.items()
    ]
    health = [("health", _HEALTH, health_grid(tables))] if "health" in tables else []
    software = (manifest.get("versions") or {}) | {"git commit": manifest.get("git_commit")}
    return fill(
        "report.html.jinja",
        "report.js",
        name=manifest["name"],
        scope=_scope(tables),
        several=len(tables.jobs) > 1,
        has_examples=has_examples,
        missing=missing,
        findings=findings(tables, claims),
        doubts=doubts(tables, claims),
        opening=[_figure(one) for one in opening],
        claims=None if claims is None else claims_grid(claims, tables),
        signs=SIGNS,
        notices=[notice for study, notice in notices.items() if study not in described],
        not_applicable=tables.lines("not applicable"),
        overview=_grids(inputs, _OVERVIEW) + health,
        sections=[one for one in sections if one["figures"] or one["tables"] or one["notice"]],
        settings=_settings(tables),
        software={key: value for key, value in software.items() if value},
    )


def _scope(tables: Tables) -> str:
    """What was run, such as `10 jobs: A, B on PopQA, NQ`."""
    settings = [job.settings for job in tables.jobs.values()]
    models, datasets = (
        ", ".join(dict.fromkeys(one[key] for one in settings)) for key in ("model", "dataset")
    )
    others = [key for key in tables.keys(JOB) if key not in ("model", "dataset")]
    scope = f"{models} on {datasets}" + (f", by {', '.join(others)}" if others else "")
    return scope if len(settings) == 1 else f"{len(settings)} jobs: {scope}"


def _grids(inputs: ReportInputs, captions: dict[str, str]) -> list[tuple[str, str, Grid]]:
    """The name, caption and grid of each of these tables that has rows, then of its spread over seeds."""
    captions = captions | {f"{name}_seeds": captions.get(f"{name}_seeds", _SEEDS) for name in captions}
    hidden = ("model", "dataset") if len(inputs.tables.jobs) == 1 else ()
    settings = {key for entry in inputs.tables.entries.values() for key in entry.settings}
    return [
        (name, caption, readable(inputs.labelled[name], name, hidden, settings))
        for name, caption in captions.items()
        if name in inputs.labelled
    ]


def _figure(picture: Picture) -> dict[str, Any]:
    png = shrink(picture.files["png"], _PAGE_DPI / picture.dpi) if picture.files else b""
    described = {"name": picture.name, "caption": picture.caption, "copied_from": picture.copied_from}
    width = Image.open(io.BytesIO(png)).width if png else 0
    return {**described, "png": base64.b64encode(png).decode(), "width": width}


def _settings(tables: Tables) -> dict[str, Any]:
    """The settings that all jobs share, and a table of those that differ, under their config keys."""
    jobs = [{key: facets.text(value) for key, value in job.settings.items()} for job in tables.jobs.values()]
    frame = pd.DataFrame(jobs)
    same = [key for key in frame if frame[key].nunique(dropna=False) == 1]
    differing = frame.drop(columns=same).fillna("")
    labels = len({"model", "dataset"} & set(differing))
    return {
        "shared": {key: jobs[0][key] for key in same},
        "differing": Grid(list(differing), differing.to_numpy().tolist(), names=max(1, labels)),
    }
