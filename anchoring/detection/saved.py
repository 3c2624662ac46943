"""Saving detectors, and loading saved probes with the model and settings that they were fitted with.

A `Detector` loads a folder of detectors, and a `Tracer` loads a job's probes. Both get their model and their
settings from `FittedModel`. The *card* is `detectors.json`, which docs/saved-format.md describes.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

import torch
from omegaconf import OmegaConf
from safetensors.torch import save
from torch import Tensor

from anchoring import plugins
from anchoring.config import Config, Device, parse
from anchoring.config.helpers import URL_VARIABLE
from anchoring.data.questions import Question
from anchoring.detection.arguments import require_choice
from anchoring.detection.training import Parameters
from anchoring.errors import UserError
from anchoring.lm.loading.source import ModelSource
from anchoring.pipeline import job_files
from anchoring.pipeline.examples import Example
from anchoring.pipeline.workspace import Workspace
from anchoring.probes.tuning import Linear
from anchoring.store.choose import choose_job
from anchoring.store.groups import ACROSS
from anchoring.store.io import read_bytes, read_json, write_checked, write_json
from anchoring.store.jobs import JobFolder
from anchoring.store.migrations import upgrade_detector_card, upgrade_job_config, upgrade_settings
from anchoring.store.sweeps import FORMAT_VERSION, SweepFolder

CARD, TENSORS = "detectors.json", "detectors.safetensors"
PORTABLE = "portable"
OF_QUESTIONS = ("named_subjects", "passages", "marked_questions")
"""The card's fields that say whether any training question had such a thing."""

_CARD_SETTINGS = ("seed", "prompt", "probe", "knockout", "spans", "llm", "reader", "plugin_settings")
_OPTIONAL_MODEL_SETTINGS = ("adapter", "adapter_revision", "quantization")
_JOB_SETTINGS = ("model", "prompt", "probe", "spans", "llm", "reader", "seed", "shard_size")
"""The keys of `config.yaml` that turn a question into activations. None needs a plug-in to be loaded."""


class FittedModel:
    """The model and the settings that saved probes were fitted with, ready for new questions.

    Args:
        settings: The saved config, with the dtype that the model ran in.
        commits: The saved commit of the `model`, and of the `llm` and the `reader` if they were used.
        method_version: The method version under which the probes were fitted.
        model, tokenizer: What the user gave in place of the saved model, if anything; see `ModelSource`.
    """

    def __init__(
        self,
        settings: dict[str, Any],
        commits: Mapping[str, Any],
        method_version: int,
        device: Device,
        model: Any,
        tokenizer: Any,
    ) -> None:
        require_choice("device", device, get_args(Device))
        settings = settings | {"device": device}
        self.source = ModelSource(parse(Config, settings).model, commits["model"], device, model, tokenizer)
        self.config = parse(Config, upgrade_settings(settings, method_version, self._tokenizer))
        if self.config.prompt.answer_span == "gold":
            raise UserError(
                "These probes were fitted with prompt.answer_span=gold, which needs each answer's grade to "
                "find its span, so they cannot score new answers: run the sweep with another answer span."
            )
        if self.config.spans == "llm" and self.config.llm.url:
            # A saved file does not get to choose where this user's questions and key are sent.
            if not (url := os.environ.get(URL_VARIABLE)):
                raise UserError(
                    f"These probes need {self.config.llm.id} on a server, to mark each new question and "
                    f"answer. They were fitted with {self.config.llm.url}: set the environment variable "
                    f"{URL_VARIABLE} to that, if you trust it with your questions and key, or to your own."
                )
            self.config = replace(self.config, llm=replace(self.config.llm, url=url))
        self.method_version = method_version
        self._helper_commits = {name: commits[name] for name in self.config.helpers}

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        """Open the model for one call, with a cache that is deleted afterwards."""
        with self.source.open() as checkpoint, TemporaryDirectory(prefix="anchoring-") as cache:
            config = replace(self.config, cache_dir=cache)
            yield Workspace(config, checkpoint, helper_commits=self._helper_commits)

    def _tokenizer(self) -> Any:
        with self.source.open() as checkpoint:
            return checkpoint.tokenizer


