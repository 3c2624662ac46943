"""Questions to tokens, and generated tokens back to text, with each token's place in the text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from anchoring.config import PromptConfig
from anchoring.errors import UserError
from anchoring.lm.layout import common_length

_TEMPLATE_DATE = date(2024, 7, 26)
"""Llama 3.2's chat template would insert today's date, and answers would change overnight."""


@dataclass(frozen=True)
class Prompt:
    ids: tuple[int, ...]
    offsets: list[tuple[int, int]]
    """Each token's characters, counted from the start of the question; empty for special tokens."""
    has_special: bool
    """The question spells out a special token, which the model would not read as text."""


class Prompter:
    def __init__(
        self,
        tokenizer: Any,
        config: PromptConfig,
        chat: bool | None = None,
        conversation: Sequence[dict[str, str]] = (),
    ) -> None:
        """`chat` says whether the model is an instruct model; by default, whether it has a chat template.

        In a chat, the `conversation` comes before the question.
        """
        self.tokenizer, self.config = tokenizer, config
        self.chat = config.chat and (bool(tokenizer.chat_template) if chat is None else chat)
        if self.chat and not tokenizer.chat_template:
            raise UserError(
                "The model has no chat template: set model.chat=false, or choose an instruct model."
            )
        template = config.template
        if self.chat:
            template = tokenizer.apply_chat_template(
                [*conversation, {"role": "user", "content": "{question}"}],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
                chat_template=_without_clock(tokenizer.get_chat_template()),
            )
        self.before, _, self.after = template.partition("{question}")

    def first_token(self, word: str) -> int:
        """The token with which a reply of `word` would begin."""
        reply = word if self.after[-1:].isspace() else f" {word}"
        prompt, whole = self.tokenizer([self.after, self.after + reply], add_special_tokens=False).input_ids
        return whole[common_length(prompt, whole)]

    def encode(self, questions: Sequence[str]) -> list[Prompt]:
        texts = [self.before + question + self.after for question in questions]
        encodings = self.tokenizer(texts, add_special_tokens=not self.chat, verbose=False).encodings
        added = self.tokenizer.added_tokens_decoder
        special = {id for id, token in added.items() if token.special} - {self.tokenizer.unk_token_id}
        prompts = []
        for question, encoding in zip(questions, encodings, strict=True):
            ids, shift = encoding.ids, len(self.before)
            while encoding.special_tokens_mask[len(ids) - 1]:  # some tokenizers append an end token
                ids.pop()
            spans = [(start - shift, stop - shift) for start, stop in encoding.offsets[: len(ids)]]
            pairs = list(zip(ids, spans, strict=True))
            has_special = any(
                id in special and start < len(question) and stop > 0 for id, (start, stop) in pairs
            )
            offsets = [(-1, -1) if id in special else span for id, span in pairs]
            prompts.append(Prompt(tuple(ids), offsets, has_special))
        return prompts

    def text(self, ids: Sequence[int]) -> str:
        return self.tokenizer.backend_tokenizer.decode(list(ids), skip_special_tokens=True)

    def decode(self, ids: Sequence[int], stop: int | None = None) -> tuple[str, list[tuple[int, int]]]:
        """The response that `ids` spell, and each one's characters in it. Nothing is encoded again.

        Text in the `stop` token before its newline, such as the `++` of `C++`, is part of the response.
        """
        whole = self.text([*ids, *([] if stop is None else [stop])])
        lead = len(whole) - len(whole.lstrip())
        response = whole.strip()
        if not self.chat:
            blank_line = "\n" in whole[:lead]
            invented = response.startswith("Q:") or not self.config.skip_blank_lines
            response = "" if blank_line and invented else response.partition("\n")[0].strip()

        offsets, start = [], 0
        prefixes = [list(ids[: count + 1]) for count in range(len(ids))]
        for text in self.tokenizer.backend_tokenizer.decode_batch(prefixes, skip_special_tokens=True):
            end = max(start, len(text) if whole.startswith(text) else common_length(text, whole))
            inside_a_character = len(text) > end
            offsets.append((start - lead, end + inside_a_character - lead))
            start = end
        return response, offsets

    def ends_line(self, ids: Sequence[int]) -> bool:
        """Whether the last of the generated `ids` ends a response that is one line long."""
        if self.chat or "\n" not in self.text(ids[-1:]):
            return False
        return not self.config.skip_blank_lines or "\n" in self.text(ids).lstrip()


def _without_clock(template: str) -> str:
    call = r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""
    return re.sub(call, lambda match: repr(_TEMPLATE_DATE.strftime(match[2])), template)
