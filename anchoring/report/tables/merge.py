"""The tables of several folders as one."""

from collections import defaultdict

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
    pieces: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for part in parts:
        own = [key for key, (_, source) in chosen.items() if source is part]
        for name, frame in part.frames.items():
            rows = frame[pd.MultiIndex.from_frame(frame[IDS]).isin(own)]
            pieces[name] += [rows] if len(rows) else []
    frames = {name: pd.concat(rows, ignore_index=True) for name, rows in pieces.items() if rows}
    return Tables([entry for entry, _ in chosen.values()], frames, [k for part in parts for k in part.swept])


def _progress(entry: Entry) -> tuple[bool, bool]:
    return entry.state != "missing", "dtype" in entry.settings


def _dtypes_apart(parts: list[Tables]) -> list[Tables]:
    """`model.dtype=auto` gives a job the same name on a CPU and a GPU, but not the same results."""
    found = [{job: e.settings["dtype"] for job, e in p.jobs.items() if "dtype" in e.settings} for p in parts]
    mixed = {job for a in found for b in found for job in a if b.get(job, a[job]) != a[job]}
    return [
        part.renamed({job: f"{job}-{dtypes[job]}" for job in mixed & set(dtypes)}) if mixed else part
        for part, dtypes in zip(parts, found, strict=True)
    ]
