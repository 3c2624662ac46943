"""A job's saved files, as the per-example arrays and frames that every section starts from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from anchoring.errors import UserError
from anchoring.report.stats.change import delta_p, flipped
from anchoring.report.tables.checks import check_choices, check_examples
from anchoring.store.checksums import has_checksum
from anchoring.store.io import read_table
from anchoring.store.jobs import JobFolder, Result

Q_ANCHORED, A_ANCHORED, UNGROUPED = "Q-Anchored", "A-Anchored", "All"
PATHWAYS = (Q_ANCHORED, A_ANCHORED)


@dataclass(frozen=True)
class Effect:
    """A cell's table as [example, layer] matrices, with examples in the order of their ids."""

    ids: pd.Index
    p_clean: np.ndarray
    p_cut: np.ndarray
    n_cut: np.ndarray
    """How many tokens were cut, for each example."""
    n_exact: np.ndarray
    """How many exact question tokens each example has."""

    @classmethod
    def read(cls, result: Result) -> "Effect":
        table = result.read()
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
        return cls(ids, clean, cut, matrix("n_cut")[:, -1], matrix("n_exact")[:, -1])

    def only(self, ids: pd.Index) -> "Effect":
        """The examples that are also in `ids`."""
        keep = ids.get_indexer(self.ids) >= 0
        return Effect(
            self.ids[keep], self.p_clean[keep], self.p_cut[keep], self.n_cut[keep], self.n_exact[keep]
        )


class SavedJob:
    """One job's saved files. Each is read on first use and then held in memory, so keep few of these."""

    def __init__(self, folder: JobFolder) -> None:
        self.folder = folder
        self._effects: dict[str, Effect] = {}

    @cached_property
    def facts(self) -> dict[str, Any]:
        return self.folder.read_facts()

    @cached_property
    def examples(self) -> pd.DataFrame:
        """Every question, dropped ones too, indexed by id."""
        examples = read_table(self.folder.examples)
        if not has_checksum(self.folder.examples):
            check_examples(self.folder.examples, examples, self.facts)
        return examples.set_index("id")

    @cached_property
    def cells(self) -> list[Result]:
        return self.folder.effects()

    @cached_property
    def best_layers(self) -> pd.Series:
        """Each fold's best layer, which was chosen without that fold."""
        choices = read_table(self.folder.probe_choices)
        if not has_checksum(self.folder.probe_choices):
            check_choices(self.folder.probe_choices, choices, self.facts["depth"])
        return choices[choices["best"]].set_index("fold")["layer"].sort_index()

    @property
    def modes(self) -> list[str]:
        """The knockout modes that have a reference cell, the default first."""
        return [mode for mode in ("zero", "renormalize") if self.cell(mode=mode)]

    def cell(
        self, anchor: str = "question", layers: str = "all", *, mode: str, width: int | None = None
    ) -> Result | None:
        """The cell with these settings, if it has a table."""
        wanted = {"anchor": anchor, "layers": layers, "layers.width": width, "knockout.mode": mode}
        matches = (cell for cell in self.cells if cell.note["settings"] == wanted)
        return next((cell for cell in matches if not cell.note["not_applicable"]), None)

    def effect(
        self, anchor: str = "question", layers: str = "all", *, mode: str, width: int | None = None
    ) -> Effect:
        cell = self.cell(anchor, layers, mode=mode, width=width)
        if cell is None:
            raise UserError(f"It needs the cell {anchor}-{layers}-{mode}: run the sweep again.")
        if cell.name not in self._effects:
            self._effects[cell.name] = Effect.read(cell)
        return self._effects[cell.name]

    def best_layer_of(self, rows: pd.DataFrame) -> np.ndarray:
        """For each of these rows, the best layer of its `fold`."""
        return self.best_layers.loc[rows["fold"].astype(int)].to_numpy()

    def at_best_layer(self, effect: Effect) -> pd.DataFrame:
        """Each example's values at the best layer of its fold, indexed by id.

        The columns are `layer`, `p_clean`, `p_cut`, `delta_p`, `flipped`, `n_cut` and `n_exact`.
        """
        layer = self.best_layer_of(self.examples.loc[effect.ids])
        rows = np.arange(len(layer))
        clean, cut = effect.p_clean[rows, layer], effect.p_cut[rows, layer]
        columns = {"layer": layer, "p_clean": clean, "p_cut": cut, "delta_p": delta_p(clean, cut)}
        columns |= {"flipped": flipped(clean, cut), "n_cut": effect.n_cut, "n_exact": effect.n_exact}
        return pd.DataFrame(columns, index=effect.ids.rename("id"))

    def scored(self, mode: str) -> pd.DataFrame:
        """The examples that were not dropped, indexed by id, with their reference `pathway`.

        The columns of `at_best_layer` are those of the reference cell: the question's cut in all layers.
        """
        best = self.at_best_layer(self.effect(mode=mode))
        best["pathway"] = np.where(best["flipped"], Q_ANCHORED, A_ANCHORED)
        return self.examples.loc[best.index].join(best)
