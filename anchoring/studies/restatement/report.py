"""Restatement's section: the flips that the question's copies prevent, against cutting other tokens."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from anchoring.errors import NotApplicable
from anchoring.report import latex
from anchoring.report.checks import beyond
from anchoring.report.plots.grouped import GroupedDots, as_part
from anchoring.report.plots.parts import Part
from anchoring.report.plots.view import View
from anchoring.report.section import Chart, Check, Claim, Curve, Find, OverSeeds, Section
from anchoring.report.sentences import spread, where
from anchoring.report.stats import aucs, intervals
from anchoring.report.stats.intervals import MIN_GROUP, PERCENT, Estimate
from anchoring.report.tables import saved_job
from anchoring.report.tables.catalogue import Tables
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import Result

FORMS = {"own": "Own", "bare": "Bare", "framed": "Framed", "quoted": "Quoted"}
CUTS = {
    "question": Part("Question cut", "#d62f2f"),
    "everywhere": Part("Copies cut too", "#0a62a3"),
    "control": Part("Other tokens cut too", "#8a949e"),
}
WITH_COPY, WITHOUT_COPY, A_ANCHORED = "with a copy", "without a copy", "A-Anchored"
SMALLEST_EXCESS = 10
"""In points, the fewest flips beyond the control's that would matter."""

_LOGITS = ("logit_clean", *(f"logit_{cut}" for cut in CUTS))


def tabulate(job: SavedJob, study: Result) -> dict[str, pd.DataFrame]:
    tables = tabulate_forms(saved_job.read(job, study, "n_copies", "n_control", *_LOGITS))
    tables["restatement"]["left_out"] = saved_job.left_out(study)
    if "layers" in study.note["parts"]:
        tables["restatement_layers"] = _by_layer(saved_job.read(job, study, "layer", *_LOGITS, part="layers"))
    return tables


