"""A job's saved files, as the per-example arrays and frames that every section starts from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from anchoring.errors import NotApplicable, UserError
from anchoring.report.stats.change import delta_p, flipped
from anchoring.store.io import has_checksum, read_table, unreadable
from anchoring.store.jobs import JobFolder, Result, refits_part
from anchoring.store.migrations import upgrade_cut_rows, upgrade_examples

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


Q_ANCHORED, A_ANCHORED, UNGROUPED = "Q-Anchored", "A-Anchored", "All"
PATHWAYS = (Q_ANCHORED, A_ANCHORED)


@dataclass(frozen=True)
class CutScores:
    """A cut's table as [example, layer] matrices, with examples in the order of their ids."""

    ids: pd.Index
    p_clean: np.ndarray
    p_cut: np.ndarray
    logit_clean: np.ndarray
    logit_cut: np.ndarray
    n_cut: np.ndarray
    """How many tokens were cut, for each example."""
    n_exact: np.ndarray
    """How many exact question tokens each example has."""

    @classmethod
    def read(cls, result: Result) -> "CutScores":
        table = upgrade_cut_rows(result.read())
        rows, ids = pd.factorize(table["id"], sort=True)
        layers = table["layer"].to_numpy()
        if not ((layers >= 0) & (layers < len(table))).all():
            raise UserError(f"{result.name}.parquet has damaged layers: delete it and run the sweep again.")

        def matrix(column: str) -> np.ndarray:
            values = np.full((len(ids), layers.max(initial=0) + 1), np.nan)
            values[rows, layers] = table[column]
            return values

        clean, cut = matrix("p_clean"), matrix("p_cut")
        if clean.size != len(table) or not np.isfinite(clean + cut).all():
            raise UserError(
                f"{result.name}.parquet lacks one finite probability for each example and layer: "
                "delete it and run the sweep again."
            )
        return cls(
            ids,
            clean,
            cut,
            matrix("logit_clean"),
            matrix("logit_cut"),
            matrix("n_cut")[:, -1],
            matrix("n_exact")[:, -1],
        )

    @property
    def standardised_change(self) -> np.ndarray:
        """The change in the logit, in standard deviations of that layer's clean logit.

        Unlike ΔP, it does not grow with the probe's confidence.
        """
        spread = self.logit_clean.std(axis=0)
        return (self.logit_cut - self.logit_clean) / np.where(spread > 0, spread, np.nan)

    def only(self, ids: pd.Index) -> "CutScores":
        """The examples that are also in `ids`."""
        keep = ids.get_indexer(self.ids) >= 0
        return CutScores(*(values[keep] for values in vars(self).values()))


