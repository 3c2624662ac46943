"""Knowledge boundary: ask again, and let the model say that it does not know."""

from dataclasses import replace

import pandas as pd

from anchoring.config.prompt import WORKED_EXAMPLES
from anchoring.job import StudyRequest
from anchoring.pipeline.answers import answer, prompter_for
from anchoring.pipeline.probed import Findings, ProbedJob, first
from anchoring.text.grading import is_refusal

_PERMISSION = 'Answer the question. If you do not know the answer, say "I don\'t know".\n'
_WORKED = "Q: What is the name of my neighbour's cat?\nA: I don't know\n"


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    workspace, prompt = probed.workspace, request.config.prompt
    indices, left_out = first(range(len(probed.examples)), request.options.limit)
    # A model whose only worked example is a refusal would copy it.
    has_examples = "\n" in prompt.template.partition("{question}")[0]
    template = _PERMISSION + _WORKED + ("" if has_examples else WORKED_EXAMPLES[0]) + prompt.template
    prompter = prompter_for(workspace.checkpoint, replace(prompt, template=template))
    lead = _PERMISSION if prompter.chat else ""  # a chat leaves the template aside
    texts = [lead + probed.examples[index].question.text for index in indices]
    responses = [one.text for one in answer(workspace, texts, prompter, "may abstain")]
    table = {
        "id": probed.ids(indices),
        "response": responses,
        "abstained": [is_refusal(one) for one in responses],
    }
    return Findings(pd.DataFrame(table), left_out)
