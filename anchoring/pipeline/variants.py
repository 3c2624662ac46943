"""A job's answers under other settings, as another job would grade, mark and probe them.

Nothing is saved in a job's folder here. All the work is cached, so that other job finds it done.
"""

import logging
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from anchoring.errors import NotApplicable, UserError
from anchoring.job import Job
from anchoring.pipeline import job_files
from anchoring.pipeline.activations import Activations
from anchoring.pipeline.answers import Answer, answer, prompter_for
from anchoring.pipeline.examples import Example
from anchoring.pipeline.labels.annotate import grade_examples
from anchoring.pipeline.labels.assistant import assistant_workspace
from anchoring.pipeline.prepare import MINIMUM, find_spans
from anchoring.pipeline.probed import ProbedJob, fit_probes
from anchoring.pipeline.refits import fit_halves
from anchoring.pipeline.workspace import Workspace
from anchoring.probes.crossfit import assign_folds
from anchoring.store.jobs import JobFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Variant:
    """The usable examples under the settings of `workspace`, with their labels and folds."""

    workspace: Workspace
    examples: list[Example]
    labels: Tensor
    folds: Tensor

    def probed(self, folder: JobFolder, clean: Activations, label: str) -> ProbedJob:
        probes = fit_probes(self.workspace, clean, self.labels, self.folds, label)
        return ProbedJob(self.workspace, folder, self.examples, self.labels, self.folds, clean, probes)


class Answers:
    """All of a job's answers, those of dropped examples too, from the cache."""

    def __init__(self, probed: ProbedJob) -> None:
        workspace = probed.workspace
        self.questions = job_files.read_questions(probed.folder)
        prompter = prompter_for(workspace.checkpoint, workspace.config.prompt)
        self.answers: list[Answer] = answer(workspace, self.questions, prompter)

    def under(self, workspace: Workspace) -> Variant:
        """Raises `NotApplicable` where a job with the settings of `workspace` could fit no probes."""
        with assistant_workspace(workspace) as llm:
            every, _ = find_spans(workspace, self.questions, self.answers, llm)
            correct = grade_examples(workspace, every, llm)
        examples = [example for example in every if not example.dropped]
        labels = [right for example, right in zip(every, correct, strict=True) if not example.dropped]
        if min(sum(labels), len(labels) - sum(labels)) < MINIMUM:
            raise NotApplicable(
                f"{sum(labels)} of {len(labels)} answers are right, and probes need both kinds"
            )
        probe = workspace.config.probe
        try:
            folds = assign_folds(labels, [one.question.fold_key for one in examples], probe.folds, probe.seed)
        except UserError:
            raise NotApplicable(f"its right and wrong answers cannot fill {probe.folds} folds") from None
        return Variant(workspace, examples, torch.tensor(labels), folds)


def fit_siblings(probed: ProbedJob, job: Job) -> list[ProbedJob]:
    """The probes of the job's unfinished siblings, so that its passes serve them too.

    Only scores are kept for them. Activations would take as much disk for each cut as the clean ones do.
    """
    jobs = probed.folder.path.parent
    waiting = [one for one in job.siblings if not JobFolder(jobs / one.name).is_complete(one)]
    if not waiting:
        return []
    answers, siblings, stage = Answers(probed), [], probed.workspace.timings.stage
    for other in waiting:
        log.info("Fitting the probes of %s, which shares this job's passes.", other.name)
        workspace = replace(probed.workspace, config=other.config, helper_commits=other.helper_commits)
        try:
            with stage("grade"):
                variant = answers.under(workspace)
            if [one.row() for one in variant.examples] != [one.row() for one in probed.examples]:
                raise NotApplicable("its answers are not the ones that this job saved")
            with stage("probe"):
                sibling = variant.probed(probed.folder, probed.clean, "probe")
            with stage("refit"):
                sibling.refits = fit_halves(sibling)
        except (NotApplicable, UserError) as error:  # it fails, or runs its own passes, in its turn
            log.info("%s cannot share them: %s", other.name, error)
        else:
            siblings.append(sibling)
    return siblings
