"""What a `Tracer` reads from a job's folder: its settings, probes and questions."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf
from torch import Tensor

from anchoring.config import Config
from anchoring.data.questions import Question
from anchoring.errors import UserError
from anchoring.pipeline import job_files
from anchoring.pipeline.examples import Example
from anchoring.pipeline.saved_settings import saved_config
from anchoring.store.io import read_bytes, read_table
from anchoring.store.jobs import JobFolder
from anchoring.store.sweeps import SweepFolder

_SETTINGS = ("model", "prompt", "probe", "spans", "llm", "seed", "batch_tokens", "shard_size")
"""The keys that turn a question into activations. No study's is among them, so no plug-in is needed."""


class FittedJob:
    """A job that has fitted its probes."""

    def __init__(self, folder: JobFolder) -> None:
        self.folder = folder
        facts = folder.read_facts()
        config = _read_config(folder.config)
        self.config = replace(config, model=replace(config.model, dtype=facts["dtype"]))
        self.commit: str = facts["settings"]["model.commit"]
        self.helper_commits = {name: facts["settings"][f"{name}.commit"] for name in config.helpers}
        tensors = job_files.read_tensors(folder.probes)
        self._weight, self._bias = tensors["weight"].double(), tensors["bias"].double()
        self.folds, self.depth, self.width = self._weight.shape

    @classmethod
    def find(cls, path: Path, job: str | None) -> "FittedJob":
        """The one job at `path`, a sweep's folder or a job's, whose name contains `job`."""
        if (sweep := SweepFolder(path)).manifest.is_file():
            sweep.read()  # refuses a later release's format
        folders = [JobFolder(one) for one in (path, *sorted(path.glob("jobs/*")))]
        fitted = [one for one in folders if one.probes.is_file() and one.probe_choices.is_file()]
        if not fitted:
            raise UserError(
                f"{path} has no job with fitted probes: name the folder of a finished run, such as "
                "outputs/demo. An exported folder has no probes."
            )
        matching = [one for one in fitted if (job or "").lower() in one.path.absolute().name.lower()]
        if len(matching) != 1:
            names = ", ".join(one.path.absolute().name for one in fitted)
            raise UserError(f"Choose one job with job=, by a part of its name: {names}.")
        return cls(matching[0])

    def probabilities(self, activations: Tensor, fold: int | None) -> Tensor:
        """P(correct) for `activations` (…, layers, width), from one fold's probes or the mean logit."""
        folds = slice(None) if fold is None else slice(fold, fold + 1)
        logits = (activations.double() * self._weight[folds].mean(dim=0)).sum(dim=-1)
        return torch.sigmoid(logits + self._bias[folds].mean(dim=0))

    def question(self, text: str) -> Question:
        """The job's own question of this text, without its response; a bare one if the job has none."""
        own = self._questions.get(text, [Question("", text)])
        if len({one.context for one in own}) > 1:
            raise UserError(
                f"The job asked {text!r} after several passages: pass a Question with its context."
            )
        return own[0]

    @property
    def has_passages(self) -> bool:
        return any(example.question.context for example, _ in self.scored)

    @cached_property
    def _questions(self) -> dict[str, list[Question]]:
        table, found = read_table(self.folder.examples), defaultdict(list)
        for row in table.astype(object).where(table.notna(), None).to_dict("records"):
            described = {name: row.get(name) for name in ("subject", "property", "context")}
            phrases = tuple(row.get("exact_question", ()))
            found[row["question"]].append(
                Question(row["id"], row["question"], exact_question=phrases, **described)
            )
        return dict(found)

    @cached_property
    def scored(self) -> list[tuple[Example, int]]:
        """The examples that the probes were fitted on, each with the fold whose probes never saw it."""
        examples, _, folds = job_files.read_examples(self.folder)
        return list(zip(examples, folds.tolist(), strict=True))

    def some_results(self, count: int) -> list[tuple[Example, int, Tensor]]:
        """A few scored examples with their folds and saved clean probabilities; none if no cut finished."""
        effect = next((one for one in self.folder.cuts() if one.note["parts"]), None)
        if effect is None:
            return []
        saved = effect.read().pivot(index="id", columns="layer", values="p_clean")
        found = [(example, fold) for example, fold in self.scored if example.question.id in saved.index]
        return [(one, fold, torch.tensor(saved.loc[one.question.id].tolist())) for one, fold in found[:count]]


def _read_config(path: Path) -> Config:
    content = read_bytes(path)
    try:
        saved = OmegaConf.create(content.decode())
        values: Any = OmegaConf.to_container(saved, resolve=True)
        settings = {key: values[key] for key in _SETTINGS} | {"reader": values.get("reader", {})}
    except Exception as error:  # the file system's, YAML's or OmegaConf's
        raise UserError(f"Cannot read {path} ({error}): restore it from a copy.") from error
    return saved_config(settings)
