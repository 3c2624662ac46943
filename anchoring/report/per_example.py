"""The numbers behind the knockout's intervals, for an export. docs/statistics.md describes the columns."""

import logging

import pandas as pd

from anchoring.report.inputs import ReportInputs
from anchoring.report.tables.catalogue import KNOCKOUT, Entry
from anchoring.report.tables.refits import half_views
from anchoring.report.tables.saved_job import CutScores, SavedJob
from anchoring.store.io import read_bytes
from anchoring.store.jobs import Result
from anchoring.store.outputs import verified

log = logging.getLogger(__name__)

FOLDER = "per_example"


def per_example_files(inputs: ReportInputs) -> dict[str, bytes]:
    """A file for each cut, by its path in the export. It is made from `jobs/`, or copied from an export."""
    files = {}
    for entry in inputs.tables.entries.values():
        if entry.kind == KNOCKOUT and entry.state == "done":
            name = f"{FOLDER}/{entry.job}/{entry.result}.parquet"
            if data := _made(inputs, entry) or _copied(inputs, name):
                files[name] = data
            else:
                log.warning("No folder has the per-example numbers of %s.", inputs.tables.title(entry))
    return files


def _made(inputs: ReportInputs, entry: Entry) -> bytes | None:
    for folder in inputs.copies[entry.job]:
        if (cut := folder.cut(entry.result)).done:
            job = SavedJob(folder)
            samples = {-1: (job, cut)} | half_views(job, cut)
            rows = pd.concat(_rows(job, *sample).assign(half=half) for half, sample in samples.items())
            return rows.to_parquet(index=False, compression="zstd")
    return None


def _copied(inputs: ReportInputs, name: str) -> bytes | None:
    for sweep in inputs.sweeps:
        if verified(sweep.path, [name]):
            return read_bytes(sweep.path / name)
    return None


def _rows(whole: SavedJob, sample: SavedJob, cut: Result) -> pd.DataFrame:
    """An id can hold a user's text, so an example is known by its place in the job."""
    best = sample.at_best_layer(CutScores.read(cut))
    examples = sample.examples.loc[best.index]
    return (
        best[["layer", "logit_clean", "logit_cut", "n_cut", "n_exact"]]
        .astype({"logit_clean": "float32", "logit_cut": "float32", "n_cut": int, "n_exact": int})
        .assign(
            example=whole.examples.index.get_indexer(best.index),
            fold=examples["fold"].astype(int),
            correct=examples["correct"].astype(bool),
        )
    )
