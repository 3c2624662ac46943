"""The tables of several folders as one."""

import logging
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from anchoring.report.tables.catalogue import IDS, Entry, Tables

log = logging.getLogger(__name__)
_OF_A_RUN = ["right", "kept_right", "kept_wrong", "auc"]
"""The columns of the `jobs` table by which two runs of one job are told apart."""


def merge(parts: list[Tables]) -> Tables:
    """A result that is in several folders is taken once, from the first that has it."""
    if len(parts) == 1:
        return parts[0]
    parts = _dtypes_apart(parts)
    chosen: dict[tuple[str, str], tuple[Entry, Tables]] = {}
    for part in parts:
        for key, entry in part.entries.items():
            if key not in chosen or _progress(entry) > _progress(chosen[key][0]):
                chosen[key] = entry, part
    frames = stack((part, {key for key, (_, source) in chosen.items() if source is part}) for part in parts)
    merged = Tables([entry for entry, _ in chosen.values()], frames, [k for p in parts for k in p.swept])
    for entry, source in chosen.values():
        if entry.state == "done" and runs_differ((source, entry.job), (merged, entry.job)):
            log.warning(
                "%s has other answers or probes in one folder, as from another processor. Its result %s is "
                "from that folder, so it does not match the job's other results. Run it in the first folder, "
                "or plot the folders apart.",
                entry.job,
                entry.result,
            )
    return merged


def runs_differ(*copies: tuple[Tables, str]) -> bool:
    """Whether copies of a job, each given by its tables and its name there, have other labels or probes."""
    rows = [
        row
        for tables, job in copies
        if (jobs := tables.frames.get("jobs")) is not None
        for row in jobs.loc[jobs["job"] == job, _OF_A_RUN].to_numpy(float, na_value=np.nan)
    ]
    return any((abs(row - rows[0]) > 1e-5).any() for row in rows)  # a saved table has six decimals


def stack(selections: Iterable[tuple[Tables, set[tuple[str, str]]]]) -> dict[str, pd.DataFrame]:
    """Join the tables of the same name, taking from each `Tables` the rows of some (job, result) pairs."""
    pieces: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for part, results in selections:
        for name, frame in part.frames.items():
            rows = frame[pd.MultiIndex.from_frame(frame[IDS]).isin(list(results))]
            pieces[name] += [rows] if len(rows) else []
    return {name: pd.concat(rows, ignore_index=True) for name, rows in pieces.items() if rows}


def _progress(entry: Entry) -> tuple[bool, bool, bool]:
    """Ranks copies of an entry: a finished one first, then a job that has at least loaded its model."""
    return entry.state == "done", entry.state != "missing", "dtype" in entry.settings


def _dtypes_apart(parts: list[Tables]) -> list[Tables]:
    """Add the dtype to the name of a job that ran in different dtypes in different folders.

    `model.dtype=auto` gives a job the same name on a CPU and a GPU, but not the same results.
    """
    found = [{job: e.settings["dtype"] for job, e in p.jobs.items() if "dtype" in e.settings} for p in parts]
    mixed = {job for a in found for b in found for job in a if b.get(job, a[job]) != a[job]}
    return [
        part.renamed({job: f"{job}-{dtypes[job]}" for job in mixed & set(dtypes)}) if mixed else part
        for part, dtypes in zip(parts, found, strict=True)
    ]
