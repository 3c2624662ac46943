"""A job's examples as readers get them: in Python, in `examples.html` and in W&B's table."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from anchoring.report.tables.saved_job import SavedJob


def per_example(job: SavedJob, mode: str | None = None) -> pd.DataFrame:
    """Every question, with the reference pathway and the best layer's probabilities of those scored."""
    columns = ["pathway", "layer", "p_clean", "p_cut", "delta_p"]
    if mode is None and not job.modes:
        return job.examples.reindex(columns=[*job.examples, *columns]).reset_index()
    return job.examples.join(job.scored(mode or job.modes[0])[columns]).reset_index()


def sample(examples: pd.DataFrame, most: int) -> pd.DataFrame:
    """At most this many rows, in their order. They are drawn at random, the same way each time.

    The first rows would not do: a file can be sorted by anything.
    """
    return examples.iloc[np.sort(np.random.default_rng(0).permutation(len(examples))[:most])]


def marked(text: str, spans: Iterable[Sequence[int]] | None) -> list[tuple[str, bool]]:
    """`text` in pieces, each with whether it lies in a span."""
    pieces, position = [], 0
    for start, stop in sorted((int(a), int(b)) for a, b in ([] if spans is None else spans)):
        start, stop = max(start, position), max(stop, position)
        pieces += [(text[position:start], False), (text[start:stop], True)]
        position = stop
    return [piece for piece in [*pieces, (text[position:], False)] if piece[0]]
