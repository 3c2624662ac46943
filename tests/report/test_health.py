import shutil
from pathlib import Path

import pandas as pd
import pytest

import anchoring
from anchoring.report.build import build_report
from anchoring.store.health import measure_health
from anchoring.store.io import read_json, write_json, write_table
from tests.report.synthetic import NO_WANDB, QUICK, make_job, make_sweep

RELEASED = Path(__file__).parents[1] / "release" / "36ff9fc" / "sweep"


def healthy(n=100):
    return pd.DataFrame(
        {
            "response": [f"Town {i}" for i in range(n)],
            "truncated": False,
            "dropped": None,
            "question_tokens": [[1, 2]] * n,
            "whole_question_tokens": [[0, 1, 2, 3]] * n,
        }
    )


def with_first(count, **values):
    rows = healthy().to_dict("records")
    return pd.DataFrame([row | values if i < count else row for i, row in enumerate(rows)])


def measured(examples, late=0):
    return measure_health(examples, {"health": {"late_match": {"n": late, "of": 100}}}).set_index("measure")


@pytest.mark.parametrize(
    ("measure", "most", "values", "share"),
    [
        ("commonest_response", 15, {"response": "Brazil"}, 16),
        ("empty", 2, {"response": "", "dropped": "empty response"}, 3),
        ("truncated", 25, {"truncated": True}, 26),
        ("question_cut", 20, {"question_tokens": [0, 1, 2, 3]}, 60.5),
        ("control_matched", 50, {"whole_question_tokens": [0, 1, 2]}, 49),
    ],
)
def test_each_measure_warns_only_past_its_limit(measure, most, values, share):
    assert not measured(with_first(most, **values))["warning"].any()
    table = measured(with_first(most + 1, **values))
    assert (list(table.index[table["warning"]]), table.loc[measure, "share"]) == ([measure], share)


def test_late_matches_come_from_the_jobs_facts():
    assert [measured(healthy(), late).loc["late_match", "warning"] for late in (10, 11)] == [False, True]


def test_the_commonest_response_ignores_case_full_stops_and_empty_ones():
    examples = healthy(8).assign(response=["", "", "", "", "Brazil", "brazil.", "Brazil", "Peru"])
    assert list(measured(examples).loc["commonest_response", ["label", "n", "of"]]) == ["Brazil", 3, 8]


def test_a_job_with_only_empty_responses_has_no_cut_to_measure():
    table = measured(healthy().assign(response="", dropped="empty response"))
    assert list(table.index[table["warning"]]) == ["empty"]
    assert table.loc[["question_cut", "control_matched"], "share"].isna().all()


@pytest.mark.parametrize("response", ["=<b>=1+1</b>", "007"])
def test_a_warning_reaches_the_summary_and_the_page_as_text_also_from_tables(tmp_path, no_charts, response):
    job = make_job(anchors=("question",))
    sweep = make_sweep(tmp_path / "sweep", [job], n=40)
    path = sweep.job(job.name).examples
    write_table(path, pd.read_parquet(path).assign(response=response))
    facts = sweep.job(job.name).facts
    write_json(facts, read_json(facts) | {"prompt_warnings": ["prompt.system is not used."]})
    summary = build_report([sweep.path], QUICK, NO_WANDB).summary
    line = f"Warning    100.0% of responses are {response!r} (over 15%)."
    assert line in summary
    page = sweep.report.read_text()
    assert "⚠ 100.0%" in page
    assert "Warning    prompt.system is not used." in summary
    assert '<li class="warning">prompt.system is not used.</li>' in page
    assert "<b>=" not in page
    shutil.rmtree(sweep.jobs)
    assert line in repr(anchoring.load_results(sweep.path))


def test_a_released_folder_shows_what_its_files_allow():
    results = anchoring.load_results(RELEASED)
    table, examples = results.tables["health"].set_index("measure"), results.examples()
    assert list(table.index[table["share"].isna()]) == ["late_match"]
    assert table.loc["truncated", "n"] == (examples["logprobs"].map(len) == 16).sum() > 0
