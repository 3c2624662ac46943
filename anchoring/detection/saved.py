"""The two files of a folder of saved detectors, and finding one such folder in a sweep's."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors.torch import save

from anchoring import plugins
from anchoring.config import Config
from anchoring.detection.training import Parameters
from anchoring.errors import UserError
from anchoring.pipeline.examples import Example
from anchoring.pipeline.job_files import read_tensors
from anchoring.store.groups import ACROSS
from anchoring.store.io import read_json, write_checked, write_json
from anchoring.store.jobs import DETECTOR_FILES, JobFolder
from anchoring.store.sweeps import FORMAT_VERSION

CARD, TENSORS = DETECTOR_FILES
PORTABLE = "portable"
OF_QUESTIONS = ("named_subjects", "passages", "marked_questions")
"""The card's fields that say whether any training question had such a thing."""

_SETTINGS = ("seed", "prompt", "probe", "knockout", "spans", "llm", "reader", "plugin_settings")
_OPTIONAL_MODEL_SETTINGS = ("adapter", "adapter_revision", "quantization")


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
        "named_subjects": any(example.question.subject for example in examples),
        "revision": facts["settings"]["model.commit"],
        "llm_revision": facts["settings"].get("llm.commit") if config.spans == "llm" else None,
        "reader_revision": facts["settings"].get("reader.commit"),
        "passages": any(example.question.context for example in examples),
        "marked_questions": any(example.question.exact_question for example in examples),
        "config": {"model": model} | {key: values[key] for key in _SETTINGS},
    }


def save_detectors(path: Path, detectors: dict[str, Parameters], description: dict[str, Any]) -> None:
    tensors = {
        f"{name}/{key}": value.clone() for name, own in detectors.items() for key, value in own.items()
    }
    write_checked(path / TENSORS, save({key: value.contiguous() for key, value in tensors.items()}))
    card = {
        "format": FORMAT_VERSION,
        "detectors": list(detectors),
        "versions": {name: plugins.find_detector(name).version for name in detectors},
    }
    write_json(path / CARD, card | description, checked=True)


def read_parameters(folder: Path) -> dict[str, Parameters]:
    parameters: dict[str, Parameters] = {}
    for key, tensor in read_tensors(folder / TENSORS).items():
        name, _, part = key.partition("/")
        parameters.setdefault(name, {})[part] = tensor
    return parameters


def find_folder(path: Path, detector: str | None, job: str | None) -> Path:
    """A job's own detectors, unless `portable` is asked for or there are no others."""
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
    wanted = (job or "").lower()
    matching = [folder for folder in found if wanted in str(folder.relative_to(path)).lower()]
    if not matching and found == shared:  # the name of a job that it was fitted on
        jobs = {folder: read_json(folder / CARD).get("jobs", []) for folder in found}
        matching = [folder for folder in found if any(wanted in name for name in jobs[folder])]
    if len(matching) != 1:
        choices = ", ".join(str(folder.relative_to(path)) for folder in found)
        raise UserError(
            f"Choose one set of detectors with --job (job= in Python), by a part of its name: {choices}."
        )
    return matching[0]


def _folders(path: Path, *patterns: str) -> list[Path]:
    return sorted(card.parent for pattern in patterns for card in path.glob(f"{pattern}/{CARD}"))
