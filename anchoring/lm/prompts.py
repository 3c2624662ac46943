"""Questions to tokens, and generated tokens back to text, with each token's place in the text."""

import re
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from anchoring.config import PromptConfig
from anchoring.errors import UserError
from anchoring.lm.chat import Messages, Turns, chat_template, expects_bos, render
from anchoring.lm.layout import common_length
from anchoring.lm.reasoning import Reasoning

Offsets = list[tuple[int, int]]

_BROKEN = "\ufffd"
"""What a tokenizer decodes a part of a character as."""


@dataclass(frozen=True)
class Prompt:
    ids: tuple[int, ...]
    offsets: Offsets
    """Each token's characters, counted from the start of the question; empty for special tokens."""
    has_special: bool
    """The question or its passage spells out a special token, which the model would not read as text."""
    text: str = ""
    context_tokens: tuple[int, ...] = ()


class Prompter:
    def __init__(
        self, tokenizer: Any, config: PromptConfig, chat: bool | None = None, conversation: Messages = ()
    ) -> None:
        """`chat` says whether the model is an instruct model; by default, whether it has a chat template.

        In a chat, the `conversation` comes before the question.
        """
        self.tokenizer, self.config, self._conversation = tokenizer, config, conversation
        ignores_json = config.is_legacy and not tokenizer.chat_template
        self._template = None if ignores_json else chat_template(tokenizer, download=config.chat)
        self.chat = config.chat and (bool(self._template) if chat is None else chat)
        if self.chat and not self._template:
            raise UserError(
                "The model has no chat template: set model.chat=false, or choose an instruct model."
            )
        self._turns = Turns.of(tokenizer, None if config.is_legacy else self._template)
        self._end_text = self._turns.end_text if self.chat else ""
        self._frames = self._frame(with_passage=False), self._frame(with_passage=True)

        added = tokenizer.added_tokens_decoder
        self._special = {id for id, token in added.items() if token.special} - {tokenizer.unk_token_id}
        self._reasoning = None if config.is_legacy else self._find_reasoning()
        self._hidden = {
            id
            for id, token in added.items()
            if token.special and not (self._reasoning and self._reasoning.is_marker(token.content))
        }
        self._bos = self._choose_bos()

    @property
    def before(self) -> str:
        return self._frames[0].partition("{question}")[0]

    @property
    def after(self) -> str:
        return self._frames[0].partition("{question}")[2]

    @property
    def places_passage(self) -> bool:
        """Whether the prompt that is in use contains `{context}`."""
        config = self.config
        return "{context}" in (f"{config.system} {config.user}" if self.chat else config.template)

    @property
    def stop_rule(self) -> list[Any]:
        """All that `ends` depends on, for a cache key."""
        return [
            self.chat,
            self.config.skip_blank_lines,
            self._turns.end_tokens,
            self._end_text,
            self._reasoning,
        ]

    def without_reasoning(self) -> "Prompter":
        """A copy that closes the reasoning block that the template opens, so the next token is an answer."""
        closed = copy(self)
        if self._reasoning and self._reasoning.closer:
            closed._frames = self._frames[0] + self._reasoning.skip, self._frames[1] + self._reasoning.skip
            closed._reasoning = Reasoning()
        return closed

    def first_token(self, word: str) -> int:
        """The token with which a reply of `word` would begin."""
        reply = self._gap(self.after) + word
        prompt, whole = self.tokenizer([self.after, self.after + reply], add_special_tokens=False).input_ids
        return whole[common_length(prompt, whole)]

    def encode(self, questions: Sequence[str], passages: Sequence[str | None] | None = None) -> list[Prompt]:
        """A prompt for each question, after its passage if it has one."""
        if not questions:
            return []
        filled = [
            self._fill(*pair) for pair in zip(questions, passages or [None] * len(questions), strict=True)
        ]
        texts = [text for text, _ in filled]
        encodings = self.tokenizer(texts, add_special_tokens=not self.chat, verbose=False).encodings
        return [self._prompt(*one, encoding) for one, encoding in zip(filled, encodings, strict=True)]

    def encode_response(self, prompt: Prompt, response: str) -> tuple[list[int], str | None, Offsets]:
        """A given response as if the model had written it after `prompt`.

        Returns its tokens, its answer (None if its reasoning is never closed), and each token's characters in
        that answer. A reasoning block that the prompt opens and the response does not close is closed first.
        """
        reply = response.strip()
        if not reply:
            return [], "", []
        skips = self._reasoning and self._reasoning.closer and self._reasoning.closer not in reply
        reply = (self._reasoning.skip if self._reasoning and skips else self._gap(prompt.text)) + reply
        texts = [prompt.text, prompt.text + reply, reply]
        lead, whole, alone = self.tokenizer(texts, add_special_tokens=False, verbose=False).encodings
        # Some tokenizers encode a word differently at the start of a text, so it is encoded in its place.
        in_place = whole.ids[: len(lead)] == lead.ids
        encoding, first, shift = (whole, len(lead), len(prompt.text)) if in_place else (alone, 0, 0)
        start = self._answer_start(reply)
        if start is None:
            return encoding.ids[first:], None, []
        answer = reply[start:].lstrip()
        shift += len(reply) - len(answer)
        return encoding.ids[first:], answer, [(a - shift, b - shift) for a, b in encoding.offsets[first:]]

    def has_special(self, ids: Sequence[int]) -> bool:
        """Whether a token is one that the model would not read as text."""
        return not (self._hidden & self._special).isdisjoint(ids)

    def text(self, ids: Sequence[int]) -> str:
        """The text of `ids`, without special tokens other than the markers of reasoning."""
        return self.tokenizer.backend_tokenizer.decode(self._shown(ids), skip_special_tokens=False)

    def decode(self, ids: Sequence[int], stop: int | None = None) -> tuple[str, Offsets]:
        """The response that `ids` spell, and each one's characters in it. Nothing is encoded again.

        The response is what follows any reasoning. Text in the `stop` token before its newline, such as the
        `++` of `C++`, is part of it.
        """
        whole = self.text([*ids, *([] if stop is None else [stop])])
        start = self._answer_start(whole)
        rest = "" if start is None else whole[start:]
        lead = len(whole) - len(rest.lstrip())
        response = (rest.partition(self._end_text)[0] if self._end_text else rest).strip()
        if not self.chat:
            blank_line = "\n" in whole[start:lead]
            invented = response.startswith("Q:") or not (self.config.skip_blank_lines or start)
            response = "" if blank_line and invented else response.partition("\n")[0].strip()

        offsets, begin = [], 0
        prefixes = [self._shown(ids[: count + 1]) for count in range(len(ids))]
        for text in self.tokenizer.backend_tokenizer.decode_batch(prefixes, skip_special_tokens=False):
            end = max(begin, len(text) if whole.startswith(text) else common_length(text, whole))
            inside_a_character = len(text) > end
            offsets.append((begin - lead, end + inside_a_character - lead))
            begin = end
        return response, offsets

    def read(self, ids: Sequence[int], stop: int | None) -> tuple[str, Offsets]:
        """`decode` for a finished generation, whose `stop` token is None if it ran out of tokens.

        The last tokens get no offsets if they are the start of a character, or of the next turn.
        """
        if stop is None and not self.config.is_legacy and self.text(ids).endswith(_BROKEN):
            # With byte fallback, one cut character makes every character in its run of bytes undecodable.
            shorter = [ids[:count] for count in range(max(len(ids) - 3, 0), len(ids) + 1)]
            whole = max(shorter, key=lambda part: len(self.text(part).rstrip(_BROKEN)))
            response, offsets = self.decode(whole)
            return response.rstrip(_BROKEN).rstrip(), offsets
        if stop is not None and self._ends_with_text([*ids, stop]):
            response, offsets = self.decode(ids, stop)
            return response, [span for span in offsets if span[0] < len(response)]
        return self.decode(ids, stop if stop is not None and self.ends_line([*ids, stop]) else None)

    def is_reasoning(self, ids: Sequence[int]) -> bool:
        """Whether the generated `ids` end inside a reasoning block."""
        return self._answer_start(self.text(ids)) is None

    def ends(self, ids: Sequence[int]) -> bool:
        """Whether the last of the generated `ids` ends the assistant's turn, or the line of its answer."""
        is_turn_end = ids[-1] in self._turns.end_tokens
        return is_turn_end or self._ends_with_text(ids) or self.ends_line(ids)

    def ends_line(self, ids: Sequence[int]) -> bool:
        """Whether the last of the generated `ids` ends a response that is one line long."""
        if self.chat or "\n" not in self.text(ids[-1:]):
            return False
        text = self.text(ids)
        start = self._answer_start(text)
        if start is None:
            return False
        return not (self.config.skip_blank_lines or start) or "\n" in text[start:].lstrip()

    def _ends_with_text(self, ids: Sequence[int]) -> bool:
        return bool(self._end_text) and self._end_text in self.text(ids)

    def _answer_start(self, reply: str) -> int | None:
        return self._reasoning.answer_start(reply) if self._reasoning else 0

    def _shown(self, ids: Sequence[int]) -> list[int]:
        return [id for id in ids if id not in self._hidden]

    def _gap(self, prompt: str) -> str:
        """The white space that a reply to `prompt` begins with."""
        if prompt[-1:].isspace():
            return ""
        return self._turns.gap if self.chat and self._turns.gap is not None else " "

    def _frame(self, with_passage: bool) -> str:
        """The whole prompt, with its placeholders still to fill."""
        config, adds_passage = self.config, with_passage and not self.places_passage
        if not (self.chat and self._template):
            # The passage goes above the question's line, and above a heading such as "Question:".
            line = r"(?m)^(?=(?:[^\n]*:\n[ \t]*|[^\n]*)\{question\})"
            return re.sub(line, "Passage: {context}\n" * adds_passage, config.template, count=1)
        system = [] if config.system is None else [{"role": "system", "content": config.system}]
        user = {"role": "user", "content": "{context}\n\n" * adds_passage + config.user}
        frame = render(self.tokenizer, self._template, [*system, *self._conversation, user])
        if frame.count("{question}") != 1:
            raise UserError(
                "The model's chat template does not write the question once: set prompt.chat=false."
            )
        if (config.system or "").strip() not in frame:
            raise UserError(
                "The model's chat template leaves out prompt.system: put its text in prompt.user."
            )
        return frame

    def _fill(self, question: str, passage: str | None) -> tuple[str, dict[str, tuple[int, int]]]:
        """The prompt's text, and where each placeholder's value is. Braces in a value stay as they are."""
        values = {"{question}": question}
        if passage or (self.places_passage and not self.config.is_legacy):
            values["{context}"] = passage or ""
        text, places = "", {}
        for part in re.split(r"(\{question\}|\{context\})", self._frames[bool(passage)]):
            if part in values:
                places[part] = len(text), len(text) + len(values[part])
            text += values.get(part, part)
        return text, places

    def _prompt(self, text: str, places: dict[str, tuple[int, int]], encoding: Any) -> Prompt:
        ids = encoding.ids
        while encoding.special_tokens_mask[len(ids) - 1]:  # some tokenizers append an end token
            ids.pop()
        spans = encoding.offsets[: len(ids)]
        if self._bos is not None and ids[0] != self._bos:
            ids, spans = [self._bos, *ids], [(0, 0), *spans]
        if ids[:2] == [self.tokenizer.bos_token_id] * 2 and not self.config.is_legacy:
            ids, spans = ids[1:], spans[1:]  # prompt.template spells out the one that the tokenizer adds

        def within(name: str) -> list[int]:
            first, last = places.get(name, (0, 0))
            return [at for at, (start, stop) in enumerate(spans) if start < last > first < stop]

        question, passage, shift = within("{question}"), within("{context}"), places["{question}"][0]
        offsets = [
            (-1, -1) if id in self._special else (start - shift, stop - shift)
            for id, (start, stop) in zip(ids, spans, strict=True)
        ]
        has_special = any(ids[at] in self._special for at in question + passage)
        return Prompt(
            tuple(ids), offsets, has_special, text, tuple(at for at in passage if at not in question)
        )

    def _find_reasoning(self) -> Reasoning:
        if self.chat:  # a tag that the user's own words mention opens nothing
            end = self.after.replace(self.config.user.partition("{question}")[2].strip(), "", 1)
        else:
            end = "".join(self.after.split()[-1:])
        known = " ".join([*self.tokenizer.get_added_vocab(), self._template or ""])
        return Reasoning.after(end, known, self._turns.between)

    def _choose_bos(self) -> int | None:
        """The token to put first where it is missing. A chat template decides that for itself."""
        wanted = self.config.add_bos
        if wanted and self.tokenizer.bos_token_id is None:
            raise UserError(
                "prompt.add_bos=true, and the model's tokenizer has no BOS token: remove that key."
            )
        if wanted is None:
            wanted = not (self.chat or self.config.is_legacy) and expects_bos(self.tokenizer, self._turns)
        return self.tokenizer.bos_token_id if wanted else None
