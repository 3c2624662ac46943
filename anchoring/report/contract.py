"""The rules that a study's `Section` must follow, and the errors for one that breaks them."""

import re
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from anchoring import plugins
from anchoring.errors import NotApplicable, UserError
from anchoring.report.section import Section

FILE_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$"

_PACKAGE = Path(__file__).parents[1]


class SectionError(UserError):
    """A fault in one study's section. The rest of the report is still built."""

    def __init__(self, study: str, problem: str) -> None:
        super().__init__(f"The report section of the study {study} {problem}")


@contextmanager
def section_errors(study: str, action: str) -> Iterator[None]:
    """Turn an exception in a plug-in's code into a `SectionError` that says where it was raised.

    An exception in a built-in study is a bug, and is raised as it is.
    """
    try:
        yield
    except (NotApplicable, UserError):
        raise
    except Exception as error:
        if plugins.find_study(study).builtin:
            raise
        place = _place_in_plugin(error)
        cause = " ".join(f"{type(error).__name__}{place}: {error}".split())
        raise SectionError(study, f"failed to {action} ({cause}).") from error


def with_seed_tables(tables: Collection[str]) -> list[str]:
    """These names, and for each table `x` the name `x_seeds`, reserved for its summary over seeds."""
    return [*tables, *(f"{name}_seeds" for name in tables)]


def check_section(study: str, section: Any, tables: Collection[str], charts: Collection[str]) -> None:
    """Check what a section declares. `tables` and `charts` are the names that are already taken."""
    if not isinstance(section, Section):
        raise SectionError(study, f"is a {type(section).__name__}: it must be a Section.")
    if isinstance(section.tables, str):
        raise SectionError(study, f'needs a tuple of names, as in tables=("{section.tables}",).')
    new_tables = with_seed_tables(section.tables)
    _check_names(study, "table", new_tables, tables)
    _check_names(study, "figure", [chart.name for chart in section.charts], charts)
    used = [*section.shown, *(curve.table for curve in section.curves), *(c.table for c in section.charts)]
    if unknown := [name for name in used if name not in (*new_tables, *tables)]:
        raise SectionError(study, f"shows a table {unknown[0]} that it does not list: add it to `tables`.")


def check_rows(study: str, section: Section, rows: Any, reserved: Collection[str]) -> None:
    """Check what `tabulate` returned. `reserved` are the columns that the report adds itself."""
    if not (isinstance(rows, Mapping) and all(isinstance(one, pd.DataFrame) for one in rows.values())):
        raise SectionError(study, "must return a dict from each table's name to its DataFrame.")
    for name, frame in rows.items():
        if name not in section.tables:
            raise SectionError(study, f"made a table {name} that it does not list: add it to `tables`.")
        if not (frame.columns.is_unique and all(isinstance(column, str) for column in frame)):
            raise SectionError(study, f"must give each column of {name} a different name, as text.")
        if clashes := [column for column in frame if column in reserved]:
            raise SectionError(
                study, f"has a column {clashes[0]} in {name}, which the report adds itself: rename it."
            )
        needed = [c for curve in section.curves if curve.table == name for c in ("layer", curve.column)]
        if len(frame) and (absent := [column for column in needed if column not in frame]):
            raise SectionError(study, f"has a Curve of {name}, which needs the column {absent[0]}.")


def _check_names(study: str, kind: str, names: Collection[str], taken: Collection[str]) -> None:
    """Each name becomes a file's, and some file systems ignore case."""
    seen = {name.lower() for name in taken}
    for name in names:
        if not re.fullmatch(FILE_NAME, name):
            raise SectionError(study, f"names a {kind} {name!r}: use letters, digits and underscores.")
        if name.lower() in seen:
            raise SectionError(study, f"names a {kind} {name}, as the report already does: rename it.")
        seen.add(name.lower())


def _place_in_plugin(error: Exception) -> str:
    """The last line of the user's code that the traceback passes through, such as ` at steering.py:12`."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if not path.is_relative_to(_PACKAGE) and "site-packages" not in path.parts:
            return f" at {path.name}:{frame.lineno}"
    return ""
