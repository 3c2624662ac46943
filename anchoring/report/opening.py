"""The sentences that open the report, computed from its tables: what was found, and what is doubtful.

A sentence says that something is so only for the jobs whose interval shows it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import pandas as pd

from anchoring.report import registry
from anchoring.report.claims import CONTRADICTED, INCONCLUSIVE, NOT_RUN, SUPPORTED
from anchoring.report.sentences import NOTABLE, Sentence, estimate, lines, spread, where, where_known
from anchoring.report.stats.intervals import INTERVALS
from anchoring.report.tables.catalogue import Tables
from anchoring.report.tables.overview import has_supplied_responses
from anchoring.store import health


def headline_claims(claims: pd.DataFrame | None) -> dict[str, pd.DataFrame]:
    """The rows of `claims.csv` for each of the claims that the others rest on."""
    texts = [claim.text for one in registry.sections().values() for claim in one.claims if claim.headline]
    return {} if claims is None else {text: claims[claims["claim"] == text] for text in texts}


def findings(tables: Tables, claims: pd.DataFrame | None) -> list[Sentence]:
    return _for_each_probe(_findings, tables, claims)


def doubts(tables: Tables, claims: pd.DataFrame | None) -> list[Sentence]:
    return _for_each_probe(_doubts, tables, claims)


def _for_each_probe(
    say: Callable[[Tables, pd.DataFrame | None], list[Sentence]], tables: Tables, claims: pd.DataFrame | None
) -> list[Sentence]:
    """No range or count mixes two kinds of probe. What is said of every kind is said once, and first."""
    said = {
        kind: say(own, None if claims is None else claims[claims["job"].isin(own.jobs)])
        for kind, own in tables.by_probe().items()
    }
    if len(said) < 2:
        return next(iter(said.values()), [])
    common: dict[str, Sentence] = {}
    labelled = []
    for kind, sentences in said.items():
        for one in sentences:
            if all(one.text in [other.text for other in own] for own in said.values()):
                earlier = common[one.text].details if one.text in common else []
                common[one.text] = replace(one, details=earlier + one.details)
            else:
                labelled.append(replace(one, text=f"{kind.capitalize()} probe: {one.text}"))
    return [*common.values(), *labelled]


def _findings(tables: Tables, claims: pd.DataFrame | None) -> list[Sentence]:
    of_studies = [section.findings(tables) for section in registry.sections().values()]
    texts = [_probe(tables), *of_studies, _supported(tables, claims)]
    return [Sentence(text) for text in map(" ".join, texts) if text]


def _probe(tables: Tables) -> Iterator[str]:
    if "jobs" not in tables:
        return
    jobs = tables.frames["jobs"]
    graded = jobs.dropna(subset="accuracy")
    supplied = [has_supplied_responses(tables.jobs[job].settings) for job in graded["job"]]
    for given, own in graded.groupby(pd.Series(supplied, graded.index, bool)):
        share, among = spread(own.drop(columns=INTERVALS), "accuracy", "%"), where_known(own, jobs, tables)
        if given:
            yield f"{share} of the supplied responses are right{among}; the probed model only read them."
        else:
            yield f"{share} of the answers are right{among}."
    if len(above := jobs[jobs["auc_low"] > 50]):
        yield (
            f"A probe tells right from wrong better than chance{where(above, jobs, tables)}, "
            f"with AUC {spread(above, 'auc')}."
        )


def _supported(tables: Tables, claims: pd.DataFrame | None) -> Iterator[str]:
    for text, rows in headline_claims(claims).items():
        if len(own := rows[rows["verdict"] == SUPPORTED]):
            yield f"“{text}” is supported{where(own, rows[rows['verdict'] != NOT_RUN], tables)}."


def _doubts(tables: Tables, claims: pd.DataFrame | None) -> list[Sentence]:
    return [
        *_health(tables),
        *_chance(tables),
        *_dropped(tables),
        *_unsupported(tables, claims),
        *(doubt for section in registry.sections().values() for doubt in section.doubts(tables)),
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
        for verdict in (CONTRADICTED, INCONCLUSIVE):
            if len(own := rows[rows["verdict"] == verdict]):
                why = f": {own['reason'].iloc[0]}" if own["reason"].nunique() == 1 else ""
                yield Sentence(
                    f"“{text}” is {verdict}{where(own, rows[rows['verdict'] != NOT_RUN], tables)}{why}.",
                    lines(own, list(own["reason"] + ". " + own["evidence"]), tables),
                )
