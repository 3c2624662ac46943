"""`anchoring detect`: a file of questions in, a file of answers and their probabilities out."""

import logging
from contextlib import suppress
from pathlib import Path

from anchoring.config import Columns, Device
from anchoring.data.load import read_unanswered
from anchoring.detection.detector import Detector
from anchoring.errors import UserError
from anchoring.naming import METHOD_VERSION
from anchoring.store.sheets import write_csv

log = logging.getLogger(__name__)

_HEADER = b"id,question,response,p_correct,pathway,dropped,scored,unscored"


def detect_file(
    sweep: Path,
    questions: Path,
    *,
    job: str | None = None,
    detector: str | None = None,
    output: Path | None = None,
    device: Device = "auto",
    model: str | None = None,
    question_column: str | None = None,
    response_column: str | None = None,
    context_column: str | None = None,
    exact_answer_column: str | None = None,
    encoding: str | None = None,
) -> str:
    """Write the answers to `output`, by default `<questions>.detected.csv`, and return a summary to print."""
    if exact_answer_column and not response_column:
        raise UserError("--exact-answer-column marks phrases of your own responses: add --response-column.")
    columns = Columns(
        question=question_column,
        response=response_column,
        context=context_column,
        exact_answer=exact_answer_column,
    )
    sample = read_unanswered(questions, columns, encoding)
    target = Path(output or questions.with_suffix(".detected.csv"))
    _check_target(target, questions, named=output is not None)
    log.info("%s", sample.description)
    loaded = Detector.load(sweep, detector, job=job, model=model, device=device)
    table = loaded.ask(sample.questions)
    table.insert(0, "id", [question.id for question in sample.questions])
    write_csv(target, table)

    if response_column:
        lines = [f"{loaded.name} scored {len(table)} responses on {loaded.config.model.name}: {target}"]
    else:
        answered = f"{loaded.config.model.name} answered {len(table)} questions"
        lines = [f"{answered}, and {loaded.name} scored them: {target}"]
    lines.append(f"  {loaded.name}: {loaded.quality}")
    if loaded.method_version != METHOD_VERSION:
        lines.append(
            f"  The detector was fitted under method version {loaded.method_version}; this release has "
            f"version {METHOD_VERSION}. Run the sweep again to fit a current one."
        )
    if partly := table["unscored"].count():
        lines.append(f"  {partly} assert more than was scored: see the columns scored and unscored")
    lines += [f"  {count} not scored: {reason}" for reason, count in table["dropped"].value_counts().items()]
    lines += [f"  {count} left out: {reason}" for reason, count in sample.left_out.items()]
    return "\n".join(lines)


def _check_target(target: Path, questions: Path, named: bool) -> None:
    """Only an earlier output is ever replaced, and only if --output names it."""
    if target.resolve() == questions.resolve():
        raise UserError(f"{target} holds the questions: name another file with --output.")
    if target.suffix.lower() != ".csv":
        raise UserError(f"detect writes CSV, and {target} names another format: end --output in .csv.")
    if not target.exists():
        return
    if not _is_earlier_output(target):
        raise UserError(f"{target} exists, and is not as detect wrote it: name another file with --output.")
    if not named:
        raise UserError(f"{target} exists: name it with --output to replace it, or name another file.")


def _is_earlier_output(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.readline(2 * len(_HEADER)).rstrip() == _HEADER
    return False
