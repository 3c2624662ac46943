"""Measure a model as judge (`grader=llm`) beside the rules, as a Markdown table.

    python scripts/measure_assistant.py ANSWERS --model ID [--url URL] [--rows N]

Each line of ANSWERS has `question`, `gold`, `response` and `correct`, as for `measure_graders.py`, whose
held-out half is scored unless --half says otherwise.
"""

import argparse
import random
from pathlib import Path
from typing import Any

from measure_graders import read_labelled

from anchoring.config import Config
from anchoring.config.helpers import LlmConfig
from anchoring.data.questions import Question
from anchoring.lm.loading.checkpoint import Checkpoint, resolve_device, resolve_dtype
from anchoring.lm.loading.hub import resolve_commit
from anchoring.pipeline.labels import assistant
from anchoring.pipeline.labels.server import LlmWorkspace
from anchoring.text.grading import grade, is_refusal


def add_llm_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="as llm.id")
    parser.add_argument("--url", help="as llm.url")
    parser.add_argument("--dtype", default="auto", help="as llm.dtype")
    parser.add_argument("--rows", type=int, help="score only this many")
    parser.add_argument("--half", choices=["held-out", "development"], default="held-out")
    parser.add_argument("--cache", help="as cache_dir")


def open_llm(arguments: argparse.Namespace, **settings: Any) -> LlmWorkspace | None:
    if not arguments.model:
        return None
    llm, device = LlmConfig(id=arguments.model, url=arguments.url), resolve_device("auto")
    commit = "" if llm.url else resolve_commit(llm.model)
    checkpoint = Checkpoint(llm.model, commit, device, resolve_dtype(arguments.dtype, device))
    return LlmWorkspace(Config(llm=llm, cache_dir=arguments.cache, shard_size=50, **settings), checkpoint)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("answers", type=Path)
    add_llm_options(parser)
    arguments = parser.parse_args()
    rows = [row for row in read_labelled(arguments.answers) if row["half"] == arguments.half]
    rows = [row for row in rows if row["response"].strip() and not is_refusal(row["response"])]
    random.Random(0).shuffle(rows)
    rows = rows[: arguments.rows]
    questions = [Question("", row["question"], tuple(row["gold"])) for row in rows]
    by_rules = [grade(row["response"], row["gold"], row["question"]) for row in rows]
    llm = open_llm(arguments, grader="llm") or parser.error("name the judge with --model")
    judged = assistant.judge(llm, questions, [row["response"].strip() for row in rows], by_rules)
    graders = {
        "`rules`": by_rules,
        "`llm`": judged,
        "Either passes it": list(map(max, by_rules, judged)),
        "Both pass it": list(map(min, by_rules, judged)),
    }
    labels = [row["correct"] for row in rows]
    print(f"{len(rows)} attempts, {sum(labels)} of them right; {llm.verdicts.count(None)} unclear replies\n")
    print("| Grader | Wrong passed | Right failed |\n|---|---|---|")
    for name, grades in graders.items():
        pairs = list(zip(grades, labels, strict=True))
        print(f"| {name} | {pairs.count((True, False))} | {pairs.count((False, True))} |")


if __name__ == "__main__":
    main()
