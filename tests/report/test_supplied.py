"""The accuracy of supplied responses is not the probed model's."""

from dataclasses import replace

from anchoring.config import Columns
from anchoring.report import opening
from anchoring.report.inputs import ReportInputs
from anchoring.report.summary import summarise
from tests.report.synthetic import make_job, register, save_answers


def test_supplied_responses_are_called_that(tmp_path):
    own = make_job()
    (point, *_) = own.points
    given = replace(point.dataset, label="Theirs", columns=Columns(response="reply"))
    jobs = [own, replace(own, points=(replace(point, dataset=given),))]
    sweep = register(tmp_path / "both", jobs)
    for job in jobs:
        save_answers(sweep, job)
    tables = ReportInputs.read([sweep.path]).tables

    assert tables.frames["jobs"]["responses"].tolist() == ["generated", "supplied"]
    generated, supplied = summarise(tables, []).split("\n\n")[:2]
    assert ("Accuracy" in generated, "Accuracy" in supplied) == (True, False)
    assert "51 of 203 supplied responses" in supplied
    first = opening.findings(tables, None)[0].text
    assert first.count("of the answers are right") == first.count("supplied responses") == 1
