"""Sampling further answers to each question, and grouping those that mean the same."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log

import torch
from torch import Tensor

from anchoring.detection import SamplingSettings
from anchoring.errors import NotApplicable
from anchoring.lm.engine.generation import Completion
from anchoring.naming import digest
from anchoring.pipeline import answers
from anchoring.pipeline.examples import Example
from anchoring.pipeline.labels.annotate import find_answer_spans
from anchoring.pipeline.labels.assistant import assistant_workspace
from anchoring.pipeline.workspace import Workspace
from anchoring.store.cache import Arrays
from anchoring.text.grading import grade, is_refusal
from anchoring.text.spans import covered_text


@dataclass(frozen=True)
class Samples:
    """For each example, statistics of the answers that were sampled for its question."""

    agreement: Tensor
    """The share of the samples that mean the same as the example's own answer."""
    entropy: Tensor
    """The entropy of the samples' meanings, in nats."""
    tokens: Tensor
    """How many tokens were generated for them all."""


@dataclass(frozen=True)
class Sampler:
    """Draws each token from the model's whole distribution at a temperature.

    A draw depends only on its row's seed, the step and the logits, and so not on the batch. The token is the
    one whose logit is largest once Gumbel noise is added. Rounding can change that only in a near tie.
    """

    seeds: Sequence[str]
    """One for each prompt."""
    temperature: float = 1.0

    def __call__(self, logits: Tensor, rows: list[int], steps: list[int]) -> Tensor:
        generator = torch.Generator(logits.device)
        tokens = []
        for row, step, own in zip(rows, steps, logits, strict=True):
            seed = hashlib.sha256(f"{self.seeds[row]} {step}".encode()).digest()
            generator.manual_seed(int.from_bytes(seed[:8]))
            # float32 is too coarse near 1, and would draw rare tokens too seldom.
            uniform = torch.rand(len(own), generator=generator, dtype=torch.float64, device=own.device)
            tokens.append((own / self.temperature - uniform.log_().neg_().log_()).argmax())
        return torch.stack(tokens)


def draw_samples(workspace: Workspace, examples: Sequence[Example], settings: SamplingSettings) -> Samples:
    """Sample answers and compare them with each example's. Examples with the same prompt share samples."""
    prompts = [one.input_ids[: one.prompt_length] for one in examples]
    questions = {prompt: one.question for prompt, one in zip(prompts, examples, strict=True)}
    completions = sample(workspace, list(questions), settings)
    prompter = answers.prompter_for(workspace.checkpoint, workspace.config.prompt)
    responses = [answers.response_of(prompter, one)[0] for own in completions for one in own]
    # Marked phrases belong to the given response, and a sample's span must not depend on any grade.
    unlabelled = [replace(one, exact_answer=(), gold=(), correct=False) for one in questions.values()]
    asked = [one for one in unlabelled for _ in range(settings.samples)]
    with assistant_workspace(workspace) as llm:
        spans, _ = find_answer_spans(workspace, asked, responses, llm)
    exact = iter(
        "" if is_refusal(response) else covered_text(response, own)
        for response, own in zip(responses, spans, strict=True)
    )
    sampled = {prompt: [next(exact) for _ in range(settings.samples)] for prompt in questions}
    lengths = [sum(len(one.ids) for one in own) for own in completions]
    tokens = dict(zip(questions, lengths, strict=True))

    pairs = list(zip(prompts, examples, strict=True))
    agreeing = [
        agreement(covered_text(one.response, one.answer_chars), sampled[prompt], one.question.text)
        for prompt, one in pairs
    ]
    entropies = [entropy(sampled[prompt], one.question.text) for prompt, one in pairs]
    columns = (agreeing, entropies, [tokens[prompt] for prompt in prompts])
    return Samples(*(torch.tensor(column, dtype=torch.float64) for column in columns))


def sample(
    workspace: Workspace, prompts: Sequence[answers.Ids], settings: SamplingSettings
) -> list[list[Completion]]:
    """Each prompt's samples, cached. They are generated side by side, so the prompt is computed once."""
    checkpoint, config, count = workspace.checkpoint, workspace.config, settings.samples
    prompter, most = answers.prompter_for(checkpoint, config.prompt), config.prompt.max_new_tokens
    if checkpoint.context and max(map(len, prompts)) + most > checkpoint.context:
        raise NotApplicable(
            f"a prompt and prompt.max_new_tokens={most} exceed the model's {checkpoint.context} tokens"
        )

    def compute(part: Sequence[answers.Ids]) -> Arrays:
        seeds = [digest([config.seed, prompt, number]) for prompt in part for number in range(count)]
        repeated = [prompt for prompt in part for _ in range(count)]
        choose = Sampler(seeds, settings.temperature)
        return answers.to_arrays(answers.complete(checkpoint, prompter, repeated, choose=choose))

    key = [most, checkpoint.end_tokens, prompter.stop_rule, config.seed, count, settings.temperature]
    shards = workspace.fill("sample", workspace.shards("sample", key, prompts, compute))
    drawn = [one for arrays in shards for one in answers.from_arrays(arrays)]
    return [drawn[start : start + count] for start in range(0, len(drawn), count)]


def same_meaning(first: str, second: str, question: str) -> bool:
    """Whether the rule grader accepts each as the other. An empty answer is the same as no other."""
    if not (first and second):
        return False
    return first == second or (grade(first, second, question) and grade(second, first, question))


def agreement(answer: str, samples: Sequence[str], question: str) -> float:
    return sum(same_meaning(answer, other, question) for other in samples) / len(samples)


def entropy(samples: Sequence[str], question: str) -> float:
    """Each sample joins the first cluster whose first member means the same, or else starts one."""
    sizes: Counter[int] = Counter()
    for index, one in enumerate(samples):
        sizes[next((first for first in sizes if same_meaning(one, samples[first], question)), index)] += 1
    # Sorted, so that equal sizes give equal bits and tie in an AUC.
    return sum(size * log(len(samples) / size) for size in sorted(sizes.values())) / len(samples)
