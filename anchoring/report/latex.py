"""LaTeX tables in booktabs style: data sets across, grouped by model, and split to fit a page.

`plot.*` selects and orders their results as it does a figure's.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import pandas as pd

from anchoring.report import words
from anchoring.report.claims import NOT_APPLICABLE, NOT_RUN, NOT_SUPPORTED, SUPPORTED, TOO_FEW
from anchoring.report.plots.panels import panels_of, settings_of
from anchoring.report.plots.view import View
from anchoring.report.stats.intervals import MIN_GROUP
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import IDS, JOB
from anchoring.report.tables.saved_job import PATHWAYS, Q_ANCHORED, UNGROUPED

_SYMBOLS = {sign: f"\\{sign}" for sign in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    # At the start of a row, these would be read as options of the line break before it.
    "[": "{[}",
    "*": "{*}",
    "−": "$-$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "→": r"$\to$",
    "–": "{--}",
    "—": "{---}",
    "“": "{``}",
    "”": "{''}",
    "‘": "{`}",
    "’": "{'}",
    "…": r"\dots{}",
}
_LETTERS = {"ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L"}
_GREEK = {
    letter: name.capitalize() if letter.isupper() else name
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def escape(text: str) -> str:
    """A character that pdfLaTeX's fonts lack is printed as its code point, such as `[U+4E2D]`."""
    line = " ".join(unicodedata.normalize("NFC", text).split())
    # Doubled hyphens, commas and quotes would be joined into one sign.
    runs = re.split(r"(?<=-)(?=-)|(?<=,)(?=,)|(?<=')(?=')", line)
    return "{}".join("".join(map(_character, run)) for run in runs)


def _character(sign: str) -> str:
    if sign in _SYMBOLS:
        return _SYMBOLS[sign]
    if sign.isascii() and sign.isprintable():
        return sign
    if sign in _LETTERS:
        return f"\\{_LETTERS[sign]}{{}}"
    if sign in _GREEK:
        return f"$\\{_GREEK[sign]}$"
    base, *marks = list(unicodedata.normalize("NFD", sign))
    if base.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return f"{{[}}U+{ord(sign):04X}]"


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
    NOT_SUPPORTED: "no",
    TOO_FEW: "?",
    NOT_APPLICABLE: "n/a",
    NOT_RUN: "–",
}


def latex_files(view: View, claims: pd.DataFrame | None) -> dict[str, bytes]:
    """Each table that has a result, by its path within a report's folder."""
    makers = {"detectors": _detectors, "pathways": _pathways, "sources_best": _sources}
    tables = [make(view) for name, make in makers.items() if view.has(name)]
    tables += [] if claims is None else [_claims(view, claims)]
    return {f"tables/{table.name}.tex": source(table).encode("ascii") for table in tables if table.cells}


def _detectors(view: View) -> Table:
    frame = view.get("detectors", ["detector"])
    caption = (
        "AUC of each detector for telling right answers from wrong, on the same held-out examples. The "
        "highest of each column is bold, whether or not its lead is significant. A dash marks no estimate."
    )
    table = Table("detectors", caption + _method(view, "detectors"), "Detector", [], [])
    labels = _labels(frame, "detector")
    for column, rows in _columns(view, frame, view.facets("detectors")):
        for row in rows:
            _put(table, ("", labels[row["detector"]]), column, _estimate(view, row, "auc"))
        _embolden(table, column)
    return table


def _sources(view: View) -> Table:
    frame = view.get("sources_best", ["source"])
    caption = (
        "Where the probe's signal comes from: each source's share (%) of the gap in its logit between right "
        "and wrong answers, with each fold at its best layer. The largest share is bold. A dash marks a "
        "probe that does not tell right from wrong, or too few examples."
    )
    table = Table("sources", caption + _method(view, "sources_best"), "Source", [], [])
    for column, rows in _columns(view, frame, view.facets("sources_best")):
        for row in rows:
            _put(table, ("", words.value("source", row["source"])), column, _estimate(view, row, "share"))
        _embolden(table, column)
    return table


