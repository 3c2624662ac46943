"""Behaviour: does a cut change the model's own output, or only what the probe reads?"""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

import numpy as np
import pandas as pd
import torch

from anchoring.errors import NotApplicable
from anchoring.job import Cut, StudyRequest
from anchoring.lm.engine.edits import Knockout
from anchoring.lm.engine.generation import token_logprobs
from anchoring.lm.engine.layout import Row
from anchoring.pipeline.answers import completions, prompter_for, response_of
from anchoring.pipeline.drops import TOO_LONG
from anchoring.pipeline.examples import Example
from anchoring.pipeline.labels.annotate import find_answer_spans, grade_examples
from anchoring.pipeline.labels.assistant import assistant_workspace
from anchoring.pipeline.probed import Findings, ProbedJob, first
from anchoring.pipeline.workspace import LlmWorkspace, Workspace
from anchoring.store.cache import Arrays
from anchoring.studies.knockout.measure import anchored_rows, knockout, logits_under
from anchoring.text.words import wording


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    workspace, cut = probed.workspace, Cut.of(request.config)
    if cut.layers.window:
        raise NotApplicable("layers=window cuts other layers for each probe, so the model has no one output")
    anchored, lacking = anchored_rows(probed, cut)
    asked, left_out = first(list(anchored), request.options.limit)
    # A supplied response can fit the model where a generated one would not.
    room = (workspace.checkpoint.context or inf) - workspace.config.prompt.max_new_tokens
    indices = [at for at in asked if probed.examples[at].prompt_length <= room]
    if not indices:
        raise NotApplicable("no prompt leaves the model room to answer: lower prompt.max_new_tokens")
    examples, rows = [probed.examples[at] for at in indices], [anchored[at] for at in indices]
    if any(key >= one.prompt_length for one, row in zip(examples, rows, strict=True) for key in row.keys):
        raise NotApplicable(f"anchor={cut.anchor} cuts tokens of the response, which a new one need not have")

    edit = knockout(probed, cut)
    logits = logits_under(probed, f"knockout {cut.name}", indices, rows, edit)
    logprobs = _answer_logprobs(workspace, examples, rows, edit)
    table = pd.DataFrame({"id": probed.ids(indices)})
    for lane, name in enumerate(("clean", "cut")):
        table[f"logit_{name}"] = probed.at_best_layer(logits[lane], indices).numpy()
        table[f"logprob_{name}"] = logprobs[:, lane]

    # The saved response is no baseline if the user supplied it, or if other batches may round it otherwise.
    again = workspace.low_precision or any(one.question.response is not None for one in examples)
    uncut = replace(edit, layers=range(0))  # cuts nothing, in the batches of the cut
    responses = {
        "clean": _respond(workspace, examples, rows, uncut) if again else [one.response for one in examples],
        "cut": _respond(workspace, examples, rows, edit),
    }
    with assistant_workspace(workspace) as llm:
        for name, texts in responses.items():
            table[f"response_{name}"] = texts
            table[f"answer_{name}"], table[f"correct_{name}"] = _read(workspace, examples, texts, llm)
    table["response_changed"] = table["response_clean"] != table["response_cut"]
    table["answer_changed"] = table["answer_clean"].map(wording) != table["answer_cut"].map(wording)
    return Findings(table, lacking | left_out | {TOO_LONG: len(asked) - len(indices)})


def _answer_logprobs(
    workspace: Workspace, examples: Sequence[Example], rows: Sequence[Row], edit: Knockout
) -> np.ndarray:
    """Examples × (clean, cut): the summed log-probability of the saved response's exact answer tokens."""
    paired = replace(edit, paired=True)

    def compute(part: Sequence[tuple[Row, tuple[int, ...], list[int]]]) -> Arrays:
        prompts, spans, exact = zip(*part, strict=True)
        found = token_logprobs(workspace.checkpoint.decoder, prompts, spans, paired)
        sums = [lanes[:, own].double().sum(dim=1) for lanes, own in zip(found, exact, strict=True)]
        return {"logprobs": torch.stack(sums).numpy()}

    items = []
    for one, row in zip(examples, rows, strict=True):
        start, stop = one.answer_tokens[0], one.answer_tokens[-1] + 1
        items.append(
            (_prompt(one, row, start), one.input_ids[start:stop], [at - start for at in one.answer_tokens])
        )
    shards = workspace.shards("answer_logprobs", paired, items, compute)
    return np.concatenate([arrays["logprobs"] for arrays in workspace.fill("score answers", shards)])


def _respond(
    workspace: Workspace, examples: Sequence[Example], rows: Sequence[Row], edit: Knockout
) -> list[str]:
    """The model's new response to each example's prompt, with the cut on its generated tokens too."""
    prompter = prompter_for(workspace.checkpoint, workspace.config.prompt)
    prompts = [_prompt(one, row, one.prompt_length) for one, row in zip(examples, rows, strict=True)]
    label = "answer under the cut" if edit.layers else "answer again"
    found = completions(workspace, prompts, prompter, label, replace(edit, paired=False))
    return [response_of(prompter, completion)[0] for completion in found]


def _prompt(example: Example, row: Row, length: int) -> Row:
    return Row(example.input_ids[:length], (length - 1,), row.keys)


def _read(
    workspace: Workspace, examples: Sequence[Example], responses: list[str], llm: LlmWorkspace | None
) -> tuple[list[str], pd.Series]:
    """Each response's exact answer and its grade, found as the job's own are. No gold answer, no grade."""
    # The user's own grade and phrases are about another response.
    questions = [replace(one.question, response=None, correct=None, exact_answer=()) for one in examples]
    spans, _ = find_answer_spans(workspace, questions, responses, llm)
    new = [
        replace(one, question=question, response=response, answer_chars=own)
        for one, question, response, own in zip(examples, questions, responses, spans, strict=True)
    ]
    gradable = {at: one for at, one in enumerate(new) if one.question.gold}
    grades = grade_examples(workspace, list(gradable.values()), llm) if gradable else []
    answers = [" ".join(one.response[a:b] for a, b in one.answer_chars) for one in new]
    return answers, pd.Series(grades, list(gradable), dtype="boolean").reindex(range(len(new)))
