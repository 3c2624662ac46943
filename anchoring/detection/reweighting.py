"""Pathway Reweighting: learning, through the frozen model, how much answers should attend to questions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from anchoring.detection import ReweightingSettings
from anchoring.detection.methods import Method
from anchoring.detection.training import Evidence, Parameters, Training, linear
from anchoring.lm.engine.edits import Reweight
from anchoring.pipeline.examples import Example
from anchoring.pipeline.probed import ProbedJob
from anchoring.pipeline.workspace import Workspace
from anchoring.probes.solver import balanced_weights

_STEP_EXAMPLES = 96


@dataclass
class Reweighting(Method):
    settings: ReweightingSettings
    passes = 1
    refitted = False

    def fit_all(self, job: ProbedJob, trainings: list[Training], key: Any) -> list[Parameters]:
        """Each epoch is cached, so an interrupted job resumes at the next one."""
        job.require_answer_is_read()
        model = trainings[0].evidence.reweighted
        assert isinstance(model, Reweighter)
        with job.workspace.timings.stage("pr"):
            fitted = [initial(training) for training in trainings]
            for epoch in range(self.settings.epochs):
                fitted = job.fitted(
                    [key, epoch], partial(train_epoch, model, trainings, fitted, self.settings, epoch)
                )
        return fitted

    def score(self, parameters: Parameters, evidence: Evidence, folds: Tensor | None = None) -> Tensor:
        gate = linear(parameters, "gate").logits(evidence.clean(int(parameters["layer"])), folds).sigmoid()
        return linear(parameters, "probe").logits(
            evidence.reweighted(scales(gate, parameters["alpha"])), folds
        )


def scales(gate: Tensor, alpha: Tensor) -> Tensor:
    """Examples × layers: 1 + g·α_Q − (1 − g)·α_A, from `gate` (examples) and `alpha` (2 × layers)."""
    return 1 + gate[:, None] * alpha[0] - (1 - gate[:, None]) * alpha[1]


@dataclass
class Reweighter:
    """Runs examples with their answer → question edges scaled. Only answer tokens are computed again."""

    workspace: Workspace
    examples: Sequence[Example]

    def __post_init__(self) -> None:
        self.rows = [example.row(example.question_tokens, example.answer_tokens) for example in self.examples]
        self._latest: list[tuple[Tensor, Tensor]] = []

    def __call__(self, scale: Tensor) -> Tensor:
        """The activations under these scales. The latest results are reused, since scoring repeats them."""
        known = (features for own, features in self._latest if torch.equal(own, scale))
        found = next(known, None)
        return self.each([scale])[0] if found is None else found

    def each(self, scale_sets: Sequence[Tensor]) -> Tensor:
        """Sets × examples × width: the activations under each set of scales (examples × layers)."""

        def run(batch: list[int]) -> Tensor:
            return torch.stack(self.read([(batch, scale[batch]) for scale in scale_sets]), dim=1)

        with self.workspace.bar("reweight", len(self.rows)) as bar, bar.working_on(len(self.rows)):
            features = torch.stack(self.workspace.checkpoint.decoder.map(self.rows, run), dim=1)
        self._latest = list(zip(scale_sets, features, strict=True))
        return features

    def read(self, requests: Sequence[tuple[list[int], Tensor]]) -> list[Tensor]:
        """For each list of examples with its scales, the activations at the last layer that they cover.

        All go through one pass, which starts from their prompts' keys and values.
        """
        decoder, site = self.workspace.checkpoint.decoder, self.workspace.config.probe.site
        indices = [index for batch, _ in requests for index in batch]
        depth = max(scale.shape[1] for _, scale in requests)
        prompts = [self.rows[i].ids[: self.examples[i].answer_tokens[0]] for i in dict.fromkeys(indices)]
        past = decoder.remember(prompts, decoder.prefix(self.rows), depth)
        edit = Reweight(
            torch.cat([pad(scale, (0, depth - scale.shape[1]), value=1) for _, scale in requests])
        )
        found = decoder.activations([self.rows[index] for index in indices], site, edit, past, depth)[0]
        parts = found.split([len(batch) for batch, _ in requests])
        return [
            part[:, scale.shape[1] - 1].float().cpu()
            for part, (_, scale) in zip(parts, requests, strict=True)
        ]


class _Learner:
    """One training set's α during an epoch, with the gate and the probe held still."""

    def __init__(self, training: Training, start: Parameters, lr: float) -> None:
        self.training, self.probe = training, linear(start, "probe")
        self.features = training.features.cpu().clone()
        self.gate = linear(start, "gate").logits(self.features, training.folds).sigmoid()
        self.weights = balanced_weights(training.labels.double(), training.among).double()
        self.alpha = start["alpha"].clone().requires_grad_()
        self.optimizer = torch.optim.Adam([self.alpha], lr=lr)

    def request(self, batch: list[int]) -> tuple[list[int], Tensor]:
        own = [index for index in batch if self.training.among[index]]
        return own, scales(self.gate[own], self.alpha)

    def loss(self, own: list[int], features: Tensor) -> Tensor:
        self.features[own] = features.detach()
        # Use held-out probes: one that was fitted on the example gives almost no gradient.
        logits = self.probe.logits(features, self.training.folds[own])
        labels = self.training.labels[own].double()
        return binary_cross_entropy_with_logits(logits, labels, self.weights[own], reduction="sum")

    def step(self, gradient: Tensor) -> None:
        self.alpha.grad = gradient / _STEP_EXAMPLES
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
    config: ReweightingSettings,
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
    with model.workspace.bar(f"train pr {epoch + 1}/{config.epochs}", count) as bar:
        for step in steps:
            with bar.working_on(len(step)):
                gradients = _gradients(model, learners, step.tolist())
            for learner, gradient in zip(learners, gradients, strict=True):
                learner.step(gradient)

    features = [learner.features for learner in learners]  # from this epoch's steps, to save a pass
    if epoch + 1 == config.epochs or count < len(model.rows):
        features = list(model.each([scales(learner.gate, learner.alpha.detach()) for learner in learners]))
    return [
        start | one.training.parameters(probe=one.training.fit(own)) | {"alpha": one.alpha.detach()}
        for start, one, own in zip(starts, learners, features, strict=True)
    ]


def _gradients(model: Reweighter, learners: list[_Learner], step: list[int]) -> list[Tensor]:
    """Each learner's gradient on its α, summed over as many batches as the step's examples need."""
    by_batch = []

    def run(part: list[int]) -> list[int]:
        requests = [learner.request([step[index] for index in part]) for learner in learners]
        found = zip(learners, requests, model.read(requests), strict=True)
        loss = torch.stack([learner.loss(own, features) for learner, (own, _), features in found]).sum()
        by_batch.append(torch.autograd.grad(loss, [learner.alpha for learner in learners]))
        return part

    # Only answer tokens keep activations for the gradient, but they do so once for each learner.
    decoder = model.workspace.checkpoint.decoder
    decoder.map([model.rows[index] for index in step], run, cost=decoder.gradient_cost)
    return [torch.stack(own).sum(dim=0) for own in zip(*by_batch, strict=True)]
