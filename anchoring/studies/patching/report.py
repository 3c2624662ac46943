"""Patching's section: how often each pathway's verdict flips, for exact tokens and for the control."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from anchoring.report.checks import SMALLEST_GAP, beyond, gap_overall, gap_within_verdict
from anchoring.report.plots.dots import DOTS_CAPTION, Dots
from anchoring.report.plots.lines import PERCENT
from anchoring.report.plots.view import View
from anchoring.report.section import Chart, Check, Claim, Find, Section
from anchoring.report.stats import intervals
from anchoring.report.stats.change import delta_p, flipped
from anchoring.report.tables import groups, saved_job
from anchoring.report.tables.saved_job import Q_ANCHORED, SavedJob
from anchoring.store.jobs import Result

_PATCHES = {"exact": "Exact tokens", "control": "Control"}


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    patches = _patches(job, study)
    exact, control = patches["exact"], patches["control"].loc[patches["exact"].index]
    excess = 100.0 * exact["flips"] - 100.0 * control["flips"]
    equal = exact["n_replaced"] == control["n_replaced"]
    table = []
    for patch, rows in (("exact", exact), ("control", control)):
        for pathway, members in groups.pathways(rows["flipped"].to_numpy()).items():
            group = members & (rows["n_replaced"] > 0)  # a question may have no other token to replace
            table.append(
                {"patch": patch, "pathway": pathway, "n": group.sum()}
                | intervals.percent("flips", rows["flips"], group)
                | intervals.mean("delta_p", delta_p(rows["p_clean"], rows["p_patched"]), group)
                | {"n_replaced": rows.loc[group, "n_replaced"].mean(), "n_equal": (members & equal).sum()}
                | intervals.mean("exact_less_control", excess, members & equal)
                | {"left_out": saved_job.left_out(study) + len(rows) - (rows["n_replaced"] > 0).sum()}
            )
    return {"patching": pd.DataFrame(table), "patching_gaps": flip_gaps(job, study)}


def flip_gaps(job: SavedJob, study: Result) -> pd.DataFrame:
    exact = _patches(job, study)["exact"]
    return groups.gaps("patching", exact["flips"], exact)


def _patches(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    rows = saved_job.read(job, study, "p_clean", "p_patched", "n_replaced")
    rows["flips"] = flipped(rows["p_clean"], rows["p_patched"])
    return {patch: rows[rows["patch"] == patch] for patch in _PATCHES}


def draw(view: View) -> Figure:
    dots = Dots(view, "patching", ["patch", "pathway"], _PATCHES)
    return dots.figure([dots.row("flips", "Verdicts flipped (%)", limits=PERCENT)])


def _flips_more(find: Find) -> list[Check]:
    row = find("patching", patch="exact", pathway=Q_ANCHORED)
    otherwise = "the patch is not shown to flip more than its control"
    control = beyond("Q, exact − control", row, "exact_less_control", otherwise, size=SMALLEST_GAP)
    return [*gap_within_verdict("patching_gaps", "patching", "Flips", 1, find), control]


SECTION = Section(
    title="Token patching",
    text=(
        "A right answer is kept, and its question gets another example's exact tokens, so that the answer "
        "becomes wrong. The control replaces other tokens of the question."
    ),
    tables=("patching", "patching_gaps"),
    tabulate=tabulate,
    charts=(
        Chart("patching", f"How often a patch flips the probe's verdict. {DOTS_CAPTION}", "patching", draw),
    ),
    shown={
        "patching": "By reference pathway. Exact − control is the paired difference in flips, on the "
        "equal patches: the rows where both replace as many tokens.",
        "patching_gaps": f"Flips under the exact patch. {groups.CAPTION}",
    },
    claims=(
        Claim(
            "Patching flips Q-Anchored verdicts more",
            _flips_more,
            as_stated=partial(gap_overall, "patching_gaps", "patching", "Flips", 1),
        ),
    ),
    headers={
        "patch": "Patch",
        "flips": "Flips (%)",
        "n_replaced": "Tokens replaced",
        "n_equal": "Equal patches",
        "exact_less_control": "Flips, exact − control",
    },
    labels={"patch": _PATCHES},
    ranges=dict.fromkeys(("flips", "q", "a"), intervals.PERCENT),
)
