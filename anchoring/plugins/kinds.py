"""The three kinds of object that can be registered: a study, a detector and an anchor.

Where a field holds code, it may instead name it as `"package.module:attribute"`. That module is then imported
on first use, so that commands which only plan or plot do not wait for torch.
"""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Any, ClassVar

from pydantic import PositiveInt

from anchoring.config import Config, ModelConfig, flatten, parse
from anchoring.config.base import naming_values, section

KNOCKOUT = "knockout"
"""The study that every job runs. It runs once for each cut, where any other runs once for each request."""


@section
class Limit:
    """The settings of a study that has no others."""

    limit: PositiveInt | None = None
    """The most examples that the study uses; all of the job's when null."""


@dataclass(frozen=True)
class Needs:
    """What a job must provide before a study or a detector runs."""

    cut_activations: bool = False
    """It calls `job.contrast(mode)`, so the activations under the question's cut are kept in the cache."""
    gradients: bool = False
    """It runs a backward pass through the model, so the GPUs keep room for one."""
    anchors: tuple[str, ...] = ()
    """Cuts of these anchors in all layers. The question's cut is always there."""
    studies: tuple[str, ...] = ()
    """Studies that run before it."""

    def __or__(self, other: "Needs") -> "Needs":
        return Needs(
            self.cut_activations or other.cut_activations,
            self.gradients or other.gradients,
            self.anchors + other.anchors,
            self.studies + other.studies,
        )


@dataclass(frozen=True)
class Cost:
    """A study's or a detector's rough amount of work, from which a dry run estimates a job's time.

    `passes` and `answers` are for each example, up to the `limit` in the plug-in's settings if it has one.
    """

    passes: float = 2
    """Forward passes over the prompt and its answer. One with a gradient counts as three."""
    answers: float = 0
    """Answers that it generates."""
    probes: float = 0
    """How often it fits a probe for every layer."""


@dataclass
class Plugin:
    """What the three kinds share."""

    kind: ClassVar[str]

    name: str
    """Lower-case letters, digits and underscores. It names the results."""
    _: KW_ONLY
    settings: Any = None
    """A dataclass instance with the defaults. Each field becomes the config key `<name>.<field>`."""
    settings_key: str = ""
    """The keys' prefix, where it cannot be the name."""
    version: str = ""
    """Results are saved under it, so changed code never passes for the old. By default it is a hash of the
    file that registers the plug-in. Set it if the work is done in other files, or to restyle a figure without
    running anything again; then change it whenever the numbers would change."""
    cost: Cost | Callable[[Any], Cost] = Cost()
    """For the time estimate of a study or a detector: a `Cost`, or a function from its settings to one."""
    module: str = field(default="", init=False)
    """The module that registered it."""

    @property
    def builtin(self) -> bool:
        return self.module.startswith("anchoring.")

    @property
    def key(self) -> str:
        return self.settings_key or self.name

    def settings_in(self, config: Config) -> Any:
        """Its settings at one point of a grid; None if it has none."""
        if self.settings is None:
            return None
        values = asdict(self.settings) | config.plugin_settings.get(self.key, {})
        return parse(type(self.settings), values, prefix=self.key)

    def identity(self, config: Config) -> dict[str, Any]:
        """All that tells its results at this point from others, under dotted keys."""
        own = {} if self.settings is None else naming_values(self.settings_in(config))
        return flatten(own | ({"code": self.version} if self.version else {}), f"{self.key}.")


@dataclass
class Study(Plugin):
    """An experiment on a job's examples and probes, with its part of the report."""

    kind = "study"

    run: Callable[..., Any] | str
    """`run(job, request)` takes a `ProbedJob` and a `StudyRequest`, and returns the `Findings` to save."""
    section: Any = None
    """A `Section`, which turns the saved rows into tables and figures. Without one they are only saved."""
    _: KW_ONLY
    needs: Needs = Needs()
    uses_cut: bool = False
    """It makes the cut of its grid point, so `anchor`, `layers` and `knockout.heads` name its results too."""
    refits: bool = False
    """`run` is called again for each half-sample, so that the study's intervals include the probes' fit. It
    must then ask `job.score` for the same passes, and fit only on `job.training(fold)`."""
    parts: Callable[[Config], Sequence[Plugin]] | None = None
    """Other plug-ins that it runs, as `detectors` does. Their settings and needs count as its own."""
    helpers: Callable[[Config], dict[str, ModelConfig]] = field(default=lambda config: {})
    """Those of `Config.helpers` that it uses under other settings. They are fetched and pinned too."""
    row_selector: str | None = None
    """The config key that lists those parts. Leaving one out changes no other's rows."""
    only_add_rows: tuple[str, ...] = ()
    """Keys of a further check that changes no other row. Jobs that differ in them can share a panel."""
    across: Callable[..., Mapping[str, Any]] | str | None = None
    """A step between the jobs and the report, with no model. `across(group)` is given the finished jobs that
    differ only in their data set, and returns further tables for each one's result, by job and part."""

    def needs_in(self, config: Config) -> Needs:
        needs = self.needs
        for part in self.parts(config) if self.parts else ():
            needs |= getattr(part, "needs", Needs())
        return needs

    def identity(self, config: Config) -> dict[str, Any]:
        values = super().identity(config)
        for part in self.parts(config) if self.parts else ():
            values |= part.identity(config)
        values |= {f"{self.key}.{key}": model.name for key, model in self.helpers(config).items()}
        if self.row_selector:
            values[self.row_selector] = sorted(set(getattr(config, self.row_selector)))
        return values

    def load_run(self) -> Callable[..., Any]:
        return _load(self.run)

    def load_across(self) -> Callable[..., Mapping[str, Any]]:
        return _load(self.across)

    def load_section(self) -> Any:
        return _load(self.section)


@dataclass
class DetectorMethod(Plugin):
    """A way to tell right answers from wrong, which the `detectors` study fits, compares and saves."""

    kind = "detector"

    method: Any
    """A `Method`; with `settings`, a class or function that makes one from them."""
    label: str = ""
    """What figures and the report call it; its name when empty."""
    _: KW_ONLY
    needs: Needs = Needs()
    description: str = ""
    """What it scores an answer by, in a sentence for the report."""

    def load_method(self, config: Config) -> Any:
        method = _load(self.method)
        return method if self.settings is None else method(self.settings_in(config))


@dataclass
class Anchor(Plugin):
    """The tokens that a knockout cuts the attention to."""

    kind = "anchor"

    tokens: Callable[[Any, int], Sequence[int]]
    """From an `Example` and the sweep's seed to positions in `example.input_ids`."""
    label: str = ""
    """What a figure calls the cut, such as "subject cut"."""
    _: KW_ONLY
    keep_empty: bool = False
    """Keep an example that has no such token, uncut. By default it is left out and counted."""
    in_answer: bool = False
    """The tokens are the answer's, so the cut does not apply to a probe that reads before the answer."""

    @property
    def saved_name(self) -> str:
        """The `anchor` of its cuts: the name, and for an outside anchor its version."""
        return f"{self.name}-{self.version}" if self.version else self.name


def _load(code: Any) -> Any:
    return pkgutil.resolve_name(code) if isinstance(code, str) else code
