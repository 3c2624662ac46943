"""From a job's settings to its probes: questions → answers → examples → activations → probes."""

import logging
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from anchoring.config import ModelConfig, PromptConfig
from anchoring.data.load import sample_of
from anchoring.data.questions import Question
from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.lm.loading.gpus import describe_device
from anchoring.lm.loading.memory import Lengths
from anchoring.lm.prompting.prompts import Prompter
from anchoring.lm.prompting.template import between_rules
from anchoring.pipeline import drops, job_files
from anchoring.pipeline.activations import read_clean
from anchoring.pipeline.answers import Answer, answer, prompter_for
from anchoring.pipeline.examples import Example, make_example
from anchoring.pipeline.labels.annotate import find_answer_spans, find_question_spans, grade_examples
from anchoring.pipeline.labels.assistant import assistant_workspace
from anchoring.pipeline.labels.health import count_health, log_health
from anchoring.pipeline.probed import ProbedJob, fit_probes
from anchoring.pipeline.workspace import LlmWorkspace, Workspace
from anchoring.probes.crossfit import assign_folds
from anchoring.store.health import shorten
from anchoring.store.io import checksum_path, damage, has_checksum, matches, write_checked
from anchoring.store.jobs import JobFolder

log = logging.getLogger(__name__)

MINIMUM = 10
"""The fewest right answers, and the fewest wrong ones, that probes are fitted on."""
_SHOWN_RESPONSES = 5


def prepare(workspace: Workspace, job: Job, folder: JobFolder) -> ProbedJob:
    """Saved examples and probes are never made again.

    Below float32 a rerun can round its way to other answers, and one other label reshuffles the folds.
    Results that were saved earlier would then belong to neither.
    """
    _require_foundations(folder)
    resumed = folder.facts.exists() and job_files.has_folds(folder)
    if not resumed:
        _make_examples(workspace, job, folder)
    examples, labels, folds = job_files.read_examples(folder)
    if resumed:
        _show_prompt(prompter_for(workspace.checkpoint, workspace.config.prompt), examples[0].question)
    workspace.checkpoint.lengths = Lengths.of([example.question for example in examples])
    with workspace.timings.stage("read"):
        clean = read_clean(workspace, examples)
    with workspace.timings.stage("probe"):
        if not (folder.probes.exists() and folder.probe_choices.exists()):
            job_files.write_probes(folder, fit_probes(workspace, clean, labels, folds, "probe"))
    return ProbedJob(workspace, folder, examples, labels, folds, clean, job_files.read_probes(folder))


def _require_foundations(folder: JobFolder) -> None:
    lost = [file for file in folder.foundations if not file.exists()]
    if lost and (folder.cuts() or folder.studies()):
        raise UserError(
            f"{lost[0]} is missing, and the job's results rest on it: restore it, or delete {folder.path} "
            "to run the job anew."
        )


def _make_examples(workspace: Workspace, job: Job, folder: JobFolder) -> None:
    examples, correct, facts = _graded_examples(workspace, job)
    folder.probe_choices.unlink(missing_ok=True)  # new examples invalidate any saved probes
    folder.write_facts(facts)
    usable = [example.question for example in examples if not example.dropped]
    labels = [right for example, right in zip(examples, correct, strict=True) if not example.dropped]
    fold_of: dict[str, int] = {}
    try:
        _require_both_classes(labels, examples, workspace.config.prompt, folder)
        probe = workspace.config.probe
        folds = assign_folds(labels, [question.fold_key for question in usable], probe.folds, probe.seed)
        fold_of = {question.id: fold for question, fold in zip(usable, folds.tolist(), strict=True)}
    except UserError:
        log.warning("%s", _sample_responses(examples, correct))
        raise
    finally:  # the answers are worth having even if no probe can be fitted
        job_files.write_examples(folder, examples, correct, fold_of)
        log_health(folder)


def _graded_examples(workspace: Workspace, job: Job) -> tuple[list[Example], list[bool], dict[str, Any]]:
    config, checkpoint, stage = workspace.config, workspace.checkpoint, workspace.timings.stage
    with stage("load"):
        sample = sample_of(config, job.data_fingerprint)
        prompter = prompter_for(checkpoint, config.prompt)
    questions = sample.questions
    _show_prompt(prompter, questions[0])
    warnings = _check_prompt(prompter, config.model, questions)
    checkpoint.lengths = Lengths.of(questions)
    with stage("generate"):
        answers = answer(workspace, questions, prompter)
    if too_long := [q.id for q, one in zip(questions, answers, strict=True) if one.dropped == drops.TOO_LONG]:
        warnings.append(
            f"{len(too_long)} of {len(questions)} questions, such as {too_long[0]}, are dropped: with their "
            f"prompts and answers they exceed the model's {checkpoint.context} tokens. Nothing was cut short."
        )
        log.warning("%s", warnings[-1])

    with stage("grade"), assistant_workspace(workspace) as llm:
        examples, fallbacks = find_spans(workspace, questions, answers, llm)
        correct = grade_examples(workspace, examples, llm)
    facts = {
        "settings": job.settings,
        "model_id": config.model.id,
        "dtype": checkpoint.dtype,
        "device": describe_device(checkpoint.device),
        "depth": checkpoint.depth,
        "width": checkpoint.width,
        "parameters": checkpoint.parameters,
        "source": {"rows": sample.rows, "questions": len(questions), "left_out": sample.left_out},
        "span_fallbacks": fallbacks,
        "health": count_health(examples, answers, correct, config.probe.token, llm),
        "prompt_warnings": warnings,
    }
    return examples, correct, facts


