"""The units of work, and the settings that tell one from another.

A job is one model × data set × everything else that changes answers or probes. It holds cells
(anchor × layers × mode) and studies. Each is named after its settings, so no result can overwrite
one that was made with others.
"""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field
from typing import Any

from anchoring.config import Anchor, Config, LayersConfig, Mode, flatten
from anchoring.config.base import section

METHOD_VERSION = 1
"""Raise this with any change to the code that alters results: reruns then make new jobs beside the old."""


def digest(value: Any) -> str:
    """A stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _slug(*parts: str) -> str:
    return "-".join(re.sub(r"[^a-z0-9._]+", "-", part.lower()).strip("-.")[:60] for part in parts)


@dataclass(frozen=True)
class Cell:
    anchor: Anchor = "question"
    layers: LayersConfig = field(default_factory=LayersConfig)
    mode: Mode = "zero"

    @property
    def name(self) -> str:
        return _slug(self.anchor, f"{self.layers.label}{self.layers.window or ''}", self.mode)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "anchor": self.anchor,
            "layers": self.layers.label,
            "layers.width": self.layers.window,
            "knockout.mode": self.mode,
        }


@dataclass(frozen=True)
class Study:
    """A study other than the knockout, with the grid point that asked for it."""

    kind: str
    config: Config

    @property
    def name(self) -> str:
        return f"{self.kind}-{digest(self.settings)[:8]}"

    @property
    def settings(self) -> dict[str, Any]:
        keys, names = [self.kind], {}
        if self.kind == "detectors":
            keys = ["detection", *(["pr"] if "pr" in self.config.detectors else [])]
            names = {"detectors": sorted(set(self.config.detectors))}
        return flatten({key: asdict(getattr(self.config, key)) for key in ("knockout", *keys)}) | names


@section
class Job:
    points: tuple[Config, ...]
    """Grid points that differ only in their cell and studies."""
    model_commit: str
    """The hub commit, or a fingerprint of the model's folder."""
    data_fingerprint: str
    """The hub commit, or a hash of the file's bytes."""
    llm_commit: str | None = None
    """As `model_commit`, for the judge or extractor if there is one."""

    @property
    def config(self) -> Config:
        return self.points[0]

    @property
    def name(self) -> str:
        return _slug(self.config.model.name, self.config.dataset.title, digest(self.settings)[:8])

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides the job's answers and probes. Content stands in for paths, so files can move."""
        config = self.config
        dataset, prompt = asdict(config.dataset), asdict(config.prompt)
        values = {
            "model": config.model.name,
            "dataset": config.dataset.title,
            "prompt": prompt.pop("name"),
            "seed": config.seed,
            "grader": config.grader,
            "spans": config.spans,
            **flatten(asdict(config.probe), "probe."),
            **flatten(prompt, "prompt."),
            **flatten({key: dataset[key] for key in ("limit", "split", "config", "columns")}, "dataset."),
            "model.dtype": config.model.dtype,
            "model.chat": config.model.chat,
            "model.commit": self.model_commit,
            "dataset.fingerprint": self.data_fingerprint,
            "method_version": METHOD_VERSION,
        }
        if config.uses_llm:
            values |= {
                "llm": config.llm.model.name,
                "llm.dtype": config.llm.dtype,
                "llm.commit": self.llm_commit,
            }
        return values

    @property
    def cells(self) -> list[Cell]:
        """The cells asked for, after those that define their pathways and the audit's control."""
        cells = []
        for point in self.points:
            mode = point.knockout.mode
            cells.append(Cell(mode=mode))
            if "knockout" in point.studies:
                cells += [Cell("question", point.layers, mode), Cell(point.anchor.name, point.layers, mode)]
            if "audit" in point.studies:
                cells.append(Cell("random", mode=mode))
        return list({cell.name: cell for cell in cells}.values())

    @property
    def studies(self) -> list[Study]:
        studies = []
        for point in self.points:
            # The audit sets the self-awareness AUC beside that of the clean probability.
            kinds = [*(["awareness"] if "audit" in point.studies else []), *point.studies]
            studies += [Study(kind, point) for kind in kinds if kind != "knockout"]
        return list({study.name: study for study in studies}.values())

    @property
    def needs_gradients(self) -> bool:
        return any(
            "saliency" in point.studies or ("detectors" in point.studies and "pr" in point.detectors)
            for point in self.points
        )
