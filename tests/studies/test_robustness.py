"""Each row of `robustness` against the job that a user gets by setting that key."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from anchoring.config import PlotConfig
from anchoring.errors import UserError
from anchoring.job import helpers_of
from anchoring.lm.engine.decoder import Decoder
from anchoring.report import figures, latex, registry
from anchoring.report.collect import tabulate
from anchoring.report.plots.view import View
from anchoring.store.sweeps import SweepFolder
from anchoring.studies.robustness import forest, report
from tests.tiny_reader import save_tiny_reader

ROWS = {
    ("none", "as run"): (),
    ("probe.kind", "plain"): ("probe.kind=plain",),
    ("probe.site", "attention"): ("probe.site=attention",),
    ("probe.token", "before_answer"): ("probe.token=before_answer",),
    ("grader", "substring"): ("grader=substring",),
    ("knockout.mode", "renormalize"): ("knockout.mode=renormalize",),
    ("llmsknow", "plain + substring + gold"): (
        "probe.kind=plain",
        "grader=substring",
        "prompt.answer_span=gold",
    ),
}
CHOICES = [f"{choice}:{value}" for choice, value in list(ROWS)[1:-1]] + ["llmsknow"]
ENDS = ("", "_low", "_high")


def tables_of(*runs):
    asked = {ran.job.name: {"settings": ran.job.settings} for ran in runs}
    return tabulate(SweepFolder(runs[0].job.config.folder), asked, [])


@pytest.fixture(scope="module")
def common(lab, tmp_path_factory):
    """In some rows the accepted answer is cut short, so that the graders disagree."""
    folder = tmp_path_factory.mktemp("robustness")
    rows = [json.loads(line) for line in (lab.root / "questions.jsonl").read_text().splitlines()]
    for row in rows[1::8]:
        row["answer"] = [answer[1:4] for answer in row["answer"]]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return (
        *("name=robust", "probe.folds=3", "probe.refits=2", "probe.c=0.05", "anchor=question,random"),
        *(f"reader.id={save_tiny_reader(folder / 'reader')}", f"dataset.path={folder / 'rows.jsonl'}"),
    )


@pytest.fixture(scope="module")
def studied(lab, common):
    """The study's job, and how many rows its passes read under each edit."""
    lab.run(*common)
    reads, read = Counter(), Decoder.read

    def counting(self, rows, site, edit=None):
        reads[edit and edit.mode] += len(rows)
        return read(self, rows, site, edit)

    own = (
        "studies=[robustness]",
        f"robustness.choices=[{','.join(CHOICES)}]",
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Decoder, "read", counting)
        ran = lab.run(*common, *own)
    return ran, tables_of(ran), reads


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_a_row_equals_the_job_with_that_key_set(lab, common, studied, row):
    ran, tables, _ = studied
    other = lab.run(*common, *ROWS[row], f"name=by {row[0]}")
    frames = tables_of(other).frames
    pathways = frames["pathways"].query("result.str.startswith('question')").set_index("pathway")
    expected = {
        "auc": (frames["jobs"].iloc[0], "auc"),
        "share": (pathways.loc["Q-Anchored"], "share"),
        "delta_p_q": (pathways.loc["Q-Anchored"], "delta_p"),
        "delta_p_a": (pathways.loc["A-Anchored"], "delta_p"),
        "excess": (frames["control"].set_index("clean_verdict").loc["says right"], "excess"),
    }
    found = tables.frames["robustness"].query("choice == @row[0]").set_index("measure")
    assert set(found["value"]) == {row[1]}
    assert set(found["intervals"]) == {"refitted"}
    assert found["estimate_low"].notna().sum() >= 3
    for measure, (own, column) in expected.items():
        np.testing.assert_allclose(
            found.loc[measure, [f"estimate{end}" for end in ENDS]].astype(float),
            own[[column + end for end in ENDS]].astype(float),
            atol=0.05,
            err_msg=measure,
        )
    both = ran.examples.dropna(subset="fold").merge(other.examples.dropna(subset="fold"), on="id")
    changed = (both["correct_x"] != both["correct_y"]).sum()
    assert set(found["labels_changed"]) == {changed}
    assert (changed > 0) == (row[0] in ("grader", "llmsknow"))
    assert set(found["tokens_changed"]) == {(both["read_token_x"] != both["read_token_y"]).sum()}


