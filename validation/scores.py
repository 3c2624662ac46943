"""From the tables of repeated runs to the coverage of their intervals, and the rates of their verdicts."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from anchoring.report.stats.intervals import INTERVALS, REFITTED, Z

ESTIMATES = {
    "Probe AUC": [("jobs", "auc", []), ("auc", "auc", ["layer"])],
    "ΔP of the pathways": [("pathways", "delta_p", ["anchor", "pathway"])],
    "ΔP curves": [("curves", "delta_p", ["anchor", "pathway", "layer"])],
    "Share that flips": [("curves", "share", ["anchor", "pathway", "layer"])],
    "Exact − random": [
        ("control", "excess", ["clean_verdict"]),
        ("control_layers", "excess", ["clean_verdict", "layer"]),
    ],
    "Exact − random, in SD": [("control_layers", "excess_sd", ["clean_verdict", "layer"])],
    "Sources": [("sources_best", "gap", ["source"]), ("sources_best", "share", ["source"])],
    "Gaps between the pathways": [
        (table, "gap", ["measure", "clean_verdict"]) for table in ("audit_gaps", "answer_only_gaps")
    ],
    "Answer only's matched gap": [("answer_only_gaps", "gap_matched", ["clean_verdict"])],
    "The audit's measures": [("audit", "value", ["measure"])],
    "Self-awareness": [("awareness", name, ["predictor"]) for name in ("auc", "gain_says_right")],
    "Detectors' AUC and gain": [("detectors", name, ["detector"]) for name in ("auc", "gain")],
    "Restatement's flips": [("restatement", name, ["form", "cut"]) for name in ("flips", "control")],
    "Restatement's excess": [("restatement_copies", "excess", ["form", "among"])],
    "Candidates' preferences": [
        (table, "prefers_gold", ["rival", "matched", "scorer"]) for table in ("candidates", "candidates_swap")
    ],
    "Candidates' balanced share": [("candidates_balanced", "balanced", ["rival"])],
}
"""Each kind of estimate: its tables, each with its column and the columns that tell its rows apart."""


def estimates_of(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """One run's refitted estimates: their `kind`, `name`, `value`, `low` and `high`."""
    rows = [
        (kind, str([table, column, *(row[key] for key in keys)]), *ends)
        for kind, places in ESTIMATES.items()
        for table, column, keys in places
        if table in tables
        for row in tables[table].to_dict("records")
        if row[INTERVALS] == REFITTED
        if np.isfinite(ends := [row[column + end] for end in ("", "_low", "_high")]).all()
    ]
    return pd.DataFrame(rows, columns=["kind", "name", "value", "low", "high"])


def coverage(estimates: pd.DataFrame) -> pd.DataFrame:
    """By `kind`: how many intervals there are, the percentage that hold the truth, and their relative width.

    The rows need a `world`. An estimate's truth is its mean over that world's runs. A run is nearer to a mean
    that includes it than to the truth, so its distance is scaled up to match. A `width` of 1 is that of an
    exact 95% interval.
    """
    varies = estimates.groupby(["world", "name"])["value"].transform("std") > 0
    rows = estimates[varies]
    runs = rows.groupby(["world", "name"])
    count, mean = (runs["value"].transform(how) for how in ("size", "mean"))
    truth = rows["value"] + (mean - rows["value"]) * np.sqrt(count / (count - 1))
    half_width = ((rows["high"] - rows["low"]) / 2).groupby([rows["world"], rows["name"]]).transform("mean")
    rows = rows.assign(
        covers=100.0 * truth.between(rows["low"], rows["high"]),
        needed=(Z * runs["value"].transform("std") / half_width) ** 2,
    )
    kinds = rows.groupby("kind", sort=False)
    return pd.DataFrame(
        {
            "intervals": kinds.size(),
            "coverage": kinds["covers"].mean(),
            "width": kinds["needed"].mean() ** -0.5,
        }
    )


def verdict_rates(claims: pd.DataFrame, worlds: Sequence[str], truths: Mapping[str, str]) -> pd.DataFrame:
    """By claim, how many runs are supported or contradicted where it is false, and where it is true."""

    def count(rows: pd.DataFrame, column: str, verdict: str) -> str:
        return f"{rows[column].eq(verdict).sum()}/{len(rows)}"

    table = {}
    for claim, signs in truths.items():
        rows = claims[claims["claim"].eq(claim) & claims["verdict"].ne("not run")]
        truth = rows["world"].map(dict(zip(worlds, signs, strict=True)))
        false, true = rows[truth == "-"], rows[truth == "+"]
        if len(rows):
            table[claim] = {
                "False, supported": count(false, "verdict", "supported"),
                "True, contradicted": count(true, "verdict", "contradicted"),
                "True, supported": count(true, "verdict", "supported"),
                "False, contradicted": count(false, "verdict", "contradicted"),
                "False, supported as stated": count(false, "as_stated", "supported"),
            }
    return pd.DataFrame.from_dict(table, orient="index")


def excluding(estimates: pd.DataFrame, table: str, value: float) -> tuple[int, int]:
    """How many of a table's intervals exclude a value, and how many it has."""
    rows = estimates[estimates["name"].str.startswith(f"['{table}',")]
    return int(((rows["low"] > value) | (rows["high"] < value)).sum()), len(rows)
