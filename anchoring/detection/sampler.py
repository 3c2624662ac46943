"""Seeded sampling, as a `choose` for `generate`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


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
            # float32 has too few values near 1 to give a rare token its due.
            uniform = torch.rand(len(own), generator=generator, dtype=torch.float64, device=own.device)
            tokens.append((own / self.temperature - uniform.log_().neg_().log_()).argmax())
        return torch.stack(tokens)
