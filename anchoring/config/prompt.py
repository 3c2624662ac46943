"""How the model is asked."""

from typing import Literal

from pydantic import PositiveInt

from anchoring.config.base import section
from anchoring.errors import UserError

PLAIN_TEMPLATE = "Q: {question}\nA:"
WORKED_EXAMPLES = (
    "Q: Who wrote Titus Groan?\nA: Mervyn Peake\n",
    "Q: What part of a sundial casts the shadow?\nA: The gnomon\n",
)
"""A small model copies names from its examples, so these name no place, and no answer of the data sets."""
SHORT_TEMPLATE = "".join(WORKED_EXAMPLES) + PLAIN_TEMPLATE


@section
class PromptConfig:
    name: str = "short"
    template: str = SHORT_TEMPLATE
    """The text that the model continues, up to a newline."""
    chat: bool = False
    """Give an instruct model its chat template instead, and let it stop by itself."""
    skip_blank_lines: bool = True
    """Stop at the newline after the answer, not at one before it."""
    max_new_tokens: PositiveInt = 16
    answer_span: Literal["response", "entity", "reader"] = "response"
    """The exact answer: the whole response less its punctuation, its key entity, or a QA model's choice."""

    def __post_init__(self) -> None:
        if self.template.count("{question}") != 1:
            raise UserError("prompt.template must contain {question} exactly once.")