class SavedJob:
    """One job's saved files. Each is read on first use and then held in memory, so keep few of these."""

    def __init__(self, folder: JobFolder) -> None:
        self.folder = folder
        self._scores: dict[str, CutScores] = {}
        self._scored: dict[str, pd.DataFrame] = {}
        self._refit_rows: dict[tuple[str, str], dict[Any, pd.DataFrame]] = {}

    @cached_property
    def facts(self) -> dict[str, Any]:
        return self.folder.read_facts()

    @cached_property
    def examples(self) -> pd.DataFrame:
        """Every question, dropped ones too, indexed by id."""
        examples = read_table(self.folder.examples)
        if not has_checksum(self.folder.examples):
            check_examples(self.folder.examples, examples, self.facts)
        return upgrade_examples(examples, self.facts).set_index("id")

    @cached_property
    def cuts(self) -> list[Result]:
        return self.folder.cuts()

    @cached_property
    def studies(self) -> list[Result]:
        return self.folder.studies()

    def refit_rows(self, result: Result, part: str = "") -> dict[Any, pd.DataFrame]:
        """A part's rows under each half-sample's probes, by half. Empty if the result has none."""
        key = result.name, refits_part(part)
        if key not in self._refit_rows and key[1] in result.note["parts"]:
            rows = result.read(key[1])
            rows = rows.astype(dict.fromkeys(rows.select_dtypes("float32"), float))
            self._refit_rows[key] = dict(list(rows.groupby(rows.pop("half"))))
        return self._refit_rows.get(key, {})

    @cached_property
    def best_layers(self) -> pd.Series:
        """Each fold's best layer, which was chosen without that fold."""
        choices = read_table(self.folder.probe_choices)
        if not has_checksum(self.folder.probe_choices):
            check_choices(self.folder.probe_choices, choices, self.facts["depth"])
        return choices[choices["best"]].set_index("fold")["layer"].sort_index()

    @property
    def modes(self) -> list[str]:
        """The knockout modes that have a reference cut, the default first."""
        return [mode for mode in ("zero", "renormalize") if self.cut(mode=mode)]

    def cut(
        self, anchor: str = "question", layers: str = "all", *, mode: str, width: int | None = None
    ) -> Result | None:
        """The cut with these settings, if it has a table."""
        wanted = {"anchor": anchor, "layers": layers, "layers.width": width, "knockout.mode": mode}
        matches = (cut for cut in self.cuts if cut.note["settings"] == wanted)
        return next((cut for cut in matches if not cut.note["not_applicable"]), None)

    def scores(
        self, anchor: str = "question", layers: str = "all", *, mode: str, width: int | None = None
    ) -> CutScores:
        cut = self.cut(anchor, layers, mode=mode, width=width)
        if cut is None:
            raise UserError(f"It needs the cut {anchor}-{layers}-{mode}: run the sweep again.")
        if cut.name not in self._scores:
            self._scores[cut.name] = CutScores.read(cut)
        return self._scores[cut.name]

    def best_layer_of(self, rows: pd.DataFrame) -> np.ndarray:
        """For each of these rows, the best layer of its `fold`."""
        return self.best_layers.loc[rows["fold"].astype(int)].to_numpy()

    def at_best_layer(self, scores: CutScores) -> pd.DataFrame:
        """Each example's values at the best layer of its fold, indexed by id.

        Its columns are `layer`, `delta_p`, `flipped`, and the fields of `CutScores`.
        """
        layer = self.best_layer_of(self.examples.loc[scores.ids])
        rows = np.arange(len(layer))
        clean, cut = scores.p_clean[rows, layer], scores.p_cut[rows, layer]
        columns = {"layer": layer, "p_clean": clean, "p_cut": cut, "delta_p": delta_p(clean, cut)}
        columns |= {"flipped": flipped(clean, cut), "n_cut": scores.n_cut, "n_exact": scores.n_exact}
        columns["logit_clean"] = scores.logit_clean[rows, layer]
        columns["logit_cut"] = scores.logit_cut[rows, layer]
        return pd.DataFrame(columns, index=scores.ids.rename("id"))

    def scored(self, mode: str) -> pd.DataFrame:
        """The examples that were not dropped, indexed by id, with their reference `pathway`.

        The columns of `at_best_layer` are those of the reference cut: the question's cut in all layers.
        """
        if mode not in self._scored:
            best = self.at_best_layer(self.scores(mode=mode))
            best["pathway"] = np.where(best["flipped"], Q_ANCHORED, A_ANCHORED)
            self._scored[mode] = self.examples.loc[best.index].join(best)
        return self._scored[mode].copy()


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
    rows = pd.concat([table, further], axis=1)
    return rows.assign(correct=rows["correct"].astype(bool))


def sibling(job: SavedJob, study: Result, kind: str, use: Callable[[Result], pd.DataFrame]) -> pd.DataFrame:
    """Call `use` on the job's result of another study that has the same knockout mode.

    If there are several, it gets the one with the most examples. Raises `NotApplicable` if none is usable.
    """
    found = [one for one in job.studies if one.note["kind"] == kind and mode_of(one) == mode_of(study)]
    if not found:
        raise NotApplicable(f"the study {kind} did not run")
    best = min(found, key=lambda one: (bool(one.note["not_applicable"]), left_out(one)))
    if best.note["not_applicable"]:
        raise NotApplicable(best.note["not_applicable"])
    try:
        return use(best)
    except UserError:  # its text can name a path, and tables are shared
        raise NotApplicable(f"the study {kind} has a damaged file") from None
