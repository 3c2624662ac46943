"""What a generation step costs on a simulated GPU: bytes, waits and operations. No clock is read."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers import AttentionInterface

from anchoring.lm.engine import attention
from anchoring.lm.engine.decoder import Decoder
from anchoring.lm.engine.edits import Edit, Knockout
from anchoring.lm.engine.generation import generate
from tests.devices import follow, simulated_devices
from tests.tiny import tiny_model


@dataclass(frozen=True)
class StepCosts:
    traffic: float
    """The bytes of keys and values moved, over those of reading each row's once, with no padding."""
    syncs: float
    operations: float
    """With one layer."""


def step_costs(rows: int, prefix: int, new_tokens: int, edit: Edit | None = None) -> StepCosts:
    """Means over the steps of a bfloat16 model, for questions of about 20 tokens and uneven answers."""
    rng = random.Random(0)
    lengths = [int(rng.lognormvariate(3, 0.4)) for _ in range(rows)]
    prompts = [(*[7] * prefix, *rng.choices(range(2, 600), k=length)) for length in lengths]
    ends = [rng.randint(new_tokens // 8, 3 * new_tokens // 2) for _ in prompts]
    attended: list[int] = []

    def following(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any) -> Any:
        follow(key)
        follow(value)
        return attention.attend(module, query, key, value, mask, **options)

    def choose(logits: Tensor, batch: list[int], steps: list[int]) -> Tensor:
        if any(steps):
            attended.append(sum(len(prompts[row]) + step for row, step in zip(batch, steps, strict=True)))
        else:
            counts.clear()  # the prompts' pass is not a step
        ending = [int(step == ends[row]) for row, step in zip(batch, steps, strict=True)]
        return torch.tensor(ending).to(logits.device, non_blocking=True)

    with simulated_devices() as counts, patch.dict(AttentionInterface._global_mapping, anchoring=following):
        decoder = Decoder(tiny_model(num_hidden_layers=1).bfloat16().to("sim:0"))
        generate(decoder, prompts, new_tokens, lambda ids: ids[-1] == 1, edit, choose)
    steps = len(attended)
    return StepCosts(
        counts.followed_bytes / (sum(attended) * decoder.token_bytes),
        counts.syncs / steps,
        counts.operations.total() / steps,
    )


def lines() -> Iterator[tuple[str, str]]:
    cases = {
        "after a shared prefix of 30 tokens": (30, None),
        "with no shared prefix": (0, None),
        "after that prefix, under a knockout": (30, Knockout(range(1))),
    }
    for name, (prefix, edit) in cases.items():
        costs = step_costs(256, prefix, 100, edit)
        yield (
            f"A generation step, {name}",
            f"{costs.traffic:.2f}× the keys and values of fused attention; {costs.syncs:.1f} host syncs; "
            f"{costs.operations:.0f} operations with one layer",
        )
