"""The sentences that open the report, computed from its tables: what was found, and what is doubtful.

A sentence says that something is so only for the jobs whose interval shows it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pandas as pd

from anchoring.report import registry, words
from anchoring.report.claims import NOT_RUN, NOT_SUPPORTED, SUPPORTED, TOO_FEW
from anchoring.report.page.grids import minus
from anchoring.report.stats.intervals import MIN_GROUP
from anchoring.report.summary import estimate
from anchoring.report.tables import facets, groups
from anchoring.report.tables.catalogue import IDS, Tables
from anchoring.report.tables.saved_job import A_ANCHORED, PATHWAYS, Q_ANCHORED, UNGROUPED
from anchoring.store import health


@dataclass(frozen=True)
class Sentence:
    text: str
    details: list[str] = field(default_factory=list)
    """A line for each job that it is about, shown on demand."""
    warning: bool = False
    """It is a warning about the health of the inputs."""


def spread(rows: pd.DataFrame, column: str, unit: str = "", decimals: int = 0) -> str:
    """One estimate with its interval, or the lowest and the highest of several. No value may be absent."""
    if len(rows) == 1 and f"{column}_low" in rows:
        return minus(estimate(rows.iloc[0], column, unit))
    low, high = rows[column].min(), rows[column].max()
    ends = (minus(f"{end:{'+' if column == 'delta_p' else ''}z.{decimals}f}") for end in (low, high))
    return " to ".join(dict.fromkeys(ends)) + unit


def where(some: pd.DataFrame, of: pd.DataFrame, tables: Tables) -> str:
    """Such as ` in 7 of 10 jobs`, for `some` rows of the table `of`. Empty if the sweep has one result."""
    count, total = (len(rows[IDS].drop_duplicates()) for rows in (some, of))
    jobs = of["job"].nunique()
    unit = "jobs" if total == jobs else "results"
    if jobs < len(tables.jobs):
        if total == 1:
            return " in the one job with such a result"
        return f" in {count} of the {total} {unit}" + (" with such a result" if total == jobs else "")
    if total == 1:
        return ""
    if count == total:
        return f" in both {unit}" if total == 2 else f" in all {total} {unit}"
    return f" in {count} of {total} {unit}"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def lines(rows: pd.DataFrame, texts: Sequence[str], tables: Tables) -> list[str]:
    """Each row's job with its text."""
    return [f"{tables.title(tables.jobs[job])}: {text}" for job, text in zip(rows["job"], texts, strict=True)]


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


def headline_claims(claims: pd.DataFrame | None) -> dict[str, pd.DataFrame]:
    """The rows of `claims.csv` for each of the claims that the others rest on."""
    texts = [claim.text for one in registry.sections().values() for claim in one.claims if claim.headline]
    return {} if claims is None else {text: claims[claims["claim"] == text] for text in texts}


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
        same=rows["n_q"].where(rows["clean_verdict"] == groups.RIGHT, rows["n_a"]),
        n=rows["n_q"] + rows["n_a"],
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
