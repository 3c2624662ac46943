"""The audit's figures."""

from matplotlib.figure import Figure

from anchoring.report.plots.dots import DOTS_CAPTION, Dots
from anchoring.report.plots.lines import PERCENT, LayerPlot
from anchoring.report.plots.view import View
from anchoring.report.section import Chart
from anchoring.report.sections.audit.distribution import distribution
from anchoring.report.sections.audit.forest import forest
from anchoring.report.stats import gaps
from anchoring.report.stats.intervals import MIN_GROUP

_FLIPS = {
    "flips_exact": "Exact cut",
    "flips_random": "Random cut",
    "flips_exact_equal": "Exact, equal counts",
    "flips_random_equal": "Random, equal counts",
    "flips_rounding": "Other batches",
    "float32_pathways": "Other pathway in float32",
    "seed_changes_q": "Q changes with seed",
    "seed_changes_a": "A changes with seed",
}
_AUCS = {
    "auc_clean": "Clean",
    "auc_cut": "Under the cut",
    "auc_refit": "Refitted on the cut",
    "auc_text": "Text alone",
    "auc_group": "Group alone",
    "auc_within_groups": "Within groups",
}
_CASES = {
    f"{verdict} {truth}": f"{verdict.capitalize()},\nis {truth}"
    for verdict in (gaps.RIGHT, gaps.WRONG)
    for truth in ("right", "wrong")
}


def null(view: View) -> Figure:
    lines, limits = LayerPlot(view, "audit_null"), view.plot.delta_range
    rows = [
        lines.row(f"{cut}_delta_p", f"ΔP (points)\n{cut} cut, by own flips", limits=limits, scale="delta_p")
        for cut in ("exact", "random")
    ]
    share = lines.row("random_share", "Share (%)\nrandom cut", limits=PERCENT, height=0.6)
    return lines.figure([*rows, share])


def flips(view: View) -> Figure:
    dots = Dots(view, "audit", ["measure"], _FLIPS)
    return dots.figure([dots.row("value", "Examples (%)", line=0, height=1.3)])


def verdicts(view: View) -> Figure:
    dots = Dots(view, "audit_verdicts", ["clean_verdict", "truth"], _CASES)
    cases = dots.frame.assign(clean_verdict=dots.frame["clean_verdict"] + " " + dots.frame["truth"])
    return dots.figure([dots.row("q_share", "Q-Anchored (%)", cases, limits=PERCENT)])


def aucs(view: View) -> Figure:
    dots = Dots(view, "audit", ["measure"], _AUCS)
    return dots.figure([dots.row("value", "AUC for right answers", line=50, height=1.3)])


CHARTS = (
    Chart(
        "audit_delta_p",
        "Point 1: ΔP at each fold's best layer, ungrouped, in bins of 5 points. The y axis is a square-root "
        "scale, so that the tails can be seen.",
        "audit_delta_p",
        distribution,
    ),
    Chart(
        "audit_null",
        "Point 1: the null curve. Grouping the random cut by its own flips shows how much of the gap the "
        "grouping builds in; there “Q-Anchored” means only that the random cut flipped the verdict.",
        "audit_null",
        null,
    ),
    Chart(
        "audit_flips",
        "Points 1 and 6: the verdicts that each cut flips, also where both cut as many tokens; below "
        "float32, those that other batches flip and the pathways that differ in float32; and the share of "
        "each pathway that changes under any further probe seed. "
        f"{DOTS_CAPTION}",
        "audit",
        flips,
    ),
    Chart("audit_verdicts", "Point 2: the pathway by clean verdict and truth.", "audit_verdicts", verdicts),
    Chart(
        "audit_gaps",
        "Point 3: each gap between the pathways, and again among examples with the same clean verdict. "
        f"A gap needs {MIN_GROUP} examples of each pathway, so an open dot is missing where the pathway all "
        "but equals the verdict.",
        "audit_gaps",
        forest,
    ),
    Chart(
        "audit_auc",
        "Points 4 and 5. If a probe refitted on cut activations is as good as the clean one, the cut only "
        "shifted the information. The text and the group are shortcuts that need no activations.",
        "audit",
        aucs,
    ),
)
