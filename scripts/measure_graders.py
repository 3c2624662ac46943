"""Print how often each grader agrees with people's verdicts, as a Markdown table.

    python scripts/measure_graders.py judged_answers.jsonl

Each line of the file has `dataset`, `question`, `gold`, `response` and `correct`. A hash of the question
splits the rows in two. Study the development half's errors only: the other half is the measurement.
"""

import argparse
import hashlib
import json
from collections import defaultdict
from pathlib import Path

from anchoring.text.grading import GRADERS


def half(question: str) -> str:
    return "held-out" if hashlib.sha256(question.encode()).digest()[0] % 2 else "development"


def rates(grader: str, rows: list[dict]) -> list[float]:
    """Agreement, wrong answers passed and right answers failed, in percent."""
    pairs = [(GRADERS[grader](row["response"], row["gold"], row["question"]), row["correct"]) for row in rows]
    outcomes = (
        [passed == correct for passed, correct in pairs],
        [passed for passed, correct in pairs if not correct],
        [not passed for passed, correct in pairs if correct],
    )
    return [100 * sum(outcome) / len(outcome) if outcome else float("nan") for outcome in outcomes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--half", choices=["development", "held-out"], help="report only this half")
    arguments = parser.parse_args()
    parts = defaultdict(list)
    with arguments.path.open(encoding="utf-8") as file:
        for row in map(json.loads, file):
            parts[half(row["question"]), row["dataset"]].append(row)

    print("| Half | Data set | Answers | Grader | Agrees | Wrong passed | Right failed |")
    print("|---|---|---|---|---|---|---|")
    for (name, dataset), rows in sorted(parts.items()):
        for grader in GRADERS if arguments.half in (None, name) else ():
            figures = " | ".join(f"{rate:.1f}%" for rate in rates(grader, rows))
            print(f"| {name} | {dataset} | {len(rows):,} | `{grader}` | {figures} |")


if __name__ == "__main__":
    main()
