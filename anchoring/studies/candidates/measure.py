"""Candidates: put the gold answer and wrong ones in place of the model's, and score each in two ways."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, permutations
from math import inf

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchoring.data.questions import asked
from anchoring.errors import NotApplicable
from anchoring.job import StudyRequest
from anchoring.lm.engine.layout import Row
from anchoring.pipeline.drops import TOO_LONG
from anchoring.pipeline.examples import Example, encode_in_text, space_before_answer
from anchoring.pipeline.probed import Findings, ProbedJob, first
from anchoring.pipeline.responding import total_logprobs
from anchoring.pipeline.workspace import Workspace
from anchoring.store.cache import Arrays
from anchoring.studies.candidates import MATCHED_NATS, rivals
from anchoring.text.spans import covered_text

Ids = tuple[int, ...]
Candidate = tuple[int, str]
"""The index of an example, and the answer that takes the place of its own."""


@dataclass(frozen=True)
class Comparison:
    """One gold answer against one wrong answer, or in a swap two against two."""

    rival: str
    owner: int
    """The example with which it belongs to a half-sample, and is resampled."""
    gold: tuple[Candidate, ...]
    wrong: tuple[Candidate, ...]


@dataclass(frozen=True)
class Plan:
    comparisons: list[Comparison]
    rows: dict[Candidate, Row]
    logprobs: dict[Candidate, float]
    left_out: dict[str, int]


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    probed.require_answer_is_read()
    plan = probed.once(request.name, partial(_plan, request=request))
    # In this order a question's candidates are neighbours, and so share its prompt in one pass.
    reads = sorted({(c, at) for one in plan.comparisons for c in one.gold + one.wrong for at, _ in one.gold})
    logits = probed.logits("candidates", [at for _, at in reads], [plan.rows[c] for c, _ in reads])[0]
    place = {read: number for number, read in enumerate(reads)}
    readable = _with_readers(probed, plan.comparisons)
    comparisons, readers = [one for one, _ in readable], [at for _, at in readable]
    owners = [one.owner for one in comparisons]

    table = pd.DataFrame({"id": probed.ids(owners), "rival": [one.rival for one in comparisons]})
    table["first_id"] = probed.ids([one.gold[0][0] for one in comparisons])
    table["second_id"] = probed.ids([one.gold[-1][0] for one in comparisons])
    table["gold_answer"] = [one.gold[0][1] for one in comparisons]
    table["wrong_answer"] = [one.wrong[0][1] for one in comparisons]
    table["layer"] = probed.probes.best_layer[probed.folds[readers]].numpy()
    layered: dict[str, Tensor] = {}
    for side in ("gold", "wrong"):
        sides = [(getattr(one, side), at) for one, at in readable]
        layered[side] = logits[
            torch.tensor([[place[own[0], at], place[own[-1], at]] for own, at in sides])
        ].mean(1)
        table[f"logit_{side}"] = probed.at_best_layer(layered[side], readers).numpy()
        table[f"logprob_{side}"] = [sum(plan.logprobs[c] for c in own) / len(own) for own, _ in sides]
    return Findings(table, plan.left_out, parts=_by_layer(probed, table, owners, layered))


def _with_readers(probed: ProbedJob, comparisons: list[Comparison]) -> list[tuple[Comparison, int]]:
    """Each comparison with an example whose probes were fitted on none of its questions.

    A swap's questions share one of the job's folds. A half-sample has other folds, and leaves out the swaps
    whose questions are in two of them.
    """
    among, folds, found = probed.among.tolist(), probed.folds.tolist(), []
    for one in comparisons:
        inside = [at for at, _ in one.gold if among[at]] or [one.gold[0][0]]
        if folds[inside[0]] == folds[inside[-1]]:
            found.append((one, inside[0]))
    return found


def _by_layer(
    probed: ProbedJob, table: pd.DataFrame, owners: list[int], logits: dict[str, Tensor]
) -> dict[str, pd.DataFrame]:
    """Every layer's margin, for only the comparisons that the claim rests on."""
    margin = table["logprob_gold"] - table["logprob_wrong"]
    kept = np.flatnonzero(table["rival"].isin(["same_kind", "swap"]) & (margin.abs() <= MATCHED_NATS))
    if not len(kept):
        return {}
    rows = probed.by_layer([owners[at] for at in kept], probe=(logits["gold"] - logits["wrong"])[kept])
    places = kept.repeat(probed.probes.depth)
    rival, logprob = table["rival"].to_numpy()[places], margin.to_numpy()[places]
    return {"layers": rows.assign(comparison=places, rival=rival, logprob=logprob)}


