"""Generation and token log-probabilities, with or without an edit. Shape letters are in `lm.layout`."""

from anchoring.lm.generation.inputs import Prompts
from anchoring.lm.generation.loop import Choose, Completion, generate
from anchoring.lm.generation.scoring import next_logprobs, token_logprobs

__all__ = ["Choose", "Completion", "Prompts", "generate", "next_logprobs", "token_logprobs"]
