"""Sources: cross questions with other examples' answers, and split the probe's logit into four parts."""

import random
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor

from anchoring.errors import NotApplicable
from anchoring.job import StudyRequest
from anchoring.pipeline.crossing import Crosser
from anchoring.pipeline.examples import Example
from anchoring.pipeline.probed import Findings, ProbedJob, first

Pair = tuple[int, int]
"""The index of the example that gives the question, and of the one that gives the answer."""


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    probed.require_answer_is_read()
    asked, left_out = first(range(len(probed.examples)), request.options.limit)
    examples = probed.examples[: len(asked)]
    donors = draw_donors(examples, request.options.donors, request.config.seed)
    if not donors:
        raise NotApplicable("no group has three different questions to cross")

    # The example's own pair runs again, so that below float32 it rounds as the crossed ones do.
    wanted = [(i, pair) for i, drawn in donors.items() for pair in _pairs(i, drawn)]
    order = sorted(range(len(wanted)), key=lambda at: wanted[at][1])  # a shard runs each question once
    crosser = Crosser(examples, probed.workspace.checkpoint.tokenizer, request.config.probe.token)
    rows = [crosser.row(*wanted[at][1]) for at in order]
    logits = probed.logits("sources", [wanted[at][0] for at in order], rows)[0]
    by_example = logits[torch.tensor(order).argsort()].unflatten(0, (len(donors), -1))

    drawn = [probed.ids([i, j, k]) for i, pairs in donors.items() for j, k in pairs]
    return Findings(
        probed.by_layer(list(donors), **_split(by_example)),
        left_out | {"no donors in its group": len(asked) - len(donors)},
        {"crossed": "responses" if crosser.whole_responses else "exact answers"},
        {"donors": pd.DataFrame(drawn, columns=["id", "question_donor", "answer_donor"])},
    )


def draw_donors(examples: Sequence[Example], count: int, seed: int) -> dict[int, list[Pair]]:
    """`count` pairs of donors for each example whose group has two other questions.

    An example and a pair of its donors ask three different questions, even where a question has several
    responses. The draw sees neither labels nor gold answers.
    """
    groups: dict[str | None, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, example in enumerate(examples):
        groups[example.question.group][" ".join(example.question.text.casefold().split())].append(index)
    donors = {}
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
    """What to run for example `i`, in the order that `_split` reads."""
    return [(i, i), *(pair for j, k in donors for pair in ((j, k), (j, i), (i, k)))]


def _split(logits: Tensor) -> dict[str, Tensor]:
    """From examples × pairs × layers to the clean logit and its four parts, each examples × layers."""
    clean = logits[:, 0]
    kind, own_answer, own_question = logits[:, 1:].unflatten(1, (-1, 3)).mean(dim=1).unbind(dim=1)
    answer, question = own_answer - kind, own_question - kind
    match = clean - kind - answer - question
    return {"logit": clean, "kind": kind, "answer": answer, "question": question, "match": match}
