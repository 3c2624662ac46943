"""The units of work, and the settings that tell one from another.

A job is one model × data set × everything else that changes answers or probes. It holds cuts
(anchor × layers × heads × mode) and studies. Each is named after its settings, so no result can overwrite
one that was made with others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from anchoring import plugins
from anchoring.config import Config, LayersConfig, Mode, ModelConfig, flatten
from anchoring.config.base import naming_values, section
from anchoring.config.method import Head, parse_heads
from anchoring.errors import UserError
from anchoring.naming import METHOD_VERSION, digest, slug

_DATASET_SETTINGS = ("limit", "split", "config", "columns", "encoding", "sheet", "answer_separator", "where")
_FITTING = ("probe.kind", "probe.seed", "probe.c", "probe.folds", "probe.refits")


@dataclass(frozen=True)
class Cut:
    """One knockout: which tokens are cut, in which layers and heads, and how."""

    anchor: str = "question"
    layers: LayersConfig = field(default_factory=LayersConfig)
    mode: Mode = "zero"
    heads: str | None = None
    """As `knockout.heads`; None for every head."""

    @classmethod
    def of(cls, point: Config) -> "Cut":
        """The cut that a grid point describes."""
        return cls(point.anchor.name, point.layers, point.knockout.mode, point.knockout.heads)

    @property
    def name(self) -> str:
        parts = [self.settings["anchor"], f"{self.layers.label}{self.layers.window or ''}", self.mode]
        if self.heads:
            parts.append(self.heads if len(self.heads) <= 40 else f"heads-{digest(self.heads)[:8]}")
        return slug(*parts)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "anchor": plugins.find_anchor(self.anchor).saved_name,
            "layers": self.layers.label,
            "layers.width": self.layers.window,
            "knockout.mode": self.mode,
        } | ({"knockout.heads": self.heads} if self.heads else {})

    @property
    def head_pairs(self) -> list[Head] | None:
        return parse_heads(self.heads) if self.heads else None

    def check(self, depth: int, heads: int | None) -> None:
        """Raise a `UserError` unless the cut fits a model with this many layers, and query heads in each."""
        layers = self.layers.resolve(depth)
        for layer, head in self.head_pairs or ():
            named = f"knockout.heads names L{layer}H{head}"
            if layer not in layers:
                raise UserError(
                    f"{named}, and layers={self.layers.label} cuts layers {layers[0]} to {layers[-1]} of "
                    "this model: choose heads in those."
                )
            if heads and head >= heads:
                raise UserError(
                    f"{named}, and this model has {heads} heads in a layer: choose 0 to {heads - 1}."
                )


@dataclass(frozen=True)
class StudyRequest:
    """A study other than the knockout, with the grid point that asked for it."""

    kind: str
    """The study's registered name."""
    config: Config

    @property
    def options(self) -> Any:
        """The study's own settings, as an instance of the dataclass that it registered."""
        return plugins.find_study(self.kind).settings_in(self.config)

    @property
    def name(self) -> str:
        return f"{self.kind}-{digest(self.settings)[:8]}"

    @property
    def settings(self) -> dict[str, Any]:
        """All that tells this result from the job's others, under dotted keys."""
        study = plugins.find_study(self.kind)
        cut = Cut.of(self.config).settings if study.uses_cut else {"knockout.mode": self.config.knockout.mode}
        return cut | study.identity(self.config)


