"""Candidates' section: how often the probe, and the model's own confidence, prefer the gold answer."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from anchoring.report.checks import beyond
from anchoring.report.plots.grouped import GroupedDots, as_part
from anchoring.report.plots.parts import Part
from anchoring.report.plots.view import View
from anchoring.report.section import Chart, Check, Claim, Curve, Find, OverSeeds, Section
from anchoring.report.sentences import spread, where
from anchoring.report.stats import bootstrap, intervals
from anchoring.report.stats.intervals import PERCENT, Estimate
from anchoring.report.tables import saved_job
from anchoring.report.tables.catalogue import DECIMALS, Tables
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result
from anchoring.studies.candidates import MATCHED_NATS

RIVALS = {"own": "Own answer", "same_kind": "Same kind", "other_kind": "Other kind", "swap": "Swapped pair"}
SCORERS = {"probe": Part("Probe", "#0a62a3"), "logprob": Part("Log-probability", "#e69f00")}
SMALLEST_PREFERENCE = 55
"""The lowest percentage of preferences for the gold answer that would matter."""

_TIE = 1e-5
"""Margins this small are rounding."""
_CLAIM_RESTS_ON = ("same_kind", "swap")


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    rows = saved_job.read(job, study, "logit_gold", "logit_wrong", "logprob_gold", "logprob_wrong")
    margins = {
        "probe": rows["logit_gold"] - rows["logit_wrong"],
        "logprob": rows["logprob_gold"] - rows["logprob_wrong"],
    }
    tables = tabulate_margins(rows.assign(**margins).reset_index())
    tables["candidates"]["left_out"] = saved_job.left_out(study)
    if "layers" in study.note["parts"] and len(layers := study.read("layers")):
        tables["candidates_layers"] = _by_layer(layers)
    return tables


def tabulate_margins(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """`rows` has each comparison's `id` and `rival`, and by how much each scorer prefers its gold side.

    Comparisons with one `id` count as one draw: a question's rivals, or the swaps in one set of questions.
    """
    shares, balanced = [], []
    for rival, matched in product(RIVALS, (False, True)):
        own = rows[rows["rival"] == rival]
        own = own[own["logprob"].abs() <= MATCHED_NATS] if matched else own
        for scorer in SCORERS:
            wins = pd.Series(_wins(own[scorer].to_numpy()), own.index)
            share = intervals.percent_of_questions("prefers_gold", wins, own["id"])
            shares.append({"rival": rival, "matched": matched, "scorer": scorer} | share | {"n": len(own)})
        if matched and rival in _CLAIM_RESTS_ON:
            balanced.append(pd.DataFrame({"rival": rival, "n": len(own)} | _balanced(own, own[["probe"]])))
    table = pd.DataFrame(shares)
    swapped = table["rival"] == "swap"
    return {
        "candidates": table[~swapped].reset_index(drop=True),
        "candidates_swap": table[swapped].reset_index(drop=True),
        "candidates_balanced": pd.concat(balanced, ignore_index=True),
    }


def _wins(margins: np.ndarray) -> np.ndarray:
    """1 where the gold side is preferred, and a half for a tie."""
    return np.where(np.abs(margins) < _TIE, 0.5, margins > 0)


def _balanced(matched: pd.DataFrame, margins: pd.DataFrame) -> Estimate:
    """For each column of `margins`, how often the gold side wins where the two sides are exactly as likely.

    Among matched comparisons the gold side is still the likelier one more often than not. So the wins are
    regressed on the log-probability's margin and its sign, and read at the intercept. That gives 50% to a
    scorer that only follows the log-probability, whether exactly or with noise.
    """
    logprob, wins = matched["logprob"].to_numpy(), 100 * _wins(margins.to_numpy())
    if min((logprob > 0).sum(), (logprob < 0).sum()) < intervals.fewest():
        return intervals.estimate("balanced", *np.full((3, wins.shape[1]), np.nan))
    terms = np.column_stack([np.ones(len(logprob)), 2 * _wins(logprob) - 1, logprob])
    counts = bootstrap.draws(matched["id"])

    def products(values: np.ndarray) -> np.ndarray:
        """[resample, term, column]: the sums of each term times each column."""
        return np.tensordot(counts, terms[:, :, None] * values[:, None], axes=1)

    intercepts = (np.linalg.pinv(products(terms)) @ products(wins))[:, 0]
    share, low, high = bootstrap.interval("balanced", intercepts.round(DECIMALS).clip(*PERCENT)).values()
    # Where gold wins every comparison, so it does in every resample, and that is no certainty.
    _, least, most = intervals.wilson("balanced", share / 100, len(matched)).values()
    return intervals.estimate("balanced", share, np.minimum(low, least), np.maximum(high, most))


def _by_layer(rows: pd.DataFrame) -> pd.DataFrame:
    frames = []
    for rival, own in rows.groupby("rival"):
        margins = own.pivot(index="comparison", columns="layer", values="probe")
        matched = own.groupby("comparison")[["id", "logprob"]].first()
        frames.append(pd.DataFrame({"rival": rival, "n": len(matched)} | _balanced(matched, margins)))
    return pd.concat(frames).sort_index(kind="stable").rename_axis("layer").reset_index()


def _prefers_gold(find: Find, rival: str, label: str, otherwise: str) -> Check:
    row = find("candidates_balanced", rival=rival)
    return beyond(f"{label} ({row['n']} pairs, %)", row, "balanced", otherwise, 50, size=SMALLEST_PREFERENCE)


def prefers_gold_when_matched(find: Find) -> list[Check]:
    otherwise = "the probe is not shown to prefer the gold answer to an equally likely wrong one"
    return [_prefers_gold(find, "same_kind", "Prefers gold to an equally likely answer", otherwise)]


def prefers_gold_when_swapped_too(find: Find) -> list[Check]:
    otherwise = "no preference is shown once a liking for particular answers is cancelled"
    return [*prefers_gold_when_matched(find), _prefers_gold(find, "swap", "Under the swap", otherwise)]


def findings(tables: Tables) -> Iterator[str]:
    if "candidates_balanced" not in tables:
        return
    rows = tables.frames["candidates_balanced"]
    for rival, what in (
        ("same_kind", "the gold answer to a wrong one that the model finds as likely"),
        ("swap", "two questions' gold answers to their equally likely swap"),
    ):
        own = rows[rows["rival"] == rival]
        if len(shown := own[own["balanced_low"] > 50]):
            share = spread(shown, "balanced", "%")
            yield f"The probe prefers {what} {share} of the time{where(shown, own, tables)}."


def draw(view: View) -> Figure:
    by = ["rival", "matched", "scorer"]
    frame = pd.concat([view.get(name, by) for name in ("candidates", "candidates_swap")], ignore_index=True)
    drawn = set(frame.loc[frame["n"] > 0, "rival"])
    groups = {rival: label.replace(" ", "\n") for rival, label in RIVALS.items() if rival in drawn}
    frame = as_part(frame, "prefers_gold", frame["rival"], frame["scorer"])
    dots = GroupedDots(view, "candidates", groups, SCORERS)
    rows = [
        dots.row(frame[frame["matched"] == matched], f"Prefers gold (%)\n{label}", line=50, limits=(-4, 104))
        for matched, label in ((False, "all pairs"), (True, "equally likely"))
    ]
    return dots.figure(frame, rows, "Wrong answer")


SECTION = Section(
    title="Truth or confidence",
    text=(
        "The gold answer and wrong ones take the place of the model's answer, and the probe and the "
        "log-probability each choose between two. In matched pairs the model finds the two about equally "
        f"likely: within {MATCHED_NATS} nat. A probe may also just dislike some answers, such as the model's "
        "favourite wrong ones. So the swap sets two questions with their gold answers against the same two "
        "with each other's, which cancels any liking for an answer as such."
    ),
    tables=("candidates", "candidates_swap", "candidates_balanced", "candidates_layers"),
    tabulate=tabulate,
    charts=(
        Chart(
            "candidates",
            "How often each scorer prefers the gold answer, at the folds' best layers: among all pairs, and "
            f"among those whose log-probabilities are within {MATCHED_NATS} nat. Chance is 50%.",
            "candidates",
            draw,
        ),
    ),
    shown={
        "candidates_balanced": "The probe's choice in matched pairs, adjusted for what difference in "
        "log-probability is left, so that confidence alone gives 50%.",
        "candidates": "Each fold at its own best layer. A tie counts as half.",
        "candidates_swap": "Two questions with their gold answers, against the same two with each other's.",
    },
    curves=(Curve("candidates_layers", "balanced", by="rival"),),
    claims=(
        Claim(
            "The probe reads truth beyond the model's confidence",
            prefers_gold_when_swapped_too,
            as_stated=prefers_gold_when_matched,
        ),
    ),
    findings=findings,
    over_seeds={"candidates_balanced": OverSeeds(("rival",), ("balanced",))},
    headers={
        "rival": "Wrong answer",
        "matched": "Matched",
        "scorer": "Scorer",
        "n": "Pairs",
        "prefers_gold": "Prefers gold (%)",
        "balanced": "Prefers gold, balanced (%)",
    },
    labels={"rival": RIVALS, "scorer": {name: part.label for name, part in SCORERS.items()}},
    ranges={"prefers_gold": PERCENT, "balanced": PERCENT},
)
