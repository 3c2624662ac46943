"""A whole study in one file: push the answer's activations towards "right", and read the probes again.

Copy it anywhere on the import path, say as my_steering.py, and run

    anchoring experiment=demo 'studies=[knockout,my_steering]' steering.scale=2
"""

from dataclasses import dataclass

import pandas as pd

from anchoring import AddVector, Findings, ProbedJob, Study, StudyRequest, UserError, register
from anchoring.report.section import Curve, Section, layer_chart, mean_by_layer, read_rows


@dataclass(frozen=True)
class Settings:
    """Each field is a config key, such as steering.scale, and can be swept."""

    scale: float = 1.0  # in units of the mean difference between right and wrong answers
    layer: int | None = None  # the middle one when null


def run(job: ProbedJob, request: StudyRequest) -> Findings:
    settings, depth = request.options, job.probes.depth
    layer = depth // 2 if settings.layer is None else settings.layer
    if not 0 <= layer < depth:
        raise UserError(f"steering.layer={layer} is not in the model: choose from 0 to {depth - 1}.")
    features, tables = job.clean(layer), []
    for fold in job.folds.unique():
        # Like the probes, an example's vector is found without its fold.
        others = job.folds != fold
        direction = features[others & job.labels].mean(dim=0) - features[others & ~job.labels].mean(dim=0)
        edit = AddVector(request.config.probe.site, layer, settings.scale * direction, "read", paired=True)
        indices = (job.folds == fold).nonzero()[:, 0].tolist()
        rows = [job.examples[index].row() for index in indices]
        p_clean, p_steered = job.score("steering", indices, rows, edit)  # batched, cached and resumable
        tables.append(job.by_layer(indices, p_clean=p_clean, p_steered=p_steered))
    return Findings(pd.concat(tables, ignore_index=True))


def tabulate(job, result) -> dict[str, pd.DataFrame]:
    """From the saved rows to tables/steering.csv: a mean with its interval, by layer and pathway."""
    rows = read_rows(job, result, "layer", "p_clean", "p_steered")
    return {"steering": mean_by_layer(rows, change=100 * (rows["p_steered"] - rows["p_clean"]))}


SECTION = Section(
    title="Steering",
    text="The mean difference between right and wrong answers is added at the token that the probes read.",
    tables=("steering",),
    tabulate=tabulate,
    charts=(layer_chart("steering", "change", label="ΔP(correct) (points)", caption="The vector's effect."),),
    curves=(Curve("steering", "change"),),
)

register(Study("steering", run, SECTION, settings=Settings()))
