"""Exports merge, so that a long study can be shared one model at a time."""

import json
import shutil

import pandas as pd
import pytest
from PIL import Image

from anchoring import load_results
from anchoring.cli import main
from anchoring.errors import UserError
from anchoring.report.export import export
from anchoring.report.stats import intervals
from anchoring.report.tables.refits import widen
from tests.report.synthetic import make_job, make_sweep
from validation.job import simulated_sweep
from validation.worlds import ONE_SIGNAL, Simulated


@pytest.fixture
def sweeps(tmp_path, one_chart):
    return [make_sweep(tmp_path / model, [make_job(model)]).path for model in ("Small", "Large")]


def tables(folder):
    return {path.name: path.read_bytes() for path in (folder / "tables").glob("*.csv")}


def test_adding_to_an_export_equals_exporting_together(sweeps, tmp_path):
    together, stepwise = tmp_path / "together", tmp_path / "stepwise"
    assert main(["export", *map(str, sweeps), str(together)]) == 0
    assert set(load_results(together).tables["jobs"]["model"]) == {"Small", "Large"}
    for sweep in sweeps:
        assert main(["export", str(sweep), str(stepwise), "--add"]) == 0
        export(sweep, stepwise, add=True)  # adding it again changes nothing
        shutil.rmtree(sweep)
    assert tables(stepwise) == tables(together)
    first, second = (json.loads((out / "sweep.json").read_text())["name"] for out in (together, stepwise))
    assert sorted(first.split("+")) == sorted(second.split("+"))


def test_a_sweeps_name_stays_whole_in_the_title(one_chart, tmp_path):
    sweep = make_sweep(tmp_path / "c++", [make_job("Small")])
    sweep.manifest.write_text(json.dumps(sweep.read() | {"name": "c++"}))
    for _ in range(2):
        export(sweep.path, tmp_path / "out", add=True)
        assert json.loads((tmp_path / "out" / "sweep.json").read_text())["name"] == "c++"


def test_an_export_that_is_its_own_source_is_left_alone(sweeps, tmp_path):
    export(sweeps[0], out := tmp_path / "out")
    before = tables(out)
    with pytest.raises(UserError, match="use --add"):
        export([sweeps[1], out], out)
    assert tables(out) == before


def test_plotting_an_export_gives_back_the_sweeps_resolution(sweeps, tmp_path):
    export(sweeps[0], small := tmp_path / "small")
    assert main(["plot", str(small), f"plot.folder={tmp_path / 'full'}"]) == 0
    widths = [Image.open(tmp_path / name / "figures/accuracy.png").width for name in ("small", "full")]
    assert widths[1] / widths[0] == pytest.approx(200 / 150, abs=0.01)


def numbers(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("per_example/*/*")}


def test_per_example_numbers_are_asked_for_once_and_then_kept(sweeps, tmp_path):
    export(sweeps, together := tmp_path / "together", per_example=True)
    assert len(numbers(together)) == 4
    stepwise = tmp_path / "stepwise"
    assert main(["export", str(sweeps[0]), str(stepwise), "--per-example"]) == 0
    export(sweeps[1], stepwise, add=True)
    assert main(["plot", str(stepwise), "plot.dpi=30"]) == 0
    export(stepwise, again := tmp_path / "again", per_example=True)
    assert numbers(stepwise) == numbers(again) == numbers(together)
    export(sweeps, together)
    assert not numbers(together)


def test_per_example_numbers_give_back_an_interval_and_hold_no_text(tmp_path, one_chart):
    sweep = simulated_sweep(Simulated(ONE_SIGNAL, 200, 0, width=16, depth=2), tmp_path, probe={"refits": 2})
    export(sweep.path, out := tmp_path / "export", per_example=True)
    (file,) = out.glob("per_example/*/question-all-zero.parquet")
    rows = pd.read_parquet(file)
    assert all(map(pd.api.types.is_numeric_dtype, rows.dtypes))
    flips = (rows["logit_clean"] > 0) != (rows["logit_cut"] > 0)
    share, *halves = 100 * flips.groupby(rows["half"]).mean()
    pairs = [tuple(pd.DataFrame({"share": [one]}) for one in pair) for pair in (halves[:2], halves[2:])]
    whole = pd.DataFrame([intervals.percent("share", flips[rows["half"] < 0])])
    (printed,) = load_results(out).tables["pathways"].query("anchor == 'question'")[:1].to_dict("records")
    assert printed["share"] == pytest.approx(share)
    assert widen(whole, pairs).iloc[0, :3].clip(0, 100).tolist() == pytest.approx(
        intervals.parts(printed, "share"), abs=1e-5
    )
