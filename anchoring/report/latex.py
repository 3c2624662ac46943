"""LaTeX tables in booktabs style: data sets across, grouped by model, and split to fit a page.

`plot.*` selects and orders their results as it does a figure's.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby
from typing import Any

import pandas as pd
from pylatexenc.latexencode import unicode_to_latex

from anchoring.report import registry, words
from anchoring.report.claims import (
    CONTRADICTED,
    INCONCLUSIVE,
    NOT_APPLICABLE,
    NOT_RUN,
    SUPPORTED,
    by_experiment,
)
from anchoring.report.plots.panels import panels_of, settings_of
from anchoring.report.plots.view import View
from anchoring.report.stats.intervals import FIXED, INTERVALS
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import JOB

_OWN_CODES = {
    '"': r"\texttt{\char34}",
    # Shorter than the library's, for the signs that fill our tables.
    "−": "$-$",
    "–": "{--}",
    "Δ": r"$\Delta$",
    # At the start of a row, these would be read as options of the line break before it.
    "[": "{[}",
    "*": "{*}",
}
_PRINTABLE = re.compile("(?![«»ÐðÞþĄąĐđĘęĦħĮįĸŉŊŋŦŧŲų\xad])[ -~\xa1-\u017eΑ-Ωα-ω–—‘’“”…→]")
"""The characters that pdfLaTeX prints with no package or font encoding."""


def escape(text: str) -> str:
    """Text as ASCII LaTeX source. A character that cannot be printed shows its code point: `[U+4E2D]`."""
    line = " ".join(unicodedata.normalize("NFC", text).split())
    # Doubled hyphens, commas and quotes would be joined into one sign.
    return re.sub(r"([-,'`])(?=\1)", r"\1{}", "".join(map(_character, line)))


@cache
def _character(sign: str) -> str:
    if sign in _OWN_CODES:
        return _OWN_CODES[sign]
    printed = unicode_to_latex(sign, unknown_char_policy="ignore", unknown_char_warning=False)
    return printed if printed and _PRINTABLE.match(sign) else f"{{[}}U+{ord(sign):04X}]"


RowLabel = tuple[str, str]
"""The heading that a row stands under, which may be empty, and its own label."""
Column = tuple[str, str]
"""A model with any further settings, and a data set."""

_PAGE_LETTERS = 112
"""How many digits of small type fit across a page."""
_COLUMN_LETTERS = 54
_PAGE_LINES = 48
_WAITING_FLOATS = 12
"""LaTeX stops with an error when too many floats wait for a page."""


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    bold: bool = False


@dataclass
class Table:
    """All its text is plain, and is escaped when it is written."""

    name: str
    caption: str
    corner: str
    """The heading of the rows' labels."""
    rows: list[RowLabel]
    columns: list[Column]
    cells: dict[tuple[RowLabel, Column], Cell] = field(default_factory=dict)
    align: str = "r"


def source(table: Table) -> str:
    """One float, or as many as the rows and columns need. Each is labelled `tab:NAME`, `tab:NAME-2`, …"""
    floats: list[list[list[str]]] = []
    chunks = list(_across(table))
    for lines in (_tabular(table, rows, columns) for columns in chunks for rows in _down(table, columns)):
        if not floats or sum(map(len, floats[-1])) + len(lines) > _PAGE_LINES + 8 * len(floats[-1]):
            floats.append([])
        floats[-1].append(lines)
    kind = "table" if all(_letters(table, columns) <= _COLUMN_LETTERS for columns in chunks) else "table*"
    text = [r"% Written by anchoring. Needs \usepackage{booktabs,graphicx}."]
    for part, tabulars in enumerate(floats, start=1):
        text += [f"\\begin{{{kind}}}[tp]", r"\centering\small\setlength{\tabcolsep}{4pt}"]
        text.append("\n\\par\\medskip\n".join("\n".join(lines) for lines in tabulars))
        caption = table.caption + (f" Part {part} of {len(floats)}." if len(floats) > 1 else "")
        label = f"tab:{table.name}" + (f"-{part}" if part > 1 else "")
        text += [f"\\caption{{{escape(caption)}}}", f"\\label{{{label}}}", f"\\end{{{kind}}}"]
        text += [r"\clearpage"] if part % _WAITING_FLOATS == 0 else []
    return "\n".join(text) + "\n"


