"""The mean and the spread of results that differ only in `seed` and `probe.seed`.

An interval over examples treats the probes as fixed. The spread between seeds shows how much they vary.
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from anchoring.report.tables import facets
from anchoring.report.tables.catalogue import DECIMALS, IDS, Tables


def mean(frame: pd.DataFrame, settings: Sequence[str], by: Sequence[str], spread: str) -> pd.DataFrame:
    """Average the rows that agree in `settings` and `by`, and count them in the column `seeds_averaged`.

    A value that any seed lacks is left empty, so all points cover the same seeds. `spread` says what the
    columns `x_low` and `x_high` hold: see `PlotConfig.spread`.
    """
    keys = [*settings, *by]
    assert not frame.duplicated([*keys, *IDS]).any(), "`by` must tell a result's rows apart"
    numbers = [column for column in frame.select_dtypes("number") if column not in keys]
    frame = frame.assign(seeds_averaged=frame.groupby(list(settings))["job"].transform("nunique"))
    how: dict[str, Any] = {column: "first" for column in frame if column not in keys}
    how |= {c: "min" if c.endswith("_low") else "max" if c.endswith("_high") else "mean" for c in numbers}
    groups = frame.groupby(keys, sort=False, dropna=False)
    means = groups.agg(how)
    for name in [c for c in numbers if spread != "intervals" and f"{c}_low" in numbers]:
        centre, own = means[name], groups[name]
        ends = (own.min(), own.max()) if spread == "range" else (centre - own.std(), centre + own.std())
        means[f"{name}_low"], means[f"{name}_high"] = (end.where(means["seeds_averaged"] > 1) for end in ends)
    means[numbers] = means[numbers].where(groups[numbers].count().ge(means["seeds_averaged"], axis=0))
    return means.reset_index()


def summary(tables: Tables, name: str, by: Sequence[str], measures: Sequence[str]) -> pd.DataFrame:
    """A row for each estimate that has several seeds. Its band is that of `plot.average_seeds`."""
    settings = tables.keys(tables.kind(name), facets.SEEDS)
    if not tables.label(tables.frames[name][IDS].drop_duplicates(), settings).duplicated(settings).any():
        return pd.DataFrame()
    frame = tables.label(tables.frames[name], settings)
    band, extremes, sd = (mean(frame, settings, by, spread) for spread in ("intervals", "range", "sd"))
    parts = [
        band[[*settings, *by]].assign(
            measure=measure,
            seeds=band["seeds_averaged"],
            mean=band[measure],
            sd=sd[f"{measure}_high"] - sd[measure],
            min=extremes[f"{measure}_low"],
            max=extremes[f"{measure}_high"],
            band_low=band[f"{measure}_low"],
            band_high=band[f"{measure}_high"],
        )
        for measure in measures
    ]
    table = pd.concat(parts).sort_index(kind="stable").round(DECIMALS)
    return table[table["seeds"] > 1].reset_index(drop=True)
