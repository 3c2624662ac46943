"""Computing detectors' inputs. A forward pass is run only if some detector asks for its result."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor

from anchoring.detection.rauq import read_attention_to_previous
from anchoring.detection.reweighting import Reweighter
from anchoring.detection.sampling import draw_samples
from anchoring.detection.training import Evidence
from anchoring.errors import NotApplicable
from anchoring.naming import digest
from anchoring.pipeline.activations import read_prompt_end
from anchoring.pipeline.answers import first_choice_probability, prompter_for
from anchoring.pipeline.examples import Example
from anchoring.pipeline.workspace import Workspace
from anchoring.probes.pathways import Contrast, Layers


def gather(workspace: Workspace, examples: Sequence[Example], clean: Layers, contrast: Contrast) -> Evidence:
    coins = torch.tensor([int(digest(["coin", one.question.text]), 16) % 2 == 1 for one in examples])
    p_true = cache(lambda: _p_true(workspace, examples))
    return Evidence(
        clean,
        contrast,
        [answer_logprobs(one) for one in examples],
        coins,
        p_true,
        Reweighter(workspace, examples),
        samples=cache(partial(draw_samples, workspace, examples)),
        prompt_end=cache(partial(read_prompt_end, workspace, examples)),
        attention_to_previous=cache(partial(read_attention_to_previous, workspace, examples)),
    )


def answer_logprobs(example: Example) -> Tensor:
    """The log-probability of each exact answer token."""
    return torch.tensor([example.logprobs[at - example.prompt_length] for at in example.answer_tokens])


def _p_true(workspace: Workspace, examples: Sequence[Example]) -> Tensor:
    """Ask the model whether its answer is True or False, and return P(True)."""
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
