"""The report's section for each study but the knockout. Add a module here, and list its section below."""

from collections.abc import Callable

import pandas as pd

from anchoring.report.section import Section
from anchoring.report.studies import (
    answer_only,
    audit,
    awareness,
    boundary,
    claims,
    detectors,
    patching,
    saliency,
)
from anchoring.report.tables import Tables

SECTIONS: tuple[Section, ...] = tuple(
    module.SECTION for module in (saliency, patching, answer_only, boundary, awareness, audit, detectors)
)

CLAIMS: Callable[[Tables], pd.DataFrame] | None = claims.claims
"""Builds `claims.csv` from the other tables. When it has rows, it opens the report."""