def _show_prompt(prompter: Prompter, question: Question) -> None:
    text = prompter.model_input(question.text, question.context)
    log.info("One prompt, exactly as the model gets it:\n%s", between_rules(text))


def _check_prompt(prompter: Prompter, model: ModelConfig, questions: Sequence[Question]) -> list[str]:
    """Log and return what this model and data set leave unused or unfilled in the prompt's settings."""
    if problem := prompter.chat_problem(model):
        raise UserError(problem)
    warnings = prompter.config.warnings(prompter.chat)
    lacking = sum(not question.context for question in questions)
    if prompter.places_passage and lacking == len(questions):
        raise UserError(
            "The prompt contains {context}, and no question has a passage: name their column with "
            "dataset.columns.context, or remove {context}."
        )
    if 0 < lacking < len(questions):
        warnings.append(
            f"{lacking} of {len(questions)} questions have no passage, and are asked without one."
        )
    for warning in warnings:
        log.warning("%s", warning)
    return warnings


def find_spans(
    workspace: Workspace, questions: Sequence[Question], answers: Sequence[Answer], llm: LlmWorkspace | None
) -> tuple[list[Example], dict[str, int]]:
    """The examples, and how often a rule's span stood in for a model's, by kind of span."""
    asked, in_questions = find_question_spans(workspace, questions, llm)
    answered, in_answers = find_answer_spans(workspace, questions, [one.text for one in answers], llm)
    parts = zip(questions, answers, asked, answered, strict=True)
    return [make_example(*part, workspace.config.probe.token) for part in parts], in_questions | in_answers


def mark_answers(
    workspace: Workspace, questions: Sequence[Question], answers: Sequence[Answer]
) -> list[Example]:
    """The examples of `find_spans`, for answers that need no grade."""
    with assistant_workspace(workspace) as llm:
        return find_spans(workspace, questions, answers, llm)[0]


def _sample_responses(examples: Sequence[Example], correct: Sequence[bool]) -> str:
    """The first few responses with their grades, to show why no probe can be fitted."""
    lines = ["Some of the responses:"]
    for example, right in zip(examples[:_SHOWN_RESPONSES], correct, strict=False):
        question, grade = example.question, example.dropped or ("right" if right else "wrong")
        accepted = f"; accepted: {shorten(question.gold[0])!r}" if question.gold else ""
        asked, answered = shorten(question.text, 100), shorten(example.response, 200)
        lines.append(f"{asked!r} -> {answered!r} ({grade}{accepted})")
    return "\n  ".join(lines)


def _require_both_classes(
    labels: Sequence[bool], examples: Sequence[Example], prompt: PromptConfig, folder: JobFolder
) -> None:
    right, wrong = sum(labels), len(labels) - sum(labels)
    if min(right, wrong) >= MINIMUM:
        return
    reasons = [example.dropped for example in examples if example.dropped]
    supplied = any(example.question.response is not None for example in examples)
    if len(reasons) >= len(labels):
        remedy = drops.remedy(reasons, prompt, supplied)
    elif supplied:
        remedy = f"raise dataset.limit, or supply more {'right' if right < wrong else 'wrong'} responses"
    else:
        other = "a stronger model or easier questions" if right < wrong else "harder questions"
        remedy = f"raise dataset.limit, or use {other}"
    dropped = f"; {len(reasons)} more were dropped ({drops.summarise(reasons)})" if reasons else ""
    raise UserError(
        f"Probes need at least {MINIMUM} right and {MINIMUM} wrong answers, and there are {right} right and "
        f"{wrong} wrong{dropped}: {remedy}. The answers are saved in {folder.examples}."
    )


def repair(workspace: Workspace, job: Job, folder: JobFolder) -> None:
    """Replace each damaged or lost file, if making it again gives the very bytes that were saved.

    Another machine or batch size can round its way to other answers or probes, which the saved results
    would not belong to. The folder is then left as it is, and `UserError` says what to do.
    """
    broken = [path for path in folder.foundations if damage(path)]
    if not folder.has_results():  # nothing rests on them, so `prepare` may start afresh
        for path in broken:
            path.unlink(missing_ok=True)
            checksum_path(path).unlink(missing_ok=True)
        return
    if not broken:
        return
    for path in broken:
        if not has_checksum(path):
            raise _beyond_repair(path, folder, "no checksum was saved, so a new one cannot be verified")
        log.warning("%s is damaged or missing; making it again.", path)
    with TemporaryDirectory(prefix="anchoring-") as scratch:
        again = JobFolder(Path(scratch))
        for path in {folder.facts, folder.examples} - set(broken):
            write_checked(again.path / path.name, path.read_bytes())
        prepare(workspace, job, again)
        remade = {path: (again.path / path.name).read_bytes() for path in broken}
    for path, data in remade.items():
        only_checksum_damaged = path.is_file() and path.read_bytes() == data
        if not (matches(path, data) or only_checksum_damaged):
            raise _beyond_repair(path, folder, "making it again gave other bytes, as another machine can")
    for path, data in remade.items():
        write_checked(path, data)


def _beyond_repair(path: Path, folder: JobFolder, why: str) -> UserError:
    return UserError(
        f"{path} is {'damaged' if path.exists() else 'missing'}, the job's results rest on it, and {why}. "
        f"Nothing was changed: restore it from a copy, or move {folder.path} out of the sweep to run the "
        "job anew."
    )
