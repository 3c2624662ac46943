"""The parts that the opening sentences are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from anchoring.report import registry
from anchoring.report.page.grids import minus
from anchoring.report.summary import estimate
from anchoring.report.tables.catalogue import IDS, Tables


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
    ends = (minus(f"{end:{'+' if column == 'delta_p' else ''}z.{decimals}f}") for end in (low, high))
    return " to ".join(dict.fromkeys(ends)) + unit


def where(some: pd.DataFrame, of: pd.DataFrame, tables: Tables) -> str:
    """Such as ` in 7 of 10 jobs`, for `some` rows of the table `of`. Empty if the sweep has one result."""
    count, total = (len(rows[IDS].drop_duplicates()) for rows in (some, of))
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


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def lines(rows: pd.DataFrame, texts: Sequence[str], tables: Tables) -> list[str]:
    """Each row's job with its text."""
    return [f"{tables.title(tables.jobs[job])}: {text}" for job, text in zip(rows["job"], texts, strict=True)]


def whole_cut(tables: Tables, anchor: str, pathway: str) -> pd.DataFrame:
    """The rows of `pathways.csv` for this anchor's cut in all layers and heads.

    They are of one knockout mode, so that no sentence mixes two: `zero`, if any job has it.
    """
    if "pathways" not in tables:
        return pd.DataFrame(columns=[*IDS, "n", "share", "delta_p", "n_cut", "n_exact"])
    rows = tables.frames["pathways"]
    cells = [tables.entries[key].settings for key in rows[IDS].itertuples(index=False, name=None)]
    mode = "zero" if any(cell["knockout.mode"] == "zero" for cell in cells) else "renormalize"
    wanted = {"anchor": anchor, "layers": "all", "layers.width": None, "knockout.mode": mode}
    return rows[rows["pathway"].eq(pathway) & pd.Series([cell == wanted for cell in cells], rows.index)]


def headline_claims(claims: pd.DataFrame | None) -> dict[str, pd.DataFrame]:
    """The rows of `claims.csv` for each of the claims that the others rest on."""
    texts = [claim.text for one in registry.sections().values() for claim in one.claims if claim.headline]
    return {} if claims is None else {text: claims[claims["claim"] == text] for text in texts}
