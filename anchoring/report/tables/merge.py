"""The tables of several folders as one."""

from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from anchoring.report.tables.catalogue import IDS, Entry, Tables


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
    return Tables([entry for entry, _ in chosen.values()], frames, [k for part in parts for k in part.swept])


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
