"""Self-awareness: can a probe on clean activations tell which pathway an example takes?"""

import pandas as pd

from anchoring.job import StudyRequest
from anchoring.pipeline.probed import Findings, ProbedJob
from anchoring.probes.pathways import predict_pathway


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    probed, left_out = probed.first(request.options.limit)
    contrast, device = probed.contrast(request.config.knockout.mode), probed.workspace.checkpoint.device
    kind = request.config.probe.kind
    p = predict_pathway(
        probed.clean, contrast, probed.probes, probed.labels, probed.folds, probed.training, device, kind
    )
    return Findings(pd.DataFrame({"id": probed.ids(range(len(p))), "p_q_anchored": p.numpy()}), left_out)
