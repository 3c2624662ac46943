"""Answer only: take the question out of the prompt, keep the answer, and read the probes again."""

from anchoring.job import Study
from anchoring.pipeline.probed import Findings, ProbedJob, first
from anchoring.store.jobs import JobFolder
from anchoring.studies.knockout import require_answer_is_read
from anchoring.studies.patching import substitute


def run(probed: ProbedJob, study: Study, folder: JobFolder) -> Findings:
    require_answer_is_read(probed)
    indices, left_out = first(range(len(probed.examples)), study.config.answer_only.limit)
    examples = [probed.examples[index] for index in indices]
    rows = [substitute(example, dict.fromkeys(example.whole_question_tokens, ())) for example in examples]
    p_alone = probed.score("answer only", indices, rows)[0]
    return Findings(probed.by_layer(indices, p_clean=probed.p_clean[indices], p_alone=p_alone), left_out)
