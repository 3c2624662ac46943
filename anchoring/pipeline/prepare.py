"""From a job's settings to its probes: questions → answers → examples → activations → probes."""

from collections.abc import Sequence
from typing import Any

from anchoring.config import Config
from anchoring.data.questions import Question
from anchoring.data.sources import load_questions
from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.pipeline import assistant, job_files
from anchoring.pipeline.activations import read_clean
from anchoring.pipeline.answers import Answer, answer, prompter_for
from anchoring.pipeline.examples import Example, make_example
from anchoring.pipeline.probed import ProbedJob, fit_probes
from anchoring.pipeline.workspace import Workspace
from anchoring.probes.folds import assign_folds
from anchoring.store.io import write_json
from anchoring.store.jobs import JobFolder
from anchoring.text.grading import GRADERS
from anchoring.text.spans import answer_spans, question_spans

MINIMUM = 10
"""The fewest right answers, and the fewest wrong ones, that probes are fitted on."""


def prepare(workspace: Workspace, job: Job, folder: JobFolder) -> ProbedJob:
    """Saved examples and probes are never made again.

    Below float32 a rerun can round its way to other answers, and one other label reshuffles the folds.
    Results that were saved earlier would then belong to neither.
    """
    _require_foundations(folder)
    if not (folder.facts.exists() and job_files.has_folds(folder)):
        _make_examples(workspace, job, folder)
    examples, labels, folds = job_files.read_examples(folder)
    with workspace.timings.stage("read"):
        clean = read_clean(workspace, examples)
    with workspace.timings.stage("probe"):
        if not (folder.probes.exists() and folder.probe_choices.exists()):
            job_files.write_probes(folder, fit_probes(workspace, clean, labels, folds, "probe"))
    return ProbedJob(workspace, folder, examples, labels, folds, clean, job_files.read_probes(folder))


def _require_foundations(folder: JobFolder) -> None:
    files = (folder.facts, folder.examples, folder.probes, folder.probe_choices)
    lost = [file for file in files if not file.exists()]
    if lost and (folder.effects() or folder.studies()):
        raise UserError(
            f"{lost[0]} is missing, and the job's results rest on it: restore it, or delete {folder.path} "
            "to run the job anew."
        )


def _make_examples(workspace: Workspace, job: Job, folder: JobFolder) -> None:
    examples, correct, facts = _graded_examples(workspace, job)
    folder.probe_choices.unlink(missing_ok=True)  # new examples invalidate any saved probes
    write_json(folder.facts, facts)
    usable = [example.question for example in examples if not example.dropped]
    labels = [right for example, right in zip(examples, correct, strict=True) if not example.dropped]
    fold_of: dict[str, int] = {}
    try:
        _require_both_classes(labels, len(examples), folder)
        probe = workspace.config.probe
        folds = assign_folds(labels, [question.fold_key for question in usable], probe.folds, probe.seed)
        fold_of = {question.id: fold for question, fold in zip(usable, folds.tolist(), strict=True)}
    finally:  # the answers are worth having even if no probe can be fitted
        job_files.write_examples(folder, examples, correct, fold_of)


def _graded_examples(workspace: Workspace, job: Job) -> tuple[list[Example], list[bool], dict[str, Any]]:
    config, checkpoint, stage = workspace.config, workspace.checkpoint, workspace.timings.stage
    with stage("load"):
        sample = load_questions(
            config.dataset,
            config.data_dir,
            seed=config.seed,
            group_by=config.probe.group_by,
            pinned=job.data_fingerprint,
        )
        prompter = prompter_for(checkpoint, config.prompt)
    questions = sample.questions
    with stage("generate"):
        answers = answer(workspace, [question.text for question in questions], prompter)

    with stage("grade"), assistant.assistant_workspace(workspace, job.llm_commit) as helper:
        examples, fallbacks = find_spans(config, questions, answers, helper)
        grade = GRADERS["rules" if config.grader == "llm" else config.grader]
        correct = [grade(one.response, one.question.gold, one.question.text) for one in examples]
        if helper and config.grader == "llm":
            correct = assistant.judge(helper, questions, [one.response for one in examples], correct)
    facts = {
        "settings": job.settings,
        "model_id": config.model.id,
        "dtype": checkpoint.dtype,
        "depth": checkpoint.depth,
        "width": checkpoint.width,
        "source": {"rows": sample.rows, "questions": len(questions), "left_out": sample.left_out},
        "span_fallbacks": fallbacks,
    }
    return examples, correct, facts


def find_spans(
    config: Config, questions: Sequence[Question], answers: Sequence[Answer], helper: Workspace | None
) -> tuple[list[Example], dict[str, int]]:
    """The examples, and how often a rule's span stood in for the `helper` model's."""
    pairs = [(question, one.text) for question, one in zip(questions, answers, strict=True)]
    asked = [question_spans(question.text, question.subject, question.property) for question in questions]
    answered = [
        answer_spans(question.text, response, config.prompt.answer_span) for question, response in pairs
    ]
    fallbacks: dict[str, int] = {}
    if helper and config.spans == "llm":
        asked, answered, fallbacks = assistant.extract(helper, pairs, asked, answered)
    parts = zip(questions, answers, asked, answered, strict=True)
    return [make_example(*part, config.probe.token) for part in parts], fallbacks


def _require_both_classes(labels: Sequence[bool], total: int, folder: JobFolder) -> None:
    right, wrong = sum(labels), len(labels) - sum(labels)
    if min(right, wrong) < MINIMUM:
        remedy = "a stronger model or easier questions" if right < wrong else "harder questions"
        raise UserError(
            f"Probes need at least {MINIMUM} right and {MINIMUM} wrong answers, and there are "
            f"{right} right and {wrong} wrong ({total - len(labels)} more were dropped): "
            f"raise dataset.limit, or use {remedy}. The answers are saved in {folder.examples}."
        )
