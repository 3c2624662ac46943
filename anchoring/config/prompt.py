"""How the model is asked."""

from typing import Literal

from pydantic import PositiveInt

from anchoring.config.base import section
from anchoring.errors import UserError


@section
class PromptConfig:
    name: str = "short"
    template: str = (
        "Q: Who painted the Mona Lisa?\nA: Leonardo da Vinci\n"
        "Q: What language is spoken in Brazil?\nA: Portuguese\n"
        "Q: {question}\nA:"
    )
    """The text that the model continues, up to a newline."""
    chat: bool = False
    """Give an instruct model its chat template instead, and let it stop by itself."""
    skip_blank_lines: bool = False
    """Stop at the newline after the answer, not at one before it."""
    max_new_tokens: PositiveInt = 16
    answer_span: Literal["response", "entity", "reader"] = "response"
    """The exact answer: the whole response less its punctuation, its key entity, or a QA model's choice."""

    def __post_init__(self) -> None:
        if self.template.count("{question}") != 1:
            raise UserError("prompt.template must contain {question} exactly once.")
