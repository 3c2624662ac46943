import json
import os

import pandas as pd
import pytest
import wandb

from anchoring.config import WandbConfig
from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.report.build import build_report
from anchoring.report.collect import collect
from anchoring.report.wandb.job_results import JobResults, job_lines
from anchoring.report.wandb.publish import dashboard, log_finished_job, save
from anchoring.report.wandb.tracking import check_login, job_run
from anchoring.sweep.compose.grid import expand
from tests.report.offline import read_runs
from tests.report.synthetic import QUICK, fail, make_job, make_sweep, noisy, register, save_job, small_sweep

pytestmark = pytest.mark.usefixtures("no_account")


def test_each_job_has_its_own_run_with_its_config_progress_and_summary(tmp_path):
    good, bad = make_job(seed=3), make_job("Bad")
    sweep = register(tmp_path / "grid", [good, bad])
    with job_run(sweep, good) as progress:
        for done in range(1, 101):
            progress("generate", done, 100)
        save_job(sweep, good)
        log_finished_job(progress.run, sweep, good)
    with pytest.raises(UserError, match="gated"), job_run(sweep, bad):
        raise UserError("The model is gated.")

    runs = {run.info.display_name: run for run in read_runs(sweep)}
    run = runs[good.name]
    assert {(each.info.run_group, each.info.job_type) for each in runs.values()} == {("grid", "job")}
    assert (run.config["seed"], run.config["model"]) == (3, "Tiny")
    assert run.config["probe_site"] == run.config["probe.site"] == "mlp"
    progress = [row["progress/generate"] for row in run.history if "stage" in row]
    assert progress[-1] == 1
    assert len(progress) < 100
    assert run.curve("delta_p/question/Q_Anchored") == {3: -75, 4: -75, 5: -75}
    assert run.curve("share/question/Q_Anchored") == {0: 0, 1: 0, 2: 0, 3: 30, 4: 30, 5: 30}
    assert run.curve("auc_by_layer") == {0: 50} | dict.fromkeys(range(1, 6), 100)
    assert run.curve("relative_depth") == {layer: layer / 5 for layer in range(6)}
    steps = {metric.name: metric.step_metric for metric in run.of("metric")}
    assert steps["delta_p/random/A_Anchored"] == steps["auc_by_layer"] == "layer"
    examples = run.table("examples").set_index("id")
    assert len(examples) == 200
    shown = examples.loc["q4", ["exact_question", "exact_answer", "pathway", "delta_p"]]
    assert list(shown) == ["Zorbville", "Quuxland", "Q-Anchored", pytest.approx(-80)]
    assert run.summary["accuracy"] == pytest.approx(100 * 51 / 203)
    assert run.summary["question-all-zero/Q-Anchored/delta_p"] == -75
    assert run.summary["dropped/refusal/wrong"] == 2
    assert [runs[job.name].of("exit")[0].exit_code for job in (good, bad)] == [0, 1]
    assert runs[bad.name].summary["failure"].startswith("UserError")

    # The reducer knows the finished job's run again, and so does not log the job a second time.
    logged = JobResults.of(collect(sweep), good.name, None).logged_run
    assert logged(sweep, good.config.wandb) == run.info.run_id
    assert logged(sweep, WandbConfig(mode="online")) is None
    save_job(sweep, good, values=noisy)
    assert JobResults.of(collect(sweep), good.name, None).logged_run(sweep, good.config.wandb) is None


def test_the_reducers_run_holds_the_numbers_of_the_tables(tmp_path, one_chart, caplog):
    sweep = make_sweep(tmp_path / "my grid [é]", [make_job("Tiny / ½")])
    fail(register(sweep.path, [make_job("Bad")]), make_job("Bad"), "Out of memory.")
    outcome = build_report([sweep.path], QUICK, WandbConfig())
    assert "W&B could not" not in caplog.text
    assert str(sweep.path / "wandb") in outcome.summary

    job, run = sorted(read_runs(sweep), key=lambda run: run.info.job_type)
    assert (run.info.run_group, run.info.job_type) == ("my grid [é]", "reducer")
    assert outcome.missing == ["Bad on PopQA: Out of memory."]
    assert [line.partition(":")[0] for line in run.summary["missing"]] == ["Bad on PopQA"]
    assert run.of("exit")[0].exit_code == 1
    curves = pd.read_csv(sweep.tables / "curves.csv")
    pd.testing.assert_frame_equal(run.table("tables/curves"), curves, check_dtype=False)
    assert run.file("figures/accuracy").read_bytes() == (sweep.figures / "accuracy.png").read_bytes()

    assert (job.info.job_type, job.config["model"], job.summary["questions"]) == ("job", "Tiny / ½", 203)
    for (anchor, pathway), rows in curves.dropna(subset="delta_p").groupby(["anchor", "pathway"]):
        expected = dict(zip(rows["layer"], rows["delta_p"], strict=True))
        assert job.curve(f"delta_p/{anchor}/{pathway[0]}_Anchored") == expected

    (artifact,) = [artifact for artifact in run.of("artifact") if artifact.type == "results"]
    paths = {entry.path for entry in artifact.manifest.contents}
    assert {"sweep.json", "report.html", "tables/curves.csv", "figures/accuracy.png"} <= paths
    assert not [path for path in paths if path.startswith(("wandb", "jobs", "examples"))]


