"""What each LaTeX table holds. `plot.*` selects and orders its results as it does a figure's."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from anchoring.report import words
from anchoring.report.claims import verdicts
from anchoring.report.latex.floats import Cell, Column, Row, Table, source
from anchoring.report.plots.panels import panels_of, settings_of
from anchoring.report.plots.view import View
from anchoring.report.stats.intervals import MIN_GROUP
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import IDS, JOB
from anchoring.report.tables.saved_job import PATHWAYS, Q_ANCHORED, UNGROUPED

_VERDICTS = {
    verdicts.SUPPORTED: "yes",
    verdicts.NOT_SUPPORTED: "no",
    verdicts.TOO_FEW: "?",
    verdicts.NOT_APPLICABLE: "n/a",
    verdicts.NOT_RUN: "–",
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
    frame = frame[frame["verdict"].ne(verdicts.NOT_RUN).groupby(frame["claim"]).transform("any")]
    counted = False
    for column, rows in _columns(view, frame, [key for key in keys if key not in ("model", "dataset")]):
        for claim in dict.fromkeys(row["claim"] for row in rows):
            own = Counter(row["verdict"] for row in rows if row["claim"] == claim)
            mixed = len(own) > 1
            text = f"{own[verdicts.SUPPORTED]}/{own.total()}" if mixed else _VERDICTS[next(iter(own))]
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


def _put(table: Table, row: Row, column: Column, cell: Cell) -> None:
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
