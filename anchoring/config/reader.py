"""The model that marks the answer in a response."""

from anchoring.config.base import section
from anchoring.config.model import ModelConfig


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
