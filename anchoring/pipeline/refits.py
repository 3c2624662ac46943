"""Fitting the probes again on half-samples, so that intervals can include the fit.

Two complementary halves are two independent runs of half the size, each with its own folds, strengths and
best layers. `report/tables/refits.py` turns the differences between them into intervals.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence

import pandas as pd

from anchoring.errors import NotApplicable
from anchoring.pipeline.probed import Findings, ProbedJob, Refit, fit_on_samples
from anchoring.probes.crossfit import draw_halves
from anchoring.probes.solver import NotFitted
from anchoring.store.jobs import refits_part
from anchoring.text.words import wording

log = logging.getLogger(__name__)


def fit_halves(probed: ProbedJob, layers: Sequence[int] | None = None) -> list[Refit]:
    """The probes of each half-sample; none, with a warning, if the job is too small to halve."""
    probe, questions = probed.workspace.config.probe, [example.question for example in probed.examples]
    if not probe.refits:
        return []
    texts, groups = [wording(one.text) for one in questions], [one.fold_key for one in questions]
    halves = draw_halves(probed.labels, texts, groups, probe.folds, probe.refits, probe.seed)
    try:
        if not halves:
            raise NotFitted("Half of the examples are too few to fit probes on: raise dataset.limit.")
        probes = fit_on_samples(probed.workspace, probed.clean, probed.labels, halves, "refit", layers)
    except NotFitted as reason:
        log.warning("This job's intervals hold its probes fixed, and are marked so. %s", reason)
        return []
    return list(zip(halves, probes, strict=True))


def run_on_halves(run: Callable[[ProbedJob], Findings], probed: ProbedJob) -> dict[str, pd.DataFrame]:
    """The further parts of a result: its tables again, with each `half`'s rows under that half's probes."""
    frames = defaultdict(list)
    for half in range(len(probed.refits)):
        view = probed.in_half(half)
        try:
            found = run(view)
        except NotApplicable:  # the report counts the pairs that are left
            continue
        ids = view.ids(view.among.nonzero()[:, 0].tolist())
        for part, table in ({"": found.table} | found.parts).items():
            rows = table[table["id"].isin(ids)].assign(half=half)
            frames[refits_part(part)].append(rows.astype(dict.fromkeys(rows.select_dtypes(float), "float32")))
    probed.passes_of_halves.clear()
    return {part: pd.concat(own, ignore_index=True) for part, own in frames.items()}
