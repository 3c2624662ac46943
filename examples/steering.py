"""A whole study in one file: does the model use the direction that the probe reads?

The direction is added, subtracted and removed while the model answers, and so is a random direction of the
same norm. Copy this file anywhere on the import path, say as my_steering.py, and run

    anchoring experiment=demo 'studies=[knockout,my_steering]' steering.scale=2

`anchoring.load_results("outputs/demo").per_example("steering")` then has every answer.
"""

from dataclasses import dataclass

import pandas as pd
import torch
from matplotlib.figure import Figure

import anchoring
from anchoring import AddVector, Cost, Findings, ProbedJob, RemoveDirection, Study, StudyRequest, UserError
from anchoring.report.section import Chart, Section, mean_by_layer, read_rows


@dataclass(frozen=True)
class Settings:
    """Each field is a config key, such as steering.scale, and can be swept."""

    scale: float = 1.0  # in units of the distance between the mean right answer and the mean wrong one
    layer: int | None = None  # the middle one when null
    limit: int = 200  # examples


def run(job: ProbedJob, request: StudyRequest) -> Findings:
    settings, site, depth = request.options, request.config.probe.site, job.probes.depth
    layer = depth // 2 if settings.layer is None else settings.layer
    if not 0 <= layer < depth:
        raise UserError(f"steering.layer={layer} is not in the model: choose from 0 to {depth - 1}.")
    features, folds = job.clean(layer), job.folds[: settings.limit]
    generator, tables = torch.Generator().manual_seed(request.config.seed), []
    for fold in folds.unique():
        # Like its probe, the size of an example's edit is found without its fold.
        others = job.folds != fold
        gap = features[others & job.labels].mean(dim=0) - features[others & ~job.labels].mean(dim=0)
        indices = (folds == fold).nonzero()[:, 0].tolist()
        before = measure(job, indices, None).add_suffix("_before")
        directions = {
            "probe": job.probes[layer].weight[fold],
            "random": torch.randn(len(gap), generator=generator),
        }
        for direction, vector in directions.items():
            step = settings.scale * gap.norm() * vector / vector.norm()
            edits = {
                "add": AddVector(site, layer, step, "from_read"),
                "subtract": AddVector(site, layer, -step, "from_read"),
                "remove": RemoveDirection(site, layer, vector, "from_read"),
            }
            for name, edit in edits.items():
                after = measure(job, indices, edit).join(before)
                tables.append(after.assign(id=job.ids(indices), layer=layer, edit=name, direction=direction))
    return Findings(pd.concat(tables, ignore_index=True), {"past the limit": len(job.folds) - len(folds)})


def measure(job: ProbedJob, indices: list[int], edit: anchoring.Edit | None) -> pd.DataFrame:
    """Each example's answer under the edit, its grade, and the log-probability of the job's own answer."""
    examples = [job.examples[index] for index in indices]
    responses = job.answer("steering", indices, edit)  # batched, cached and resumable
    logprob = job.logprobs("steering", indices, [one.response for one in examples], edit)
    right = [
        anchoring.grade(response, one.question.gold, one.question.text)
        for response, one in zip(responses, examples, strict=True)
    ]
    return pd.DataFrame({"response": responses, "right": right, "logprob": logprob.numpy()})


def tabulate(job, result) -> dict[str, pd.DataFrame]:
    """From the saved rows to tables/steering.csv: means with their intervals, by edit and pathway."""
    rows = read_rows(job, result, "layer", "logprob", "logprob_before")
    rows["changed"] = 100.0 * (rows["response"] != rows["response_before"])
    rows["accuracy_change"] = 100.0 * rows["right"] - 100.0 * rows["right_before"]
    rows["logprob_change"] = rows["logprob"] - rows["logprob_before"]
    tables = []
    for edit, both in rows.groupby("edit", sort=False):
        probe, random = (both[both["direction"] == name] for name in ("probe", "random"))
        values = {}
        for name in ("changed", "accuracy_change", "logprob_change"):
            values[name] = probe[name].to_numpy()
            values[f"{name}_excess"] = values[name] - random.loc[probe.index, name].to_numpy()
        tables.append(mean_by_layer(probe, **values).assign(edit=edit))
    return {"steering": pd.concat(tables, ignore_index=True)}


def draw(view) -> Figure:
    table = view.get("steering")
    figure = Figure(figsize=(7, 0.9 + 0.25 * len(table)), layout="constrained")
    axes, places = figure.subplots(), range(len(table))
    axes.axvline(0, color="grey", linewidth=0.6)
    axes.hlines(places, table["changed_excess_low"], table["changed_excess_high"])
    axes.plot(table["changed_excess"], places, "o")
    axes.set_yticks(places, table[["model", "dataset", "edit", "pathway"]].agg(", ".join, axis=1))
    axes.set_xlabel("Answers changed beyond\nrandom (points)")
    axes.invert_yaxis()
    return figure


SECTION = Section(
    title="Steering",
    text=(
        "The probe's direction is edited while the model answers. An excess is its effect less that of a "
        "random direction of the same norm, on the same examples. Each fold has one random direction, and "
        "the intervals hold both directions fixed."
    ),
    tables=("steering",),
    tabulate=tabulate,
    charts=(Chart("steering", "How many more answers the probe's direction changes.", "steering", draw),),
    shown={
        "steering": "Changes in the answers (%), their accuracy (points) and their log-probability (nats)."
    },
)

anchoring.register(Study("steering", run, SECTION, settings=Settings(), cost=Cost(passes=7, answers=7)))