def _pathways(view: View) -> Table:
    plot = view.plot
    name = "pathways_equal" if plot.equal_cuts else "pathways"
    delta, symbol = plot.delta_column
    caption = (
        f"The two pathways, with each fold at its best layer. {symbol} is in points, and examples are "
        "grouped by whether cutting the exact question tokens in all layers flips the probe's verdict. "
        f"A dash marks a group of fewer than {MIN_GROUP}, or a cut that was not made."
    )
    if plot.equal_cuts:
        caption += " Only examples whose random cut took as many tokens as the exact one."
    if not view.has(name):
        return Table("pathways", caption, "", [], [])
    table = Table("pathways", caption + _method(view, name), "", [], [])
    keys = [key for key in view.facets(name) if key != "anchor"]
    frame = view.get(name, ["pathway"])
    cuts = _labels(frame, "anchor")
    for column, rows in _columns(view, frame, keys):
        own = {(row["anchor"], row["pathway"]): row for row in rows}
        if share := own.get(("question", Q_ANCHORED)):
            _put(table, ("", "Q-Anchored share (%)"), column, _estimate(view, share, "share"))
            for pathway in PATHWAYS:
                accuracy = _estimate(view, own["question", pathway], "accuracy")
                _put(table, ("", f"Accuracy, {pathway} (%)"), column, accuracy)
        for (anchor, pathway), row in own.items():
            heading = cuts[anchor][:1].upper() + cuts[anchor][1:]
            if pathway == UNGROUPED:
                _put(table, (heading, "Mean tokens cut"), column, Cell(_number(row["n_cut"])))
            else:
                _put(table, (heading, f"{symbol}, {pathway}"), column, _estimate(view, row, delta))
    return table


def _claims(view: View, claims: pd.DataFrame) -> Table:
    caption = (
        "Whether the results support each claim: yes, no, or ? where there are too few examples to tell. "
        "n/a means that it does not apply, and a dash that its study was not run."
    )
    table = Table("claims", caption, "Claim", [], [], align="c")
    keys = view.tables.keys(JOB, facets.SEEDS if view.plot.average_seeds else ())
    shown = pd.MultiIndex.from_frame(claims[IDS]).isin([(e.job, e.result) for e in view.entries()])
    if not shown.any():
        return table
    frame = view.tables.label(claims.loc[shown, ["claim", "verdict", *IDS]], keys).astype(str)
    frame = frame[frame["verdict"].ne(NOT_RUN).groupby(frame["claim"]).transform("any")]
    counted = False
    for column, rows in _columns(view, frame, [key for key in keys if key not in ("model", "dataset")]):
        for claim in dict.fromkeys(row["claim"] for row in rows):
            own = Counter(row["verdict"] for row in rows if row["claim"] == claim)
            mixed = len(own) > 1
            text = f"{own[SUPPORTED]}/{own.total()}" if mixed else _VERDICTS[next(iter(own))]
            _put(table, ("", claim), column, Cell(text, bold=text == "yes"))
            counted |= mixed
    if counted:
        table.caption += (
            " Where seeds or a study's settings disagree, 2/3 means that two of three support it."
        )
    return table


def _columns(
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


def _labels(frame: pd.DataFrame, column: str) -> dict[str, str]:
    """The readers' name for each value of a column, with its saved name where two would read the same."""
    labels = {name: words.value(column, name) for name in frame[column].unique()}
    uses = Counter(label.lower() for label in labels.values())
    return {name: f"{label} ({name})" if uses[label.lower()] > 1 else label for name, label in labels.items()}


def _put(table: Table, row: RowLabel, column: Column, cell: Cell) -> None:
    """A new row goes after the last one with its heading."""
    assert (row, column) not in table.cells, "two results would share a cell"
    if row not in table.rows:
        places = [at + 1 for at, (heading, _) in enumerate(table.rows) if heading == row[0]]
        table.rows.insert(max(places, default=len(table.rows) if row[0] else 0), row)
    if column not in table.columns:
        table.columns.append(column)
    table.cells[row, column] = cell


def _embolden(table: Table, column: Column) -> None:
    """Make the highest value of a column bold, and all that print the same."""
    cells = {row: table.cells[row, column] for row in table.rows if (row, column) in table.cells}
    values = {row: float(cell.text.replace("−", "-")) for row, cell in cells.items() if cell.text != "–"}
    for row in [row for row, value in values.items() if value == max(values.values())]:
        table.cells[row, column] = replace(cells[row], bold=True)


def _estimate(view: View, row: dict[str, Any], name: str) -> Cell:
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    shown = view.plot.tex_intervals and not math.isnan(low)
    return Cell(_number(row[name]), f"[{_number(low)}, {_number(high)}]" if shown else "")


def _number(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:z.1f}".replace("-", "−")


def _method(view: View, name: str) -> str:
    if view.plot.tex_intervals:
        return f" {view.explain(name, 'Brackets')}"
    return f" Each value is the {averaged}." if (averaged := view.averaged(name)) else ""
