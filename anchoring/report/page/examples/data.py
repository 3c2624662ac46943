"""One job's examples as `examples.js` reads them.

Values at the best layer are lists with an item for each example. Those by layer are far more, so they are
arrays of small integers in base64, with a row for each example that has them.
"""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from anchoring.report import words
from anchoring.report.page.samples import marked, per_example
from anchoring.report.stats.change import delta_p
from anchoring.report.tables import study_rows
from anchoring.report.tables.saved_job import Effect, SavedJob
from anchoring.store.jobs import Result

_MOST_GOLD = 5


@dataclass(frozen=True)
class JobExamples:
    """What the page shows of one job, read once so that it can be packed at several sizes."""

    job: SavedJob
    examples: pd.DataFrame
    cuts: list[tuple[str, Effect]]
    """Each cell and its label. The first is the reference cell, which gives the pathway."""
    sources: pd.DataFrame | None
    tokens: pd.DataFrame | None

    @classmethod
    def read(cls, job: SavedJob, cells: list[Result], studies: list[Result]) -> "JobExamples":
        """`cells` and `studies` are the job's results that are sound, and have tables."""
        reference = job.cell(mode=job.modes[0]) if job.modes else None
        if reference is None:
            return cls(job, per_example(job), [], None, None)
        others = [(_label(cell, job), Effect.read(cell)) for cell in cells if cell.name != reference.name]
        cuts = [(_label(reference, job), job.effect(mode=job.modes[0])), *others]
        return cls(job, per_example(job), cuts, _rows(job, studies, "sources"), _rows(job, studies, "tokens"))

    def pack(self, chosen: pd.DataFrame) -> dict[str, Any]:
        """The data of these rows of `examples`."""
        ids = pd.Index(chosen["id"])
        return {
            "total": len(self.examples),
            "depth": self.job.facts["depth"],
            "id": ids.tolist(),
            "question": list(map(_pieces, chosen["question"], chosen["question_chars"])),
            "response": list(map(_pieces, chosen["response"], chosen["answer_chars"])),
            "gold": list(map(_gold, chosen["gold"])),
            "right": chosen["correct"].astype(int).tolist(),
            "dropped": chosen["dropped"].astype(object).where(chosen["dropped"].notna(), "").tolist(),
            "layer": _numbers(chosen["layer"], 0),
            "clean": _numbers(chosen["p_clean"], 3),
            "saysRight": (chosen["p_clean"] > 0.5).astype(int).tolist(),
            "cleanCurves": self._clean_curves(ids),
            "cuts": [self._cut(label, effect, ids) for label, effect in self.cuts],
            "sources": None if self.sources is None else self._sources(self.sources, ids),
            "tokens": None if self.tokens is None else self._tokens(self.tokens, ids),
        }

    def _cut(self, label: str, effect: Effect, ids: pd.Index) -> dict[str, Any]:
        """`curves` has a row for each example with a `delta`. `flipped` is by the cell's own clean pass."""
        best = self.job.at_best_layer(effect.only(self.cuts[0][1].ids)).reindex(ids)
        return {
            "label": label,
            "delta": _numbers(best["delta_p"], 1),
            "flipped": _numbers(best["flipped"], 0),
            "tokens": _numbers(best["n_cut"], 0),
            "curves": _percentages(effect.p_cut[effect.ids.get_indexer(ids[best["delta_p"].notna()])]),
        }

    def _clean_curves(self, ids: pd.Index) -> str:
        if not self.cuts:
            return ""
        reference = self.cuts[0][1]
        rows = reference.ids.get_indexer(ids)
        return _percentages(reference.p_clean[rows[rows >= 0]])

    def _sources(self, rows: pd.DataFrame, ids: pd.Index) -> dict[str, Any]:
        """`values` is [example, layer, source], in units of `step`."""
        rows = rows.assign(at=ids.get_indexer(rows.index)).query("at >= 0").sort_values(["at", "layer"])
        values = rows[list(words.SOURCES)].to_numpy(float)
        step = max(0.01, np.abs(values).max(initial=0) / 32_000)
        best = rows[rows["layer"].to_numpy() == self.job.best_layer_of(rows)]
        parts = best[list(words.SOURCES)].to_numpy(float)
        # The source that does most for the probe's verdict: the highest for "right", the lowest for "wrong".
        main = np.where(best["p_clean"] > 0.5, parts.argmax(axis=1), parts.argmin(axis=1))
        return {
            "at": best["at"].tolist(),
            "main": main.tolist(),
            "step": step,
            "values": _encoded(np.round(values / step), "<i2"),
        }

    def _tokens(self, rows: pd.DataFrame, ids: pd.Index) -> dict[str, Any]:
        """`delta` is [token, layer] in whole points. `at` is each token's example."""
        rows = rows.assign(at=ids.get_indexer(rows.index)).query("at >= 0")
        rows = rows.sort_values(["at", "position", "layer"])
        each = rows[rows["layer"] == 0]
        return {
            "at": each["at"].tolist(),
            "text": each["token"].tolist(),
            "role": [words.value("role", role) for role in each["role"]],
            "delta": _encoded(np.round(delta_p(rows["p_clean"], rows["p_cut"])), "i1"),
        }


def _rows(job: SavedJob, studies: list[Result], kind: str) -> pd.DataFrame | None:
    """The rows of the job's largest result of this kind that has the reference cell's knockout mode."""
    found = [one for one in studies if one.note["kind"] == kind and study_rows.mode_of(one) == job.modes[0]]
    return study_rows.read(job, min(found, key=study_rows.left_out), "layer") if found else None


def _label(cell: Result, job: SavedJob) -> str:
    """Such as `random control` or `subject cut, late layers`."""
    settings = cell.note["settings"]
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


def _gold(answers: Any) -> str:
    more = f" (and {len(answers) - _MOST_GOLD} more)" if len(answers) > _MOST_GOLD else ""
    return "; ".join(answers[:_MOST_GOLD]) + more


def _numbers(values: pd.Series, decimals: int) -> list[float | None]:
    rounded = (values.to_numpy(float).round(decimals) + 0.0).tolist()
    return [None if x != x else x if decimals else int(x) for x in rounded]


def _percentages(probabilities: np.ndarray) -> str:
    return _encoded(np.round(100 * probabilities), "u1")


def _encoded(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()
