"""Restatement: word each answer in several forms, and cut the question with and without its copies."""

import logging
import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from anchoring.errors import NotApplicable
from anchoring.job import Cut, StudyRequest
from anchoring.pipeline.activations import Activations, read_clean
from anchoring.pipeline.answers import assemble, prompter_for
from anchoring.pipeline.examples import Example, Positions, make_example
from anchoring.pipeline.probed import Findings, ProbedJob, first, fit_on_samples
from anchoring.pipeline.workspace import Workspace
from anchoring.probes.crossfit import Half, is_learnable
from anchoring.probes.solver import NotFitted
from anchoring.studies.knockout.measure import logits_of_examples
from anchoring.text.question_spans import QuestionSpans
from anchoring.text.spans import covered_text

logger = logging.getLogger(__name__)

_BEFORE_THE_ANSWER = {"bare": "", "framed": "The answer is ", "quoted": 'The answer to "{question}" is '}


@dataclass(frozen=True)
class Worded:
    """The examples in one form, with the probes that read them."""

    jobs: dict[int | None, ProbedJob]
    """Under None the whole job, and under its number each half-sample that has probes."""
    indices: list[int]
    """The study's examples among the job's."""


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    forms, left_out = probed.once(request.name, partial(_forms, request=request))
    cut, best, parts = Cut(mode=request.config.knockout.mode), [], {}
    for form, worded in forms.items():
        if probed.half not in worded.jobs:
            continue
        job, indices = worded.jobs[probed.half], worded.indices
        keys = [cut_tokens(job.examples[index], request.config.seed) for index in indices]
        logits = _logits(job, form, indices, keys, cut)
        table = {
            "id": job.ids(indices),
            "form": form,
            "layer": job.probes.best_layer[job.folds[indices]].numpy(),
            "n_copies": [len(own["everywhere"]) - len(own["question"]) for own in keys],
            "n_control": [len(own["control"]) - len(own["question"]) for own in keys],
        }
        table |= {name: job.at_best_layer(values, indices).numpy() for name, values in logits.items()}
        best.append(pd.DataFrame(table))
        if form == "own":
            parts["layers"] = job.by_layer(indices, **logits)
    if not best:
        raise NotApplicable("too few right or wrong answers to fit on")
    return Findings(pd.concat(best, ignore_index=True), left_out, parts=parts)


def cut_tokens(example: Example, seed: int) -> dict[str, Positions]:
    """Each cut's keys: the question's exact tokens alone, with their copies, and with as many others.

    Only tokens before the one that is read count. The others are the response's, outside its exact answer,
    and all of them if there are too few.
    """
    seen = range(example.prompt_length, len(example.row().ids) - 1)
    copies = tuple(at for at in seen if at in example.copy_tokens)
    others = [at for at in seen if at not in copies and at not in example.answer_tokens]
    rng = random.Random(f"{seed} restatement {example.question.text}")
    drawn = tuple(sorted(rng.sample(others, min(len(copies), len(others)))))
    exact = example.question_tokens
    return {"question": exact, "everywhere": exact + copies, "control": exact + drawn}


def _logits(
    job: ProbedJob, form: str, indices: list[int], keys: Sequence[dict[str, Positions]], cut: Cut
) -> dict[str, Tensor]:
    """The clean logit and that under each cut, as examples × layers.

    Each cut's change is measured against its own clean pass, so that below float32 the cuts can share one
    clean verdict. Where a cut adds no token to the question's, it does not run again.
    """

    def under(name: str, places: Sequence[int]) -> Tensor:
        rows = {indices[at]: job.examples[indices[at]].row(keys[at][name]) for at in places}
        return logits_of_examples(job, f"{form} form, cut {name}", rows, cut)

    clean, without_question = under("question", range(len(indices)))
    found = {"logit_clean": clean, "logit_question": without_question}
    for name in ("everywhere", "control"):
        found[f"logit_{name}"] = without_question.clone()
        if places := [at for at, own in enumerate(keys) if own[name] != own["question"]]:
            before, after = under(name, places)
            found[f"logit_{name}"][places] = clean[places] + after - before
    return found


