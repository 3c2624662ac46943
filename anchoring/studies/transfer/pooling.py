"""What a job saves so that probes can be fitted across data sets, and the fitting of one such probe."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors.torch import save
from torch import Tensor

from anchoring.detection.evidence import answer_logprobs
from anchoring.errors import UserError
from anchoring.pipeline.job_files import read_tensors
from anchoring.pipeline.probed import ProbedJob
from anchoring.probes.crossfit import Probes
from anchoring.probes.plain import fit_plain
from anchoring.probes.solver import Solver
from anchoring.probes.tuning import Linear
from anchoring.store.groups import Member
from anchoring.store.io import read_table, write_checked
from anchoring.store.jobs import JobFolder, refits_part
from anchoring.text.words import wording


def save_for_pooling(probed: ProbedJob, study: str, count: int) -> dict[str, Any]:
    """Save `count` layers' activations in the job's folder, since the cache may be deleted at any time.

    Returns the details that `SavedSet` expects in the study's result.
    """
    depth = probed.probes.depth
    layers = sorted({int((index + 0.5) * depth / count) for index in range(count)})
    dtype = getattr(torch, probed.workspace.checkpoint.dtype)
    for layer in layers:
        write_checked(_path(probed.folder, study, layer), save({"values": probed.clean(layer).to(dtype)}))
    halves = [_tuned(probes, layers) for _, probes in probed.refits]
    return {"layers": layers, "depth": depth, "halves": halves} | _tuned(probed.probes, layers)


def examples_table(probed: ProbedJob) -> pd.DataFrame:
    """The table that `SavedSet` expects in the study's result."""
    every = range(len(probed.examples))
    columns = {
        "id": probed.ids(every),
        "correct": probed.labels.numpy(),
        "logits_min": [answer_logprobs(one).min().item() for one in probed.examples],
        "own_probe": probed.at_best_layer(probed.p_clean, every).numpy(),
    }
    return pd.DataFrame(columns)


def _tuned(probes: Probes, layers: list[int]) -> dict[str, list[float]]:
    return {
        "c": probes.tensors["c"][:, layers].log().mean(dim=0).exp().tolist(),
        "auc": probes.tensors["inner_auc"][:, layers].mean(dim=0).tolist(),
    }


def saved_halves(member: Member) -> dict[Any, pd.DataFrame]:
    """The examples of each of the job's half-samples."""
    if refits_part() not in member.result.note["parts"]:
        return {}
    return dict(list(member.result.read(refits_part()).groupby("half")))


class SavedSet:
    """One job's examples, as `save_for_pooling` left them; or those of one of its half-samples."""

    def __init__(self, member: Member, half: int | None = None) -> None:
        self.member, self.label, self.details = member, member.dataset, member.result.note["details"]
        table = member.result.read()
        self.job_size = len(table)
        if half is not None:
            table = table[table["id"].isin(saved_halves(member)[half]["id"])]
            self.details = self.details | self.details["halves"][half]
        self.ids, self._rows = table["id"], table.index.tolist()
        self.labels, self.lowest = (torch.tensor(table[name].tolist()) for name in ("correct", "logits_min"))
        examples = read_table(member.folder.examples, ["id", "question", "fold"]).set_index("id")
        asked = examples["question"].map(wording)
        self.questions = asked.loc[self.ids].reset_index(drop=True)
        """Each example's question, without case, accents and punctuation."""
        self.seen = asked[examples["fold"].notna()]
        """The questions that tuned the job's probes, which include any past the study's limit."""

    def activations(self, layer: int) -> Tensor:
        """Examples × width, in float32."""
        path = _path(self.member.folder, self.member.result.name, layer)
        try:
            return read_tensors(path)["values"][self._rows].float()
        except UserError:
            self.member.discard()
            raise UserError(
                f"{path} is missing or damaged: run the sweep's command again, which makes it anew."
            ) from None

    def tuned(self, name: str, layer: int) -> float:
        """The `c` or the `auc` that the job's own cross-validation gave at a layer."""
        return self.details[name][self.details["layers"].index(layer)]


def best_layer(sets: Sequence[SavedSet]) -> int:
    """The saved layer with the highest mean AUC in these sets' own cross-validation."""
    return max(sets[0].details["layers"], key=lambda layer: sum(one.tuned("auc", layer) for one in sets))


def fit_pooled(sets: Sequence[SavedSet], activations: Sequence[Tensor], layer: int) -> Linear:
    """A probe of the jobs' own kind on all these sets' `activations` at a layer.

    Its C is the geometric mean of those that the sets' own jobs tuned, so nothing is searched for here.
    """
    labels = torch.cat([one.labels for one in sets])
    c = torch.tensor([one.tuned("c", layer) for one in sets]).log().mean().exp()
    features, every = torch.cat(list(activations)), torch.ones_like(labels)[None]
    if sets[0].member.folder.read_facts()["settings"].get("probe.kind") == "plain":
        return Linear(*fit_plain(features, labels, every, float(c)))
    solver = Solver(features, labels, every)
    return Linear(*solver.on_raw_features(solver.solve(c[None])))


def _path(folder: JobFolder, study: str, layer: int) -> Path:
    return folder.path / "activations" / study / f"{layer}.safetensors"
