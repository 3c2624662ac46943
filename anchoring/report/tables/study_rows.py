"""Reading a study's saved rows, joined with the job's columns for the same examples."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from anchoring.errors import NotApplicable, UserError
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result


def mode_of(study: Result) -> str:
    return study.note["settings"]["knockout.mode"]


def left_out(study: Result) -> int:
    """How many of the job's usable examples the study did not use."""
    return sum(study.note["details"].get("left_out", {}).values())


def read(job: SavedJob, study: Result, *numbers: str, part: str = "") -> pd.DataFrame:
    """The study's rows by id, joined with `job.scored`. The columns named in `numbers` must be finite."""
    table, scored = study.read(part), job.scored(mode_of(study))
    if absent := [column for column in ("id", *numbers) if column not in table]:
        raise UserError(
            f"{study.name}.parquet has no column {absent[0]}, which its section reads: "
            "check what the study saves, or delete it and run the sweep again."
        )
    known = len(table) and (scored.index.get_indexer(table["id"]) >= 0).all()
    if not known or not np.isfinite(table[list(numbers)].to_numpy(float)).all():
        raise UserError(
            f"{study.name}.parquet lacks finite values for this job's examples: "
            "delete it and run the sweep again."
        )
    table = table.set_index("id").sort_index(kind="stable")
    further = scored.drop(columns=table.columns, errors="ignore").loc[table.index]
    return pd.concat([table, further], axis=1).astype({"correct": bool})


def sibling(job: SavedJob, study: Result, kind: str, use: Callable[[Result], pd.DataFrame]) -> pd.DataFrame:
    """Call `use` on the job's result of another study that has the same knockout mode.

    If there are several, it gets the one with the most examples. Raises `NotApplicable` if none is usable.
    """
    found = [
        one for one in job.folder.studies() if one.note["kind"] == kind and mode_of(one) == mode_of(study)
    ]
    if not found:
        raise NotApplicable(f"the study {kind} did not run")
    best = min(found, key=lambda one: (bool(one.note["not_applicable"]), left_out(one)))
    if best.note["not_applicable"]:
        raise NotApplicable(best.note["not_applicable"])
    try:
        return use(best)
    except UserError:  # its text can name a path, and tables are shared
        raise NotApplicable(f"the study {kind} has a damaged file") from None