def _across(table: Table) -> Iterator[list[Column]]:
    """The columns of each tabular. A model's columns stay together unless they alone are too wide."""
    taken: list[Column] = []
    for _, group in groupby(table.columns, key=lambda column: column[0]):
        own = list(group)
        for piece in [own] if _letters(table, own) <= 1.15 * _PAGE_LETTERS else [[one] for one in own]:
            if taken and (
                _letters(table, taken + piece) > _PAGE_LETTERS or (piece[0] == own[0] and piece != own)
            ):
                yield taken
                taken = []
            taken += piece
    yield taken


def _down(table: Table, columns: Sequence[Column]) -> Iterator[list[RowLabel]]:
    """The rows that these columns have, a page of them at a time."""
    rows = [row for row in table.rows if any((row, column) in table.cells for column in columns)]
    step = _PAGE_LINES // (3 if any(cell.interval for cell in table.cells.values()) else 2) + 4
    return (rows[start : start + step] for start in range(0, len(rows), step))


def _letters(table: Table, columns: Sequence[Column]) -> float:
    """Roughly how wide these columns are, with the rows' labels."""
    total = 0.9 * max(len(label) for _, label in table.rows)
    for model, group in groupby(columns, key=lambda column: column[0]):
        widths = []
        for column in group:
            cells = [table.cells[row, column] for row in table.rows if (row, column) in table.cells]
            widths.append(
                2 + max(1.05 * len(column[1]), *(max(len(c.text), 0.7 * len(c.interval)) for c in cells))
            )
        total += max(sum(widths), len(model))
    return total


def _tabular(table: Table, rows: Sequence[RowLabel], columns: Sequence[Column]) -> list[str]:
    models, rules, left = [""], [], 2
    for model, group in groupby(columns, key=lambda column: column[0]):
        count = len(list(group))
        models.append(f"\\multicolumn{{{count}}}{{c}}{{{escape(model)}}}")
        rules.append(f"\\cmidrule(lr){{{left}-{left + count - 1}}}")
        left += count
    lines = [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # shrinks only what is too wide
        f"\\begin{{tabular}}{{l{table.align * len(columns)}}}",
        r"\toprule",
        _line(models),
        " ".join(rules),
        _line([escape(table.corner), *(escape(dataset) for _, dataset in columns)]),
    ]
    for heading, group_rows in groupby(rows, key=lambda row: row[0]):
        lines.append(r"\midrule")
        if heading:
            lines.append(_line([f"\\multicolumn{{{len(columns) + 1}}}{{l}}{{\\emph{{{escape(heading)}}}}}"]))
        for row in group_rows:
            cells = [table.cells.get((row, column), Cell("–")) for column in columns]
            texts = [f"\\textbf{{\\boldmath {escape(c.text)}}}" if c.bold else escape(c.text) for c in cells]
            lines.append(_line([escape(row[1]), *texts]))
            if any(cell.interval for cell in cells):
                lines[-1] += "[-2pt]"
                lines.append(_line(["", *(f"{{\\scriptsize {escape(c.interval)}}}" for c in cells)]))
    return [*lines, r"\bottomrule", r"\end{tabular}}"]


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


_VERDICTS = {
    SUPPORTED: "yes",
    CONTRADICTED: "no",
    INCONCLUSIVE: "?",
    NOT_APPLICABLE: "n/a",
    NOT_RUN: "–",
}


def latex_files(view: View, claims: pd.DataFrame | None) -> dict[str, bytes]:
    """Each table that has a result, by its path within a report's folder."""
    makers = {name: make for section in registry.sections().values() for name, make in section.latex.items()}
    tables = [make(view) for name, make in makers.items() if view.has(name)]
    tables += [] if claims is None else [_claims(view, claims)]
    return {f"tables/{table.name}.tex": source(table).encode("ascii") for table in tables if table.cells}


