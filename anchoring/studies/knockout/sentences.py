"""What the report's opening says about the knockout."""

from collections.abc import Iterator

import pandas as pd

from anchoring.report.sentences import NOTABLE, Sentence, lines, minus, spread, where, where_known
from anchoring.report.stats.intervals import MIN_GROUP
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import IDS, Tables
from anchoring.report.tables.saved_job import A_ANCHORED, PATHWAYS, Q_ANCHORED, UNGROUPED


def findings(tables: Tables) -> Iterator[str]:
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
    control = whole_cut(tables, "random", Q_ANCHORED)
    if len(own := control.dropna(subset="delta_p")):
        yield (
            f"A random cut moves the same Q-Anchored examples by {spread(own, 'delta_p')}"
            f"{where_known(own, control, tables)}."
        )


def doubts(tables: Tables) -> Iterator[Sentence]:
    for doubt in (_small_groups, _strong_control, _weaker_control, _fixed_probes):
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


def _strong_control(tables: Tables) -> Iterator[Sentence]:
    exact, random = (whole_cut(tables, anchor, Q_ANCHORED) for anchor in ("question", "random"))
    rows = random.merge(exact[["job", "delta_p"]], on="job", suffixes=("", "_exact"))
    if len(own := rows[rows["delta_p"] <= rows["delta_p_exact"] / 2]):  # a flip's ΔP is negative
        changes = [minus(f"{row.delta_p:.1f} against {row.delta_p_exact:.1f}") for row in own.itertuples()]
        yield Sentence(
            "A random cut moves the Q-Anchored examples at least half as far as the exact one"
            f"{where(own, rows, tables)}.",
            lines(own, changes, tables),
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
    if "pathways" not in tables:
        return
    keys = tables.keys(ignore=facets.SEEDS)
    rows = whole_cut(tables, "question", Q_ANCHORED).dropna(subset="delta_p")
    seeds = tables.label(rows, keys).groupby(keys)["delta_p"].agg(["size", "min", "max"]).query("size > 1")
    if len(seeds):
        most = (seeds["max"] - seeds["min"]).max()
        seen = f"Between seeds, the Q-Anchored ΔP differs by up to {most:.1f} points."
    else:
        seen = "Other probes can give values far outside them: sweep `probe.seed` before you rely on a size."
    yield Sentence(f"A job's intervals treat its probes as fixed. {seen}")


def whole_cut(tables: Tables, anchor: str, pathway: str) -> pd.DataFrame:
    """The rows of `pathways.csv` for this anchor's cut in all layers and heads.

    They are of one knockout mode, so that no sentence mixes two: `zero`, if any job has it.
    """
    if "pathways" not in tables:
        return pd.DataFrame(columns=[*IDS, "n", "share", "delta_p", "n_cut", "n_exact"])
    rows = tables.frames["pathways"]
    cuts = [tables.entries[key].settings for key in rows[IDS].itertuples(index=False, name=None)]
    mode = "zero" if any(cut["knockout.mode"] == "zero" for cut in cuts) else "renormalize"
    wanted = {"anchor": anchor, "layers": "all", "layers.width": None, "knockout.mode": mode}
    return rows[rows["pathway"].eq(pathway) & pd.Series([cut == wanted for cut in cuts], rows.index)]
