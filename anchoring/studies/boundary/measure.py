"""Knowledge boundary: ask again, and let the model say that it does not know."""

from collections import Counter
from dataclasses import replace

import pandas as pd

from anchoring.config.prompt import WORKED_EXAMPLES
from anchoring.errors import NotApplicable
from anchoring.job import StudyRequest
from anchoring.pipeline.answers import answer, prompter_for
from anchoring.pipeline.drops import summarise
from anchoring.pipeline.probed import Findings, ProbedJob, first
from anchoring.text.grading import is_refusal

_PERMISSION = 'Answer the question. If you do not know the answer, say "I don\'t know".\n'
_WORKED = "Q: What is the name of my neighbour's cat?\nA: I don't know\n"


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    """No probe reads these answers, so the half-samples share them."""
    return probed.once(request.name, lambda whole: _ask_again(whole, request))


def _ask_again(probed: ProbedJob, request: StudyRequest) -> Findings:
    workspace, prompt = probed.workspace, request.config.prompt
    indices, left_out = first(range(len(probed.examples)), request.options.limit)
    # A model whose only worked example is a refusal would copy it.
    has_examples = "\n" in prompt.template.partition("{question}")[0]
    template = _PERMISSION + _WORKED + ("" if has_examples else WORKED_EXAMPLES[0]) + prompt.template
    permissive = replace(prompt, template=template, user=_PERMISSION + prompt.user)
    questions = [replace(probed.examples[index].question, response=None) for index in indices]
    answers = answer(workspace, questions, prompter_for(workspace.checkpoint, permissive), "may abstain")
    kept = {index: one.text for index, one in zip(indices, answers, strict=True) if not one.dropped}
    reasons = [one.dropped for one in answers if one.dropped]
    if not kept:
        raise NotApplicable(f"asked again, the model gave no answer that can be used ({summarise(reasons)})")
    table = {
        "id": probed.ids(list(kept)),
        "response": list(kept.values()),
        "abstained": [is_refusal(one) for one in kept.values()],
    }
    return Findings(pd.DataFrame(table), left_out | Counter(reasons))
