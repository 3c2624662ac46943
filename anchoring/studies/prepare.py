"""From a job's settings to its probes: questions → answers → examples → activations → probes."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from safetensors.torch import save

from anchoring.config import Config
from anchoring.data.grading import GRADERS
from anchoring.data.questions import Question
from anchoring.data.sources import load_questions
from anchoring.data.spans import answer_spans, question_spans
from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.probes.crossfit import Probes
from anchoring.probes.folds import assign_folds
from anchoring.store.files import write_bytes, write_json, write_table
from anchoring.store.jobs import JobFolder
from anchoring.studies import assistant
from anchoring.studies.activations import read_activations
from anchoring.studies.answers import Answer, answer, prompter_for
from anchoring.studies.examples import Example, examples_table, make_example
from anchoring.studies.probed import Probed, fit_probes
from anchoring.studies.workspace import Workspace

MINIMUM = 10
"""The fewest right answers, and the fewest wrong ones, that probes are fitted on."""


def prepare(space: Workspace, job: Job, folder: JobFolder) -> Probed:
    config, stage = space.config, space.timings.stage
    examples, correct, facts = _graded_examples(space, job)
    write_json(folder.facts, facts)

    usable = [example for example in examples if not example.dropped]
    labels = [right for example, right in zip(examples, correct, strict=True) if not example.dropped]
    fold_of: dict[str, int] = {}
    try:
        _require_both_classes(labels, len(examples), folder)
        keys = [example.question.fold_key for example in usable]
        folds = assign_folds(labels, keys, config.probe.folds, config.probe.seed)
        fold_of = {example.question.id: fold for example, fold in zip(usable, folds.tolist(), strict=True)}
    finally:  # the answers are worth having even if no probe can be fitted
        write_table(folder.examples, examples_table(examples, correct, fold_of))

    with stage("read"):
        clean = read_activations(space, [example.row() for example in usable], "read")
    with stage("probe"):
        probes = fit_probes(space, clean, torch.tensor(labels), folds, "probe")
        _save_probes(probes, folder)
    return Probed(space, usable, torch.tensor(labels), folds, clean, probes)


def _graded_examples(space: Workspace, job: Job) -> tuple[list[Example], list[bool], dict[str, Any]]:
    config, checkpoint, stage = space.config, space.checkpoint, space.timings.stage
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
        answers = answer(space, [question.text for question in questions], prompter)

    with stage("grade"), assistant.hired(space, job.llm_commit) as helper:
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
    asked = [question_spans(question) for question in questions]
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
            f"Probes need at least {MINIMUM} right and {MINIMUM} wrong answers, and there are {right} right and "
            f"{wrong} wrong ({total - len(labels)} more were dropped): raise dataset.limit, or use {remedy}. "
            f"The answers are saved in {folder.examples}."
        )


def _save_probes(probes: Probes, folder: JobFolder) -> None:
    tensors = probes.tensors
    write_bytes(folder.probes, save({name: tensors[name] for name in ("weight", "bias")}))
    folds, layers = torch.ones_like(tensors["c"]).nonzero().T
    choices = {
        "fold": folds,
        "layer": layers,
        "c": tensors["c"].flatten(),
        "inner_auc": tensors["inner_auc"].flatten(),
        "best": probes.best_layer[folds] == layers,
    }
    write_table(
        folder.probe_choices, pd.DataFrame({name: column.numpy() for name, column in choices.items()})
    )
