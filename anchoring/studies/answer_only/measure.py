"""Answer only: take the question and any passage out of the prompt, and read the probes again."""

from anchoring.job import StudyRequest
from anchoring.pipeline.examples import substitute
from anchoring.pipeline.probed import Findings, ProbedJob, first


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    probed.require_answer_is_read()
    indices, left_out = first(range(len(probed.examples)), request.options.limit)
    examples = [probed.examples[index] for index in indices]
    rows = [
        substitute(one, dict.fromkeys(one.context_tokens + one.whole_question_tokens, ())) for one in examples
    ]
    p_alone = probed.score("answer only", indices, rows)[0]
    return Findings(probed.by_layer(indices, p_clean=probed.p_clean[indices], p_alone=p_alone), left_out)
