import io

import numpy as np
import pytest
from matplotlib.colors import to_hex
from PIL import Image

from anchoring.config import PlotConfig
from anchoring.errors import UserError
from anchoring.job import Cut
from anchoring.report.inputs import ReportInputs
from anchoring.report.plots.view import View
from anchoring.report.results import load_results
from tests.report.synthetic import make_job, make_sweep, noisy, planted

NAN = np.nan


@pytest.fixture(scope="module")
def results(built):
    return load_results(built[0].path)


def curves(axes):
    """The y values under each (colour, dash)."""
    lines = [line for line in axes.lines if line.get_marker() == "None"]
    found = {(to_hex(line.get_color()), line.get_linestyle()): list(line.get_ydata()) for line in lines}
    assert len(found) == len(lines)
    return found


def solid(axes):
    (values,) = [y for (_, dash), y in curves(axes).items() if dash == "-"]
    return pytest.approx(values, nan_ok=True, abs=1e-5)


def test_delta_p_has_its_control_its_share_and_gaps(results):
    cut, control, share = results.figure("delta_p").axes
    assert solid(cut) == [NAN, NAN, NAN, -75, -75, -75]
    assert solid(control) == [NAN] * 3 + [-200 / 60] * 3
    assert solid(share) == [0, 0, 0, 30, 30, 30]
    assert cut.get_ylim() == control.get_ylim()
    assert [list(line.get_xdata()) for line in cut.lines if line.get_marker() == "x"] == [[0]]


def test_grouping_and_the_definition_of_delta_p(results):
    plain = {"anchors": ["question"], "share": False}
    (axes,) = results.figure(grouping="reference", delta="correct", **plain).axes
    assert solid(axes) == [0, 0, 0] + [-3500 / 60] * 3
    (axes,) = results.figure(grouping="none", relative_depth=True, delta_range=[-90, 10], **plain).axes
    assert solid(axes) == [0, 0, 0] + [-21.1] * 3
    assert list(axes.lines[0].get_xdata()) == pytest.approx(np.linspace(0, 1, 6))
    assert axes.get_ylim() == (-90, 10)


def test_eight_series_have_the_papers_colours_and_a_legend_that_fits(tmp_path):
    names = ["PopQA", "TriviaQA", "HotpotQA", "NQ"]
    jobs = [make_job(model, name, ["question"]) for model in ("L-70B", "L-8B") for name in reversed(names)]
    results = load_results(make_sweep(tmp_path, jobs).path)
    figure = results.figure("accuracy", width=3.4, font="serif", font_size=8)
    assert [axes.get_title() for axes in figure.axes] == ["L-8B", "L-70B"]
    assert len(curves(figure.axes[0])) == 8
    (legend,) = figure.legends
    labels = [f"{pathway}-Anchored ({name})" for name in names for pathway in "QA"]
    assert [text.get_text() for text in legend.texts if "Anchored" in text.get_text()] == labels
    assert [line.get_color() for line in legend.get_lines()[:8:2]] == [
        "#1f6fb4",
        "#2a9d4a",
        "#8456b8",
        "#d62f2f",
    ]
    for dpi in (72, 150):
        figure.savefig(png := io.BytesIO(), dpi=dpi)
        assert (np.asarray(Image.open(png))[-dpi // 2 :, [0, -1]] == 255).all()
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    assert b"FontFile2" in pdf.getvalue()
    assert b"DejaVuSerif" in pdf.getvalue()
    assert b"DejaVuSans" not in pdf.getvalue()

    (axes,) = results.figure("accuracy", models=["l-70b"], datasets=["nq"], palette=["black"]).axes
    assert set(curves(axes)) == {("#000000", "-"), ("#000000", "--")}


def test_seeds_are_averaged_only_on_request_and_other_settings_never(tmp_path):
    sites = enumerate(["mlp", "mlp", "attention"])
    jobs = [make_job(anchors=["question"], seed=seed, probe={"site": site}) for seed, site in sites]
    results = load_results(make_sweep(tmp_path, jobs, values=noisy).path)
    assert [a.get_title() for a in results.figure("share").axes] == [
        f"Tiny\nseed={seed}" for seed in range(3)
    ]
    mlp, attention = results.figure("share", average_seeds=True).axes
    table = results.tables["curves"].query("anchor == 'question' and pathway == 'Q-Anchored'")
    assert solid(mlp) == list(table.query("seed < 2").groupby("layer")["share"].mean())
    assert solid(attention) == list(table.query("seed == 2")["share"])
    assert len(results.figure("share", where=["seed:1"]).axes) == 1


def test_a_job_saved_without_a_setting_is_not_taken_for_one_that_has_it(tmp_path):
    jobs = [make_job("Unset"), make_job("Set", prompt={"system": "Hush"})]
    tables = ReportInputs.read([make_sweep(tmp_path, jobs, n=20, depth=2).path]).tables
    for value, model in (("Hush", "Set"), ("null", "Unset")):
        assert View.of(tables, PlotConfig(where=(f"prompt.system:{value}",))).models("curves") == {model}


def test_a_gap_in_one_seed_stays_a_gap_in_the_mean(tmp_path):
    make_sweep(tmp_path, [make_job(seed=0)], values=planted)
    make_sweep(tmp_path, [make_job(seed=1)], values=noisy)
    view = View.of(ReportInputs.read([tmp_path]).tables, PlotConfig(average_seeds=True))
    mean = view.get("curves", ["layer", "pathway"]).query("anchor == 'question' and pathway == 'Q-Anchored'")
    assert list(mean["delta_p"].isna()) == [True, True, True, False, False, False]


def test_a_cut_that_is_not_applicable_is_named_and_not_drawn(tmp_path):
    job, cut = make_job(r"$\broken{ & <i>", "_mine$", ["question"]), Cut("subject")
    folder = make_sweep(tmp_path, [job]).job(job.name)
    folder.cut(cut.name).save("knockout", cut.settings, {}, not_applicable="no row names a subject")
    results = load_results(tmp_path)
    _, subject = results.figure(share=False).axes
    assert not subject.lines
    assert [text.get_text() for text in subject.texts] == ["Not applicable: _mine$"]
    assert "subject-all-zero: no row names a subject" in repr(results)
    assert results.missing == []
    assert set(results.tables["curves"]["anchor"]) == {"question"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "pie"}, "pie.*delta_p"),
        ({"colour": "red"}, "colour.*palette"),
        ({"models": ["Huge"]}, "Huge.*Tiny"),
        ({"anchors": ["answer"]}, "answer.*question, random"),
        ({"where": ["sead:1"]}, r"sead.*results\.csv"),
        ({"where": ["late"]}, "key:value"),
        ({"font": "No Such Font"}, "No Such Font.*serif"),
        ({"palette": ["notacolour"]}, r"plot\.palette.*1 colour"),
        ({"delta_range": [10, -10]}, "low below high"),
    ],
)
def test_a_bad_option_is_explained(results, options, message):
    with pytest.raises(UserError, match=message):
        results.figure(**options)
