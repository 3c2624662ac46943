"""What the report's opening and a run's summary say about the knockout."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from anchoring.report.sentences import NOTABLE, Sentence, estimate, lines, minus, spread, where, where_known
from anchoring.report.stats.intervals import FIXED, INTERVALS, MIN_GROUP
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import IDS, KNOCKOUT, Tables
from anchoring.report.tables.groups import RIGHT
from anchoring.report.tables.saved_job import A_ANCHORED, PATHWAYS, Q_ANCHORED, UNGROUPED

RESTATES = 90
"""The percentage of examples whose pathway is their clean verdict, from which the report says so."""


def summary(tables: Tables, job: str) -> Iterator[str]:
    """The control first, and then each cut in the paper's groups."""
    for result, rows in _by_result(tables, "control", job):
        yield f"Control, by the clean verdict ({_describe(tables, job, result, without='anchor')})"
        for row in rows:
            cuts = (
                f"ΔP exact {row['exact']:z.1f}, random {row['random']:z.1f}; "
                if row["n"] >= MIN_GROUP
                else ""
            )
            yield f"  {row['clean_verdict']} (n={row['n']})  {cuts}exact − random {estimate(row, 'excess')}"
    for result, rows in _by_result(tables, "pathways", job):
        left_out = rows[0]["left_out"]
        yield _describe(tables, job, result) + (
            f" (without {left_out} rows that lack it)" if left_out else ""
        )
        for row in rows:
            if row["pathway"] in PATHWAYS:
                share = f"share {row['share']:5.1f}% (n={row['n']})"
                yield f"  {row['pathway']}  {share:<22} ΔP {estimate(row, 'delta_p')}"


def _by_result(tables: Tables, name: str, job: str) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    if name in tables:
        frame = tables.frames[name]
        for result, rows in frame[frame["job"] == job].groupby("result", sort=False):
            yield result, rows.to_dict("records")


def _describe(tables: Tables, job: str, result: str, without: str = "") -> str:
    own = tables.entries[job, result].settings
    return facets.describe(
        {key: own[key] for key in tables.keys(KNOCKOUT) if own.get(key) and key != without}
    )


def findings(tables: Tables) -> Iterator[str]:
    yield from _control(tables)
    yield from _pathways(tables)


def _control(tables: Tables) -> Iterator[str]:
    rows = _says_right(tables)
    if not len(known := rows.dropna(subset="excess")):
        return
    yield (
        f"Among the answers that the probe calls right, ΔP is {spread(known, 'exact')} when attention to the "
        f"question's exact tokens is cut, and {spread(known, 'random')} under a random cut"
        f"{where_known(known, rows, tables)}."
    )
    for said, own in (("more", known[known["excess_high"] < 0]), ("less", known[known["excess_low"] > 0])):
        if len(own):
            difference = f"the paired difference is {spread(own, 'excess')}"
            yield f"The exact cut does {said}{where(own, rows, tables)}: {difference}."


def _pathways(tables: Tables) -> Iterator[str]:
    flipped, held = (whole_cut(tables, "question", name) for name in (Q_ANCHORED, A_ANCHORED))
    if not len(known := flipped.dropna(subset="share")):
        return
    yield (
        "Cutting attention to the question's exact tokens flips the probe's verdict for "
        f"{spread(known, 'share', '%')} of the examples{where_known(known, flipped, tables)}."
    )
    changes = [
        f"{spread(own, 'delta_p')} for {group}{where_known(own, rows, tables)}"
        for rows, group in ((flipped, "these Q-Anchored examples"), (held, "the A-Anchored rest"))
        if len(own := rows.dropna(subset="delta_p"))
    ]
    if changes:
        yield f"ΔP is {', and '.join(changes)}."


def doubts(tables: Tables) -> Iterator[Sentence]:
    for doubt in (_restated, _small_groups, _strong_control, _weaker_control, _fixed_probes):
        yield from doubt(tables)


def _small_groups(tables: Tables) -> Iterator[Sentence]:
    for pathway in PATHWAYS:
        rows = whole_cut(tables, "question", pathway)
        if len(own := rows[rows["n"] < MIN_GROUP]):
            yield Sentence(
                f"Fewer than {MIN_GROUP} examples are {pathway}{where(own, rows, tables)}, which is too few "
                "for an estimate.",
                lines(own, [str(n) for n in own["n"]], tables),
            )