def tabulate_forms(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """From the saved rows at the best layers, with each example's `question` and `correct`."""
    cuts, copies = [], []
    for form in [form for form in FORMS if form in set(rows["form"])]:
        own = rows[rows["form"] == form].reset_index(drop=True)
        right = own[own["logit_clean"] > 0]
        for cut in ("question", "everywhere"):
            cuts.append(
                {"form": form, "cut": cut, "n": len(own), "n_says_right": len(right)}
                | _flips("flips", right, cut)
                | (_flips("control", right, "control") if cut == "everywhere" else {})
                | aucs.auc("auc_clean", own["logit_clean"], own["correct"])
                | aucs.auc("auc_cut", own[f"logit_{cut}"], own["correct"])
            )
        groups = {A_ANCHORED: right["logit_question"] > 0}
        if form == "own":
            groups = {WITH_COPY: right["n_copies"] > 0, WITHOUT_COPY: right["n_copies"] == 0} | groups
        copies += [{"form": form, "among": name} | _compare(right[group]) for name, group in groups.items()]
    return {"restatement": pd.DataFrame(cuts), "restatement_copies": pd.DataFrame(copies)}


def _flips(name: str, says_right: pd.DataFrame, cut: str) -> Estimate:
    return intervals.percent_of_questions(name, says_right[f"logit_{cut}"] <= 0, says_right["question"])


def _compare(says_right: pd.DataFrame) -> dict[str, Any]:
    """The flips under each cut, and by how many the copies' exceed the control's."""
    has_copy = says_right["n_copies"] > 0
    equal = has_copy & (says_right["n_control"] == says_right["n_copies"])
    row: dict[str, Any] = {"n": len(says_right), "n_with_copy": has_copy.sum(), "n_equal": equal.sum()}
    for cut in CUTS:
        row |= _flips(f"flips_{cut}", says_right, cut)
    return row | _excess("excess", says_right) | _excess("excess_equal", says_right[equal])


def _excess(name: str, says_right: pd.DataFrame) -> Estimate:
    """The paired difference. As in Bonett and Price's interval, one example of each sign is added to it, so
    that a sample in which the cuts never disagree does not look certain."""
    if len(says_right) < intervals.fewest():
        return intervals.unknown(name)
    signs = 100.0 * (says_right["logit_everywhere"] <= 0) - 100.0 * (says_right["logit_control"] <= 0)
    return intervals.mean(name, np.append(signs, [100, -100])) | {name: signs.mean()}


def _by_layer(rows: pd.DataFrame) -> pd.DataFrame:
    logits = {name: rows.pivot(columns="layer", values=name).to_numpy() for name in _LOGITS}
    says_right = logits["logit_clean"] > 0
    frames = [
        pd.DataFrame(
            {"cut": cut, "n_says_right": says_right.sum(axis=0)}
            | intervals.percent("flips", logits[f"logit_{cut}"] <= 0, says_right)
        )
        for cut in CUTS
    ]
    return pd.concat(frames).sort_index(kind="stable").rename_axis("layer").reset_index()


def _a_anchored(find: Find) -> dict[str, Any]:
    row = find("restatement_copies", form="own", among=A_ANCHORED)
    if row["n"] >= MIN_GROUP > row["n_with_copy"]:
        raise NotApplicable(
            f"{row['n_with_copy']} of the {row['n']} A-Anchored responses that the probe calls right hold a "
            "copy before the token read, so there is too little to cut: try prompt=free"
        )
    return row


def most_keep_their_verdict(find: Find) -> list[Check]:
    label, otherwise = "Flip with the copies cut too (%)", "most are not shown to keep their verdict"
    return [beyond(label, _a_anchored(find), "flips_everywhere", otherwise, bound=50, sign=-1, size=50)]


def copies_matter_no_more_than_other_tokens(find: Find) -> list[Check]:
    """Flips count against the claim only beyond the control's, and only if an equal control agrees."""
    row, (most,) = _a_anchored(find), most_keep_their_verdict(find)
    otherwise = "the copies are not shown to matter as little as other tokens"
    margin = SMALLEST_EXCESS
    excess = beyond("Less the control's flips", row, "excess", otherwise, margin, sign=-1, size=margin)
    if excess.contradicted:
        equal = beyond("Where the control cuts as many tokens", row, "excess_equal", "")
        reason = "cutting the copies flips more of them than cutting other tokens does"
        reason += "" if equal.passed else ", but that is not shown where the control cuts as many"
        excess = Check(f"{excess.evidence}. {equal.evidence}", False, reason, bool(equal.passed))
    return [excess, replace(most, contradicted=False)]


def findings(tables: Tables) -> Iterator[str]:
    if "restatement_copies" not in tables:
        return
    rows = tables.frames["restatement_copies"].query("among == @A_ANCHORED")
    for form, start in (("own", "In the model's own responses"), ("quoted", "With the question quoted")):
        own = rows[rows["form"] == form]
        if len(shown := own[(own["excess_low"] > 0) & (own["excess_equal_low"] > 0)]):
            yield (
                f"{start}, cutting the question's copies too flips {spread(shown, 'flips_everywhere', '%')} "
                f"of the A-Anchored examples that the probe calls right{where(shown, own, tables)}; cutting "
                f"other tokens instead flips {spread(shown, 'flips_control', '%')}."
            )


def draw(view: View) -> Figure:
    frame = view.get("restatement", ["form", "cut"])
    forms = {form: label for form, label in FORMS.items() if form in set(frame["form"])}
    last = frame[frame["cut"] == "everywhere"]
    flips = [
        as_part(frame, "flips", frame["form"], frame["cut"]),
        as_part(last, "control", last["form"], "control"),
    ]
    auc = [
        as_part(last, "auc_clean", last["form"], "clean"),
        as_part(frame, "auc_cut", frame["form"], frame["cut"]),
    ]
    dots = GroupedDots(view, "restatement", forms, {"clean": Part("No cut", "black")} | CUTS)
    rows = [
        dots.row(pd.concat(flips), "“Says right”\nthat flip (%)", limits=(-4, 104)),
        dots.row(pd.concat(auc), "AUC", line=50),
    ]
    return dots.figure(frame, rows, "Form of the answer")


def latex_table(view: View) -> latex.Table:
    frame = view.get("restatement", ["form", "cut"])
    caption = (
        "Of the answers that the probe calls right, the share (%) whose verdict flips, for each form of the "
        "answer and each cut. Each form has its own probes, with each fold at its best layer."
    )
    table = latex.Table("restatement", caption + latex.method_note(view, "restatement"), "Cut", [], [])
    for column, rows in latex.columns_of(view, frame, view.facets("restatement")):
        for row in rows:
            measures = {row["cut"]: "flips"} | ({"control": "control"} if row["cut"] == "everywhere" else {})
            for cut, name in measures.items():
                label = FORMS[row["form"]], CUTS[cut].label
                latex.put(table, label, column, latex.estimate_cell(view, row, name))
    return table


SECTION = Section(
    title="Restatement",
    text=(
        "The cut blocks attention to the question, but “Lyon is in France” carries its own copy of it. Each "
        "exact answer is read in the model's own response, bare (“France”), framed (“The answer is France”) "
        "and after the quoted question, with probes fitted on each form. The cut takes the question's exact "
        "tokens, then their copies too. The control takes as many other tokens of the response instead of "
        "the copies, or all that there are."
    ),
    tables=("restatement", "restatement_copies", "restatement_layers"),
    tabulate=tabulate,
    charts=(
        Chart(
            "restatement",
            "Flips and AUC under each cut, for each form of the answer, at the folds' best layers. Where a "
            "form holds no copy, the cuts are the same.",
            "restatement",
            draw,
        ),
    ),
    shown={
        "restatement": "Each fold at its own best layer. Flips are among the answers that the probe calls "
        "right.",
        "restatement_copies": "The answers that the probe calls right, by whether they hold a copy before "
        "the token read, and those of them that the question's cut does not flip.",
    },
    curves=(Curve("restatement_layers", "flips", by="cut"),),
    claims=(
        Claim(
            "A-Anchored examples do not need the question's words",
            copies_matter_no_more_than_other_tokens,
            as_stated=most_keep_their_verdict,
        ),
    ),
    findings=findings,
    latex={"restatement": latex_table},
    over_seeds={"restatement": OverSeeds(("form", "cut"), ("flips", "auc_cut"))},
    headers={
        "form": "Form",
        "cut": "Cut",
        "among": "Among",
        "n_says_right": "Says right",
        "n_with_copy": "With a copy",
        "n_equal": "Control cuts as many",
        "flips": "Flips (%)",
        "control": "Control's flips (%)",
        "auc_clean": "AUC, no cut",
        "auc_cut": "AUC under the cut",
        "excess": "Copies − control",
        "excess_equal": "The same, where it cuts as many",
        **{f"flips_{name}": f"Flips (%), {part.label.lower()}" for name, part in CUTS.items()},
    },
    labels={"form": FORMS, "cut": {name: part.label for name, part in CUTS.items()}},
    ranges=dict.fromkeys(("flips", "control", "auc_clean", "auc_cut", *(f"flips_{c}" for c in CUTS)), PERCENT)
    | dict.fromkeys(("excess", "excess_equal"), (-100, 100)),
)
