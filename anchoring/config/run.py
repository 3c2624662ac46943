"""One point of a sweep's grid."""

from dataclasses import field
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from anchoring.config.base import section
from anchoring.config.dataset import DatasetConfig
from anchoring.config.helpers import LlmConfig, NliConfig, ReaderConfig
from anchoring.config.launcher import LauncherConfig
from anchoring.config.method import AnchorConfig, KnockoutConfig, LayersConfig, ProbeConfig
from anchoring.config.model import ModelConfig
from anchoring.config.prompt import PromptConfig
from anchoring.config.views import PlotConfig, WandbConfig
from anchoring.errors import UserError

Device = Literal["auto", "cpu", "cuda"]

_DEFAULT_DETECTORS = (
    *("p_true", "logits_mean", "logits_min", "rauq", "probe_default", "probe"),
    *("mop", "mop_random_gate", "mop_vanilla", "pr", "probe_logprobs", "stacked"),
)


@section
class Config:
    name: str = "default"
    """Results go to `<output_dir>/<name>`."""
    output_dir: str = "outputs"
    cache_dir: str | None = None
    """Answers and activations; `<output_dir>/.cache` when null. Safe to delete at any time."""
    data_dir: str | None = None
    """A folder of local copies of the data sets, named `<dataset>.<ext>`."""
    device: Device = "auto"
    batch_tokens: PositiveInt | None = None
    """Tokens in one forward pass; a size that suits the device when null."""
    shard_size: PositiveInt = 256
    """Examples in one cache file, which is the most that an interruption loses."""
    seed: NonNegativeInt = 0
    """Picks the sample, the random anchor's tokens and the patching donors."""

    model: ModelConfig = field(default_factory=ModelConfig)
    dataset: DatasetConfig = field(default_factory=DatasetConfig)
    prompt: PromptConfig = field(default_factory=PromptConfig)
    grader: Literal["rules", "nli", "substring", "exact", "llm"] = "rules"
    spans: Literal["rules", "content_words", "llm"] = "rules"
    llm: LlmConfig = field(default_factory=LlmConfig)
    reader: ReaderConfig = field(default_factory=ReaderConfig)
    nli: NliConfig = field(default_factory=NliConfig)
    probe: ProbeConfig = field(default_factory=ProbeConfig)

    anchor: AnchorConfig = field(default_factory=AnchorConfig)
    layers: LayersConfig = field(default_factory=LayersConfig)
    knockout: KnockoutConfig = field(default_factory=KnockoutConfig)

    studies: tuple[str, ...] = ("knockout",)
    """Registered studies, or the modules that register them."""
    detectors: tuple[str, ...] = _DEFAULT_DETECTORS
    """What the `detectors` study compares: registered detectors, or the modules that register them."""
    plugins: tuple[str, ...] = ()
    """Modules to import first, so that what they register can be chosen by its own name."""
    plugin_settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The studies' and detectors' own keys, by prefix. Users write them as `patching.limit`."""

    plot: PlotConfig = field(default_factory=PlotConfig)
    launcher: LauncherConfig = field(default_factory=LauncherConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)

    def __post_init__(self) -> None:
        if self.grader == "llm" and not self.llm.id:
            raise UserError(
                "grader=llm needs a judge, and a small one passes most wrong answers: name a strong instruct "
                "model with llm.id, or use grader=nli."
            )

    @property
    def folder(self) -> Path:
        return Path(self.output_dir).expanduser() / self.name

    @property
    def cache(self) -> Path:
        return Path(self.cache_dir or Path(self.output_dir) / ".cache").expanduser()

    @property
    def helpers(self) -> dict[str, ModelConfig]:
        """The further models that find spans or grades, each under its config key."""
        helpers = {"llm": self.llm.model} if self.uses_llm and not self.llm.url else {}
        if self.prompt.answer_span in ("reader", "gold") and self.spans != "llm":
            helpers["reader"] = self.reader.model
        if self.grader == "nli":
            helpers["nli"] = self.nli.model
        return helpers

    @property
    def uses_llm(self) -> bool:
        return "llm" in (self.grader, self.spans)
