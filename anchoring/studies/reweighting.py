"""Pathway Reweighting: learning, through the frozen model, how much the answer should attend to the question."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from anchoring.config.method import ReweightingConfig
from anchoring.lm.edits import Reweight
from anchoring.lm.layout import Row
from anchoring.lm.memory import GRADIENT_COST
from anchoring.lm.past import Past
from anchoring.probes.detectors import scales
from anchoring.probes.solver import balanced_weights
from anchoring.probes.training import Parameters, Training
from anchoring.studies.examples import Example
from anchoring.studies.workspace import Workspace

_STEP_EXAMPLES = 96


@dataclass
class Reweighter:
    """Runs examples with their answer → question edges scaled. Only the answer's tokens are computed again."""

    space: Workspace
    examples: Sequence[Example]

    def __post_init__(self) -> None:
        self.rows = [example.row(example.question_tokens, example.answer_tokens) for example in self.examples]

    def __call__(self, scale: Tensor) -> Tensor:
        return self.each([scale])[0]

    def each(self, scale_sets: Sequence[Tensor]) -> Tensor:
        """Sets × examples × width: the activations under each set of scales (examples × layers)."""

        def run(batch: list[int]) -> Tensor:
            past = self.prompts(batch, max(scale.shape[1] for scale in scale_sets))
            return torch.stack(
                [self.read(batch, scale[batch], past).float().cpu() for scale in scale_sets], dim=1
            )

        return torch.stack(self.space.checkpoint.decoder.map(self.rows, run), dim=1)

    def prompts(self, batch: list[int], depth: int) -> Past:
        decoder = self.space.checkpoint.decoder
        prompts = [self.rows[index].ids[: self.examples[index].answer_tokens[0]] for index in batch]
        return decoder.remember(prompts, decoder.prefix(self.rows), depth)

    def read(self, batch: list[int], scale: Tensor, past: Past) -> Tensor:
        rows: list[Row] = [self.rows[index] for index in batch]
        decoder, site = self.space.checkpoint.decoder, self.space.config.probe.site
        return decoder.activations(rows, site, Reweight(scale), past, depth=scale.shape[1])[0, :, -1]


@dataclass
class _Learner:
    """One training set's α and probe."""

    training: Training
    lr: float
    alpha: Tensor = field(init=False)

    def __post_init__(self) -> None:
        training = self.training
        self.features, self.probe = training.features.cpu().clone(), training.probe
        self.gate = training.gate.logits(self.features, training.folds).sigmoid()
        self.weights = balanced_weights(training.labels.float(), training.among)
        self.alpha = torch.zeros(2, training.layer + 1, dtype=torch.float64, requires_grad=True)
        self.optimizer = torch.optim.Adam([self.alpha], lr=self.lr)

    def gradients(self, model: Reweighter, batch: list[int], past: Past) -> Tensor:
        """Batch × layers: the gradient of each example's loss on its scales; zero outside the training set."""
        gradients = torch.zeros(len(batch), self.alpha.shape[1], dtype=torch.float64)
        mine = self.training.among[batch]
        if rows := [index for index, keep in zip(batch, mine, strict=True) if keep]:
            scale = scales(self.gate[rows], self.alpha.detach()).requires_grad_()
            features = model.read(rows, scale, past).float().cpu()
            # A probe that has seen an example is too sure of it to teach the α anything.
            logits = self.probe.logits(features, self.training.folds[rows])
            labels = self.training.labels[rows].double()
            loss = binary_cross_entropy_with_logits(
                logits, labels, self.weights[rows].double(), reduction="sum"
            )
            gradients[mine] = torch.autograd.grad(loss, scale)[0]
            self.features[rows] = features.detach()
        return gradients

    def step(self, batch: list[int], gradients: Tensor) -> None:
        self.optimizer.zero_grad()
        scales(self.gate[batch], self.alpha).backward(gradients / _STEP_EXAMPLES)
        self.optimizer.step()
        with torch.no_grad():
            self.alpha.clamp_(min=0)[1].clamp_(max=1)  # an α_A above 1 would make weights negative


def train(model: Reweighter, trainings: Sequence[Training], config: ReweightingConfig) -> list[Parameters]:
    """The α take Adam steps, and the probe is fitted again after each epoch.

    All training sets learn side by side, so a batch's prompts are computed once for them all.
    """
    space = model.space
    learners = [_Learner(training, config.lr) for training in trainings]
    count = len(model.rows[: config.limit])
    generator = torch.Generator().manual_seed(space.config.probe.seed)
    for epoch in range(config.epochs):
        steps = torch.randperm(count, generator=generator).split(_STEP_EXAMPLES)
        for step in space.track(f"train pr {epoch + 1}/{config.epochs}", steps, "step"):
            _step(model, learners, step.tolist())
        if epoch + 1 == config.epochs or count < len(model.rows):  # else the epoch has just seen them all
            current = model.each([scales(learner.gate, learner.alpha.detach()) for learner in learners])
            for learner, features in zip(learners, current, strict=True):
                learner.features = features
        for learner in learners:
            learner.probe = learner.training.fit(learner.features)
    return [
        learner.training.parameters(gate=learner.training.gate, probe=learner.probe)
        | {"alpha": learner.alpha.detach()}
        for learner in learners
    ]


def _step(model: Reweighter, learners: list[_Learner], step: list[int]) -> None:
    def run(part: list[int]) -> list[tuple[Tensor, ...]]:
        batch = [step[index] for index in part]
        past = model.prompts(batch, max(learner.alpha.shape[1] for learner in learners))
        return list(zip(*(learner.gradients(model, batch, past) for learner in learners), strict=True))

    # Batches are sized by all their tokens, but only the answer's keep activations for the gradient.
    by_row = model.space.checkpoint.decoder.map(
        [model.rows[index] for index in step], run, cost=GRADIENT_COST // 4
    )
    for learner, gradients in zip(learners, zip(*by_row, strict=True), strict=True):
        learner.step(step, torch.stack(gradients))
