"""Questions, passages and supplied responses to tokens, with each token's place in the text."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from anchoring.config import ModelConfig, PromptConfig
from anchoring.errors import UserError
from anchoring.lm.engine.layout import common_length
from anchoring.lm.prompting.chat import (
    Messages,
    Turns,
    chat_template,
    expects_bos,
    render,
    sign_of_base_model,
)
from anchoring.lm.prompting.reasoning import Reasoning
from anchoring.lm.prompting.replies import Offsets, Replies
from anchoring.lm.prompting.template import Places, fill, with_passage


@dataclass(frozen=True)
class Prompt:
    ids: tuple[int, ...]
    offsets: Offsets
    """Each token's characters, counted from the start of the question; empty for special tokens."""
    has_special: bool
    """The question or its passage spells out a special token, which the model would not read as text."""
    text: str = ""
    context_tokens: tuple[int, ...] = ()


class Prompter(Replies):
    """Writes a model's prompts, and reads its replies to them."""

    def __init__(
        self, tokenizer: Any, config: PromptConfig, chat: bool | None = None, conversation: Messages = ()
    ) -> None:
        """`chat` says whether the model is an instruct model; by default, whether it has a chat template.

        In a chat, the `conversation` comes before the question.
        """
        template = chat_template(tokenizer, download=config.chat)
        chat = config.chat and (bool(template) if chat is None else chat)
        if chat and not template:
            raise UserError(
                "The model has no chat template: set model.chat=false, or choose an instruct model."
            )
        super().__init__(tokenizer, config, chat, Turns.of(tokenizer, template))
        self._template, self._conversation = template, conversation
        self._frames = self._frame(has_passage=False), self._frame(has_passage=True)
        self._set_reasoning(self._find_reasoning())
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

    def without_reasoning(self) -> "Prompter":
        """A copy that closes the reasoning block that the template opens, so the next token is an answer."""
        closed = copy(self)
        if self._reasoning.closer:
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

    def model_input(self, question: str, passage: str | None = None) -> str:
        """The question's prompt as text, with any token that is put before it, such as BOS."""
        (prompt,) = self.encode([question], [passage])
        spelled = self.tokenizer(prompt.text, add_special_tokens=False, verbose=False).input_ids
        added = prompt.ids[: len(prompt.ids) - len(spelled)]
        return "".join(self.tokenizer.convert_ids_to_tokens(list(added))) + prompt.text

    def chat_problem(self, model: ModelConfig) -> str | None:
        """Why the user must say whether this is an instruct model: it has a template, but seems untuned."""
        if not self.chat or model.chat is not None:
            return None
        sign = sign_of_base_model(model.id, self.tokenizer, self._turns)
        return sign and (
            f"{model.name} has a chat template, but may be a base model: {sign}. Set model.chat=false to "
            "ask it as a base model, or model.chat=true if it is an instruct model."
        )

    def encode_response(self, prompt: Prompt, response: str) -> tuple[list[int], str | None, Offsets]:
        """A given response as if the model had written it after `prompt`.

        Returns its tokens, its answer (None if its reasoning is never closed), and each token's characters in
        that answer. A reasoning block that the prompt opens and the response does not close is closed first.
        """
        reply = response.strip()
        if not reply:
            return [], "", []
        skips = self._reasoning.closer and self._reasoning.closer not in reply
        reply = (self._reasoning.skip if skips else self._gap(prompt.text)) + reply
        texts = [prompt.text, prompt.text + reply, reply]
        lead, whole, alone = self.tokenizer(texts, add_special_tokens=False, verbose=False).encodings
        # Some tokenizers encode a word differently at the start of a text, so it is encoded in its place.
        in_place = whole.ids[: len(lead)] == lead.ids
        encoding, first, shift = (whole, len(lead), len(prompt.text)) if in_place else (alone, 0, 0)
        start = self._reasoning.answer_start(reply)
        if start is None:
            return encoding.ids[first:], None, []
        answer = reply[start:].lstrip()
        shift += len(reply) - len(answer)
        return encoding.ids[first:], answer, [(a - shift, b - shift) for a, b in encoding.offsets[first:]]

    def _gap(self, prompt: str) -> str:
        """The white space that a reply to `prompt` begins with."""
        if prompt[-1:].isspace():
            return ""
        return self._turns.gap if self.chat and self._turns.gap is not None else " "

    def _frame(self, has_passage: bool) -> str:
        """The whole prompt, with its placeholders still to fill."""
        config, adds_passage = self.config, has_passage and not self.places_passage
        if not (self.chat and self._template):
            return with_passage(config.template) if has_passage else config.template
        system = [] if config.system is None else [{"role": "system", "content": config.system}]
        user = {"role": "user", "content": "{context}\n\n" * adds_passage + config.user}
        frame = render(self.tokenizer, self._template, [*system, *self._conversation, user])
        if frame.count("{question}") != 1:
            raise UserError(
                "The model's chat template does not write the question once: set prompt.chat=false."
            )
        # A template may rewrite the system message, as SmolLM3's does, so fail only if it has no effect.
        has_text = (config.system or "").strip() in frame
        if not has_text and frame == render(self.tokenizer, self._template, [*self._conversation, user]):
            raise UserError(
                "The model's chat template leaves out prompt.system: put its text in prompt.user."
            )
        return frame

    def _fill(self, question: str, passage: str | None) -> tuple[str, Places]:
        passage = passage or ("" if self.places_passage else None)
        return fill(self._frames[bool(passage)], question, passage)

    def _prompt(self, text: str, places: Places, encoding: Any) -> Prompt:
        ids = encoding.ids
        while encoding.special_tokens_mask[len(ids) - 1]:  # some tokenizers append an end token
            ids.pop()
        spans = encoding.offsets[: len(ids)]
        if self._bos is not None and ids[0] != self._bos:
            ids, spans = [self._bos, *ids], [(0, 0), *spans]
        if ids[:2] == [self.tokenizer.bos_token_id] * 2:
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
            wanted = not self.chat and expects_bos(self.tokenizer, self._turns)
        return self.tokenizer.bos_token_id if wanted else None