def _claims(view: View, claims: pd.DataFrame) -> Table:
    caption = (
        "Whether the results support each claim, as it is stated / after our controls: yes, no "
        "(contradicted) or ? (inconclusive, or seeds or settings disagree). n/a means that it does not "
        "apply, and a dash that its study was not run."
    )
    table = Table("claims", caption, "Claim", [], [], align="c")
    keys = view.tables.keys(JOB, facets.SEEDS)
    shown = view.shown(claims)
    if shown.empty:
        return table
    if shown[INTERVALS].eq(FIXED).any():
        table.caption += " Some verdicts rest on intervals that treat the probes as fixed."
    frame = view.tables.label(by_experiment(shown), keys).astype(str)
    frame = frame[frame["as_stated"].ne(NOT_RUN).groupby(frame["claim"]).transform("any")]
    for column, rows in columns_of(view, frame, [key for key in keys if key not in ("model", "dataset")]):
        for claim in dict.fromkeys(row["claim"] for row in rows):
            found = [
                {row[name] for row in rows if row["claim"] == claim} for name in ("as_stated", "verdict")
            ]
            signs = [_VERDICTS[own.pop() if len(own) == 1 else INCONCLUSIVE] for own in found]
            put(table, ("", claim), column, Cell(" / ".join(signs), bold=signs[1] == "yes"))
    return table


def columns_of(
    view: View, frame: pd.DataFrame, keys: list[str]
) -> Iterator[tuple[Column, list[dict[str, Any]]]]:
    """Each column with its rows, in the order of a figure's panels and then of the data sets."""
    found: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for row in frame.to_dict("records"):
        found.setdefault(tuple(row[key] for key in ("model", *keys, "dataset")), []).append(row)
    datasets = view.selected("dataset")
    for panel in panels_of(view, frame, keys):
        settings = settings_of(view, panel)
        title = f"{panel['model']} ({settings})" if settings else panel["model"]
        for dataset in datasets:
            if rows := found.get((*panel.values(), dataset)):
                yield (title, dataset), rows


def labels(frame: pd.DataFrame, column: str) -> dict[str, str]:
    """The readers' name for each value of a column, with its saved name where two would read the same."""
    known = words.labels(column)
    found = {name: known.get(name, name) for name in frame[column].unique()}
    uses = Counter(label.lower() for label in found.values())
    return {name: f"{label} ({name})" if uses[label.lower()] > 1 else label for name, label in found.items()}


def put(table: Table, row: RowLabel, column: Column, cell: Cell) -> None:
    """A new row goes after the last one with its heading."""
    assert (row, column) not in table.cells, "two results would share a cell"
    if row not in table.rows:
        places = [at + 1 for at, (heading, _) in enumerate(table.rows) if heading == row[0]]
        table.rows.insert(max(places, default=len(table.rows) if row[0] else 0), row)
    if column not in table.columns:
        table.columns.append(column)
    table.cells[row, column] = cell


def embolden(table: Table, column: Column) -> None:
    """Make the highest value of a column bold, and all that print the same."""
    cells = {row: table.cells[row, column] for row in table.rows if (row, column) in table.cells}
    values = {row: float(cell.text.replace("−", "-")) for row, cell in cells.items() if cell.text != "–"}
    for row in [row for row, value in values.items() if value == max(values.values())]:
        table.cells[row, column] = replace(cells[row], bold=True)


def estimate_cell(view: View, row: dict[str, Any], name: str) -> Cell:
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    shown = view.plot.tex_intervals and not math.isnan(low)
    return Cell(number(row[name]), f"[{number(low)}, {number(high)}]" if shown else "")


def number(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:z.1f}".replace("-", "−")


def method_note(view: View, name: str) -> str:
    return f" {view.explain(name, 'Brackets' if view.plot.tex_intervals else '')}".rstrip()
