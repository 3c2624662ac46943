"""What was found. A sentence says that something is so only for the jobs whose interval shows it."""

from collections.abc import Iterator

import pandas as pd

from anchoring.report import words
from anchoring.report.claims.verdicts import NOT_RUN, SUPPORTED
from anchoring.report.page.opening.phrases import Sentence, headline_claims, listed, spread, where, whole_cut
from anchoring.report.tables.catalogue import Tables
from anchoring.report.tables.saved_job import A_ANCHORED, Q_ANCHORED

_MOST_DETECTORS = 3
_SOURCES = {
    "match": "the match of question and answer",
    "answer": "the answer alone",
    "question": "the question alone",
    "kind": "the kind of question",
}


def findings(tables: Tables, claims: pd.DataFrame | None) -> list[Sentence]:
    texts = [_probe(tables), _cut(tables), _supported(tables, claims), _sources(tables), _detectors(tables)]
    return [Sentence(text) for text in map(" ".join, texts) if text]


def _probe(tables: Tables) -> Iterator[str]:
    if "jobs" not in tables:
        return
    jobs = tables.frames["jobs"]
    if len(graded := jobs.dropna(subset="accuracy")):
        yield f"{spread(graded, 'accuracy', '%')} of the answers are right{_some(graded, jobs, tables)}."
    if len(above := jobs[jobs["auc_low"] > 50]):
        yield (
            f"A probe tells right from wrong better than chance{where(above, jobs, tables)}, "
            f"with AUC {spread(above, 'auc')}."
        )


def _cut(tables: Tables) -> Iterator[str]:
    flipped, held = (whole_cut(tables, "question", name) for name in (Q_ANCHORED, A_ANCHORED))
    if not len(known := flipped.dropna(subset="share")):
        return
    yield (
        "Cutting attention to the question's exact tokens flips the probe's verdict for "
        f"{spread(known, 'share', '%')} of the examples{_some(known, flipped, tables)}."
    )
    changes = [
        f"{spread(own, 'delta_p')} for {group}{_some(own, rows, tables)}"
        for rows, group in ((flipped, "these Q-Anchored examples"), (held, "the A-Anchored rest"))
        if len(own := rows.dropna(subset="delta_p"))
    ]
    if changes:
        yield f"ΔP is {', and '.join(changes)}."
    control = whole_cut(tables, "random", Q_ANCHORED)
    if len(own := control.dropna(subset="delta_p")):
        yield (
            f"A random cut moves the same Q-Anchored examples by {spread(own, 'delta_p')}"
            f"{_some(own, control, tables)}."
        )


def _supported(tables: Tables, claims: pd.DataFrame | None) -> Iterator[str]:
    for text, rows in headline_claims(claims).items():
        if len(own := rows[rows["verdict"] == SUPPORTED]):
            yield f"“{text}” is supported{where(own, rows[rows['verdict'] != NOT_RUN], tables)}."


def _sources(tables: Tables) -> Iterator[str]:
    if "sources_best" not in tables:
        return
    rows = tables.frames["sources_best"]
    shown = rows[(rows["share_low"] > 0) & (rows["gap_low"] > 0)]
    parts = [
        f"{name}{where(own, rows, tables)} ({spread(own, 'share', '%')})"
        for source, name in _SOURCES.items()
        if len(own := shown[shown["source"] == source])
    ]
    if parts:
        yield f"A share of the probe's signal comes from {listed(parts)}."
    else:
        yield "No source is shown to carry a share of the probe's signal."


def _detectors(tables: Tables) -> Iterator[str]:
    if "detectors" not in tables:
        return
    rows = tables.frames["detectors"].dropna(subset="gain")
    rows = rows[rows["detector"] != "probe"]
    better = [own for _, own in rows[rows["gain_low"] > 0].groupby("detector", sort=False)]
    better.sort(key=lambda own: (-len(own), -own["gain"].mean()))
    parts = []
    for own in better[:_MOST_DETECTORS]:
        name = own["detector"].iloc[0]
        among = where(own, rows[rows["detector"] == name], tables)
        parts.append(f"{words.detector(name)}{among} (by {spread(own, 'gain', decimals=1)})")
    if further := len(better) - len(parts):
        parts.append(f"{further} more")
    count = rows["detector"].nunique()
    if parts:
        yield f"Detectors that beat the probe's AUC, of {count} tried: {listed(parts)}."
    elif count:
        yield f"No detector is shown to beat the probe's AUC, of {count} tried."


def _some(known: pd.DataFrame, rows: pd.DataFrame, tables: Tables) -> str:
    """Says how many jobs a range covers, unless it covers them all."""
    return "" if known["job"].nunique() == len(tables.jobs) else where(known, rows, tables)
