"""A few questions of each kind, with their exact spans, so that a reader can check the method by eye."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from anchoring.report.tables.saved_job import SavedJob

PER_KIND = 2


def per_example(job: SavedJob, mode: str | None = None) -> pd.DataFrame:
    """Every question, with the reference pathway and the best layer's probabilities of those scored."""
    columns = ["pathway", "layer", "p_clean", "p_cut", "delta_p"]
    if mode is None and not job.modes:
        return job.examples.reindex(columns=[*job.examples, *columns]).reset_index()
    return job.examples.join(job.scored(mode or job.modes[0])[columns]).reset_index()


def samples(job: SavedJob) -> list[dict[str, Any]]:
    """The first few right answers and wrong answers of each pathway, and of each reason for dropping."""
    examples = per_example(job)
    examples["kind"] = (
        examples["dropped"].astype(object).where(examples["dropped"].notna(), examples["pathway"])
    )
    examples["kind"] = examples["kind"].fillna("")
    chosen = (
        examples.groupby(["kind", "correct"]).head(PER_KIND).sort_values(["kind", "correct"], kind="stable")
    )
    return [
        {
            "question": marked(row["question"], row["question_chars"]),
            "response": marked(row["response"], row["answer_chars"]),
            "gold": "; ".join(list(row["gold"])[:3]),
            "grade": "right" if row["correct"] else "wrong",
            "kind": row["kind"] if pd.isna(row["dropped"]) else f"dropped: {row['kind']}",
            "p": "" if pd.isna(row["p_clean"]) else f"{row['p_clean']:.2f} → {row['p_cut']:.2f}",
        }
        for row in chosen.to_dict("records")
    ]


def marked(text: str, spans: Iterable[Sequence[int]] | None) -> list[tuple[str, bool]]:
    """`text` in pieces, each with whether it lies in a span."""
    pieces, position = [], 0
    for start, stop in sorted((int(a), int(b)) for a, b in ([] if spans is None else spans)):
        start, stop = max(start, position), max(stop, position)
        pieces += [(text[position:start], False), (text[start:stop], True)]
        position = stop
    return [piece for piece in [*pieces, (text[position:], False)] if piece[0]]
