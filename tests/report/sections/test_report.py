"""The studies in a whole report: what is missing is said, and the tables alone give the same page."""

import shutil

import numpy as np
import pytest

from anchoring.report import registry
from anchoring.report.build import build_report
from anchoring.report.collect import collect
from anchoring.report.inputs import ReportInputs
from anchoring.report.results import Results, load_results
from anchoring.report.tables.catalogue import JOB, Entry, Tables
from tests.report.offline import curve_keys
from tests.report.sections import planted
from tests.report.sections.planted import CLEAN, cells, claim, one, plant, set_examples, tables_of
from tests.report.synthetic import NO_WANDB, QUICK, make_job, make_sweep

SECTIONS = {study: registry.sections()[study] for study in planted.STUDIES[1:]}
CHARTS = [chart for section in SECTIONS.values() for chart in section.charts]


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """No popularity, no groups, no Q-Anchored example, and so no self-awareness probe."""
    audit = planted.studies()["audit"]
    audit[""]["p_group"] = np.nan
    sweep, job = plant(tmp_path_factory.mktemp("bare"), cells(cut=CLEAN), awareness="no gate", audit=audit)
    set_examples(sweep, job, popularity=np.nan, group=None)
    return ReportInputs.read([sweep.path])


def test_every_study_is_drawn_from_its_tables_alone(tmp_path, monkeypatch):
    sweep, _ = plant(tmp_path)
    monkeypatch.setattr(registry, "charts", list)
    build_report([tmp_path], QUICK, NO_WANDB)
    written = {path.name: path.read_bytes() for path in sweep.tables.iterdir()}
    shutil.rmtree(sweep.jobs)
    monkeypatch.setattr(registry, "charts", lambda: CHARTS)
    assert build_report([tmp_path], QUICK, NO_WANDB).missing == []
    assert {path.name: path.read_bytes() for path in sweep.tables.iterdir()} == written
    html = sweep.report.read_text()
    for study, section in SECTIONS.items():
        assert f"{study}.csv" in written
        assert list(sweep.figures.glob(f"{study}*.png"))
        assert html.index("not one shifted signal") < html.index(f"<h2>{section.title}</h2>")
    charted = {key.partition("/")[0] for key in curve_keys(collect(sweep))}
    assert {"answer_only_delta_p", "boundary_abstained", "audit_null_random_delta_p"} <= charted


def test_a_part_that_does_not_apply_says_why_and_the_rest_goes_on(bare):
    tables = bare.labelled
    absent = tables["audit"].query("reason != ''").set_index("measure")
    assert absent["value"].isna().all()
    assert absent["reason"].filter(like="float32_").tolist() == ["the model ran in float32"] * 8
    assert absent["reason"].filter(regex="^(?!float32_)").to_dict() == {
        "pathway_auc_activations": "no gate",
        "pathway_auc_gain": "no gate",
        "auc_group": "the data set has no groups",
        "auc_within_groups": "the data set has no groups",
        "flips_rounding": "the model ran in float32",
    }
    assert one(tables["audit"], measure="auc_text")["value"] == 100
    assert claim(tables, "more popular")["reason"] == "the data set has no popularity"
    assert claim(tables, "which pathway")["verdict"] == "not applicable"
    for words in ("two pathways", "more accurate", "Patching", "Removing"):
        assert claim(tables, words)["verdict"] == "inconclusive"


def test_what_is_missing_is_not_drawn_as_zero(bare):
    results = Results(bare)
    (axes,) = results.figure("patching").axes
    assert np.isnan(axes.lines[0].get_ydata()).all()
    assert [text.get_text() for text in axes.texts] == ["no estimate"] * 2
    assert len(results.figure("boundary").axes) == 2


def test_a_damaged_or_missing_study_costs_only_itself(tmp_path):
    patching = {"": planted.studies()["patching"][""].assign(p_patched=np.nan)}
    tables = tables_of(
        plant(tmp_path, asked=["patching", "saliency", "audit"], patching=patching, saliency=None)[0]
    )
    assert claim(tables, "two modes")["verdict"] == claim(tables, "Patching")["verdict"] == "not run"
    assert "delete it" in claim(tables, "Patching")["reason"]
    assert "damaged" in one(tables["audit_gaps"], measure="patching")["reason"]
    assert claim(tables, "exact question tokens")["verdict"] == "supported"


def test_studies_of_a_few_examples_estimate_nothing(tmp_path):
    few = {
        kind: {part: rows[rows["id"].isin(planted.IDS[:8])] for part, rows in parts.items()}
        for kind, parts in planted.studies().items()
    }
    verdicts = tables_of(plant(tmp_path, **few)[0])["claims"].query("verdict != 'not run'")["verdict"]
    assert verdicts.tolist() == ["inconclusive"] * 12 + ["not applicable"]


def test_the_knockout_alone_has_no_claims(tmp_path):
    assert "claims" not in tables_of(make_sweep(tmp_path))


def test_seeds_get_panels_of_their_own_or_are_averaged_on_request(tmp_path):
    jobs = [make_job(anchors=["question"], studies=["awareness"], seed=seed) for seed in (0, 1)]
    sweep = make_sweep(tmp_path, jobs, ["seed"], n=planted.N, depth=planted.DEPTH, values=cells())
    for seed, job in enumerate(jobs):
        planted.save_studies(sweep, job, planted.studies(seed=seed))
    results = load_results(tmp_path)
    aucs = results.tables["awareness"].query("predictor == 'activations'")["auc"]
    apart, averaged = (results.figure("awareness", average_seeds=choice).axes for choice in (False, True))
    assert [axes.lines[-1].get_ydata()[0] for axes in apart] == aucs.tolist()
    assert [axes.lines[-1].get_ydata()[0] for axes in averaged] == pytest.approx([aucs.mean()])


def setting_columns(study, *configs):
    """The settings that label a study's rows, in a sweep of a job with each config."""
    entries = []
    for job in (make_job(studies=[study], **config) for config in configs):
        entries.append(Entry(job.name, "", JOB, "done", "", job.settings))
        entries += [Entry(job.name, one.name, one.kind, "done", "", one.settings) for one in job.studies]
    return Tables(entries, {}, []).keys(study)


@pytest.mark.parametrize(
    ("second", "columns"),
    [
        ({"dataset": "NQ", "detectors": ["mop"]}, []),
        ({"dataset": "NQ", "pr": {"epochs": 1, "limit": 2000}}, ["pr.epochs"]),
        ({"detectors": ["mop", "pr"]}, ["detectors"]),
    ],
)
def test_leaving_a_detector_out_of_one_job_splits_no_panel(second, columns):
    assert setting_columns("detectors", {}, second) == ["model", "dataset", *columns]


@pytest.mark.parametrize(
    ("second", "columns"),
    [
        ({"dataset": "NQ", "audit": {"float32_limit": 0}}, []),
        ({"dataset": "NQ", "audit": {"float32_limit": 0, "seeds": 1}}, ["audit.seeds"]),
        ({"audit": {"float32_limit": 0}}, ["audit.float32_limit"]),
    ],
)
def test_leaving_the_float32_check_out_of_one_job_splits_no_panel(second, columns):
    assert setting_columns("audit", {}, second) == ["model", "dataset", *columns]
