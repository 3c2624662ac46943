"""Inputs in which one example's question is followed by another example's answer."""

from collections.abc import Sequence
from typing import Any

from anchoring.config import Token
from anchoring.lm.engine.layout import Row
from anchoring.pipeline.examples import Example, encode_in_text, space_before_answer
from anchoring.text.spans import covered_text


class Crosser:
    """Crosses these examples.

    Where every response is only its answer, whole responses are crossed. Otherwise only the exact answer
    tokens are, and the sentence or reasoning around them stays with the question, which it often restates.
    """

    def __init__(self, examples: Sequence[Example], tokenizer: Any, token: Token) -> None:
        self.examples, self._tokenizer, self._token = examples, tokenizer, token
        self.whole_responses = all(map(self._is_only_its_answer, examples))
        self._spaces = (
            [] if self.whole_responses else [space_before_answer(tokenizer, one) for one in examples]
        )

    def row(self, question_of: int, answer_of: int) -> Row:
        """The crossed input, up to the token that the probes read. It must not be before the answer."""
        host, donor = self.examples[question_of], self.examples[answer_of]
        if self.whole_responses:
            ids = host.input_ids[: host.prompt_length] + donor.row().ids[donor.prompt_length :]
        else:
            before = host.input_ids[: host.answer_tokens[0]]
            after = host.input_ids[host.answer_tokens[-1] + 1 :]
            answer = donor.input_ids[donor.answer_tokens[0] : donor.answer_tokens[-1] + 1]
            if self._spaces[question_of] != self._spaces[answer_of]:
                text = self._spaces[question_of] + covered_text(donor.response, donor.answer_chars)
                answer = encode_in_text(self._tokenizer, text)
            ids = before + answer + (after if self._token == "final" else ())
        return Row(ids, (len(ids) - 1,))

    def _is_only_its_answer(self, example: Example) -> bool:
        """By its tokens, since `example.response` leaves out any reasoning."""
        ids, answer = example.input_ids, example.answer_tokens
        around = ids[example.prompt_length : answer[0]] + ids[answer[-1] + 1 :]
        return not any(map(str.isalnum, self._tokenizer.decode(around, skip_special_tokens=True)))
