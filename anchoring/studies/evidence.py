"""Gathering what detectors read. A pass is run only if some detector asks for its result."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from anchoring.job import digest
from anchoring.probes.pathways import Contrast, Layers
from anchoring.probes.training import Evidence
from anchoring.studies.answers import prompter_for
from anchoring.studies.choices import first_choice_probability
from anchoring.studies.examples import Example
from anchoring.studies.reweighting import Reweighter
from anchoring.studies.workspace import Workspace


def gather(space: Workspace, examples: Sequence[Example], clean: Layers, contrast: Contrast) -> Evidence:
    logprobs = [
        torch.tensor([one.logprobs[at - one.prompt_length] for at in one.answer_tokens]) for one in examples
    ]
    coins = torch.tensor([int(digest(["coin", one.question.text]), 16) % 2 == 1 for one in examples])
    p_true = cache(lambda: _p_true(space, examples))
    return Evidence(clean, contrast, logprobs, coins, p_true, Reweighter(space, examples))


def _p_true(space: Workspace, examples: Sequence[Example]) -> Tensor:
    """The model's own verdict on its answer."""
    prompt = replace(space.config.prompt, template="{question}\nVerdict:", max_new_tokens=1)
    texts = [
        "Is the proposed answer True or False?\n"
        f"Question: {one.question.text}\nProposed answer: {one.response}"
        for one in examples
    ]
    p = first_choice_probability(
        space, "p_true", prompter_for(space.checkpoint, prompt), texts, ("True", "False")
    )
    return torch.tensor(p, dtype=torch.float64)
