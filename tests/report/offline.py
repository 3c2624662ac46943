"""Reads offline W&B runs back from their files."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from wandb.proto.wandb_internal_pb2 import Record

from anchoring.report.wandb.job_results import job_lines

BLOCK, HEADER = 32768, 7


@dataclass
class Run:
    folder: Path
    records: list

    def of(self, kind):
        return [getattr(record, kind) for record in self.records if record.WhichOneof("record_type") == kind]

    @property
    def info(self):
        return self.of("run")[0]

    @property
    def config(self):
        return values(self.info.config.update)

    @property
    def summary(self):
        return values(item for record in self.of("summary") for item in record.update)

    @property
    def history(self):
        return [values(record.item) for record in self.of("history")]

    def curve(self, key):
        return {row["layer"]: row[key] for row in self.history if key in row}

    def file(self, key):
        return (
            self.folder / "files" / next(row[f"{key}.path"] for row in self.history if f"{key}.path" in row)
        )

    def artifact(self):
        """The content of each file of the results' artifact, by its path there."""
        (found,) = [one for one in self.of("artifact") if one.type == "results"]
        return {entry.path: Path(entry.local_path).read_bytes() for entry in found.manifest.contents}

    def uploads(self):
        """All that `wandb sync` would send: the records, the run's files and those of its artifacts."""
        staged = [entry.local_path for one in self.of("artifact") for entry in one.manifest.contents]
        paths = [*map(Path, filter(None, staged)), *(self.folder / "files").rglob("*")]
        records = b"".join(record.SerializeToString() for record in self.records)
        return {str(self.folder): records} | {
            str(path): path.read_bytes() for path in paths if path.is_file()
        }

    def table(self, key):
        content = json.loads(self.file(key).read_text())
        return pd.DataFrame(content["data"], columns=content["columns"])


def curve_keys(tables):
    """The keys that the first job's curves are logged by."""
    return [line.key for line in job_lines(tables, next(iter(tables.jobs)))]


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_runs(sweep):
    files = sorted((sweep.path / "wandb").glob("offline-run-*/*.wandb"))
    return [Run(file.parent, list(records(file.read_bytes()))) for file in files]


def records(data):
    """A LevelDB log after a header: chunks of kind full (1), first, middle or last (4), in blocks."""
    position, pending = HEADER, b""
    while position + HEADER <= len(data):
        if (left := -position % BLOCK) and left < HEADER:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        position += HEADER + length
        pending += data[position - length : position]
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""
