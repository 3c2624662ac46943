"""Simulated models, in which it is known which of the claims are true.

A right answer adds a signal to the activations, among noise with a few strong directions, as in a real model.
Part of that signal depends on the question, and is lost when the question is cut, replaced or removed. Every
such change also redraws some of the noise and shifts all examples alike. What a probe makes of that shift
depends on its fit, which is the variation that an interval over examples misses.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import expit

WIDTH = 256
STRENGTHS = (1.0, 1.8, 1.6)
"""The signal in each layer, in standard deviations of the noise."""

NO_SIGNAL, ONE_SIGNAL, EQUAL_CUTS = "no signal", "one signal", "equal cuts"
NUISANCE, TWO_PATHWAYS = "nuisance", "two pathways"
WORLDS = (NO_SIGNAL, ONE_SIGNAL, EQUAL_CUTS, NUISANCE, TWO_PATHWAYS)

TRUTH = {
    "Verdicts rest on the exact question tokens": "-+-++",
    "There are two pathways, not one shifted signal": "----+",
    "The answer alone carries truth signal": "--+++",
    "The match of question and answer carries truth signal": "-++++",
    "Patching flips Q-Anchored verdicts more": "-?-++",
    "Removing the question moves Q-Anchored more": "-??++",
    "Q-Anchored answers are more accurate": "-???+",
    "Q-Anchored subjects are more popular": "----+",
    "Activations tell which pathway is in use": "---++",
    "The cut removes truth signal": "-++++",
    "Truth signal survives the cut": "--+++",
    "Mixture-of-Probes beats the probe": "----?",  # one linear probe can read both directions
}
"""For each of `WORLDS`, whether a claim is true (+) or false (-) by design, or the design leaves it open."""

CLEAN, EXACT, RANDOM = "clean", "exact", "random"
PATCHED, CONTROL_PATCH, ALONE, CROSSED = "patched", "control patch", "alone", "crossed"


class Sample(Protocol):
    labels: np.ndarray
    popularity: np.ndarray
    depth: int

    def activations(self, answers: np.ndarray, change: str) -> np.ndarray:
        """Answers × layers × width: these examples' activations under a change to the input."""
        ...


class Noise:
    """A model's noise, with a few strong directions. Half of its variance is shared between the layers."""

    def __init__(self, model: np.random.Generator, width: int, depth: int) -> None:
        scales = np.arange(1, width + 1) ** -0.4
        rotation = np.linalg.qr(model.normal(size=(width, width))).Q
        self.mixing = (scales[:, None] * rotation / np.sqrt(np.mean(scales**2))).astype(np.float32)
        self._width, self._depth = width, depth

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        shared, own = (rng.standard_normal((count, k, self._width), np.float32) for k in (1, self._depth))
        return ((shared + own).reshape(-1, self._width) @ self.mixing).reshape(own.shape) / np.sqrt(2)


@dataclass
class Simulated:
    """A sample of `n` examples from one of `WORLDS`. Samples with other seeds come from the same model."""

    world: str
    n: int
    seed: int
    width: int = WIDTH
    depth: int = len(STRENGTHS)

    def __post_init__(self) -> None:
        model, rng = np.random.default_rng(0), self._rng("sample")
        self._source = Noise(model, self.width, self.depth)
        first, second, marker = np.linalg.qr(model.normal(size=(self.width, 3))).Q.T
        self._shift = 0.7 * model.normal(size=(self.depth, self.width)) @ self._source.mixing

        trait = rng.normal(size=self.n)  # the nuisance, or whether the example takes the question's pathway
        is_q = (trait > 0) & (self.world == TWO_PATHWAYS)
        is_a = (trait <= 0) & (self.world == TWO_PATHWAYS)
        self.labels = rng.random(self.n) < 0.4 + 0.12 * is_q - 0.12 * is_a
        self.popularity = rng.normal(size=self.n) + is_q
        self._dependence = {
            EQUAL_CUTS: np.full(self.n, 0.5),
            NUISANCE: expit(4 * trait),
            TWO_PATHWAYS: 1.0 * is_q,
        }.get(self.world, np.ones(self.n))
        # Two directions each get half of the examples, so they are stronger for the same AUC.
        size = {NO_SIGNAL: 0, TWO_PATHWAYS: np.sqrt(2)}.get(self.world, 1)
        direction = size * self.labels[:, None] * np.where(is_a[:, None], second, first)
        self._signal = np.array(STRENGTHS)[: self.depth, None] * direction[:, None]
        shown = {NUISANCE: 1.5 * trait, TWO_PATHWAYS: 1.5 * np.sign(trait)}.get(self.world, 0 * trait)
        self._marker = shown[:, None, None] * marker
        self._noise = self._source.draw(rng, self.n)

    def activations(self, answers: np.ndarray, change: str) -> np.ndarray:
        noise, signal = self._noise[answers], self._signal[answers]
        if change != CLEAN:
            mild = change in (RANDOM, CONTROL_PATCH) and self.world != EQUAL_CUTS
            signal = signal * (1 - (0.3 if mild else 1) * self._dependence[answers, None, None])
            fresh = self._source.draw(self._rng(change, *answers[:8]), len(answers))
            noise = 0.8 * noise + 0.6 * fresh + self._shift
        return (noise + signal + self._marker[answers]).astype(np.float32)

    def _rng(self, purpose: str, *keys: int) -> np.random.Generator:
        return np.random.default_rng([WORLDS.index(self.world), self.n, self.seed, *purpose.encode(), *keys])


@dataclass
class Recorded:
    """A sample of a real model's activations."""

    labels: np.ndarray
    by_change: dict[str, np.ndarray]

    def __post_init__(self) -> None:
        self.depth, self.popularity = self.by_change[CLEAN].shape[1], np.zeros(len(self.labels))

    def activations(self, answers: np.ndarray, change: str) -> np.ndarray:
        return self.by_change[change][answers]
