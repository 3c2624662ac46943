"""The default sizes of batches, which the decoder uses and memory plans assume. Imports no torch."""

GRADIENT_COST = 8
"""A pass that keeps every layer's activations for a gradient gets this many times fewer tokens."""

LONG_ROW_TOKENS = 256
"""A row that adds more tokens than this to a pass goes through fused attention, and not in a block."""
BLOCK_QUERIES = 64
"""Where an edit needs a long row's attention weights, this many queries are written out at a time."""
BLOCK_PAIRS = 2**21
"""The most pairs of a query and a key in a block of several rows.

A row counts as at least `BLOCK_QUERIES` queries, which bounds the keys that are copied for the block too.
"""


def default_batch_tokens(*, gpu: bool) -> int:
    return 8192 if gpu else 2048
