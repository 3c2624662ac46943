"""Tokens: cut each token of the question by itself, and read the probes again."""

from itertools import chain

import numpy as np

from anchoring.job import Cut, StudyRequest
from anchoring.lm.prompting.replies import token_texts
from anchoring.pipeline.examples import Example
from anchoring.pipeline.probed import Findings, ProbedJob, first
from anchoring.studies.knockout.measure import knockout, logits_under


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    indices, left_out = first(range(len(probed.examples)), request.options.limit)
    tokenizer, examples = probed.workspace.checkpoint.tokenizer, probed.examples[: len(indices)]
    cuts = [(index, at) for index in indices for at in examples[index].whole_question_tokens]
    owners, rows = [index for index, _ in cuts], [examples[index].row((at,)) for index, at in cuts]
    cut = knockout(probed, Cut(mode=request.config.knockout.mode))
    p_clean, p_cut = logits_under(probed, "cut each token", owners, rows, cut).sigmoid()
    texts = [token_texts(tokenizer, one.input_ids, one.whole_question_tokens) for one in examples]
    about = {
        "position": [at for _, at in cuts],
        "token": list(chain(*texts)),
        "role": [_role(examples[index], at) for index, at in cuts],
    }
    repeated = {
        name: np.repeat(np.array(own, object), probed.probes.depth).tolist() for name, own in about.items()
    }
    return Findings(probed.by_layer(owners, p_clean=p_clean, p_cut=p_cut).assign(**repeated), left_out)


def _role(example: Example, position: int) -> str:
    """`key_word` is for exact tokens that are neither, as where a data set names no subject."""
    roles = {
        "subject": example.subject_tokens,
        "property": example.property_tokens,
        "key_word": example.question_tokens,
    }
    return next((role for role, positions in roles.items() if position in positions), "other")
