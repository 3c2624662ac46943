"""Token patching: give a right answer another example's exact question tokens, and read the probe again."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from math import inf

import pandas as pd

from anchoring.errors import NotApplicable
from anchoring.job import StudyRequest
from anchoring.pipeline.drops import TOO_LONG
from anchoring.pipeline.examples import Example, Patch, Positions, substitute
from anchoring.pipeline.probed import Findings, ProbedJob, first
from anchoring.text.spans import covered_text


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    examples, seed = _with_known_answers(probed.examples, probed.labels.tolist()), request.config.seed
    pool = [example for example in examples if example.question.gold]
    right = probed.labels.nonzero()[:, 0].tolist()
    asked, left_out = first(right, request.options.limit)
    found = {index: donor for index in asked if (donor := pick_donor(examples[index], pool, seed))}
    room = probed.workspace.checkpoint.context or inf
    donors = {
        index: donor
        for index, donor in found.items()
        if len(substitute(examples[index], exact_patch(examples[index], donor)).ids) <= room
    }
    if not donors:
        raise NotApplicable("no right answer has a donor with other exact tokens and another gold answer")
    indices = list(donors)
    patches = {
        "exact": [exact_patch(examples[index], donors[index]) for index in indices],
        "control": [control_patch(examples[index], donors[index], seed) for index in indices],
    }
    tables = []
    for name, patch_list in patches.items():
        rows = [substitute(examples[index], patch) for index, patch in zip(indices, patch_list, strict=True)]
        patched = probed.score(f"patch {name}", indices, rows)[0]
        table = {
            "id": probed.ids(indices),
            "patch": name,
            "donor": [donor.question.id for donor in donors.values()],
            "n_replaced": [len(patch) for patch in patch_list],
            "p_clean": probed.at_best_layer(probed.p_clean[indices], indices).numpy(),
            "p_patched": probed.at_best_layer(patched, indices).numpy(),
        }
        tables.append(pd.DataFrame(table))
    left_out |= {"wrong answer": len(examples) - len(right), "no donor": len(asked) - len(found)}
    left_out[TOO_LONG] = len(found) - len(donors)
    return Findings(pd.concat(tables, ignore_index=True), left_out)


def pick_donor(host: Example, examples: Sequence[Example], seed: int) -> Example | None:
    """A donor with the same gold answer would leave the host's answer right."""
    gold = {alias.casefold() for alias in host.question.gold}
    for donor in _shuffled(examples, random.Random(f"{seed} donor {host.question.text}")):
        offered, own = (_tokens(one, _swapped(one, host)) for one in (donor, host))
        if offered and offered != own and gold.isdisjoint(alias.casefold() for alias in donor.question.gold):
            return donor
    return None


def _shuffled(examples: Sequence[Example], rng: random.Random) -> Iterator[Example]:
    """Drawn one at a time, since the first is nearly always a donor."""
    left = list(examples)
    while left:
        yield left.pop(rng.randrange(len(left)))


def exact_patch(host: Example, donor: Example) -> Patch:
    """Each run of the host's tokens gives way to the donor's of the same rank; the last takes the rest."""
    own, offered = _runs(_swapped(host, host)), _runs(_swapped(donor, host))
    patch: dict[int, tuple[int, ...]] = dict.fromkeys(_swapped(host, host), ())
    for rank, positions in enumerate(offered):
        patch[own[min(rank, len(own) - 1)][0]] += _tokens(donor, positions)
    return patch


def control_patch(host: Example, donor: Example, seed: int) -> Patch:
    """As many of the host's other tokens, or all there are, each changed to another of the donor's."""
    rng = random.Random(f"{seed} control {host.question.text}")
    pools = [_tokens(donor, positions) for positions in (donor.other_tokens, donor.whole_question_tokens)]
    patch = {}
    for at in host.random_others(len(_swapped(host, host)), seed):
        different = ([token for token in pool if token != host.input_ids[at]] for pool in pools)
        if choices := next(filter(None, different), None):
            patch[at] = (rng.choice(choices),)
    return patch


def _with_known_answers(examples: Sequence[Example], labels: Sequence[bool]) -> list[Example]:
    """A question without gold answers takes the exact answers of its responses that are labelled right."""
    known = defaultdict(list)
    for one, is_right in zip(examples, labels, strict=True):
        if is_right and not one.question.gold:
            known[one.question.text, one.question.context].append(
                covered_text(one.response, one.answer_chars)
            )
    return [
        replace(one, question=replace(one.question, gold=tuple(answers)))
        if (answers := known.get((one.question.text, one.question.context))) and not one.question.gold
        else one
        for one in examples
    ]


def _swapped(example: Example, host: Example) -> Positions:
    """Subject for subject if the host names one, else all the exact tokens."""
    return example.subject_tokens if host.subject_tokens else example.question_tokens


def _tokens(example: Example, positions: Sequence[int]) -> tuple[int, ...]:
    return tuple(example.input_ids[at] for at in positions)


def _runs(positions: Positions) -> list[list[int]]:
    return [[at for _, at in run] for _, run in groupby(enumerate(positions), lambda pair: pair[1] - pair[0])]
