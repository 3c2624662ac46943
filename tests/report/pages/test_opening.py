"""The report's first sentences, from tables whose values are chosen here."""

import numpy as np
import pandas as pd

from anchoring.job import Cut
from anchoring.report.claims import count_verdicts, describe_verdicts
from anchoring.report.opening import doubts, findings
from anchoring.report.page.grids import claims_grid
from anchoring.report.tables.catalogue import Entry, Tables
from anchoring.report.tables.saved_job import PATHWAYS

TWO = "There are two pathways, not one shifted signal"
CELLS = {cell.name: cell for cell in (Cut(), Cut("random"), Cut(heads="L0H0"), Cut(mode="renormalize"))}


def between(name, value, half=2):
    return {name: value, f"{name}_low": value - half, f"{name}_high": value + half, "intervals": "refitted"}


def job(name, auc=80, kept=100):
    counts = {"questions": 100, "kept_right": 20, "kept_wrong": kept - 20, "best_layers": "1"}
    return {"job": name, "result": ""} | counts | between("accuracy", 20) | between("auc", auc)


def pathway(name, group, delta, cell="question-all-zero", n=30, n_cut=4):
    counts = {"job": name, "result": cell, "pathway": group, "n": n, "n_cut": n_cut, "n_exact": 4}
    return counts | between("share", n) | between("delta_p", delta)


def tables_of(names, **frames):
    """A job's name is its model, then its seed. One in lower case has the plain probe."""
    entries = []
    for name in names:
        settings = {"model": name[0].upper(), "dataset": "D", "seed": name[1:]}
        settings["probe.kind"] = "plain" if name.islower() else "tuned"
        entries += [Entry(name, "", "job", "done", "", settings), Entry(name, "s", "audit", "done", "", {})]
        entries += [Entry(name, key, "knockout", "done", "", cell.settings) for key, cell in CELLS.items()]
    return Tables(entries, {name: pd.DataFrame(rows) for name, rows in frames.items()}, [])


def said(tables, claims=None):
    return [" ".join(one.text for one in part(tables, claims)) for part in (findings, doubts)]


def test_a_probe_beats_chance_only_where_its_interval_says_so():
    found, doubtful = said(tables_of("ABC", jobs=[job("A", 90), job("B", 51.9), job("C", np.nan, kept=70)]))
    assert "better than chance in 1 of 3 jobs, with AUC 90.0 [88.0, 92.0]" in found
    assert "not shown to beat chance in 2 of 3 jobs" in doubtful
    assert "30% of the answers are left out of the curves in 1 of 3 jobs" in doubtful
    assert "chance" not in said(tables_of("A", jobs=[job("A", 51.9)]))[0]


def test_a_job_without_a_result_is_not_counted_among_all():
    found, _ = said(tables_of("ABC", jobs=[job("A"), job("B")]))
    assert "better than chance in 2 of the 2 jobs with such a result" in found


def test_delta_p_is_of_the_whole_cut_in_one_mode_and_leaves_out_small_groups():
    rows = [
        *(pathway("A", "Q-Anchored", -70), pathway("A", "A-Anchored", 5, n=70)),
        *(pathway("B", "Q-Anchored", np.nan, n=3), pathway("B", "A-Anchored", -1, n=97)),
        *(
            pathway("A", "Q-Anchored", -9, cell)
            for cell in ("question-all-zero-l0h0", "question-all-renormalize")
        ),
        pathway("A", "All", -3, "random-all-zero", n_cut=3),
        pathway("B", "All", -3, "random-all-zero"),
    ]
    found, doubtful = said(tables_of("AB", pathways=rows))
    assert "flips the probe's verdict for 3 to 30% of the examples." in found
    assert "−70.0 [−72.0, −68.0] for these Q-Anchored examples in 1 of 2 jobs, and −1 to +5 for" in found
    assert "Fewer than 10 examples are Q-Anchored in 1 of 2 jobs" in doubtful
    assert "25% fewer tokens than the exact one in 1 of 2 jobs" in doubtful
    assert "fixed" not in doubtful


def test_intervals_that_hold_the_probes_fixed_say_so():
    rows = [pathway("A", group, -70) | {"intervals": "probes fixed"} for group in PATHWAYS]
    found, doubtful = said(tables_of("A", pathways=rows))
    assert "[−72.0, −68.0; probes fixed]" in found
    assert "probe.refits" in doubtful


def test_a_small_change_keeps_its_sign():
    rows = [pathway(name, group, delta) for name, delta in (("A", -0.3), ("B", 4)) for group in PATHWAYS]
    assert "−0.3 to +4 for" in said(tables_of("AB", pathways=rows))[0]


def control(name, excess):
    ids = {"job": name, "result": "random-all-zero", "clean_verdict": "says right"}
    return ids | between("exact", -40) | between("random", -40 - excess) | between("excess", excess)


def test_the_control_is_a_finding_or_a_doubt_by_its_paired_interval():
    found, doubtful = said(tables_of("AB", control=[control("A", -20), control("B", -1)]))
    assert "does more in 1 of 2 jobs: the paired difference is −20.0 [−22.0, −18.0]" in found
    assert "not shown to do more than a random one in 1 of 2 jobs" in doubtful


def test_seeds_of_one_setting_count_once():
    rows = [control(name, excess) for name, excess in (("A0", -20), ("A1", -9), ("B0", -20), ("B1", 0))]
    assert (
        "in 1 of 2 settings, and with some seeds in 1 more"
        in said(tables_of([r["job"] for r in rows], control=rows))[0]
    )
    assert "does more with every seed" in said(tables_of(["A0", "A1"], control=rows[:2]))[0]


