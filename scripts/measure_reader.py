"""Print how often an answer span ends where an accepted answer does, as a Markdown table.

    python scripts/measure_reader.py judged_answers.jsonl --reader deepset/tinyroberta-squad2

The rows are those of measure_graders.py, with a `system`. The sample is of right answers in sentences, which
contain an accepted answer that the question lacks. Choose on the development half; score on the other.
"""

import argparse
import json
import random
import re
from pathlib import Path
from time import process_time

import torch
from measure_graders import half

from anchoring.config import ReaderConfig
from anchoring.lm.loading.hub import resolve_commit
from anchoring.lm.reader import Reader
from anchoring.text.answer_spans import PROPOSALS, choose_proposal
from anchoring.text.entities import closed_answer, key_phrase
from anchoring.text.spans import Span


def answer_ends(row: dict) -> set[int]:
    aliases = [
        one.strip() for one in row["gold"] if one.strip() and one.lower() not in row["question"].lower()
    ]
    patterns = (rf"(?<!\w){re.escape(alias)}(?!\w)" for alias in aliases)
    return {found.end() for one in patterns for found in re.finditer(one, row["response"], re.IGNORECASE)}


def reader_spans(reader: Reader, rows: list[dict]) -> list[Span | None]:
    """The spans that a job would use: a closed answer, else the reader's, else the rule's."""
    pairs = [(row["question"], row["response"]) for row in rows]
    found = reader.read([row["question"] for row in rows], [row["response"] for row in rows], PROPOSALS)
    return [
        closed_answer(*pair)
        or choose_proposal(*pair, [(one.start, one.stop) for one in proposals])
        or key_phrase(*pair)
        for pair, proposals in zip(pairs, found, strict=True)
    ]


def share(spans: list[Span | None], rows: list[dict]) -> str:
    hits = sum(
        span is not None and span[1] in answer_ends(row) for span, row in zip(spans, rows, strict=True)
    )
    return f"{100 * hits / len(rows):.1f}%"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--half", choices=["development", "held-out"], default="held-out")
    parser.add_argument("--reader", nargs="+", default=[ReaderConfig().id])
    parser.add_argument("--rows", type=int, default=300, help="the most for each data set")
    arguments = parser.parse_args()
    with arguments.path.open(encoding="utf-8") as file:
        rows = [row for row in map(json.loads, file) if half(row["question"]) == arguments.half]
    rows = [row for row in rows if row["correct"] and row["system"] != "fid" and answer_ends(row)]
    samples = {}
    for name in sorted({row["dataset"] for row in rows}):
        subset = [row for row in rows if row["dataset"] == name]
        samples[name] = random.Random(0).sample(subset, min(arguments.rows, len(subset)))

    headings = " | ".join(f"{name}, {len(subset):,}" for name, subset in samples.items())
    print(f"| Span | {headings} | CPU time for an answer |\n|---|{'---|' * len(samples)}---|")
    by_rule = [
        share([key_phrase(r["question"], r["response"]) for r in subset], subset)
        for subset in samples.values()
    ]
    print(f"| `entity` | {' | '.join(by_rule)} | |")
    for id in arguments.reader:
        model = ReaderConfig(id=id).model
        reader = Reader(model, resolve_commit(model), torch.device("cpu"))
        reader_spans(reader, rows[:1])  # loads the weights
        start = process_time()
        shares = [share(reader_spans(reader, subset), subset) for subset in samples.values()]
        milliseconds = 1000 * (process_time() - start) / sum(map(len, samples.values()))
        print(f"| `{id}` | {' | '.join(shares)} | {milliseconds:.0f} ms |")


if __name__ == "__main__":
    main()
