"""Measure a model as extractor (`spans=llm`) and as judge (`grader=llm`), beside the rules.

    python scripts/measure_assistant.py popqa.jsonl judged_answers.jsonl [--model ID] [--rows N]

The extractors see PopQA's questions without their subjects.
The judge sees `measure_graders.py`'s held-out half.
"""

import argparse
import json
import random
from pathlib import Path
from statistics import mean

from measure_graders import half

from anchoring.config import Config, DatasetConfig, ModelConfig
from anchoring.data.questions import Question
from anchoring.data.sources import load_questions
from anchoring.lm.weights.checkpoint import Checkpoint, resolve_device, resolve_dtype
from anchoring.lm.weights.hub import resolve_commit
from anchoring.pipeline.labels import assistant
from anchoring.pipeline.workspace import Workspace
from anchoring.text.grading import grade
from anchoring.text.question_spans import question_spans
from anchoring.text.spans import Span


def letters(text: str, spans: tuple[Span, ...]) -> set[int]:
    return {at for start, stop in spans for at in range(start, stop) if text[at].isalnum()}


def extractors(workspace: Workspace, path: Path, count: int) -> None:
    named = load_questions(DatasetConfig(name="file", path=str(path)), None).questions
    named = [
        question
        for question in named
        if question_spans(question.text, question.subject, question.property).subject
    ][:count]
    texts = [question.text for question in named]
    rules = [question_spans(question.text) for question in named]
    subjects, properties = (assistant.pick(workspace, kind, texts, texts) for kind in ("subject", "property"))
    spans = {
        "Rules: content words": [one.exact for one in rules],
        "Model: subject": subjects,
        "Model: subject and property, else the rules": [
            assistant.merge_spans(*parts).exact for parts in zip(subjects, properties, rules, strict=True)
        ],
    }
    print(
        f"Of {len(named)}: the model gave no subject {subjects.count(())}, "
        f"no property {properties.count(())}\n"
    )
    print(
        "| Span | Equals the subject | Covers the subject | Equals subject and property |\n|---|---|---|---|"
    )
    truth = [question_spans(question.text, question.subject, question.property) for question in named]
    for name, found in spans.items():
        sets = [
            [letters(t, s) for s in (f, k.subject, k.exact)]
            for t, f, k in zip(texts, found, truth, strict=True)
        ]
        rates = map(
            mean,
            zip(*[(own == subject, own >= subject, own == both) for own, subject, both in sets], strict=True),
        )
        print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |")


def judges(workspace: Workspace, path: Path, count: int) -> None:
    with path.open(encoding="utf-8") as file:
        rows = [row for row in map(json.loads, file) if half(row["question"]) == "held-out"]
    rows = random.Random(0).sample(rows, count)
    questions = [Question("", row["question"], tuple(row["gold"])) for row in rows]
    by_rules = [grade(row["response"], row["gold"], row["question"]) for row in rows]
    by_model = assistant.judge(workspace, questions, [row["response"].strip() for row in rows], by_rules)
    print(f"\nOf {count}, people marked {sum(not row['correct'] for row in rows)} wrong\n")
    print("| Grader | Agrees | Wrong passed | Right failed |\n|---|---|---|---|")
    for name, grades in (("rules", by_rules), ("llm", by_model)):
        pairs = [(passed, row["correct"]) for passed, row in zip(grades, rows, strict=True)]
        rates = [p == c for p, c in pairs], [p for p, c in pairs if not c], [not p for p, c in pairs if c]
        print(f"| `{name}` | {' | '.join(f'{mean(rate):.1%}' for rate in rates)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("popqa", type=Path)
    parser.add_argument("judged", type=Path)
    parser.add_argument("--model", default=Config().llm.id)
    parser.add_argument("--rows", type=int, default=300)
    arguments = parser.parse_args()
    model, device = ModelConfig(id=arguments.model), resolve_device("auto")
    workspace = Workspace(
        Config(), Checkpoint(model, resolve_commit(model), device, resolve_dtype("auto", device))
    )
    extractors(workspace, arguments.popqa, arguments.rows)
    judges(workspace, arguments.judged, arguments.rows)


if __name__ == "__main__":
    main()
