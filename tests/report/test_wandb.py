import os

import pandas as pd
import pytest
import wandb

from anchoring.config import WandbConfig
from anchoring.errors import UserError
from anchoring.report.build import build_report
from anchoring.report.plots.figures import Picture
from anchoring.report.tables.folders import Sources
from anchoring.report.wandb import publish
from anchoring.report.wandb.tracking import check_login, job_run
from tests.report.offline import read_runs
from tests.report.synthetic import QUICK, fail, make_job, make_sweep, register, save_job


@pytest.fixture(scope="module", autouse=True)
def no_account(tmp_path_factory):
    """An empty home, so that there are no credentials and nothing is left in the real one."""
    wandb.teardown()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_", "NETRC"))]:
            patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        yield
        wandb.teardown()


def test_each_job_has_its_own_run_with_its_config_progress_and_summary(tmp_path):
    good, bad = make_job(seed=3), make_job("Bad")
    sweep = register(tmp_path / "grid", [good, bad])
    with job_run(sweep, good) as progress:
        for done in range(1, 101):
            progress("generate", done, 100)
        save_job(sweep, good)
    with pytest.raises(UserError, match="gated"), job_run(sweep, bad):
        raise UserError("The model is gated.")

    runs = {run.info.display_name: run for run in read_runs(sweep)}
    run = runs[good.name]
    assert {(each.info.run_group, each.info.job_type) for each in runs.values()} == {("grid", "job")}
    assert (run.config["seed"], run.config["model"]) == (3, "Tiny")
    assert [row["progress/generate"] for row in run.history][-1] == 1
    assert len(run.history) < 100
    assert run.summary["accuracy"] == pytest.approx(100 * 51 / 203)
    assert run.summary["question-all-zero/Q-Anchored/delta_p"] == -75
    assert run.summary["dropped/refusal/wrong"] == 2
    assert [runs[job.name].of("exit")[0].exit_code for job in (good, bad)] == [0, 1]
    assert runs[bad.name].summary["failure"] == "The model is gated."


def test_the_reducers_run_holds_the_numbers_of_the_tables(tmp_path, one_chart, caplog):
    sweep = make_sweep(tmp_path / "my grid [é]", [make_job("Tiny / ½")])
    fail(register(sweep.path, [make_job("Bad")]), make_job("Bad"), "Out of memory.")
    outcome = build_report([sweep.path], QUICK, WandbConfig())
    assert "W&B could not" not in caplog.text
    assert str(sweep.path / "wandb") in outcome.summary

    (run,) = read_runs(sweep)
    assert (run.info.run_group, run.info.job_type) == ("my grid [é]", "reducer")
    assert run.summary["missing"] == outcome.missing == ["Bad on PopQA: Out of memory."]
    assert run.of("exit")[0].exit_code == 1
    curves = pd.read_csv(sweep.tables / "curves.csv")
    pd.testing.assert_frame_equal(run.table("tables/curves"), curves, check_dtype=False)
    assert run.file("figures/accuracy").read_bytes() == (sweep.figures / "accuracy.png").read_bytes()

    charts = list(publish.line_charts(Sources.read([sweep.path]).tables))
    drawn = [("delta_p", "question"), ("delta_p", "random"), ("accuracy", "question")]
    for chart, (column, anchor) in zip(charts, drawn, strict=True):
        logged, rows = run.table(f"{chart.key}_table"), curves[curves["anchor"] == anchor]
        assert list(logged[column]) == pytest.approx(list(rows[column]), nan_ok=True)
        assert list(logged["series"]) == [f"{pathway} (PopQA)" for pathway in rows["pathway"]]

    (artifact,) = [artifact for artifact in run.of("artifact") if artifact.type == "results"]
    paths = {entry.path for entry in artifact.manifest.contents}
    assert {"sweep.json", "report.html", "tables/curves.csv", "figures/accuracy.png"} <= paths
    assert f"jobs/{make_job('Tiny / ½').name}/effects/random-all-zero.parquet" in paths
    assert not [path for path in paths if path.startswith("wandb")]


@pytest.mark.filterwarnings("ignore:Pydantic V1 style")
def test_the_dashboard_shows_the_logged_keys_of_this_sweep(built):
    charts = list(publish.line_charts(Sources.read([built[0].path]).tables))
    workspace = publish.dashboard("lab", "anchoring", "grid", [Picture("knockout", "delta_p", "")], charts)
    spec = workspace._to_model().model_dump_json()
    for text in (
        "figures/delta_p",
        '"group"',
        '"grid"',
        "wandb/line/v0",
        *(f"{c.key}_table" for c in charts),
    ):
        assert text in spec


def test_a_run_that_cannot_start_costs_no_result(tmp_path, one_chart, caplog):
    job = make_job(wandb={"project": "not/allowed"})
    sweep = register(tmp_path, [job])
    with job_run(sweep, job) as progress:
        progress("generate", 1, 1)
        save_job(sweep, job)
    outcome = build_report([tmp_path], QUICK, job.config.wandb)
    assert caplog.text.count("W&B could not start a run") == 2
    assert "nothing was logged" in outcome.summary
    assert outcome.missing == []
    assert (sweep.figures / "accuracy.png").exists()


def test_disabled_starts_nothing(tmp_path):
    job = make_job(wandb={"mode": "disabled"})
    with job_run(register(tmp_path, [job]), job) as progress:
        progress("generate", 1, 1)
    assert {path.name for path in tmp_path.iterdir()} == {"sweep.json", "launches"}


def test_a_wandb_whose_private_names_have_moved_is_only_a_warning(monkeypatch, caplog):
    monkeypatch.delattr("wandb.sdk.lib.wbauth.authenticate_session")
    assert check_login(WandbConfig(mode="online")) is False
    assert "cannot be asked about its login" in caplog.text


def test_online_needs_credentials_and_never_prompts(monkeypatch):
    wandb.teardown()
    check_login(WandbConfig(mode="offline"))
    with pytest.raises(UserError, match="wandb login"):
        check_login(WandbConfig(mode="online"))
    monkeypatch.setenv("WANDB_API_KEY", "short")
    with pytest.raises(UserError, match="malformed"):
        check_login(WandbConfig(mode="online"))
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    check_login(WandbConfig(mode="online"))
    assert "WANDB_SERVICE" not in os.environ