def test_refitting_fewer_layers_changes_no_estimate(lab, common, studied):
    choice = ("studies=[robustness]", "robustness.choices=[probe.site:attention]")
    fewer = tables_of(lab.run(*common, *choice, "robustness.refit_layers=1", "name=fewer"))
    found, expected = (one.frames["robustness"].query("value == 'attention'") for one in (fewer, studied[1]))
    np.testing.assert_allclose(found["estimate"], expected["estimate"], atol=0.05)
    assert set(found["intervals"]) == {"refitted"}
    assert not np.allclose(found["estimate_low"], expected["estimate_low"], atol=0.05, equal_nan=True)


def test_the_choices_share_their_passes(studied):
    ran, _, reads = studied
    count = ran.examples["fold"].notna().sum()
    assert reads["renormalize"] <= 2 * count
    # A row for each example and read token, however many sites and probes read it.
    assert 0 < reads[None] < 3 * count
    assert 0 < reads["zero"] < 2 * 3 * count


def test_the_figure_and_the_latex_table_have_every_row(studied):
    view = View.of(studied[1], PlotConfig())
    chart = next(chart for chart in registry.charts() if chart.name == "robustness")
    labels = [label.get_text() for label in figures.draw(chart, view).axes[0].get_yticklabels()]
    assert len(labels) == len(ROWS)
    changed = studied[1].frames["robustness"].query("choice == 'grader'")["labels_changed"].iloc[0]
    assert f"grader=substring ({changed} labels)" in labels
    files = latex.latex_files(view, None)
    assert b"probe.site=attention" in files["tables/robustness.tex"]
    assert "tables/sweep.tex" not in files


def test_the_opening_names_what_held_what_did_not_and_the_largest_move(studied):
    tables = tables_of(studied[0])
    rows = tables.frames["robustness"]
    planted = {"auc": 80, "share": 30, "delta_p_q": -40, "delta_p_a": 0, "excess": -20}
    centre = rows["measure"].map(planted).astype(float)
    centre[rows["choice"].eq("grader") & rows["measure"].eq("excess")] = 1
    centre[rows["choice"].eq("probe.kind") & rows["measure"].eq("delta_p_q")] = -85
    tables.frames["robustness"] = rows.assign(
        estimate=centre, estimate_low=centre - 3, estimate_high=centre + 3
    )
    held, moved = report.findings(tables)
    assert "beats chance" in held
    assert "random" not in held
    assert "probe.kind=plain" in moved
    assert "45.0" in moved
    (doubt,) = report.doubts(tables)
    assert "random" in doubt.text
    assert "grader=substring" in doubt.text


def test_a_sweep_over_one_setting_gets_the_same_rows_and_one_over_two_does_not(lab, common, studied):
    keys = ((), ("probe.site=attention",), ("grader=substring",))
    runs = [lab.run(*common, *key, "name=by hand") for key in keys]
    swept = forest.of_sweep(View.of(tables_of(*runs[:2]), PlotConfig())).frame
    own = studied[1].frames["robustness"].query("choice == 'probe.site'")
    pd.testing.assert_series_equal(
        *(one.query("value == 'attention'").set_index("measure")["estimate"] for one in (swept, own)),
        atol=0.05,
    )
    assert forest.of_sweep(View.of(tables_of(*runs), PlotConfig())) is None


def test_the_plain_probe_gets_the_papers_figure(lab, common):
    runs = [lab.run(*common, f"probe.kind={kind}", "name=by hand") for kind in ("tuned", "plain")]
    chart = next(chart for chart in registry.charts() if chart.name == "delta_p_paper")
    assert not figures.is_drawn(chart, View.of(tables_of(runs[0]), PlotConfig()))
    (axes,) = figures.draw(chart, View.of(tables_of(*runs), PlotConfig())).axes
    assert "plain" in axes.get_title()


def test_its_reader_is_planned_and_does_not_rename_the_job(lab, common):
    plain, job = (lab.job(*common, *more).job for more in ((), ("studies=[robustness]",)))
    assert (list(helpers_of(plain.config)), list(helpers_of(job.config))) == ([], ["reader"])
    assert job.name == plain.name


def test_an_unknown_choice_is_refused(lab):
    with pytest.raises(UserError, match=r"robustness\.choices.*probe\.site:mlp"):
        lab.job("studies=[robustness]", "robustness.choices=[seed:1]")
