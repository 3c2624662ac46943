"""Print how often each grader agrees with the labels in a file, as a Markdown table.

    python scripts/measure_graders.py FILE [--half held-out] [--by model] [--column NAME] [--nli [ID]]

Each line has `question`, `gold` (or `answer`, as `anchoring answers` writes it), `response` and `correct`.
A hash of the question splits the rows in two, unless a row names its own `half`. Study the development
half's errors only: the other half is the measurement.
"""

import argparse
import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from scipy.stats import binomtest

from anchoring.config import Config, NliConfig
from anchoring.text.grading import GRADERS

HEADINGS = ["Agrees", "Wrong passed", "Right failed", "Passes that are right (95% interval)"]


def half(question: str) -> str:
    return "held-out" if hashlib.sha256(question.encode()).digest()[0] % 2 else "development"


def read_labelled(path: Path) -> list[dict]:
    """The file's rows, each with its `gold` and its `half`."""
    rows = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
        if line.strip():
            row = json.loads(line)
            gold = row.get("gold", row.get("answer"))
            if not (gold and isinstance(row.get("correct"), bool) and {"question", "response"} <= row.keys()):
                raise SystemExit(f"{path}, line {number}: give question, gold, response and correct.")
            gold = [gold] if isinstance(gold, str) else gold
            rows.append({"half": half(row["question"])} | row | {"gold": gold})
    return rows


def figures(grades: Sequence[bool], labels: Sequence[bool]) -> list[str]:
    """One cell for each of `HEADINGS`. The interval is Wilson's."""
    pairs = list(zip(grades, labels, strict=True))
    outcomes = (
        [passed == correct for passed, correct in pairs],
        [passed for passed, correct in pairs if not correct],
        [not passed for passed, correct in pairs if correct],
    )
    cells = [f"{sum(outcome) / len(outcome):.1%}" if outcome else "" for outcome in outcomes]
    right, passes = pairs.count((True, True)), sum(grades)
    if not passes:
        return [*cells, ""]
    low, high = binomtest(right, passes).proportion_ci(method="wilson")
    return [*cells, f"{right:,} of {passes:,}: {right / passes:.1%} ({100 * low:.1f}–{100 * high:.1f})"]


def nli_grades(rows: list[dict], config: Config) -> list[bool]:
    """The grades of a job with this config. The imports are here because they load torch."""
    from anchoring.data.questions import Question
    from anchoring.lm.loading.checkpoint import Checkpoint, resolve_device
    from anchoring.lm.loading.hub import resolve_commit
    from anchoring.pipeline.labels.annotate import grade_responses
    from anchoring.pipeline.workspace import Workspace

    commit = resolve_commit(config.nli.model)
    checkpoint = Checkpoint(config.nli.model, commit, resolve_device("auto"), "float32")
    workspace = Workspace(config, checkpoint, helper_commits={"nli": commit})
    questions = [Question("", row["question"], tuple(row["gold"])) for row in rows]
    return grade_responses(workspace, questions, [row["response"] for row in rows], None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--half", choices=["development", "held-out"], help="report only this half")
    parser.add_argument("--by", default="dataset", help="the field that groups the rows; '' for one group")
    parser.add_argument("--column", nargs="+", default=[], help="fields that hold other graders' verdicts")
    parser.add_argument(
        "--nli", nargs="?", const=NliConfig().id, help="also measure grader=nli, with this nli.id"
    )
    parser.add_argument("--cache", help="as cache_dir")
    arguments = parser.parse_args()
    parts = defaultdict(list)
    for row in read_labelled(arguments.path):
        if arguments.half in (None, row["half"]):
            parts[row["half"], str(row.get(arguments.by, "all"))].append(row)

    print(f"| Half | Rows | Answers | Grader | {' | '.join(HEADINGS)} |\n{'|---' * 8}|")
    for (name, group), rows in sorted(parts.items()):
        graded = {
            grader: [grade(row["response"], row["gold"], row["question"]) for row in rows]
            for grader, grade in GRADERS.items()
        } | {column: [row[column] for row in rows] for column in arguments.column}
        if arguments.nli:
            config = Config(grader="nli", nli=NliConfig(id=arguments.nli), cache_dir=arguments.cache)
            graded["nli"] = nli_grades(rows, config)
        for grader, grades in graded.items():
            cells = " | ".join(figures(grades, [row["correct"] for row in rows]))
            print(f"| {name} | {group} | {len(rows):,} | `{grader}` | {cells} |")


if __name__ == "__main__":
    main()