def _plan(probed: ProbedJob, request: StudyRequest) -> Plan:
    examples, checkpoint = probed.examples, probed.workspace.checkpoint
    with_gold = [at for at, one in enumerate(examples) if rivals.gold_answer(one.question)]
    if not with_gold:
        raise NotApplicable("no question has an accepted answer: name their column in dataset.columns.answer")
    distinct = sorted({asked(examples[at].question): at for at in reversed(with_gold)}.values())
    indices, left_out = first(distinct, request.options.limit)
    drawn = compare(probed, indices, request.options.rivals, request.config.seed)

    candidates = sorted({candidate for one in drawn for candidate in one.gold + one.wrong})
    spaces = {at: space_before_answer(checkpoint.tokenizer, examples[at]) for at in indices}
    tokens = {(at, text): encode_in_text(checkpoint.tokenizer, spaces[at] + text) for at, text in candidates}
    rows = {candidate: _row(examples[candidate[0]], ids) for candidate, ids in tokens.items()}
    rows = {candidate: row for candidate, row in rows.items() if len(row.ids) <= (checkpoint.context or inf)}
    comparisons = [one for one in drawn if all(candidate in rows for candidate in one.gold + one.wrong)]
    if not comparisons:
        raise NotApplicable("no question has a wrong answer to compare with that fits the model's context")

    with_rival, used = ({one.gold[0][0] for one in own} for own in (drawn, comparisons))
    left_out |= {
        "no accepted answer": len(examples) - len(with_gold),
        "another response to the same question": len(with_gold) - len(distinct),
        "no wrong answer to compare with": len(indices) - len(with_rival),
        TOO_LONG: len(with_rival) - len(used),
    }
    logprobs = _logprobs(probed.workspace, [(_before_answer(examples[c[0]]), tokens[c]) for c in rows])
    return Plan(comparisons, rows, dict(zip(rows, logprobs, strict=True)), left_out)


def compare(probed: ProbedJob, indices: list[int], count: int, seed: int) -> list[Comparison]:
    """Each of these examples' gold answer against its rivals, and the swaps.

    A swap sets two questions with their gold answers against the same two with each other's. Either answer
    is then on both sides, so any liking for it cancels. The swaps of one set have one owner.
    """
    questions = [probed.examples[at].question for at in indices]
    gold = {at: rivals.gold_answer(question) for at, question in zip(indices, questions, strict=True)}

    def against(rival: str, at: int, answer: str) -> Comparison:
        return Comparison(rival, at, ((at, gold[at]),), ((at, answer),))

    found = []
    for at, question in zip(indices, questions, strict=True):
        if probed.labels[at]:
            continue
        own = covered_text(probed.examples[at].response, probed.examples[at].answer_chars)
        if rivals.is_wrong(own, question):
            found.append(against("own", at, own))
    for places in rivals.draw_sets(questions, probed.folds[indices].tolist(), count + 1):
        members = [indices[place] for place in places]
        found += [against("same_kind", i, gold[j]) for i, j in permutations(members, 2)]
        found += [
            Comparison("swap", members[0], ((i, gold[i]), (j, gold[j])), ((i, gold[j]), (j, gold[i])))
            for i, j in combinations(members, 2)
        ]
    others = rivals.draw_other_kinds(questions, seed)
    return found + [against("other_kind", indices[i], gold[indices[j]]) for i, j in others.items()]


def _before_answer(example: Example) -> Ids:
    return example.input_ids[: example.answer_tokens[0]]


def _row(example: Example, answer: Ids) -> Row:
    """The example with `answer` in place of its exact answer, up to the token that the probes read."""
    ids = _before_answer(example) + answer + example.row().ids[example.answer_tokens[-1] + 1 :]
    return Row(ids, (len(ids) - 1,))


def _logprobs(workspace: Workspace, pairs: Sequence[tuple[Ids, Ids]]) -> list[float]:
    """The log-probability of each answer's tokens, after those before it."""

    def compute(part: Sequence[tuple[Ids, Ids]]) -> Arrays:
        rows = [Row(before, (len(before) - 1,)) for before, _ in part]
        return {"logprob": np.array(total_logprobs(workspace.checkpoint, rows, [a for _, a in part], None))}

    shards = workspace.fill(
        "candidates' log-probabilities", workspace.shards("candidates", [], pairs, compute)
    )
    return [float(value) for arrays in shards for value in arrays["logprob"]]
