"""What is doubtful: every warning about the inputs, and what the tables say against their own findings."""

from collections.abc import Iterator

import pandas as pd

from anchoring.report.claims.verdicts import NOT_RUN, NOT_SUPPORTED, TOO_FEW
from anchoring.report.page.grids import minus
from anchoring.report.page.opening.phrases import Sentence, headline_claims, lines, spread, where, whole_cut
from anchoring.report.stats import gaps
from anchoring.report.stats.intervals import MIN_GROUP
from anchoring.report.summary import estimate
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import IDS, Tables
from anchoring.report.tables.saved_job import PATHWAYS, Q_ANCHORED, UNGROUPED
from anchoring.store import health

RESTATES = 90
"""The percentage of examples whose pathway is their clean verdict, from which the report says so."""
NOTABLE = 10
"""The percentage of dropped answers, or of tokens that the control lacks, from which it says so."""


def doubts(tables: Tables, claims: pd.DataFrame | None) -> list[Sentence]:
    return [
        *_health(tables),
        *_chance(tables),
        *_dropped(tables),
        *_unsupported(tables, claims),
        *_restated(tables),
        *_small_groups(tables),
        *_strong_control(tables),
        *_weaker_control(tables),
        *_fixed_probes(tables),
    ]


def _health(tables: Tables) -> Iterator[Sentence]:
    if "health" not in tables:  # an export from before jobs reported it
        return
    rows = tables.frames["health"]
    for name, own in rows[rows["warning"].astype(bool)].groupby("measure", sort=False):
        warnings = [health.warning(row) for row in own.to_dict("records")]
        each = lines(own, warnings, tables)
        if len(own) == 1:
            yield Sentence(each[0] if len(tables.jobs) > 1 else warnings[0], warning=True)
        elif name == health.PROMPT:
            for text, same in own.groupby(pd.Series(warnings, own.index), sort=False):
                start = f"The prompt has a warning{where(same, rows, tables)}"
                yield Sentence(f"{start}: {text}", lines(same, [str(text)] * len(same), tables), warning=True)
        else:
            measure = health.MEASURES[str(name)]
            what = f"{spread(own, 'share', '%')} {measure.text.format(label='the same')}"
            yield Sentence(f"{what}{where(own, rows, tables)}. {measure.advice}", each, warning=True)


def _chance(tables: Tables) -> Iterator[Sentence]:
    if "jobs" not in tables:
        return
    jobs = tables.frames["jobs"]
    if len(own := jobs[jobs["best_layers"].ne("") & ~(jobs["auc_low"] > 50)]):
        yield Sentence(
            f"The probe is not shown to beat chance{where(own, jobs, tables)}, so its flips and pathways "
            "may be noise.",
            lines(own, [f"AUC {estimate(row, 'auc')}" for row in own.to_dict("records")], tables),
        )


def _dropped(tables: Tables) -> Iterator[Sentence]:
    if "jobs" not in tables:
        return
    jobs = tables.frames["jobs"]
    lost = jobs["questions"] - jobs["kept_right"] - jobs["kept_wrong"]
    jobs = jobs.assign(lost=100 * lost / jobs["questions"])
    if len(own := jobs[jobs["lost"] >= NOTABLE]):
        yield Sentence(
            f"{spread(own, 'lost', '%')} of the answers are left out of the curves"
            f"{where(own, jobs, tables)}.",
            lines(own, [f"{lost:.1f}%" for lost in own["lost"]], tables),
        )


def _unsupported(tables: Tables, claims: pd.DataFrame | None) -> Iterator[Sentence]:
    for text, rows in headline_claims(claims).items():
        for verdict, said in (
            (NOT_SUPPORTED, "is not supported"),
            (TOO_FEW, "has too few examples to judge"),
        ):
            if len(own := rows[rows["verdict"] == verdict]):
                yield Sentence(
                    f"“{text}” {said}{where(own, rows[rows['verdict'] != NOT_RUN], tables)}.",
                    lines(own, list(own["reason"] + ". " + own["evidence"]), tables),
                )


def _restated(tables: Tables) -> Iterator[Sentence]:
    """Whether Q-Anchored only means that the probe said right, or only that it said wrong."""
    if "audit_verdicts" not in tables:
        if "pathways" in tables:
            yield Sentence(
                "The flip defines the pathways, so a gap between them is partly built in. No audit tested "
                "whether they are two: add `audit` to `studies`."
            )
        return
    rows = tables.frames["audit_verdicts"]
    counts = rows.assign(
        same=rows["n_q"].where(rows["clean_verdict"] == gaps.RIGHT, rows["n_a"]), n=rows["n_q"] + rows["n_a"]
    )
    results = counts.groupby(IDS, sort=False, as_index=False)[["same", "n"]].sum()
    results["share"] = 100 * results["same"] / results["n"]
    if len(own := results[results["share"] >= RESTATES]):
        yield Sentence(
            f"The pathway mostly restates the probe's verdict{where(own, results, tables)}: "
            f"{spread(own, 'share', '%', 1)} of the examples are called right and flip, or are called wrong "
            "and hold.",
            lines(own, [f"{same} of {n}" for same, n in zip(own["same"], own["n"], strict=True)], tables),
        )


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
