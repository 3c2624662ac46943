"""The `prompt.*` keys: how the model is asked, and how long it may answer."""

import re
from typing import Literal

from pydantic import PositiveInt

from anchoring.config.base import named_if_set, section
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
    answer_span: Literal["response", "entity", "reader", "gold"] = "response"
    """The exact answer: the whole response less its punctuation, its key entity, or a QA model's choice.

    `gold` takes a right answer's span from the accepted answers, and so leaks the label.
    """
    system: str | None = named_if_set(None)
    """The system message of a chat; the chat template's own when null."""
    user: str = named_if_set("{question}")
    """The user's turn of a chat."""
    add_bos: bool | None = named_if_set(None)
    """Start with BOS even if the tokenizer does not add it; when null, if the model seems to expect it."""

    def __post_init__(self) -> None:
        for key, text in (("template", self.template), ("user", self.user)):
            if text.count("{question}") != 1:
                raise UserError(f"prompt.{key} must contain {{question}} exactly once.")
        if "{question}" in (self.system or ""):
            raise UserError("prompt.system cannot contain {question}: put it in prompt.user.")
        if any(text.count("{context}") > 1 for text in (self.template, f"{self.system} {self.user}")):
            raise UserError("A prompt may contain {context} only once: remove the others.")

    @property
    def cue(self) -> str:
        """The template's last line, such as `A:`, which a model may write again before it answers."""
        last = self.template.rpartition("\n")[2].strip()
        return last if last.endswith(":") and self.skip_blank_lines else ""

    def warnings(self, chat: bool | None = None) -> list[str]:
        """A warning for each prompt setting that has no effect, and each placeholder that is not filled.

        `chat` is whether the model is asked in a chat, or None while the model is not known.
        """
        chat = chat if self.chat else False
        presets = (PLAIN_TEMPLATE,) if self.name == "free" else (PLAIN_TEMPLATE, SHORT_TEMPLATE)
        found = []
        if chat and self.template not in presets:
            found.append(
                "prompt.template is not used, because the model is asked through its chat template: "
                "set prompt.user instead, or prompt.chat=false."
            )
        if chat is False:
            why = "the model is asked as a base model" if self.chat else "prompt.chat is false"
            found += [
                f"prompt.{key} is not used, because {why}: put the text in prompt.template, or ask an "
                "instruct model with prompt=free."
                for key, is_set in (("system", self.system is not None), ("user", self.user != "{question}"))
                if is_set
            ]
        for key in ("template", "system", "user"):
            found += [
                f"{name} in prompt.{key} is not filled, and the model reads it as written. Only {{question}} "
                "and {context} are: add that column's text to the question, or name it as "
                "dataset.columns.context."
                for name in dict.fromkeys(re.findall(r"\{ ?\w[\w. -]*\}", getattr(self, key) or ""))
                if name not in ("{question}", "{context}")
            ]
        return found
