"""The parts that the report's sentences are made of."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from anchoring.report.stats.intervals import FIXED, INTERVALS
from anchoring.report.tables.catalogue import IDS, Tables

NOTABLE = 10
"""The percentage of something lost or lacking from which the report raises it as a doubt."""
_CHANGES = ("delta_p", "exact", "random", "excess")


@dataclass(frozen=True)
class Sentence:
    text: str
    details: list[str] = field(default_factory=list)
    """A line for each job that it is about, shown on demand."""
    warning: bool = False
    """It is a warning about the health of the inputs."""


def spread(rows: pd.DataFrame, column: str, unit: str = "", decimals: int = 0) -> str:
    """One estimate with its interval, or the lowest and the highest of several. No value may be absent."""
    if len(rows) == 1 and f"{column}_low" in rows:
        return minus(estimate(rows.iloc[0], column, unit))
    low, high = rows[column].min(), rows[column].max()
    sign = "+" if column in _CHANGES else ""
    ends = (f"{end:{sign}z.{max(decimals, 1) if 0 < abs(end) < 1 else decimals}f}" for end in (low, high))
    return " to ".join(dict.fromkeys(minus(end.replace("+0.0", "0")) for end in ends)) + unit


def where(some: pd.DataFrame, of: pd.DataFrame, tables: Tables) -> str:
    """Such as ` in 7 of 10 jobs`, for `some` rows of the table `of`. Empty if the sweep has one result."""
    held, seeds = (
        Counter(tables.experiment(*key) for key in rows[IDS].drop_duplicates().to_numpy())
        for rows in (some, of)
    )
    count, total = held.total(), seeds.total()
    if len(seeds) < total:
        return _with_seeds(held, seeds)
    jobs = of["job"].nunique()
    unit = "jobs" if total == jobs else "results"
    if jobs < len(tables.jobs):
        if total == 1:
            return " in the one job with such a result"
        return f" in {count} of the {total} {unit}" + (" with such a result" if total == jobs else "")
    if total == 1:
        return ""
    if count == total:
        return f" in both {unit}" if total == 2 else f" in all {total} {unit}"
    return f" in {count} of {total} {unit}"


def _with_seeds(held: Counter[str], seeds: Counter[str]) -> str:
    """Results that differ only in their seeds count as one setting."""
    always = sum(held[experiment] == count for experiment, count in seeds.items())
    if len(seeds) == 1:
        return " with every seed" if always else f" with {held.total()} of {seeds.total()} seeds"
    sometimes = f", and with some seeds in {len(held) - always} more" if len(held) > always else ""
    return f" in {always} of {len(seeds)} settings{sometimes}"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def lines(rows: pd.DataFrame, texts: Sequence[str], tables: Tables) -> list[str]:
    """Each row's job with its text."""
    return [f"{tables.title(tables.jobs[job])}: {text}" for job, text in zip(rows["job"], texts, strict=True)]


def where_known(known: pd.DataFrame, rows: pd.DataFrame, tables: Tables) -> str:
    """Says how many jobs a range covers, unless it covers them all."""
    return "" if known["job"].nunique() == len(tables.jobs) else where(known, rows, tables)


def estimate(row: Mapping[str, Any], column: str, unit: str = "") -> str:
    """Such as `22.1% [19.9, 24.6]`. An absent value is `no estimate`, or empty if the row has a `reason`."""
    if math.isnan(row[column]):
        return "" if isinstance(row.get("reason"), str) and row["reason"] else "no estimate"
    low, high = row[f"{column}_low"], row[f"{column}_high"]
    note = f"; {FIXED}" if row.get(INTERVALS) == FIXED else ""
    interval = "no interval" if math.isnan(low) else f"{low:z.1f}, {high:z.1f}{note}"
    return f"{row[column]:z.1f}{unit} [{interval}]"


def minus(numbers: str) -> str:
    """With a real minus sign, at which a browser breaks no line."""
    return numbers.replace("-", "−")
