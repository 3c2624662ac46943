"""Every section, figure and table of the report, in order."""

import pandas as pd

from anchoring.report.claims.verdicts import claims
from anchoring.report.section import Chart, Section
from anchoring.report.sections import SECTIONS, knockout
from anchoring.report.tables import overview
from anchoring.report.tables.catalogue import INDEX, Tables

CLAIMS = "claims"


def sections() -> list[Section]:
    return [knockout.SECTION, *SECTIONS]


def charts() -> list[Chart]:
    return [chart for section in sections() for chart in section.charts]


def table_names() -> list[str]:
    """The tables that are built from saved results."""
    return [*overview.TABLES, *(name for section in sections() for name in section.tables)]


def derived(tables: Tables) -> dict[str, pd.DataFrame]:
    """The tables that are built from the others."""
    verdicts = claims(tables)
    return {CLAIMS: verdicts} if len(verdicts) else {}


def labelled(tables: Tables) -> dict[str, pd.DataFrame]:
    """Every table as it is written."""
    return {name: tables[name] for name in tables.frames} | derived(tables) | {INDEX: tables.index}
