"""Filling in the pages' templates. Every value is escaped, so users' text stays text."""

import base64
import hashlib
import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape


def fill(template: str, script: str, *further: Path, **values: Any) -> str:
    """The page, with these scripts inside it. Its policy lets no other script run and no request out."""
    source = "\n".join(path.read_text("utf-8") for path in (Path(__file__).parent / script, *further))
    checksum = base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{checksum}'"
    return _environment().get_template(template).render(script=Markup(source), policy=policy, **values)


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("anchoring.report.page", ".")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["code"] = _code
    return templates


def _code(text: str) -> Markup:
    """Our own sentences put commands and keys between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))