def describe_job(config: Config, job: JobFolder, examples: Sequence[Example]) -> dict[str, Any]:
    """The card's fields that say how to ask the model new questions as this job did."""
    facts, values = job.read_facts(), asdict(config)
    model = {
        "id": config.model.id,
        "label": config.model.name,
        "chat": config.model.chat,
        "dtype": facts["dtype"],
    }
    model |= {key: values["model"][key] for key in _OPTIONAL_MODEL_SETTINGS if values["model"].get(key)}
    return {
        "method_version": facts["settings"]["method_version"],
        "probe.kind": config.probe.kind,
        "named_subjects": any(example.question.subject for example in examples),
        "revision": facts["settings"]["model.commit"],
        "llm_revision": facts["settings"].get("llm.commit") if config.spans == "llm" else None,
        "reader_revision": facts["settings"].get("reader.commit"),
        "passages": any(example.question.context for example in examples),
        "marked_questions": any(example.question.exact_question for example in examples),
        "config": {"model": model} | {key: values[key] for key in _CARD_SETTINGS},
    }


def save_detectors(
    path: Path, detectors: dict[str, Parameters], description: dict[str, Any], validation: dict[str, Any]
) -> None:
    """`description` is from `describe_job`, and `validation` has each detector's summary."""
    tensors = {
        f"{name}/{key}": value.clone() for name, own in detectors.items() for key, value in own.items()
    }
    write_checked(path / TENSORS, save({key: value.contiguous() for key, value in tensors.items()}))
    card = {
        "format": FORMAT_VERSION,
        "detectors": list(detectors),
        "versions": {name: plugins.find_detector(name).version for name in detectors},
    }
    card |= description | {"config": _settings_in_use(description["config"], list(detectors))}
    write_json(path / CARD, card | {"validation": validation}, checked=True)


def _settings_in_use(settings: dict[str, Any], detectors: list[str]) -> dict[str, Any]:
    """Only what these detectors need to score a new answer. Their folder is handed to other people."""
    config = parse(Config, settings)
    used = {key: settings[key] for key in ("model", "seed", "prompt", "spans")}
    used["probe"] = {"site": config.probe.site, "token": config.probe.token}
    used["knockout"] = {"mode": config.knockout.mode}
    if config.spans == "llm":
        used["llm"] = settings["llm"]
    if "reader" in config.helpers:
        used["reader"] = settings["reader"]
    own = {plugins.find_detector(name).key for name in detectors}
    used["plugin_settings"] = {key: values for key, values in config.plugin_settings.items() if key in own}
    return used


def read_card(folder: Path) -> dict[str, Any]:
    card = read_json(folder / CARD)
    if card["format"] > FORMAT_VERSION:
        raise UserError(f"{folder} was saved by a later release: upgrade anchoring.")
    return upgrade_detector_card(card)


def read_parameters(folder: Path) -> dict[str, Parameters]:
    parameters: dict[str, Parameters] = {}
    for key, tensor in job_files.read_tensors(folder / TENSORS).items():
        name, _, part = key.partition("/")
        parameters.setdefault(name, {})[part] = tensor
    return parameters


def find_detectors(path: Path, detector: str | None, job: str | None) -> Path:
    """The folder of saved detectors to load: a job's, unless `portable` is asked for or no job has any."""
    shared = _folders(path, ".", f"{ACROSS}/*")
    if detector == PORTABLE and not shared:
        raise UserError(
            f"{path} has no {PORTABLE} detector: name the folder of a sweep that ran studies=[transfer] on "
            "at least two data sets."
        )
    found = (
        shared if detector == PORTABLE else _folders(path, ".", "detectors/*", "jobs/*/detectors/*") or shared
    )
    if not found:
        raise UserError(f"{path} has no saved detectors: run the sweep with studies=[knockout,detectors].")
    cards = {str(folder.relative_to(path)): read_card(folder) for folder in found}
    if job and found == shared and not any(job.lower() in name.lower() for name in cards):
        # `job` may instead name one of the jobs that the detector was fitted on.
        fitted_on_job = [
            name for name, card in cards.items() if any(job.lower() in one for one in card.get("jobs", []))
        ]
        if len(fitted_on_job) == 1:
            return path / fitted_on_job[0]
    return path / choose_job(cards, job)


