"""Laying cells out as booktabs tables: data sets across, grouped by model, and split to fit a page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from anchoring.report.latex.escape import escape

Row = tuple[str, str]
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
    rows: list[Row]
    columns: list[Column]
    cells: dict[tuple[Row, Column], Cell] = field(default_factory=dict)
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
    for number, tabulars in enumerate(floats, start=1):
        text += [f"\\begin{{{kind}}}[tp]", r"\centering\small\setlength{\tabcolsep}{4pt}"]
        text.append("\n\\par\\medskip\n".join("\n".join(lines) for lines in tabulars))
        caption = table.caption + (f" Part {number} of {len(floats)}." if len(floats) > 1 else "")
        label = f"tab:{table.name}" + (f"-{number}" if number > 1 else "")
        text += [f"\\caption{{{escape(caption)}}}", f"\\label{{{label}}}", f"\\end{{{kind}}}"]
        text += [r"\clearpage"] if number % _WAITING_FLOATS == 0 else []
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


def _down(table: Table, columns: Sequence[Column]) -> Iterator[list[Row]]:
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


def _tabular(table: Table, rows: Sequence[Row], columns: Sequence[Column]) -> list[str]:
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
