"""The example browser: every job's examples, as `examples.js` reads them, in one page of bounded size.

Values at the best layer are lists with an item for each example. Those by layer are far more, so they are
arrays of small integers in base64, with a row for each example that has them.
"""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from anchoring.errors import UserError
from anchoring.report import registry, words
from anchoring.report.inputs import ReportInputs
from anchoring.report.page.samples import marked, per_example, sample
from anchoring.report.page.templates import fill
from anchoring.report.section import BrowserPanel
from anchoring.report.tables import saved_job
from anchoring.report.tables.catalogue import JOB, KNOCKOUT, Entry
from anchoring.report.tables.saved_job import CutScores, SavedJob
from anchoring.store.jobs import JobFolder, Result
from anchoring.text.copies import find_copies

_MOST_GOLD = 5
_TEXTS = ("question", "question_chars", "response", "answer_chars")


@dataclass(frozen=True)
class JobExamples:
    """What the page shows of one job, read once so that it can be packed at several sizes."""

    job: SavedJob
    examples: pd.DataFrame
    cuts: list[tuple[str, CutScores]]
    """Each cut and its label. The first is the reference cut, which gives the pathway."""
    studies: dict[str, pd.DataFrame]
    """The saved rows of each study that has a panel."""

    @classmethod
    def read(cls, job: SavedJob, cuts: list[Result], studies: list[Result]) -> "JobExamples":
        """`cuts` and `studies` are the job's results that are sound, and have tables."""
        reference = job.cut(mode=job.modes[0]) if job.modes else None
        if reference is None:
            return cls(job, per_example(job), [], {})
        others = [(_label(cut, job), CutScores.read(cut)) for cut in cuts if cut.name != reference.name]
        labelled = [(_label(reference, job), job.scores(mode=job.modes[0])), *others]
        rows = {kind: found for kind in _panels() if (found := _rows(job, studies, kind)) is not None}
        return cls(job, per_example(job), labelled, rows)

    def pack(self, chosen: pd.DataFrame) -> dict[str, Any]:
        """The data of these rows of `examples`."""
        ids = pd.Index(chosen["id"])
        return {
            "total": len(self.examples),
            "depth": self.job.facts["depth"],
            "id": ids.tolist(),
            "question": list(map(_pieces, chosen["question"], chosen["question_chars"])),
            "response": list(map(_response, *(chosen[column] for column in _TEXTS))),
            "gold": list(map(_gold, chosen["gold"])),
            "right": chosen["correct"].astype(int).tolist(),
            "dropped": chosen["dropped"].astype(object).where(chosen["dropped"].notna(), "").tolist(),
            "layer": _numbers(chosen["layer"], 0),
            "clean": _numbers(chosen["p_clean"], 3),
            "saysRight": (chosen["p_clean"] > 0.5).astype(int).tolist(),
            "cleanCurves": self._clean_curves(ids),
            "cuts": [self._cut(label, scores, ids) for label, scores in self.cuts],
            "studies": {kind: self._study(kind, ids) for kind in self.studies},
        }

    def _study(self, kind: str, ids: pd.Index) -> dict[str, Any]:
        rows = self.studies[kind]
        return _panels()[kind].data(self.job, rows.assign(at=ids.get_indexer(rows.index)).query("at >= 0"))

    def _cut(self, label: str, scores: CutScores, ids: pd.Index) -> dict[str, Any]:
        """`curves` has a row for each example with a `delta`. `flipped` is by the cut's own clean pass."""
        best = self.job.at_best_layer(scores.only(self.cuts[0][1].ids)).reindex(ids)
        return {
            "label": label,
            "delta": _numbers(best["delta_p"], 1),
            "flipped": _numbers(best["flipped"], 0),
            "tokens": _numbers(best["n_cut"], 0),
            "curves": _percentages(scores.p_cut[scores.ids.get_indexer(ids[best["delta_p"].notna()])]),
        }

    def _clean_curves(self, ids: pd.Index) -> str:
        if not self.cuts:
            return ""
        reference = self.cuts[0][1]
        rows = reference.ids.get_indexer(ids)
        return _percentages(reference.p_clean[rows[rows >= 0]])


def _panels() -> dict[str, BrowserPanel]:
    return {study: section.browser for study, section in registry.sections().items() if section.browser}


def _rows(job: SavedJob, studies: list[Result], kind: str) -> pd.DataFrame | None:
    """The rows of the job's largest result of this kind that has the reference cut's knockout mode."""
    found = [one for one in studies if one.note["kind"] == kind and saved_job.mode_of(one) == job.modes[0]]
    return saved_job.read(job, min(found, key=saved_job.left_out), "layer") if found else None


