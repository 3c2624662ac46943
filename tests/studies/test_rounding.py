"""The audit's comparison with float32."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from anchoring.errors import NotApplicable
from anchoring.lm.engine.edits import Knockout
from anchoring.lm.loading import gpus
from anchoring.lm.loading.checkpoint import adopt, resolve_device
from anchoring.lm.loading.loaded import LoadedModel
from anchoring.report.tables.saved_job import SavedJob
from anchoring.studies.audit import tables
from anchoring.studies.audit.measure import compare_with_float32
from anchoring.studies.audit.report import tabulate
from tests.devices import simulated_gpus
from tests.tiny import tiny_model, tiny_tokenizer


@pytest.fixture(scope="module")
def ran(lab):
    settings = ("audit.seeds=1", "audit.float32_limit=40", "probe.folds=3", "probe.c=0.1")
    return lab.run("name=rounded", "model.dtype=bfloat16", "studies=[audit]", *settings)


def measures(ran):
    return tabulate(SavedJob(ran.folder), ran.study("audit"))["audit"].set_index("measure")


def test_the_float32_columns_are_the_float32_models_and_the_others_the_jobs(ran):
    probed, saved = ran.probed(), ran.study("audit").read("float32")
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
    np.testing.assert_allclose(cell["p_cut_x"], cell["p_cut_y"], atol=1e-6)


def test_the_report_sets_the_error_against_the_effect(ran):
    table, best = measures(ran), ran.study("audit").read("float32").query("is_best")
    change = {
        end: 100 * np.sign(best[f"p_clean{end}"] - 0.5) * (best[f"p_cut{end}"] - best[f"p_clean{end}"])
        for end in ("", "_float32")
    }
    value = table["value"]
    assert value["float32_error"] == pytest.approx(abs(change[""] - change["_float32"]).mean(), rel=1e-4)
    assert value["float32_effect"] == pytest.approx(abs(change["_float32"]).mean(), rel=1e-4)
    assert 0 < value["float32_late_error"] < value["float32_late_effect"]
    assert set(table.loc[list(tables.MEASURES), "n"]) == {40}
    assert table.loc["flips_rounding", "n"] > 40


def test_a_float32_job_says_that_there_is_nothing_to_compare(every_study):
    assert set(measures(every_study).loc[list(tables.MEASURES), "reason"]) == {"the model ran in float32"}


def test_a_model_that_would_not_fit_is_left_loaded_and_the_reason_given(ran, monkeypatch):
    probed = ran.probed()
    decoder = probed.workspace.checkpoint.decoder
    monkeypatch.setattr(gpus, "free_host_bytes", lambda: 2**28)
    with pytest.raises(NotApplicable, match=r"in float32 needs about 0\.5 GiB of host memory, and 0\.2 GiB"):
        compare_with_float32(probed, "zero", 40)
    assert probed.workspace.checkpoint.decoder is decoder


def test_a_borrowed_model_is_not_converted(ran):
    probed, model = ran.probed(), tiny_model().bfloat16()
    with LoadedModel(model, tiny_tokenizer()).borrowed("fingerprint") as settings:
        probed.workspace.checkpoint = replace(probed.workspace.checkpoint, model=settings)
        with pytest.raises(NotApplicable, match="passed in from Python"):
            compare_with_float32(probed, "zero", 40)
    assert model.dtype == torch.bfloat16


@pytest.mark.parametrize("fits", [True, False])
def test_on_gpus_the_planner_decides_whether_float32_runs(ran, tmp_path, fits):
    probed = ran.probed()
    own, expected = probed.workspace, ran.study("audit").read("float32")
    with simulated_gpus(free_bytes=2**30 * (80 if fits else 1)):
        model = replace(own.checkpoint.model, gpus=2)
        checkpoint = replace(own.checkpoint, model=model, device=resolve_device("cuda"))
        config = replace(own.config, cache_dir=str(tmp_path))
        probed.workspace = replace(own, config=config, checkpoint=checkpoint)
        if fits:
            found = compare_with_float32(probed.first(40)[0], "zero", 40)
            np.testing.assert_allclose(found["p_cut_float32"], expected["p_cut_float32"], atol=1e-4)
        else:
            with pytest.raises(NotApplicable, match="in float32 does not fit 2 GPUs"):
                compare_with_float32(probed, "zero", 40)