def test_the_pathway_is_said_to_restate_the_verdict_without_an_audit():
    counts = {"A": [(48, 48), (52, 2)], "B": [(50, 25), (50, 25)]}
    rows = [
        pathway(name, group, -9, n=n) | {"n_says_right": says_right}
        for name, own in counts.items()
        for group, (n, says_right) in zip(PATHWAYS, own, strict=True)
    ]
    assert "restates the probe's verdict in 1 of 2 jobs: 98.0%" in said(tables_of("AB", pathways=rows))[1]


def test_a_source_or_a_detector_is_named_only_if_its_interval_is_above_zero():
    ids = {"job": "A", "result": "s"}
    sources = [
        ids | {"source": name} | between("share", share, half) | between("gap", share, half)
        for name, share, half in (("match", 30, 5), ("answer", 70, 71), ("kind", np.nan, 1))
    ]
    detectors = [
        ids | {"detector": name} | between("gain", gain, half)
        for name, gain, half in (("probe", 0, 0), ("mop", 9, 9), ("pr", 2, 1), ("p_true", np.nan, 1))
    ]
    found, _ = said(tables_of("A", sources_best=sources, detectors=detectors))
    assert "includes the answer's type (30.0% [25.0, 35.0])." in found
    assert "of 2 tried: Pathway Reweighting (by 2.0 [1.0, 3.0])." in found
    found, _ = said(tables_of("A", sources_best=sources[1:], detectors=detectors[:2]))
    assert "No source is shown" in found
    assert "No detector is shown" in found


def test_each_health_warning_reaches_the_doubts():
    measured = [("A", "truncated", 30), ("B", "truncated", 60), ("B", "empty", 5), ("A", "empty", 1)]
    health = [
        {"job": name, "result": "", "measure": measure, "label": "", "share": share, "warning": share > 2}
        for name, measure, share in measured
    ]
    tables = tables_of("AB", health=health)
    _, doubtful = said(tables)
    assert "30 to 60% of responses are truncated in both jobs" in doubtful
    assert "B on D: 5.0% of responses are empty" in doubtful
    assert [line[:13] for line in doubts(tables, None)[0].details] == ["A on D: 30.0%", "B on D: 60.0%"]


def test_claims_are_counted_and_placed_by_job():
    verdicts = {"C": "not run", "B": "contradicted", "A": "supported"}
    rows = [(TWO, verdict, name) for name, verdict in verdicts.items()] + [("Other", "not run", "A")]
    claims = pd.DataFrame(rows, columns=["claim", "verdict", "job"]).assign(
        result="s",
        evidence="",
        reason="why",
        intervals="refitted",
        as_stated=lambda own: own["verdict"],
        experiment=lambda own: own["job"],
    )
    tables = tables_of("ABC")
    found, doubtful = said(tables, claims)
    assert f"“{TWO}” is supported in 1 of the 2 jobs with such a result." in found
    assert f"“{TWO}” is contradicted in 1 of the 2 jobs with such a result: why." in doubtful
    grid = claims_grid(claims, tables)
    (row,) = grid.rows
    assert [cell[0]["verdict"] for cell in row.cells] == ["supported", "contradicted", "not run"]
    assert (row.tallies, grid.not_run) == (["1 and 1 of 2"], [("Other", "why")])


def test_seeds_give_one_verdict_and_must_agree_on_it():
    verdicts = {"A0": "supported", "A1": "supported", "B0": "supported", "B1": "contradicted"}
    tables = tables_of(verdicts)
    claims = pd.DataFrame({"job": list(verdicts), "verdict": list(verdicts.values()), "result": "s"})
    claims = claims.assign(
        intervals="refitted",
        claim=TWO,
        as_stated="supported",
        experiment=claims["job"].map(tables.experiment),
    )
    assert count_verdicts(claims) == {TWO: {"supported": 1, "inconclusive (supported as stated)": 1}}


def test_no_range_or_count_mixes_the_two_kinds_of_probe():
    aucs = {"a": 70, "b": 72, "A": 80, "B": 85}
    tables = tables_of(aucs, jobs=[job(name, auc, kept=70) for name, auc in aucs.items()])
    claims = pd.DataFrame({"job": list(aucs), "verdict": ["supported"] * 3 + ["inconclusive"]})
    claims = claims.assign(claim=TWO, result="s", reason="", evidence="", intervals="refitted")
    claims = claims.assign(as_stated=claims["verdict"], experiment=claims["job"])
    plain, _, tuned, _ = (one.text for one in findings(tables, claims))
    assert (plain[:12], plain[-32:]) == ("Plain probe:", "in both jobs, with AUC 70 to 72.")
    assert (tuned[:12], tuned[-32:]) == ("Tuned probe:", "in both jobs, with AUC 80 to 85.")
    common, only_tuned = doubts(tables, claims)
    assert common.text == "30% of the answers are left out of the curves in both jobs."
    assert only_tuned.text.startswith(f"Tuned probe: “{TWO}” is inconclusive in 1 of 2 jobs")
    (row,) = claims_grid(claims, tables).rows
    assert row.tallies == ["2 and 2 of 2 (plain probe)", "1 and 1 of 2 (tuned probe)"]
    assert describe_verdicts(claims, tables).endswith(
        "2 supported with the plain probe; 1 supported, 1 inconclusive with the tuned probe"
    )
