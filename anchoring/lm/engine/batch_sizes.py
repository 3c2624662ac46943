"""The default sizes of batches, which the decoder uses and memory plans assume. Imports no torch."""

GRADIENT_COST = 8
"""A pass that keeps every layer's activations for a gradient gets this many times fewer tokens."""


def default_batch_tokens(*, gpu: bool) -> int:
    return 8192 if gpu else 2048
