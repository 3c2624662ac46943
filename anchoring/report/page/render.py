"""`report.html`: one page that needs no other file."""

import base64
import io
from collections import Counter
from contextlib import suppress
from typing import Any

import jinja2
import pandas as pd
from PIL import Image

from anchoring.errors import UserError
from anchoring.report import registry
from anchoring.report.claims.verdicts import VERDICTS
from anchoring.report.kept import SectionRecord
from anchoring.report.page.health import health_table, health_warnings
from anchoring.report.page.samples import samples
from anchoring.report.plots.figures import Picture
from anchoring.report.section import Section
from anchoring.report.summary import estimate
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import CLAIMS, IDS, Tables
from anchoring.report.tables.folders import Sources
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import JobFolder

_PAGE_DPI = 130
_OVERVIEW = {
    "jobs": "Answers, and the probe's AUC with each fold at its own best layer.",
    "dropped": "Rows left out: of the source before answering, and of the curves after it.",
}


def page(sources: Sources, pictures: list[Picture], missing: list[str]) -> str:
    """The report's HTML. Only the sample questions need `jobs/`, so an export's page has all the rest."""
    manifest, tables, labelled = sources.manifest, sources.tables, sources.labelled
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("anchoring.report.page", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    claims, notices = labelled.get(CLAIMS), sources.kept.notices(tables)
    described: dict[str, Section | SectionRecord] = {**registry.sections(), **sources.kept.records}
    sections = [
        _section(section, labelled, [p for p in pictures if p.study == study], notices.get(study, ""))
        for study, section in described.items()
    ]
    software = (manifest.get("versions") or {}) | {"git commit": manifest.get("git_commit")}
    return templates.get_template("report.html.jinja").render(
        name=manifest["name"],
        claims=None if claims is None else readable(claims),
        verdicts=_verdict_table(sources.verdicts),
        missing=missing,
        notices=[notice for study, notice in notices.items() if study not in described],
        not_applicable=tables.lines("not applicable"),
        overview=[(text, readable(labelled[name])) for name, text in _OVERVIEW.items() if name in tables],
        health=health_table(tables),
        warnings=health_warnings(tables),
        sections=[
            section for section in sections if any(section[part] for part in ("figures", "tables", "notice"))
        ],
        samples=_samples(tables, sources.jobs),
        settings=_settings(tables),
        software={key: value for key, value in software.items() if value},
    )


def readable(table: pd.DataFrame) -> dict[str, Any]:
    """A table as text, with each estimate and its interval in one cell."""
    estimates = [column for column in table if f"{column}_low" in table and f"{column}_high" in table]
    hidden = {*IDS, *(f"{column}_{end}" for column in estimates for end in ("low", "high"))}
    columns = [column for column in table if column not in hidden]
    rows = [
        [estimate(row, column) if column in estimates else _cell(row[column]) for column in columns]
        for row in table.to_dict("records")
    ]
    return {"columns": columns, "rows": rows}


def shrink(png: bytes, scale: float = 1) -> bytes:
    """The picture in 256 colours, which takes about a third of the space."""
    image = Image.open(io.BytesIO(png)).convert("RGB")
    if scale < 1:
        image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BOX)
    buffer = io.BytesIO()
    image.quantize().save(buffer, "png")
    return buffer.getvalue()


def _verdict_table(counts: dict[str, Counter[str]]) -> dict[str, Any] | None:
    """None if each claim has one result, since the claims table then says the same."""
    if all(own.total() == 1 for own in counts.values()):
        return None
    reached = [verdict for verdict in VERDICTS if any(verdict in own for own in counts.values())]
    rows = [[claim, *(str(own[verdict] or "") for verdict in reached)] for claim, own in counts.items()]
    return {"columns": ["claim", *reached], "rows": rows}


def _cell(value: Any) -> str:
    if isinstance(value, float) and not pd.isna(value):
        return f"{value:.0f}" if value.is_integer() or abs(value) >= 1000 else f"{value:.3g}"
    return "" if pd.isna(value) is True else str(value)


def _section(
    section: Section | SectionRecord, tables: dict[str, pd.DataFrame], pictures: list[Picture], notice: str
) -> dict[str, Any]:
    figures = [
        {"name": one.name, "caption": one.caption, "kept_from": one.kept_from, "png": _embedded(one)}
        for one in pictures
    ]
    shown = [(caption, readable(tables[name])) for name, caption in section.shown.items() if name in tables]
    return {
        "title": section.title,
        "text": section.text,
        "notice": notice,
        "figures": figures,
        "tables": shown,
    }


def _embedded(picture: Picture) -> str:
    if not picture.files:
        return ""
    return base64.b64encode(shrink(picture.files["png"], _PAGE_DPI / picture.dpi)).decode()


def _samples(tables: Tables, jobs: dict[str, JobFolder]) -> list[tuple[str, list[dict[str, Any]]]]:
    found = []
    for name, folder in jobs.items():
        with suppress(UserError):  # a damaged file is already named among what is missing
            found.append((tables.title(tables.jobs[name]), samples(SavedJob(folder))))
    return found


def _settings(tables: Tables) -> dict[str, Any]:
    """The settings that all jobs share, and a table of those that differ."""
    jobs = [{key: facets.text(value) for key, value in job.settings.items()} for job in tables.jobs.values()]
    frame = pd.DataFrame(jobs)
    same = [key for key in frame if frame[key].nunique(dropna=False) == 1]
    return {"shared": {key: jobs[0][key] for key in same}, "differing": readable(frame.drop(columns=same))}
