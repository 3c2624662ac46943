"""The further models that find spans or grade answers."""

import re
from typing import Any

from pydantic import NonNegativeFloat, PositiveInt

from anchoring.config.base import section
from anchoring.config.model import DType, ModelConfig
from anchoring.errors import UserError


@section
class ReaderConfig:
    """The extractive question-answering model behind `prompt.answer_span=reader`."""

    id: str = "deepset/tinyroberta-squad2"
    """A hub id or a folder."""
    revision: str | None = None
    """A branch, tag or commit; the hub's main branch when null."""

    @property
    def model(self) -> ModelConfig:
        return ModelConfig(id=self.id, revision=self.revision, dtype="float32")


@section
class NliConfig(ReaderConfig):
    """The entailment model behind `grader=nli`."""

    id: str = "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli"


KEY_VARIABLE = "ANCHORING_LLM_KEY"
"""The environment variable that holds the server's key. It is no setting, so it is never saved."""
URL_VARIABLE = "ANCHORING_LLM_URL"
"""The environment variable that holds the server's URL for saved probes, which may be someone else's."""

_DEFAULT_EXTRACTOR = "HuggingFaceTB/SmolLM2-360M-Instruct"
_DEFAULT_MAX_TOKENS = 1024


@section
class LlmConfig:
    """The instruct model behind `spans=llm` and `grader=llm`."""

    id: str | None = None
    """A hub id or a folder; with `url`, the name under which the server knows the model.

    A judge must be named. `spans=llm` has a small default.
    """
    revision: str | None = None
    dtype: DType = "auto"
    url: str | None = None
    """The base URL of an OpenAI-compatible server, which is asked instead of loading the model."""
    temperature: NonNegativeFloat | None = 0.0
    """Sent to the server. Null leaves it out, for models that refuse one."""
    max_tokens: PositiveInt = _DEFAULT_MAX_TOKENS
    """The longest reply that the server may write, with any reasoning."""
    concurrency: PositiveInt = 4
    """How many requests a job has open at once."""

    def __post_init__(self) -> None:
        if self.url is None:
            if self.temperature != 0 or self.max_tokens != _DEFAULT_MAX_TOKENS:
                key = "max_tokens" if self.temperature == 0 else "temperature"
                raise UserError(f"llm.{key} is only sent to a server: set llm.url, or leave it out.")
            return
        # Neither message repeats the URL, since it may hold a secret.
        if re.search(r"[@?#]", self.url):
            raise UserError(
                "llm.url is saved with the results, so it may hold no user, password or query: remove "
                f"them, and put the key in the environment variable {KEY_VARIABLE}."
            )
        if not re.fullmatch(r"https?://(\[[\da-fA-F:]+\]|[\w.-]+)(:\d{1,5})?(/\S*)?", self.url):
            raise UserError("llm.url must be a server's base URL, such as http://localhost:8000/v1.")
        if self.revision or self.dtype != "auto":
            raise UserError("The server at llm.url decides llm.revision and llm.dtype: leave them out.")

    @property
    def model(self) -> ModelConfig:
        return ModelConfig(id=self.id or _DEFAULT_EXTRACTOR, revision=self.revision, dtype=self.dtype)

    @property
    def server_settings(self) -> dict[str, Any]:
        """What names a served model in a job's settings, as its commit names one that is loaded."""
        if self.url is None:
            return {}
        settings = {
            "llm": self.model.id,
            "llm.url": self.url.rstrip("/"),
            "llm.temperature": self.temperature,
        }
        limit = {} if self.max_tokens == _DEFAULT_MAX_TOKENS else {"llm.max_tokens": self.max_tokens}
        return settings | limit
