"""Gathering what detectors read. A pass is run only if some detector asks for its result."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from anchoring.detection.reweighting import Reweighter
from anchoring.detection.training import Evidence
from anchoring.errors import NotApplicable
from anchoring.job import digest
from anchoring.pipeline.answers import prompter_for
from anchoring.pipeline.examples import Example
from anchoring.pipeline.word_choice import first_choice_probability
from anchoring.pipeline.workspace import Workspace
from anchoring.probes.pathways import Contrast, Layers


def gather(workspace: Workspace, examples: Sequence[Example], clean: Layers, contrast: Contrast) -> Evidence:
    logprobs = [
        torch.tensor([one.logprobs[at - one.prompt_length] for at in one.answer_tokens]) for one in examples
    ]
    coins = torch.tensor([int(digest(["coin", one.question.text]), 16) % 2 == 1 for one in examples])
    p_true = cache(lambda: _p_true(workspace, examples))
    return Evidence(clean, contrast, logprobs, coins, p_true, Reweighter(workspace, examples))


def _p_true(workspace: Workspace, examples: Sequence[Example]) -> Tensor:
    """The model's own verdict on its answer."""
    checkpoint = workspace.checkpoint
    prompt = replace(
        workspace.config.prompt,
        template="{question}\nVerdict:",
        system=None,
        user="{question}",
        max_new_tokens=1,
    )
    prompter = prompter_for(checkpoint, prompt).without_reasoning()
    texts = [
        "Is the proposed answer True or False?\n"
        + (f"Passage: {one.question.context}\n" if one.question.context else "")
        + f"Question: {one.question.text}\nProposed answer: {one.response}"
        for one in examples
    ]
    if checkpoint.context and any(len(one.ids) >= checkpoint.context for one in prompter.encode(texts)):
        raise NotApplicable(f"asking for a verdict takes more than the model's {checkpoint.context} tokens")
    p = first_choice_probability(workspace, "p_true", prompter, texts, ("True", "False"))
    return torch.tensor(p, dtype=torch.float64)
