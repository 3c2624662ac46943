"""The report's section for each study but the knockout. Add a module here, and list its section below."""

from collections.abc import Callable

import pandas as pd

from anchoring.report.section import Section
from anchoring.report.tables import Tables

SECTIONS: tuple[Section, ...] = ()

CLAIMS: Callable[[Tables], pd.DataFrame] | None = None
"""Builds `claims.csv` from the other tables. When it has rows, it opens the report."""