def _forms(probed: ProbedJob, request: StudyRequest) -> tuple[dict[str, Worded], dict[str, int]]:
    """Every form has the same examples, labels and folds. Also counts the examples that are left out."""
    asked, left_out = first(range(len(probed.examples)), request.options.limit)
    reworded = {
        form: reword(probed.workspace, probed.examples[: len(asked)], form)
        for form in request.options.forms
        if form != "own"
    }
    indices = []
    for index in asked:
        if reason := next(filter(None, (own[index].dropped for own in reworded.values())), None):
            left_out[reason] = left_out.get(reason, 0) + 1
        else:
            indices.append(index)

    forms = {}
    if "own" in request.options.forms:
        halves = {half: probed.in_half(half) for half in range(len(probed.refits))}
        forms["own"] = Worded({None: probed} | halves, indices)
    for form, examples in reworded.items():
        kept = [examples[index] for index in indices]
        fit = partial(_fitted, form, kept, read_clean(probed.workspace, kept), indices)
        forms[form], siblings = fit(probed), []
        for other in probed.siblings:
            with suppress(NotApplicable, NotFitted):  # its own job reports that
                siblings.append(fit(other).jobs[None])
        forms[form].jobs[None].siblings = siblings
    return forms, left_out


def reword(workspace: Workspace, examples: Sequence[Example], form: str) -> list[Example]:
    """Each example as if the model had written its exact answer in this form."""
    questions, spans = [], []
    for one in examples:
        before = _BEFORE_THE_ANSWER[form].format(question=one.question.text)
        answer = covered_text(one.response, one.answer_chars).strip()
        questions.append(replace(one.question, response=before + answer, exact_answer=(answer,)))
        spans.append(((len(before), len(before + answer)),))
    prompter = prompter_for(workspace.checkpoint, workspace.config.prompt)
    answers = assemble(workspace.checkpoint, prompter, questions, complete=lambda prompts: [])
    asked = [QuestionSpans((), (), one.question_chars) for one in examples]
    parts = zip(questions, answers, asked, spans, strict=True)
    return [make_example(*part, workspace.config.probe.token) for part in parts]


def _fitted(
    form: str, examples: list[Example], clean: Activations, indices: list[int], probed: ProbedJob
) -> Worded:
    """A job of `examples`, which stand for those of `probed` at `indices`, with probes fitted on them."""
    workspace, labels, folds = probed.workspace, probed.labels[indices], probed.folds[indices]

    def can_fit(sample: Half) -> bool:
        own = sample.folds[sample.among]
        return len(own.unique()) == workspace.config.probe.folds and is_learnable(labels[sample.among], own)

    whole = Half(torch.ones_like(labels), folds)
    if not can_fit(whole):
        raise NotApplicable(
            f"{len(indices)} examples have too few right or wrong answers to fit probes on the {form} form: "
            "raise restatement.limit, or set restatement.forms=[own]"
        )
    fit = partial(fit_on_samples, workspace, clean, labels)
    (probes,) = fit([whole], f"probe, {form} form")

    drawn = [Half(half.among[indices], half.folds[indices]) for half, _ in probed.refits]
    halves = {number: half for number, half in enumerate(drawn) if can_fit(half)}
    try:
        samples = list(halves.values())
        refits = list(zip(samples, fit(samples, f"refit, {form} form"), strict=True)) if samples else []
    except NotFitted as reason:
        logger.warning("The %s form gets no intervals. %s", form, reason)
        halves, refits = {}, []
    job = replace(
        probed,
        examples=examples,
        labels=labels,
        folds=folds,
        clean=clean,
        probes=probes,
        refits=refits,
        keeps_cut_activations=False,
    )
    views = {number: job.in_half(place) for place, number in enumerate(halves)}
    return Worded({None: job} | views, list(range(len(examples))))
