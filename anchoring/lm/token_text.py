"""The text of single tokens, as it reads in their sequence."""

from collections.abc import Sequence
from typing import Any

from tokenizers.decoders import DecodeStream


def token_texts(tokenizer: Any, ids: Sequence[int], positions: Sequence[int]) -> list[str]:
    """The text of the token at each position, with its leading space.

    A character that is spread over several tokens belongs to the last of them, and the others are empty.
    """
    stream, start = DecodeStream(skip_special_tokens=False), max(min(positions) - 4, 0)
    texts = [
        stream.step(tokenizer.backend_tokenizer, token) or "" for token in ids[start : max(positions) + 1]
    ]
    return [texts[position - start] for position in positions]