def _folders(path: Path, *patterns: str) -> list[Path]:
    return sorted(card.parent for pattern in patterns for card in path.glob(f"{pattern}/{CARD}"))


class FittedJob:
    """A job's saved probes, the questions that they were fitted on, and its model."""

    def __init__(self, folder: JobFolder, device: Device, model: Any, tokenizer: Any) -> None:
        self.folder = folder
        tensors = job_files.read_tensors(folder.probes)
        self._weight, self._bias = tensors["weight"].double(), tensors["bias"].double()
        self.folds, self.depth, self.width = self._weight.shape
        facts, settings = folder.read_facts(), _read_settings(folder.config)
        settings["model"]["dtype"] = facts["dtype"]
        commits = {name: facts["settings"].get(f"{name}.commit") for name in ("model", "llm", "reader")}
        self.model = FittedModel(
            settings, commits, facts["settings"]["method_version"], device, model, tokenizer
        )

    def probabilities(self, activations: Tensor, fold: int | None) -> Tensor:
        """P(correct) for `activations` (rows × layers × width), from one fold's probes or the mean logit."""
        folds = slice(None) if fold is None else slice(fold, fold + 1)
        weight, bias = (tensor[folds].mean(dim=0, keepdim=True) for tensor in (self._weight, self._bias))
        logits = [Linear(weight[:, k], bias[:, k]).logits(activations[:, k]) for k in range(self.depth)]
        return torch.stack(logits, dim=1).sigmoid()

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
        return any(example.question.context for example, _ in self.examples)

    @cached_property
    def _questions(self) -> dict[str, list[Question]]:
        found = defaultdict(list)
        for one in job_files.read_questions(self.folder):
            found[one.text].append(replace(one, gold=(), response=None, correct=None, exact_answer=()))
        return dict(found)

    @cached_property
    def examples(self) -> list[tuple[Example, int]]:
        """The examples that the probes were fitted on, each with the fold whose probes never saw it."""
        examples, _, folds = job_files.read_examples(self.folder)
        return list(zip(examples, folds.tolist(), strict=True))

    def saved_probabilities(self, count: int) -> list[tuple[Example, int, Tensor]]:
        """A few scored examples with their folds and saved clean probabilities; none if no cut finished."""
        effect = next((one for one in self.folder.cuts() if one.note["parts"]), None)
        if effect is None:
            return []
        saved = effect.read().pivot(index="id", columns="layer", values="p_clean")
        found = [(example, fold) for example, fold in self.examples if example.question.id in saved.index]
        return [(one, fold, torch.tensor(saved.loc[one.question.id].tolist())) for one, fold in found[:count]]


def find_job(path: Path, job: str | None) -> JobFolder:
    """The one job with fitted probes whose name contains `job`. `path` is a sweep's folder or a job's."""
    if (sweep := SweepFolder(path)).manifest.is_file():
        sweep.read()  # refuses a later release's format
    folders = {one.absolute().name: JobFolder(one) for one in (path, *sorted(path.glob("jobs/*")))}
    jobs = {
        name: folder.read_facts()["settings"]
        for name, folder in folders.items()
        if folder.probes.is_file() and folder.probe_choices.is_file()
    }
    if not jobs:
        raise UserError(
            f"{path} has no job with fitted probes: name the folder of a finished run, such as "
            "outputs/demo. An exported folder has no probes."
        )
    return folders[choose_job(jobs, job)]


def _read_settings(path: Path) -> dict[str, Any]:
    content = read_bytes(path)
    try:
        values: Any = OmegaConf.to_container(OmegaConf.create(content.decode()), resolve=True)
        settings = upgrade_job_config(values)
        return {key: settings[key] for key in _JOB_SETTINGS}
    except Exception as error:  # YAML and OmegaConf raise errors of many kinds
        raise UserError(f"Cannot read {path} ({error}): restore it from a copy.") from error
