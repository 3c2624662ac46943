"""`anchoring answers`: a job's answers, grades and phrases, as a file to edit and run on."""

import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from hydra.core.override_parser.types import Quote, QuotedString

from anchoring.config import flatten
from anchoring.config.method import FOLD_GROUPS
from anchoring.data.questions import as_phrase
from anchoring.errors import UserError
from anchoring.pipeline.drops import REFUSAL
from anchoring.plugins import config_values
from anchoring.store.choose import choose_job
from anchoring.store.io import read_bytes, read_table, unreadable, write_text
from anchoring.store.jobs import JobFolder
from anchoring.store.sheets import csv_text
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.compose import escapes
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.compose.presets import list_groups

_SUFFIXES = (".csv", ".jsonl", ".ndjson")
_NAMED_COLUMNS = ("context", "response", "correct", "exact_answer", "exact_question")
_OPTIONAL_COLUMNS = ("context", "answer", "subject", "property", "popularity", "group", "dropped")
_REUSED_SECTIONS = ("model", "prompt", "probe", "seed")
"""The settings that still matter once the answers, grades and spans are given. `model.shapes` does not."""


def write_answers(sweep: Path, target: Path, job: str | None = None) -> str:
    """Write a row for each of the job's examples, and return what to print: the command that reads them."""
    if target.suffix.lower() not in _SUFFIXES:
        raise UserError(f"{target} would not be a CSV or JSON Lines file: end its name with .csv or .jsonl.")
    if os.path.lexists(target):
        raise UserError(f"{target} exists, and may hold your edits: name another file, or remove it first.")
    folder = _choose_job(SweepFolder(sweep), job)
    settings = _saved_settings(folder)
    custom_folds = settings.get("probe.group_by") not in FOLD_GROUPS
    examples = read_table(folder.examples)
    rows = [_row(example, custom_folds) for example in examples.to_dict("records")]
    unused = [name for name in _OPTIONAL_COLUMNS if all(row[name] in (None, []) for row in rows)]
    rows = [{name: cell for name, cell in row.items() if name not in unused} for row in rows]

    reused = _job_overrides(settings | ({"probe.group_by": "fold_key"} if custom_folds else {}))
    sweep = sweep.resolve()
    arguments = [
        *("dataset=file", _override("dataset.path", str(target.absolute())), "dataset.limit=null"),
        *(f"dataset.columns.{name}={name}" for name in _NAMED_COLUMNS if name not in unused),
        *reused,
        *(_override("output_dir", str(sweep.parent)), _override("name", f"{sweep.name}-edited")),
    ]
    write_text(target, _as_csv(rows) if target.suffix.lower() == ".csv" else _as_json_lines(rows))
    return (
        f"Wrote {len(rows):,} answers of {folder.path.name} to {target}. After editing, run on them with:\n"
        f"anchoring {shlex.join(arguments)}"
    )


def _choose_job(sweep: SweepFolder, part: str | None) -> JobFolder:
    jobs = {
        name: job["settings"]
        for name, job in sweep.read()["jobs"].items()
        if sweep.job(name).examples.exists()
    }
    if not jobs:
        raise UserError(
            f"{sweep.path} has no saved answers: name the folder of a sweep that has run, not an export."
        )
    return sweep.job(choose_job(jobs, part))


def _row(example: dict[str, Any], custom_folds: bool) -> dict[str, Any]:
    def optional(name: str) -> Any:
        return None if pd.isna(example.get(name)) else example[name]

    def phrases(spans: str, text: str) -> list[str]:
        return [as_phrase((int(start), int(stop)), example[text]) for start, stop in example[spans]]

    return {
        "id": example["id"],
        "context": optional("context"),
        "question": example["question"],
        "answer": list(example["gold"]),
        "response": example["response"],
        "correct": bool(example["correct"]),
        # A refusal that had a phrase would be read back as an answer.
        "exact_answer": [] if optional("dropped") == REFUSAL else phrases("answer_chars", "response"),
        "exact_question": phrases("question_chars", "question"),
        **{name: optional(name) for name in ("subject", "property", "popularity", "group", "dropped")},
        **({"fold_key": example["fold_key"]} if custom_folds else {}),
    }


def _as_json_lines(rows: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def _as_csv(rows: list[dict[str, Any]]) -> str:
    text = csv_text(pd.DataFrame([{name: _as_cell(cell) for name, cell in row.items()} for row in rows]))
    return text if text.isascii() else "\ufeff" + text  # without the mark, Excel assumes a code page


def _as_cell(value: Any) -> Any:
    """A label as 1 or 0, which no spreadsheet translates, and one plain phrase without a list around it."""
    if not isinstance(value, list):
        return int(value) if isinstance(value, bool) else value
    # Brackets keep a spreadsheet from making a number or a date of it, and the reader from splitting it.
    if len(value) > 1 or (value and re.search(r"^\W|\d|[;|\n]", value[0])):
        return json.dumps(value, ensure_ascii=False)
    return "".join(value)


def _saved_settings(folder: JobFolder) -> dict[str, Any]:
    try:
        settings = flatten(yaml.safe_load(read_bytes(folder.config)))
    except (yaml.YAMLError, AttributeError) as error:
        raise unreadable(folder.config, error) from None
    return {
        key: value
        for key, value in settings.items()
        if key.split(".")[0] in _REUSED_SECTIONS and not key.startswith("model.shapes.")
    }


def _job_overrides(settings: dict[str, Any]) -> list[str]:
    """The overrides that give these settings."""

    def composed(overrides: list[str]) -> dict[str, Any]:
        return flatten(config_values(expand(overrides)[0].points[0]))

    prompt = settings.get("prompt.name")
    first = [f"prompt={prompt}"] if prompt in list_groups(None)["prompt"] else []
    first += [_override("model.id", settings.get("model.id"))]  # which resets other keys of the model
    given = composed(first) | {"model.id": settings.get("model.id")}
    return first + [_override(key, value) for key, value in settings.items() if value != given.get(key)]


def _override(key: str, value: Any) -> str:
    if not isinstance(value, str):
        return f"{key}={json.dumps(value)}"
    if re.fullmatch(r"[\w./-]+", value) and value != "null":
        return f"{key}={value}"
    text = re.sub(r"(?<!\\)\$\{", r"\\${", escapes.escape(value) if key in escapes.KEYS else value)
    return f"{key}={QuotedString(text, Quote.double).with_quotes()}"
