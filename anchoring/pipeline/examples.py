"""An example: a question, the model's answer, and where the exact tokens of both are."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from anchoring.config import Token
from anchoring.data.questions import Question
from anchoring.errors import UserError
from anchoring.lm.engine.layout import Row, common_length
from anchoring.lm.prompting.replies import token_texts
from anchoring.pipeline import drops
from anchoring.pipeline.answers import Answer
from anchoring.plugins import find_anchor
from anchoring.text.copies import find_copies
from anchoring.text.grading import is_refusal
from anchoring.text.question_spans import QuestionSpans
from anchoring.text.spans import Span, overlapping

Positions = tuple[int, ...]


@dataclass(frozen=True)
class Example:
    question: Question
    response: str
    input_ids: tuple[int, ...]
    prompt_length: int
    logprobs: tuple[float, ...]
    question_chars: tuple[Span, ...]
    answer_chars: tuple[Span, ...]
    question_tokens: Positions
    answer_tokens: Positions
    subject_tokens: Positions
    property_tokens: Positions
    whole_question_tokens: Positions
    read_token: int | None
    dropped: str | None
    truncated: bool = False
    """The response ran out of tokens before it ended."""
    context_tokens: Positions = ()
    """The passage before the question, if there is one."""
    copy_tokens: Positions = ()
    """The tokens of the response, and of any reasoning, that repeat the question's exact words."""

    @property
    def other_tokens(self) -> Positions:
        """The question's tokens that are not exact ones."""
        return tuple(at for at in self.whole_question_tokens if at not in self.question_tokens)

    def anchor_tokens(self, anchor: str, seed: int = 0) -> Positions:
        """The positions that a registered anchor cuts, in order."""
        found = list(find_anchor(anchor).tokens(self, seed))
        if wrong := [at for at in found if isinstance(at, bool) or at not in range(len(self.input_ids))]:
            raise UserError(
                f"The anchor {anchor} gave {wrong[0]!r} for {self.question.text!r}: it must give positions "
                f"in example.input_ids, from 0 to {len(self.input_ids) - 1}."
            )
        return tuple(sorted(set(map(int, found))))

    def random_others(self, count: int, seed: int) -> Positions:
        """`count` of the other tokens, or all there are. The question and `seed` decide the draw."""
        others = self.other_tokens
        return tuple(
            sorted(random.Random(f"{seed} {self.question.text}").sample(others, min(count, len(others))))
        )

    def read_at(self, token: Token) -> "Example":
        """The example with this token as the one that the probes read."""
        positions = {
            "last_answer": self.answer_tokens[-1],
            "before_answer": self.answer_tokens[0] - 1,
            "final": len(self.input_ids) - 1,
        }
        return replace(self, read_token=positions[token])

    def row(self, keys: Positions = (), queries: Positions | None = None) -> Row:
        """The example as the model runs it, read where the probes read."""
        assert self.read_token is not None
        return Row(self.input_ids[: self.read_token + 1], (self.read_token,), keys, queries)


def make_example(
    question: Question, answer: Answer, asked: QuestionSpans, answered: tuple[Span, ...], token: Token
) -> Example:
    """Map the spans to positions. Nothing here sees the grade or the gold answer."""
    start = len(answer.prompt.ids)

    def in_question(spans: Sequence[Span]) -> Positions:
        return tuple(overlapping(answer.prompt.offsets, spans))

    answer_tokens = tuple(start + index for index in overlapping(answer.offsets, answered))
    question_tokens = in_question(asked.exact)
    copies = overlapping(answer.offsets, _copies(question, answer, asked, answered))
    # Llama 3 and Qwen make one token of "?\n", which belongs to the template more than to the question.
    overhanging = {
        at for at, (_, stop) in enumerate(answer.prompt.offsets) if stop > len(question.text)
    } - set(question_tokens)
    whole_question = tuple(at for at in in_question([(0, len(question.text))]) if at not in overhanging)
    reasons = {
        drops.SPECIAL_IN_QUESTION: answer.prompt.has_special,
        drops.EMPTY: not answer.text,
        drops.REFUSAL: is_refusal(answer.text) and not question.exact_answer,
        drops.NO_QUESTION_SPAN: not question_tokens,
        drops.NO_ANSWER_SPAN: not answer_tokens,
    }
    dropped = answer.dropped or next((reason for reason, holds in reasons.items() if holds), None)
    example = Example(
        question=question,
        response=answer.text,
        input_ids=answer.prompt.ids + answer.ids,
        prompt_length=start,
        logprobs=answer.logprobs,
        question_chars=asked.exact,
        answer_chars=answered,
        question_tokens=question_tokens,
        answer_tokens=answer_tokens,
        subject_tokens=in_question(asked.subject),
        property_tokens=in_question(asked.property),
        whole_question_tokens=whole_question,
        read_token=None,
        dropped=dropped,
        truncated=answer.truncated,
        context_tokens=answer.prompt.context_tokens,
        copy_tokens=tuple(start + index for index in copies if start + index not in answer_tokens),
    )
    return example if dropped else example.read_at(token)


def _copies(question: Question, answer: Answer, asked: QuestionSpans, answered: Sequence[Span]) -> list[Span]:
    """Counted like `answer.offsets`, so those in the reasoning are negative."""
    shift = len(answer.lead)
    reasoned = find_copies(question.text, asked.exact, answer.lead, ())
    said = find_copies(question.text, asked.exact, answer.text, answered)
    return [*((start - shift, stop - shift) for start, stop in reasoned), *said]


Patch = Mapping[int, tuple[int, ...]]
"""For each position that changes, the tokens that take its place: none, one or several."""


def substitute(example: Example, patch: Patch) -> Row:
    """The patched input, read at the token that the probes read before, wherever it has moved to."""
    ids = tuple(new for at, token in enumerate(example.row().ids) for new in patch.get(at, (token,)))
    return Row(ids, (len(ids) - 1,))


def space_before_answer(tokenizer: Any, example: Example) -> str:
    """The space that the exact answer's first token begins with: one inside a sentence, none at its start."""
    return " " * token_texts(tokenizer, example.input_ids, example.answer_tokens[:1])[0].startswith(" ")


def encode_in_text(tokenizer: Any, text: str) -> tuple[int, ...]:
    """The tokens of `text` after a newline, since some tokenizers add a space to the start of a text."""
    lead, whole = tokenizer(["\n", "\n" + text], add_special_tokens=False).input_ids
    return tuple(whole[common_length(lead, whole) :])
