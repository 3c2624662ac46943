"""Generated tokens back to text: where a reply ends, and which part of it is the response."""

import re
from collections.abc import Sequence
from typing import Any

from tokenizers.decoders import DecodeStream

from anchoring.config import PromptConfig
from anchoring.lm.engine.layout import common_length
from anchoring.lm.prompting.chat import Turns
from anchoring.lm.prompting.reasoning import Reasoning

Offsets = list[tuple[int, int]]

_BROKEN = "\ufffd"
"""What a tokenizer decodes a part of a character as."""


class Replies:
    """Reads a model's replies. `Prompter` adds the writing of prompts."""

    def __init__(self, tokenizer: Any, config: PromptConfig, chat: bool, turns: Turns) -> None:
        self.tokenizer, self.config, self.chat, self._turns = tokenizer, config, chat, turns
        self._end_text = turns.end_text if chat else ""
        self._cue = "" if chat else config.cue
        self._reasoning = Reasoning()
        self._hidden = {id for id, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._special = self._hidden - {tokenizer.unk_token_id}

    def _set_reasoning(self, reasoning: Reasoning) -> None:
        """Read the response after this kind of reasoning, whose markers may be special tokens."""
        self._reasoning, added = reasoning, self.tokenizer.added_tokens_decoder
        self._hidden = {id for id in self._hidden if not reasoning.is_marker(added[id].content)}

    @property
    def stop_rule(self) -> list[Any]:
        """All that `ends` depends on, for a cache key."""
        ends = self._turns.end_tokens, self._end_text
        return [self.chat, self.config.skip_blank_lines, self._cue, self._reasoning, *ends]

    def has_special(self, ids: Sequence[int]) -> bool:
        """Whether a token is one that the model would not read as text."""
        return not (self._hidden & self._special).isdisjoint(ids)

    def text(self, ids: Sequence[int]) -> str:
        """The text of `ids`, without special tokens other than the markers of reasoning."""
        return self.tokenizer.backend_tokenizer.decode(self._shown(ids), skip_special_tokens=False)

    def decode(self, ids: Sequence[int]) -> tuple[str, Offsets]:
        """The response that `ids` spell, and each one's characters in it. Nothing is encoded again.

        The response is what follows any reasoning, up to the end of its line or turn.
        """
        whole = self.text(ids)
        start = self._response_start(whole)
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

        The last tokens get no offsets if they are the start of a character, or of the next turn. The
        `stop` token gets them if it holds part of the response, as Llama 3's `++\\n` does after `C`.
        """
        if stop is None and self.text(ids).endswith(_BROKEN):
            # With byte fallback, one cut character makes every character in its run of bytes undecodable.
            shorter = [ids[:count] for count in range(max(len(ids) - 3, 0), len(ids) + 1)]
            whole = max(shorter, key=lambda part: len(self.text(part).rstrip(_BROKEN)))
            response, offsets = self.decode(whole)
            return response.rstrip(_BROKEN).rstrip(), offsets
        if stop is None:
            return self.decode(ids)
        if self._ends_with_text([*ids, stop]):
            response, offsets = self.decode([*ids, stop])
            return response, [span for span in offsets if span[0] < len(response)]
        if not self.ends_line([*ids, stop]):
            return self.decode(ids)
        response, offsets = self.decode([*ids, stop])
        stop_has_text = bool(response) and offsets[-1][0] < len(response)
        return response, offsets if stop_has_text else offsets[:-1]

    def is_reasoning(self, ids: Sequence[int]) -> bool:
        """Whether the generated `ids` end inside a reasoning block."""
        return self._reasoning.answer_start(self.text(ids)) is None

    def ends(self, ids: Sequence[int]) -> bool:
        """Whether the last of the generated `ids` ends the assistant's turn, or the line of its answer."""
        is_turn_end = ids[-1] in self._turns.end_tokens
        return is_turn_end or self._ends_with_text(ids) or self.ends_line(ids)

    def ends_line(self, ids: Sequence[int]) -> bool:
        """Whether the last of the generated `ids` ends a response that is one line long."""
        if self.chat or "\n" not in self.text(ids[-1:]):
            return False
        text = self.text(ids)
        start = self._response_start(text)
        if start is None:
            return False
        return not (self.config.skip_blank_lines or start) or "\n" in text[start:].lstrip()

    def _ends_with_text(self, ids: Sequence[int]) -> bool:
        return bool(self._end_text) and self._end_text in self.text(ids)

    def _response_start(self, reply: str) -> int | None:
        """Where the response may start: after any reasoning, and any new line that repeats the cue."""
        start = self._reasoning.answer_start(reply)
        if start is None or not self._cue:
            return start
        repeats = re.match(rf"(?:\s*\n *{re.escape(self._cue)})+", reply[start:])
        return start + (repeats.end() if repeats else 0)

    def _shown(self, ids: Sequence[int]) -> list[int]:
        return [id for id in ids if id not in self._hidden]


def token_texts(tokenizer: Any, ids: Sequence[int], positions: Sequence[int]) -> list[str]:
    """The text of the token at each position, with its leading space.

    A character that is spread over several tokens belongs to the last of them, and the others are empty.
    """
    stream, start = DecodeStream(skip_special_tokens=False), max(min(positions) - 4, 0)
    texts = [
        stream.step(tokenizer.backend_tokenizer, token) or "" for token in ids[start : max(positions) + 1]
    ]
    return [texts[position - start] for position in positions]