def test_a_job_whose_upload_failed_is_logged_by_the_next_publish(tmp_path, no_charts, monkeypatch, caplog):
    sweep, finish = small_sweep(tmp_path), wandb.Run.finish

    def time_out(run, **options):
        finish(run, **options)
        assert run.settings.finish_timeout_raises
        raise TimeoutError("Timed out finishing run.")

    def publish():
        """Whether it warned, and how many runs the job now has."""
        caplog.clear()
        build_report([sweep.path], QUICK, WandbConfig())
        return "W&B could not" in caplog.text, [run.info.job_type for run in read_runs(sweep)].count("job")

    with monkeypatch.context() as patch:
        patch.setattr(wandb.Run, "finish", time_out)
        assert publish() == (True, 1)
    with monkeypatch.context() as patch:
        patch.setattr("anchoring.report.wandb.job_results.as_table", lambda frame: 1 / 0)
        assert publish() == (True, 2)
    assert [publish(), publish()] == [(False, 3)] * 2


def test_wandbs_own_variable_turns_it_off_unless_a_mode_is_given(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")
    assert expand(["~local"])[0].points[0].wandb.mode == "offline"
    monkeypatch.setenv("WANDB_MODE", "disabled")
    wandb.teardown()
    for overrides, runs in ([], 0), (["wandb.mode=offline"], 1):
        job = Job(tuple(expand(["~local", *overrides])[0].points), "commit", "data")
        with job_run(sweep := register(tmp_path, [job]), job):
            pass
        assert len(read_runs(sweep)) == runs
    wandb.teardown()


def test_a_key_names_what_is_not_the_default_whatever_the_other_jobs_have(tmp_path):
    late = make_job("Late", "NQ", ["subject"], layers={"name": "late"}, knockout={"mode": "renormalize"})
    tables = collect(make_sweep(tmp_path, [make_job(anchors=["question"]), late], n=60))
    keys = {
        tables.jobs[job].settings["model"]: {x.key for x in job_lines(tables, job) if "delta_p" in x.key}
        for job in tables.jobs
    }
    cuts = [f"{cut}_mode_renormalize" for cut in ("question", "question_layers_late", "subject_layers_late")]
    assert keys == {
        "Tiny": {f"delta_p/question/{group}_Anchored" for group in "QA"},
        "Late": {f"delta_p/{cut}/{group}_Anchored" for cut in cuts for group in "QA"},
    }


@pytest.mark.filterwarnings("ignore:Pydantic V1 style")
def test_publishing_again_updates_one_view_that_shows_every_job(tmp_path, monkeypatch):
    """The client's own code runs, against a dictionary in place of the service."""
    from wandb_workspaces import workspaces

    views = {}

    def service(api, query, variables):
        if "upsertView" not in query:
            found = [view for view in views.values() if view["name"] == variables["viewName"]]
            return {"project": {"allViews": {"edges": [{"node": view} for view in found]}}}
        key = variables.get("id", f"view-{len(views)}")
        views[key] = variables | {"id": key}
        return {"upsertView": {"view": views[key]}}

    if hasattr(workspaces, "_api"):  # since 0.4.14
        monkeypatch.setattr(workspaces._api, "execute_graphql", service)
        monkeypatch.setattr(workspaces._api, "app_url", lambda: "https://wandb.invalid")
    else:
        monkeypatch.setattr(workspaces.internal, "execute_graphql", service)
        monkeypatch.setattr(workspaces.interface, "get_app_url", lambda api: "https://wandb.invalid")
    monkeypatch.setattr(wandb, "Api", lambda: None)
    tables = collect(make_sweep(tmp_path, n=60))
    lines = job_lines(tables, *tables.jobs)

    def publish(sweep, runs):
        shown = {"lines": lines, "figures": ["delta_p"], "legend": ["model", "probe.seed"], "examples": True}
        return save(dashboard("lab", "anchoring", sweep, runs=runs, **shown))

    runs = [f"{index:06}e1" for index in range(49)]  # ids can look like numbers
    assert publish("a+b", ["earlier"]) == publish("a+b", runs)
    (view,) = views.values()
    spec = json.loads(view["spec"])["section"]
    (only,) = spec["runSets"][0]["filters"]["filters"]
    assert (only["key"]["name"], only["op"], only["value"]) == ("name", "IN", runs)
    panels = [panel["config"] for one in spec["panelBankConfig"]["sections"] for panel in one["panels"]]
    plots = [panel for panel in panels if panel.get("xAxis") == "layer"]
    assert sorted(key for plot in plots for key in plot["metrics"]) == sorted(line.key for line in lines)
    assert {plot["limit"] for plot in plots} == {spec["settings"]["maxRuns"]} == {49}
    assert "ΔP, question tokens cut" in [plot["chartTitle"] for plot in plots]
    assert plots[0]["legendTemplate"] == "${config:model} ${config:probe_seed} ${metricName}"
    assert "figures/delta_p" in view["spec"]
    publish("another", runs)
    assert len(views) == 2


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
