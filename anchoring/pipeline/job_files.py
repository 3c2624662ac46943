"""A job's examples and probes, to and from its folder."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from anchoring.data.questions import Question
from anchoring.pipeline.examples import Example
from anchoring.probes.crossfit import Probes
from anchoring.store.io import has_checksum, read_bytes, read_table, unreadable, write_checked, write_table
from anchoring.store.jobs import JobFolder
from anchoring.store.migrations import upgrade_examples

_COLUMN_OF = {"text": "question", "response": "given_response", "correct": "given_correct"}
_OF_QUESTION = {_COLUMN_OF.get(field.name, field.name): field.name for field in fields(Question)}
"""Each column that holds a field of the question."""
_OF_EXAMPLE = [field.name for field in fields(Example) if field.name != "question"]


def write_examples(
    folder: JobFolder, examples: Sequence[Example], correct: Sequence[bool], folds: dict[str, int]
) -> None:
    """`folds` is by id, and lacks the examples that no probe scores."""
    rows = [
        {column: getattr(example.question, name) for column, name in _OF_QUESTION.items()}
        | {"correct": right, "fold": folds.get(example.question.id)}
        | {name: getattr(example, name) for name in _OF_EXAMPLE}
        for example, right in zip(examples, correct, strict=True)
    ]
    types = dict.fromkeys(("subject", "property", "group", "dropped", "context", "given_response"), "string")
    types |= {"fold": "Int64", "read_token": "Int64", "popularity": "float64", "given_correct": "boolean"}
    write_table(folder.examples, pd.DataFrame(rows).astype(types))


def has_folds(folder: JobFolder) -> bool:
    return folder.examples.exists() and bool(read_table(folder.examples, ["fold"])["fold"].notna().any())


def read_examples(folder: JobFolder) -> tuple[list[Example], Tensor, Tensor]:
    """The examples that were not dropped, with their labels and folds."""
    table = _read_table(folder).dropna(subset="fold")
    examples = [
        Example(_question(row), **{name: _plain(row[name]) for name in _OF_EXAMPLE})
        for row in table.to_dict("records")
    ]
    return examples, torch.tensor(table["correct"].tolist()), torch.tensor(table["fold"].tolist())


def read_questions(folder: JobFolder) -> list[Question]:
    """All of the job's questions, those of dropped examples too."""
    return [_question(row) for row in _read_table(folder).to_dict("records")]


def write_probes(folder: JobFolder, probes: Probes) -> None:
    tensors = probes.tensors
    write_checked(folder.probes, save({name: tensors[name] for name in ("weight", "bias")}))
    folds, layers = torch.ones_like(tensors["c"]).nonzero().T
    choices = {"fold": folds, "layer": layers} | {
        name: tensors[name].flatten() for name in ("c", "inner_auc")
    }
    choices["best"] = probes.best_layer[folds] == layers
    write_table(
        folder.probe_choices, pd.DataFrame({name: column.numpy() for name, column in choices.items()})
    )


def read_probes(folder: JobFolder) -> Probes:
    choices = read_table(folder.probe_choices).pivot(index="fold", columns="layer")
    chosen = {name: torch.tensor(choices[name].to_numpy()) for name in ("c", "inner_auc")}
    return Probes(read_tensors(folder.probes) | chosen)


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        tensors = load(read_bytes(path))
    except SafetensorError as error:
        raise unreadable(path, error) from error
    if not has_checksum(path) and not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise unreadable(path, "it is damaged: not all of its numbers are finite")
    return dict(sorted(tensors.items()))  # `load` gives them in a random order, which would change cache keys


def _read_table(folder: JobFolder) -> pd.DataFrame:
    return upgrade_examples(read_table(folder.examples), folder.read_facts())


def _question(row: dict[Any, Any]) -> Question:
    return Question(**{name: _plain(row[column]) for column, name in _OF_QUESTION.items()})


def _plain(cell: Any) -> Any:
    """A cell as the dataclasses hold it: tuples, Python's numbers, and None."""
    if isinstance(cell, np.ndarray):
        return tuple(map(_plain, cell.tolist()))
    return None if pd.isna(cell) else cell