def _restated(tables: Tables) -> Iterator[Sentence]:
    """Whether Q-Anchored only means that the probe said right."""
    flips, holds = (whole_cut(tables, "question", pathway).set_index("job") for pathway in PATHWAYS)
    if flips.empty:
        return
    rows = flips.assign(n=flips["n"] + holds["n"]).reset_index()
    if "n_says_right" in flips:
        rows["same"] = (flips["n_says_right"] + holds["n"] - holds["n_says_right"]).to_numpy()
    rows = rows.reindex(columns=[*IDS, "n", "same"]).eval("share = 100 * same / n")
    if len(own := rows[rows["share"] >= RESTATES]):
        yield Sentence(
            f"The pathway mostly restates the probe's verdict{where(own, rows, tables)}: "
            f"{spread(own, 'share', '%', 1)} of the examples are called right and flip, or are called wrong "
            "and hold.",
            lines(own, [f"{row.same:.0f} of {row.n}" for row in own.itertuples()], tables),
        )


def _strong_control(tables: Tables) -> Iterator[Sentence]:
    rows = _says_right(tables).dropna(subset="excess")
    if len(own := rows[~(rows["excess_high"] < 0)]):
        yield Sentence(
            f"The exact cut is not shown to do more than a random one{where(own, rows, tables)}: the paired "
            f"difference is {spread(own, 'excess')}.",
            lines(own, [minus(estimate(row, "excess")) for row in own.to_dict("records")], tables),
        )


def _weaker_control(tables: Tables) -> Iterator[Sentence]:
    rows = whole_cut(tables, "random", UNGROUPED)
    rows = rows.assign(fewer=100 * (rows["n_exact"] - rows["n_cut"]) / rows["n_exact"])
    if len(own := rows[rows["fewer"] >= NOTABLE]):
        counts = [
            f"{a:.1f} tokens against {b:.1f}" for a, b in zip(own["n_cut"], own["n_exact"], strict=True)
        ]
        yield Sentence(
            f"The random cut takes {spread(own, 'fewer', '%')} fewer tokens than the exact one"
            f"{where(own, rows, tables)}, so it is the weaker cut.",
            lines(own, counts, tables),
        )


def _fixed_probes(tables: Tables) -> Iterator[Sentence]:
    rows = whole_cut(tables, "question", Q_ANCHORED)
    if len(own := rows[rows[INTERVALS] == FIXED]):
        yield Sentence(
            f"The intervals treat the probes as fixed{where(own, rows, tables)}, so they are several times "
            "too narrow for another run. A new job with enough examples, and `probe.refits` above 0, "
            "includes the fit."
        )


def whole_cut(tables: Tables, anchor: str, pathway: str) -> pd.DataFrame:
    """The rows of `pathways.csv` for this anchor's cut in all layers and heads."""
    if "pathways" not in tables:
        return pd.DataFrame(columns=[*IDS, "n", "share", "delta_p", "n_cut", "n_exact", INTERVALS])
    rows = _in_all_layers(tables, "pathways", anchor)
    return rows[rows["pathway"] == pathway]


def _says_right(tables: Tables) -> pd.DataFrame:
    if "control" not in tables:
        return pd.DataFrame(columns=[*IDS, "excess", "excess_high"])
    rows = _in_all_layers(tables, "control", "random")
    return rows[rows["clean_verdict"] == RIGHT]


def _in_all_layers(tables: Tables, name: str, anchor: str) -> pd.DataFrame:
    """They are of one knockout mode, so that no sentence mixes two: `zero`, if any job has it."""
    modes = {entry.settings.get("knockout.mode") for entry in tables.entries.values()}
    mode = "zero" if "zero" in modes else "renormalize"
    wanted = {"anchor": anchor, "layers": "all", "layers.width": None, "knockout.mode": mode}
    rows = tables.frames[name]
    return rows[[tables.entries[job, result].settings == wanted for job, result in rows[IDS].to_numpy()]]