@section
class Job:
    points: tuple[Config, ...]
    """Grid points that differ only in their cut and studies."""
    model_commit: str
    """The hub commit, or a fingerprint of the model's folder."""
    data_fingerprint: str
    """The hub commit, or a hash of the file's bytes."""
    helper_commits: dict[str, str] = field(default_factory=dict)
    """As `model_commit`, for each of its points' `helpers_of`."""
    siblings: tuple["Job", ...] = ()
    """The sweep's other jobs with the same `shared_passes`. Their probes read this job's passes too."""

    @property
    def config(self) -> Config:
        return self.points[0]

    @property
    def name(self) -> str:
        return slug(self.config.model.name, self.config.dataset.title, digest(self.settings)[:8])

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides the job's answers and probes. Content stands in for paths, so files can move."""
        config = self.config
        dataset, prompt = naming_values(config.dataset), naming_values(config.prompt)
        values = {
            "model": config.model.name,
            "dataset": config.dataset.title,
            "prompt": prompt.pop("name"),
            "seed": config.seed,
            "grader": config.grader,
            "spans": config.spans,
            **flatten(naming_values(config.probe), "probe."),
            **flatten(prompt, "prompt."),
            **flatten({key: dataset[key] for key in _DATASET_SETTINGS if key in dataset}, "dataset."),
            "model.dtype": config.model.dtype,
            "model.chat": config.model.chat,
            **config.model.settings,
            "model.commit": self.model_commit,
            "dataset.fingerprint": self.data_fingerprint,
            "method_version": METHOD_VERSION,
        }
        for key, model in config.helpers.items():
            values |= {
                key: model.name,
                f"{key}.dtype": model.dtype,
                f"{key}.commit": self.helper_commits[key],
            }
        return values | (config.llm.server_settings if config.uses_llm else {})

    @property
    def shared_passes(self) -> str:
        """Equal for jobs that run the same passes, and differ only in how they grade and fit probes."""
        config, apart = self.config, [*_FITTING]
        if config.prompt.answer_span != "gold":  # there the grade moves the span
            apart += ["grader", "nli", *(["llm"] if config.spans != "llm" else [])]
        return digest(
            {
                key: value
                for key, value in self.settings.items()
                if key not in apart and key.partition(".")[0] not in apart
            }
        )

    @property
    def cuts(self) -> list[Cut]:
        """The cuts asked for, those that define their pathways, and those that the studies need."""
        cuts = []
        for point in self.points:
            mode = point.knockout.mode
            cuts.append(Cut(mode=mode))
            for study in _with_prerequisites(point.studies, point):
                if study.name == plugins.KNOCKOUT or study.uses_cut:
                    own = Cut.of(point)
                    cuts += [Cut("question", point.layers, mode), replace(own, anchor="question"), own]
                cuts += [Cut(anchor, mode=mode) for anchor in study.needs_in(point).anchors]
        return list({cut.name: cut for cut in cuts}.values())

    @property
    def studies(self) -> list[StudyRequest]:
        """In the order in which they run: each after those that it needs."""
        requests = [
            StudyRequest(study.name, point)
            for point in self.points
            for study in _with_prerequisites(point.studies, point)
            if study.name != plugins.KNOCKOUT
        ]
        return list({request.name: request for request in requests}.values())

    def checks(self, dtype: str) -> list[StudyRequest]:
        """The studies that it runs unasked in this dtype, which may be known only once it has begun."""
        requests = [StudyRequest("rounding", point) for point in self.points if dtype != "float32"]
        return list({request.name: request for request in requests}.values())

    @property
    def result_names(self) -> list[str]:
        """Those of its cuts, and then of its studies."""
        return [cut.name for cut in self.cuts] + [study.name for study in self.studies]

    @property
    def needs(self) -> plugins.Needs:
        """What any of its studies needs."""
        needs = plugins.Needs()
        for request in self.studies:
            needs |= plugins.find_study(request.kind).needs_in(request.config)
        return needs


def helpers_of(point: Config) -> dict[str, ModelConfig]:
    """The models that find the point's spans or grades, and then those that only its studies use."""
    helpers = point.helpers
    for study in _with_prerequisites(point.studies, point):
        helpers |= study.helpers(point)
    return helpers


def _with_prerequisites(
    names: Sequence[str], point: Config, waiting: tuple[str, ...] = ()
) -> Iterator[plugins.Study]:
    for name in names:
        if name in waiting:
            raise UserError(f"The studies {' and '.join(waiting)} need each other: remove one of the needs.")
        study = plugins.find_study(name)
        yield from _with_prerequisites(study.needs_in(point).studies, point, (*waiting, name))
        yield study
