"""A report as it may leave the sweep's folder: for W&B, an export or a copy made by `plot`.

Private text is taken out of the tables, and every other file is made afresh from those. `config/sharing.py`
lists the settings that may leave.
"""

import logging
import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import Any

from anchoring import plugins
from anchoring.config import PlotConfig, flatten
from anchoring.config.sharing import may_leave, shared_settings
from anchoring.report import figures
from anchoring.report.figures import Picture
from anchoring.report.inputs import ReportInputs
from anchoring.report.plots.view import View
from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import CLAIMS, Entry, Tables

log = logging.getLogger(__name__)

_PATH = re.compile(r"(?<![\w/])(~|\.{1,2}|[A-Za-z]:)?[/\\][^\s/\\]\S*")


@dataclass(frozen=True)
class Report:
    """Results, and the figures that were drawn from them."""

    inputs: ReportInputs
    plot: PlotConfig
    pictures: list[Picture]
    missing: list[str]
    """The lines that its page shows about what is missing."""

    @classmethod
    def draw(cls, inputs: ReportInputs, plot: PlotConfig) -> "Report":
        """The sweep's own report, with nothing withheld."""
        pictures = figures.draw_all(View.of(inputs.tables, plot), inputs.saved_sections.pictures)
        return cls(inputs, plot, pictures, inputs.missing(pictures))


def shared_report(
    inputs: ReportInputs, plot: PlotConfig, *, examples: bool, drawn: Report | None = None
) -> Report:
    """The report without private text.

    Args:
        inputs: The results.
        plot: How to draw them.
        examples: Whether to keep the example browser and the commonest response.
        drawn: A report of the same results, whose figures are reused unless their labels are private.
    """
    tables = shared_tables(inputs.tables, plot.reveal, examples=examples)
    jobs = {name: job | {"settings": _asked(tables, name)} for name, job in inputs.manifest["jobs"].items()}
    saved = replace(inputs.saved_sections, pictures=_shared_saved_figures(inputs, tables))
    shared = replace(
        inputs,
        tables=tables,
        manifest=inputs.manifest | {"jobs": jobs},
        copies=inputs.copies if examples else {},
        saved_sections=saved,
    )
    plot = _shared_plot(plot, inputs.tables, tables)
    if drawn and not _private_labels(inputs.tables, tables):
        pictures = drawn.pictures
    else:
        pictures = figures.draw_all(View.of(tables, plot), saved.pictures)
    missing = tables.lines("missing")
    if faults := len(inputs.missing(pictures)) - len(missing):  # their messages quote paths
        missing.append(f"Damaged files, or sections or figures that a plug-in broke: {faults}.")
    return Report(shared, plot, pictures, missing)


def shared_tables(tables: Tables, reveal: Collection[str], *, examples: bool = False) -> Tables:
    entries = {
        key: replace(entry, settings=shared_settings(entry.settings, reveal), reason=_shared_reason(entry))
        for key, entry in tables.entries.items()
    }
    frames = dict(tables.frames)
    if (health := frames.get("health")) is not None:  # a label quotes a response or the prompt
        kept = health["measure"].eq("commonest_response") & examples
        frames["health"] = health.assign(label=health["label"].where(kept, ""))
    if (claims := frames.get(CLAIMS)) is not None:  # a plug-in's saved claims repeat its results' reasons
        rows = zip(claims["job"], claims["result"], claims["reason"], strict=True)
        frames[CLAIMS] = claims.assign(reason=[entries[job, name].reason or own for job, name, own in rows])
    return Tables(entries.values(), frames, tables.swept)


def _shared_reason(entry: Entry) -> str:
    """An error or a plug-in can quote anything, so only a built-in study's own sentences may leave."""
    if entry.state == "missing":
        return "it had no result when it was exported"
    if entry.reason and entry.kind not in {study.name for study in plugins.studies() if study.builtin}:
        return "the sweep's own report has the plug-in's reason"
    return _PATH.sub("<path>", entry.reason)


def _asked(tables: Tables, job: str) -> dict[str, Any]:
    return {key: value for key, value in tables.jobs[job].settings.items() if key != "dtype"}


def _stand_ins(private: Tables, shared: Tables) -> dict[tuple[str, str], str]:
    """The stand-in of each withheld setting, by its key and its text."""
    return {
        (key, facets.text(value)): shared.entries[name].settings[key]
        for name, entry in private.entries.items()
        for key, value in entry.settings.items()
        if shared.entries[name].settings[key] != value
    }


def _private_labels(private: Tables, shared: Tables) -> list[str]:
    """The withheld settings that can label a figure, since they were swept or differ between results."""
    labels = []
    for key in sorted({key for key, _ in _stand_ins(private, shared)}):
        kinds = {entry.kind for entry in private.entries.values() if key in entry.settings}
        values = {facets.text(e.settings.get(key)) for e in private.entries.values() if e.kind in kinds}
        if key in private.swept or len(values) > 1:
            labels.append(key)
    return labels


def _shared_saved_figures(inputs: ReportInputs, shared: Tables) -> list[Picture]:
    """The figures of plug-ins that are not loaded cannot be drawn again with other labels."""
    pictures = inputs.saved_sections.pictures
    if pictures and (labels := _private_labels(inputs.tables, shared)):
        log.warning(
            "The saved figures %s are not copied, since they may show %s. To draw them without that, plot "
            "the copy with studies=[<the plug-in's module>].",
            ", ".join(picture.name for picture in pictures),
            " and ".join(labels),
        )
        return []
    return pictures


def _shared_plot(plot: PlotConfig, private: Tables, shared: Tables) -> PlotConfig:
    """Options that may not leave get their defaults, and `plot.where` names the stand-ins."""
    values, stand_ins = flatten(asdict(plot), "plot."), _stand_ins(private, shared)
    defaults = {key: v for key, v in vars(PlotConfig()).items() if not may_leave(f"plot.{key}", values)}
    chosen = View.of(private, replace(plot, models=(), datasets=())).allowed
    where = [f"{key}:{stand_ins.get((key, text), text)}" for key, texts in chosen.items() for text in texts]
    return replace(replace(plot, **defaults), where=tuple(where))
