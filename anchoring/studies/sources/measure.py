"""Sources: cross questions with other examples' answers, and split the probe's logit into four parts."""

import random
from collections import defaultdict
from collections.abc import Sequence
from math import inf

import pandas as pd
import torch
from torch import Tensor

from anchoring.errors import NotApplicable
from anchoring.job import StudyRequest
from anchoring.pipeline.drops import TOO_LONG
from anchoring.pipeline.examples import Example
from anchoring.pipeline.probed import Findings, ProbedJob, first
from anchoring.studies.sources.crossing import Crosser

Pair = tuple[int, int]
"""The index of the example that gives the question, and of the one that gives the answer."""


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    probed.require_answer_is_read()
    asked, left_out = first(range(len(probed.examples)), request.options.limit)
    examples = probed.examples[: len(asked)]
    drawn = draw_donors(examples, request.options.donors, request.config.seed)
    if not drawn:
        raise NotApplicable("no group has three different questions to cross")
    checkpoint = probed.workspace.checkpoint
    crosser = Crosser(examples, checkpoint.tokenizer, request.config.probe.token)
    rows = {pair: crosser.row(*pair) for i, own in drawn.items() for pair in _pairs(i, own)}
    room = checkpoint.context or inf
    donors = {i: own for i, own in drawn.items() if all(len(rows[p].ids) <= room for p in _pairs(i, own))}
    if not donors:
        raise NotApplicable("with other examples' answers, the inputs exceed the model's context")

    wanted = [(i, pair) for i, own in donors.items() for pair in _pairs(i, own)]
    order = sorted(range(len(wanted)), key=lambda at: wanted[at][1])  # a shard runs each question once
    logits = probed.logits("sources", [wanted[at][0] for at in order], [rows[wanted[at][1]] for at in order])
    by_example = logits[0, torch.tensor(order).argsort()].unflatten(0, (len(donors), -1))

    ids = [probed.ids([i, j, k]) for i, own in donors.items() for j, k in own]
    return Findings(
        probed.by_layer(list(donors), **_split(by_example)),
        left_out | {"no donors in its group": len(asked) - len(drawn), TOO_LONG: len(drawn) - len(donors)},
        {"crossed": "responses" if crosser.whole_responses else "exact answers"},
        {"donors": pd.DataFrame(ids, columns=["id", "question_donor", "answer_donor"])},
    )


def draw_donors(examples: Sequence[Example], count: int, seed: int) -> dict[int, list[Pair]]:
    """`count` pairs of donors for each example whose group has two other questions.

    An example and a pair of its donors ask three different questions, even where a question has several
    responses. The draw sees neither labels nor gold answers.
    """
    groups: dict[str | None, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, example in enumerate(examples):
        groups[example.question.group][" ".join(example.question.text.casefold().split())].append(index)
    donors: dict[int, list[Pair]] = {}
    for questions in groups.values():
        texts = list(questions)
        for own, members in questions.items() if len(texts) >= 3 else ():
            for rank, index in enumerate(members):
                rng = random.Random(f"{seed} donors {rank} {own}")
                donors[index] = []
                for _ in range(count):
                    one, other = [text for text in rng.sample(texts, 3) if text != own][:2]
                    donors[index] += [(rng.choice(questions[one]), rng.choice(questions[other]))]
    return dict(sorted(donors.items()))


def _pairs(i: int, donors: Sequence[Pair]) -> list[Pair]:
    """What to run for example `i`, in the order that `_split` reads.

    Its own pair runs again, so that below float32 it shares its question's rounding with the crossed ones.
    """
    return [(i, i), *(pair for j, k in donors for pair in ((j, k), (j, i), (i, k)))]


def _split(logits: Tensor) -> dict[str, Tensor]:
    """From examples × pairs × layers to the clean logit and its four parts, each examples × layers."""
    clean = logits[:, 0]
    kind, own_answer, own_question = logits[:, 1:].unflatten(1, (-1, 3)).mean(dim=1).unbind(dim=1)
    answer, question = own_answer - kind, own_question - kind
    match = clean - kind - answer - question
    return {"logit": clean, "kind": kind, "answer": answer, "question": question, "match": match}
