"""The model that judges answers or picks spans."""

from anchoring.config.base import section
from anchoring.config.model import DType, ModelConfig


@section
class LlmConfig:
    """The instruct model behind `spans=llm` and `grader=llm`."""

    id: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    revision: str | None = None
    dtype: DType = "auto"

    @property
    def model(self) -> ModelConfig:
        return ModelConfig(id=self.id, revision=self.revision, dtype=self.dtype)
