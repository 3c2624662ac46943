"""Exports merge, so that a long study can be shared one model at a time."""

import shutil

import pytest
from PIL import Image

from anchoring import load_results
from anchoring.cli import main
from anchoring.errors import UserError
from anchoring.report.export import export
from tests.report.synthetic import make_job, make_sweep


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