def _label(cut: Result, job: SavedJob) -> str:
    """Such as `random control` or `subject cut, late layers`."""
    settings = cut.note["settings"]
    layers = f"{settings['layers']} layers"
    parts = [
        words.anchor(settings["anchor"]),
        f"window of {settings['layers.width']}" if settings["layers.width"] else layers,
        settings.get("knockout.heads"),
        settings["knockout.mode"] if job.modes != ["zero"] else "",
    ]
    return ", ".join(part for part in parts if part and part != "all layers")


def _pieces(text: str, spans: Any) -> list[str]:
    """The text cut at its spans' ends: every second piece is in a span.

    Offsets would not do, since JavaScript counts some characters twice.
    """
    pieces = [""]
    for piece, exact in marked(text, spans):
        if exact == (len(pieces) % 2 == 0):
            pieces[-1] += piece
        else:
            pieces.append(piece)
    return pieces


def _response(question: str, question_chars: Any, response: str, answer_chars: Any) -> list[str | list[str]]:
    """As `_pieces`. A piece outside the answer that has copies of the question's words is cut at those."""
    pieces = _pieces(response, answer_chars)
    if question_chars is None or not any(map(str.isalnum, "".join(pieces[::2]))):
        return [*pieces]
    copies = find_copies(question, question_chars, response, [] if answer_chars is None else answer_chars)
    nested: list[str | list[str]] = []
    start = 0
    for piece in pieces:
        inside = [(a - start, b - start) for a, b in copies if start <= a < start + len(piece)]
        nested.append(_pieces(piece, inside) if inside else piece)
        start += len(piece)
    return nested


def _gold(answers: Any) -> str:
    more = f" (and {len(answers) - _MOST_GOLD} more)" if len(answers) > _MOST_GOLD else ""
    return "; ".join(answers[:_MOST_GOLD]) + more


def _numbers(values: pd.Series, decimals: int) -> list[float | None]:
    rounded = (values.to_numpy(float).round(decimals) + 0.0).tolist()
    return [None if x != x else x if decimals else int(x) for x in rounded]


def _percentages(probabilities: np.ndarray) -> str:
    return encoded(np.round(100 * probabilities), "u1")


def encoded(values: np.ndarray, dtype: str) -> str:
    """An array as `decoded` in `examples.js` reads it."""
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


MOST_BYTES = 80_000_000
"""For the data of all jobs, which get equal shares. A job that needs more shows a random sample."""
MOST_EXAMPLES = 20_000
"""For one job, so that searching and sorting stay quick."""


def examples_page(inputs: ReportInputs) -> str | None:
    """None if no job's examples are at hand, as in an export."""
    tables = inputs.tables
    answered = set(tables.frames["jobs"]["job"]) if "jobs" in tables else set()
    present = [name for name in inputs.jobs if name in answered]
    jobs, absent = [], []
    for name, entry in tables.jobs.items():
        try:
            if name not in present:
                raise UserError(entry.reason or "its folder in jobs/ is not here")
            data = _packed(_read(inputs, name), MOST_BYTES // len(present))
            jobs.append({"name": name, "title": tables.title(entry), "data": data})
        except UserError as error:
            absent.append(f"{tables.title(entry)}: {error}")
    if not jobs:
        return None
    return fill(
        "examples.html.jinja",
        "examples.js",
        *(panel.script for panel in _panels().values()),
        name=inputs.manifest["name"],
        jobs=jobs,
        absent=absent,
    )


def _read(inputs: ReportInputs, name: str) -> JobExamples:
    """Only results that are in the tables: the report names the others as missing."""
    entries = [e for e in inputs.tables.entries.values() if (e.job, e.state) == (name, "done")]
    copies = inputs.copies[name]
    cuts = [one for e in entries if e.kind == KNOCKOUT for one in _saved(copies, e)]
    studies = [one for e in entries if e.kind not in (JOB, KNOCKOUT) for one in _saved(copies, e)]
    return JobExamples.read(SavedJob(copies[0]), cuts, studies)


def _saved(copies: list[JobFolder], entry: Entry) -> list[Result]:
    """The result in the first folder that has it. There is none if it came from an export."""
    results = [(folder.cut if entry.kind == KNOCKOUT else folder.study)(entry.result) for folder in copies]
    return [result for result in results if result.done][:1]


def _packed(job: JobExamples, room: int) -> Markup:
    """JSON of as many examples as fit into `room` bytes. It has no `<`, so no text can end its element."""
    count = min(len(job.examples), MOST_EXAMPLES)
    while True:
        data = job.pack(sample(job.examples, count))
        text = htmlsafe_json_dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        if (size := len(text.encode())) <= room or count <= 1:
            return text
        count = max(1, int(0.97 * count * room / size))
