"""Pathway Reweighting: learning, through the frozen model, how much the answer should attend to the question."""

from collections.abc import Sequence
from dataclasses import dataclass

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
from anchoring.probes.training import Parameters, Training, linear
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


class _Learner:
    """One training set's α during an epoch, with the gate and the probe held still."""

    def __init__(self, training: Training, start: Parameters, lr: float) -> None:
        self.training, self.probe = training, linear(start, "probe")
        self.features = training.features.cpu().clone()
        self.gate = linear(start, "gate").logits(self.features, training.folds).sigmoid()
        self.weights = balanced_weights(training.labels.float(), training.among)
        self.alpha = start["alpha"].clone().requires_grad_()
        self.optimizer = torch.optim.Adam([self.alpha], lr=lr)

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


def initial(training: Training) -> Parameters:
    """With every α at 0, the detector is the tuned probe."""
    alpha = torch.zeros(2, training.layer + 1, dtype=torch.float64)
    return training.parameters(gate=training.gate, probe=training.probe) | {"alpha": alpha}


def train_epoch(
    model: Reweighter,
    trainings: Sequence[Training],
    starts: Sequence[Parameters],
    config: ReweightingConfig,
    epoch: int,
) -> list[Parameters]:
    """The α take Adam steps, and then the probe is fitted again on what they give.

    All training sets learn side by side, so a batch's prompts are computed once for them all.
    """
    learners = [
        _Learner(training, start, config.lr) for training, start in zip(trainings, starts, strict=True)
    ]
    count = len(model.rows[: config.limit])
    steps = torch.randperm(count, generator=torch.Generator().manual_seed(epoch)).split(_STEP_EXAMPLES)
    for step in model.space.track(f"train pr {epoch + 1}/{config.epochs}", steps, "step"):
        _step(model, learners, step.tolist())

    features = [learner.features for learner in learners]  # as the epoch met them, which saves a pass
    if epoch + 1 == config.epochs or count < len(model.rows):
        features = list(model.each([scales(learner.gate, learner.alpha.detach()) for learner in learners]))
    return [
        start | one.training.parameters(probe=one.training.fit(own)) | {"alpha": one.alpha.detach()}
        for start, one, own in zip(starts, learners, features, strict=True)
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
