"""Checks of ranges and consistency, which find what they can in files that have no checksum."""

from pathlib import Path
from typing import Any

import pandas as pd

from anchoring.errors import UserError
from anchoring.store.io import unreadable

_RANGES = {"share": (0, 100), "accuracy": (0, 100), "auc": (0, 100), "delta_p": (-100, 100)}


def check_manifest(path: Path, manifest: dict[str, Any]) -> None:
    if not all({"model", "dataset"} <= set(job["settings"]) for job in manifest["jobs"].values()):
        raise unreadable(path, "its list of jobs is damaged")


def check_examples(path: Path, examples: pd.DataFrame, facts: dict[str, Any]) -> None:
    if not examples["id"].is_unique or len(examples) != facts["source"]["questions"]:
        raise unreadable(path, "it does not have one row for each question that job.json counts")
    scored = examples["fold"].notna()
    if scored.any() and not scored.equals(examples["dropped"].isna()):
        raise unreadable(path, "its folds and its dropped rows disagree")


def check_choices(path: Path, choices: pd.DataFrame, depth: int) -> None:
    folds = choices.groupby("fold")
    whole = all(sorted(layers) == list(range(depth)) for _, layers in folds["layer"])
    if not (whole and folds["best"].sum().eq(1).all() and choices["inner_auc"].dropna().between(0, 1).all()):
        raise unreadable(path, f"it lacks {depth} layers, as job.json counts, and one best in each fold")


def check_table(path: Path, table: pd.DataFrame) -> None:
    """For one of the tables that every report has, read back from its CSV file."""
    for column, (low, high) in _RANGES.items():
        if column in table and not pd.to_numeric(table[column].dropna(), "coerce").between(low, high).all():
            raise UserError(
                f"{path} is damaged: its {column} is not always a number from {low} to {high}. "
                "Restore it, or plot the folder that has jobs/."
            )
