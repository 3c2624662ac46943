"""Self-awareness: can a probe on clean activations tell which pathway an example takes?"""

import pandas as pd

from anchoring.job import Study
from anchoring.pipeline.probed import Findings, ProbedJob
from anchoring.probes.pathways import predict_pathway
from anchoring.store.jobs import JobFolder


def run(probed: ProbedJob, study: Study, folder: JobFolder) -> Findings:
    probed, left_out = probed.first(study.config.awareness.limit)
    contrast, device = probed.contrast(study.config.knockout.mode), probed.workspace.checkpoint.device
    p = predict_pathway(probed.clean, contrast, probed.probes, probed.labels, probed.folds, device)
    return Findings(pd.DataFrame({"id": probed.ids(range(len(p))), "p_q_anchored": p.numpy()}), left_out)
