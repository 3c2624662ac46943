"""`report.html`: one page that needs no other file."""

import base64
import io
from contextlib import suppress
from typing import Any

import jinja2
import pandas as pd
from PIL import Image

from anchoring.errors import UserError
from anchoring.report import registry
from anchoring.report.claims.verdicts import VERDICTS
from anchoring.report.page.samples import samples
from anchoring.report.plots.figures import Picture
from anchoring.report.section import Section
from anchoring.report.summary import estimate
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import IDS, Tables
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import JobFolder

_PAGE_DPI = 130
_OVERVIEW = {
    "jobs": "Answers, and the probe's AUC with each fold at its own best layer.",
    "dropped": "Rows left out: of the source before answering, and of the curves after it.",
}


def page(
    manifest: dict[str, Any], tables: Tables, pictures: list[Picture], jobs: dict[str, JobFolder], dpi: int
) -> str:
    """Sample questions come from `jobs`; all else from the tables and the manifest."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("anchoring.report.page", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    claims = registry.derived(tables).get(registry.CLAIMS)
    sections = [_section(section, tables, pictures, dpi) for section in registry.sections()]
    software = (manifest.get("versions") or {}) | {"git commit": manifest.get("git_commit")}
    return templates.get_template("report.html.jinja").render(
        name=manifest["name"],
        claims=None if claims is None else readable(claims),
        verdicts=None if claims is None or claims["claim"].is_unique else readable(_verdict_counts(claims)),
        missing=tables.lines("missing"),
        not_applicable=tables.lines("not applicable"),
        overview=[(text, readable(tables[name])) for name, text in _OVERVIEW.items() if name in tables],
        sections=[section for section in sections if section["figures"] or section["tables"]],
        samples=_samples(tables, jobs),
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


def _verdict_counts(claims: pd.DataFrame) -> pd.DataFrame:
    counts = claims.groupby(["claim", "verdict"]).size().unstack()
    return counts.loc[claims["claim"].unique(), [one for one in VERDICTS if one in counts]].reset_index()


def _cell(value: Any) -> str:
    if isinstance(value, float) and not pd.isna(value):
        return f"{value:.0f}" if value.is_integer() or abs(value) >= 1000 else f"{value:.3g}"
    return "" if pd.isna(value) else str(value)


def _section(section: Section, tables: Tables, pictures: list[Picture], dpi: int) -> dict[str, Any]:
    figures = [
        {"name": picture.name, "caption": picture.caption, "png": _embedded(picture, dpi)}
        for picture in pictures
        if picture.chart in section.charts
    ]
    shown = [(caption, readable(tables[name])) for name, caption in section.shown.items() if name in tables]
    return {"title": section.title, "text": section.text, "figures": figures, "tables": shown}


def _embedded(picture: Picture, dpi: int) -> str:
    return base64.b64encode(shrink(picture.files["png"], _PAGE_DPI / dpi)).decode() if picture.files else ""


def _samples(tables: Tables, jobs: dict[str, JobFolder]) -> list[tuple[str, list[dict[str, Any]]]]:
    found = []
    for name, folder in jobs.items():
        with suppress(UserError):  # a damaged file is already named among what is missing
            found.append((tables.title(tables.jobs[name]), samples(SavedJob(folder))))
    return found


def _settings(tables: Tables) -> dict[str, Any]:
    """Those that all jobs share, and a table of the rest."""
    jobs = [{key: facets.text(value) for key, value in job.settings.items()} for job in tables.jobs.values()]
    frame = pd.DataFrame(jobs)
    same = [key for key in frame if frame[key].nunique(dropna=False) == 1]
    return {"shared": {key: jobs[0][key] for key in same}, "differing": readable(frame.drop(columns=same))}
