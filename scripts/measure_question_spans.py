"""Measure the rules for a question's exact spans, and with --model `spans=llm`, as Markdown tables.

    python scripts/measure_question_spans.py DATA [--model ID] [--rows N]

DATA holds marked_questions.jsonl (`question`, and `phrases` as character ranges), triviaqa.jsonl, nq.jsonl
and hotpotqa.jsonl. Only `measure_graders.py`'s held-out half of each is scored, unless --half says otherwise.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from measure_assistant import add_llm_options, open_llm
from measure_graders import half

from anchoring.config import DatasetConfig, ModelConfig
from anchoring.data.load import load_questions
from anchoring.data.questions import Question
from anchoring.lm.loading.checkpoint import Checkpoint, resolve_device
from anchoring.lm.loading.hub import resolve_commit
from anchoring.pipeline.labels.annotate import find_question_spans
from anchoring.text.question_spans import QuestionSpans, key_words, question_spans
from anchoring.text.spans import Span, overlapping
from anchoring.text.words import content, span_of, split

Method = Callable[[Sequence[str]], list[QuestionSpans]]


def content_words(texts: Sequence[str]) -> list[QuestionSpans]:
    spans = [question_spans(text, every_word=True).exact for text in texts]
    return [QuestionSpans(exact, (), exact) for exact in spans]


def rules(texts: Sequence[str]) -> list[QuestionSpans]:
    return [QuestionSpans(*key_words(text), question_spans(text).exact) for text in texts]


def against_people(rows: list[dict], found: list[QuestionSpans]) -> list[float]:
    """Over content words: the subject's precision and recall, the cut's recall, and rows wholly missed."""
    agreed = picked = marked = cut = missed = 0
    for row, spans in zip(rows, found, strict=True):
        words = [span_of([word]) for word in content(split(row["question"]))]
        people, subject, exact = (
            set(overlapping(words, marked)) for marked in (row["phrases"], spans.subject, spans.exact)
        )
        agreed += len(people & subject)
        picked += len(subject)
        marked += len(people)
        cut += len(people & exact)
        missed += bool(people) and not people & exact
    return [agreed / picked, agreed / marked, cut / marked, missed / len(rows)]


def token_offsets(tokenizer: Any, texts: Sequence[str]) -> list[list[Span]]:
    """Each question's tokens as they are after a space, as in the prompt."""
    encodings = tokenizer([f" {text}" for text in texts], add_special_tokens=False).encodings
    return [[(start - 1, stop - 1) for start, stop in one.offsets] for one in encodings]


def size_of_cut(tokens: list[list[Span]], found: list[QuestionSpans]) -> list[float]:
    """The share of tokens cut, and of rows with enough other tokens for a control of the same size."""
    counts = [
        (len(overlapping(offsets, spans.exact)), len(offsets))
        for offsets, spans in zip(tokens, found, strict=True)
    ]
    share = sum(cut for cut, _ in counts) / sum(whole for _, whole in counts)
    return [share, sum(2 * cut <= whole for cut, whole in counts) / len(counts)]


def print_row(*cells: str | float) -> None:
    print(
        "|", " | ".join(cell if isinstance(cell, str) else f"{cell:.0%}" for cell in cells), "|", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--datasets", nargs="*", default=["triviaqa", "nq", "hotpotqa"])
    add_llm_options(parser)
    arguments = parser.parse_args()
    methods: dict[str, Method] = {"`content_words`": content_words, "`rules`": rules}
    if llm := open_llm(arguments, spans="llm"):
        methods["`llm`"] = lambda texts: find_question_spans(llm, [Question("", t) for t in texts], llm)[0]
    model = ModelConfig()
    tokenizer = Checkpoint(model, resolve_commit(model), resolve_device("cpu"), "float32").tokenizer
    with (arguments.data / "marked_questions.jsonl").open(encoding="utf-8") as file:
        rows = [row for row in map(json.loads, file) if half(row["question"]) == arguments.half]
    rows = rows[: arguments.rows]
    texts = [row["question"] for row in rows]
    tokens = token_offsets(tokenizer, texts)
    columns = "Precision", "Recall", "Marked words cut", "None cut", "Tokens cut", "Control cuts as many"
    print_row(f"{len(rows)} marked", *columns)
    print("|---" * 7 + "|")
    by_people = [QuestionSpans(row["phrases"], (), row["phrases"]) for row in rows]
    print_row("The marks themselves", *[""] * 4, *size_of_cut(tokens, by_people))
    for name, method in methods.items():
        found = method(texts)
        print_row(name, *against_people(rows, found), *size_of_cut(tokens, found))

    print("\n| Data set | `spans=` | Tokens cut | Control cuts as many |\n|---|---|---|---|")
    for dataset in arguments.datasets:
        source = DatasetConfig(name="file", path=str(arguments.data / f"{dataset}.jsonl"), limit=None)
        texts = [one.text for one in load_questions(source, None).questions]
        texts = [text for text in texts if half(text) == arguments.half][: arguments.rows]
        tokens = token_offsets(tokenizer, texts)
        for name, method in methods.items():
            print_row(f"{dataset} ({len(texts)})", name, *size_of_cut(tokens, method(texts)))


if __name__ == "__main__":
    main()
