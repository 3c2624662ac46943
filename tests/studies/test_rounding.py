"""The comparison with float32 that every job in a lower precision makes."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from anchoring.errors import NotApplicable
from anchoring.job import StudyRequest
from anchoring.lm.engine.edits import Knockout
from anchoring.lm.loading import gpus
from anchoring.lm.loading.checkpoint import adopt, resolve_device
from anchoring.lm.loading.loaded import LoadedModel
from anchoring.report.tables.catalogue import JOB, Entry, Tables
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import JobFolder
from anchoring.studies.audit.report import tabulate
from anchoring.studies.rounding import measure, report
from tests.devices import simulated_gpus
from tests.tiny import tiny_model, tiny_tokenizer

SETTINGS = ("model.dtype=bfloat16", "audit.float32_limit=40", "audit.seeds=1", "probe.folds=3", "probe.c=0.1")


@pytest.fixture(scope="module")
def ran(lab):
    return lab.run("name=rounded", *SETTINGS)


def request(ran):
    return StudyRequest("rounding", ran.job.config)


def result(ran):
    return ran.folder.study(request(ran).name)


def audited(folder, audit):
    return tabulate(SavedJob(folder), audit)["audit"].set_index("measure").loc[list(report.LABELS)]


def test_the_float32_columns_are_the_float32_models_and_the_others_the_jobs(ran):
    probed, saved = ran.probed(), result(ran).read()
    rows = [example.row(example.question_tokens) for example in probed.examples[:40]]
    for column, layers in (("p_clean", range(0)), ("p_cut", range(4)), ("p_late", range(2, 4))):
        lane = adopt(tiny_model()).read(rows, "mlp", Knockout(layers) if layers else None)[0]
        expected = (
            torch.stack([probed.probes[k].logits(lane[:, k], probed.folds[:40]) for k in range(4)], 1)
            .sigmoid()
            .flatten()
        )
        np.testing.assert_allclose(saved[f"{column}_float32"], expected, atol=1e-4)
        assert 1e-3 < abs(saved[column] - saved[f"{column}_float32"]).mean() < 0.05
    cell = ran.folder.cut(ran.job.cuts[0].name).read().merge(saved, on=["id", "layer"])
    np.testing.assert_allclose(cell["p_cut_x"], cell["p_cut_y"], atol=0.05)


def test_the_report_sets_the_error_against_the_effect(ran):
    table, best = (
        report.measures(SavedJob(ran.folder), result(ran)).set_index("measure"),
        result(ran).read().query("is_best"),
    )
    change = {
        end: 100 * np.sign(best[f"p_clean{end}"] - 0.5) * (best[f"p_cut{end}"] - best[f"p_clean{end}"])
        for end in ("", "_float32")
    }
    value = table["value"]
    assert value["float32_error"] == pytest.approx(abs(change[""] - change["_float32"]).mean(), rel=1e-4)
    assert value["float32_effect"] == pytest.approx(abs(change["_float32"]).mean(), rel=1e-4)
    assert 0 < value["float32_late_error"] < value["float32_late_effect"]
    assert set(table["n"]) == {40}


def test_a_float32_job_runs_nothing_and_its_audit_says_why(every_study):
    assert "rounding" not in [one.note["kind"] for one in every_study.folder.studies()]
    reasons = audited(every_study.folder, every_study.study("audit"))["reason"]
    assert set(reasons) == {"the model ran in float32"}
    assert every_study.study("audit").read()["p_rebatched"].isna().all()


def test_a_job_is_not_complete_without_it(ran, tmp_path):
    folder = JobFolder(shutil.copytree(ran.folder.path, tmp_path / "job"))
    assert folder.is_complete(ran.job)
    shutil.rmtree(folder.path / "studies")
    assert not folder.is_complete(ran.job)


def test_the_audit_repeats_the_rows_also_from_a_part_of_its_own(lab, ran, tmp_path):
    audit = lab.run("name=rounded", *SETTINGS, "studies=[audit]").study("audit")
    expected = report.measures(SavedJob(ran.folder), result(ran))["value"].tolist()
    assert audited(ran.folder, audit)["value"].tolist() == expected
    assert audit.read()["p_rebatched"].between(0, 1).all()

    folder = JobFolder(shutil.copytree(ran.folder.path, tmp_path / "job"))
    for file in folder.path.glob("studies/rounding-*"):
        file.unlink()
    parts = {"": audit.read(), "seeds": audit.read("seeds"), "float32": result(ran).read()}
    folder.study(audit.name).save("audit", audit.note["settings"], parts, details=audit.note["details"])
    assert audited(folder, folder.study(audit.name))["value"].tolist() == expected


@pytest.mark.parametrize(
    ("error", "late_error", "layers", "cuts"),
    [
        (0.4, 0.1, "late", []),
        (0.4, 0.5, "all", []),
        (0.4, 0.5, "late", ["late"]),
        (5, 0.1, "all", ["question"]),
    ],
)
def test_a_doubt_is_raised_where_the_error_is_large_beside_an_effect(error, late_error, layers, cuts):
    values = {"effect": 30, "error": error, "late_effect": 2, "late_error": late_error}
    rows = [{"measure": f"float32_{name}", "value": value} for name, value in values.items()]
    entries = [
        Entry("j", "", JOB, "done", "", {"model": "m", "dataset": "d"}),
        Entry("j", "cut", "knockout", "done", "", {"layers": layers}),
        Entry("j", "r", "rounding", "done", "", {"knockout.mode": "zero"}),
    ]
    tables = Tables(entries, {"rounding": pd.DataFrame(rows).assign(job="j", result="r")}, [])
    doubts = list(report.doubts(tables))
    assert len(doubts) == len(cuts)
    assert all(
        cut in one.text and "model.dtype=float32" in one.text for cut, one in zip(cuts, doubts, strict=True)
    )


def test_a_model_that_would_not_fit_is_left_loaded_and_the_reason_given(ran, monkeypatch):
    probed = ran.probed()
    decoder = probed.workspace.checkpoint.decoder
    monkeypatch.setattr(gpus, "free_host_bytes", lambda: 2**28)
    with pytest.raises(NotApplicable, match=r"in float32 needs about 0\.5 GiB of host memory, and 0\.2 GiB"):
        measure.run(probed, request(ran))
    assert probed.workspace.checkpoint.decoder is decoder


def test_a_borrowed_model_is_not_converted(ran):
    probed, model = ran.probed(), tiny_model().bfloat16()
    with LoadedModel(model, tiny_tokenizer()).borrowed("fingerprint") as settings:
        probed.workspace.checkpoint = replace(probed.workspace.checkpoint, model=settings)
        with pytest.raises(NotApplicable, match="passed in from Python"):
            measure.run(probed, request(ran))
    assert model.dtype == torch.bfloat16


@pytest.mark.parametrize("fits", [True, False])
def test_on_gpus_the_planner_decides_whether_float32_runs(ran, tmp_path, fits):
    probed = ran.probed()
    own, expected = probed.workspace, result(ran).read()
    with simulated_gpus(free_bytes=2**30 * (80 if fits else 1)):
        model = replace(own.checkpoint.model, gpus=2)
        checkpoint = replace(own.checkpoint, model=model, device=resolve_device("cuda"))
        config = replace(own.config, cache_dir=str(tmp_path))
        probed.workspace = replace(own, config=config, checkpoint=checkpoint)
        if fits:
            found = measure.run(probed, request(ran)).table
            np.testing.assert_allclose(found["p_cut_float32"], expected["p_cut_float32"], atol=1e-4)
        else:
            with pytest.raises(NotApplicable, match="in float32 does not fit"):
                measure.run(probed, request(ran))
