"""`plot.style=paper`, and the options for sizes, labels, legends and overlays."""

import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.colors import to_hex
from PIL import Image

from anchoring.cli import main
from anchoring.config import PlotConfig, parse
from anchoring.errors import UserError
from anchoring.report import figures, registry
from anchoring.report.figures import check_options
from anchoring.report.inputs import ReportInputs
from anchoring.report.plots.panels import arrange
from anchoring.report.plots.view import View
from anchoring.report.results import Results
from tests.release.releases import FIRST
from tests.report.synthetic import make_job, register, save_job

DATASETS = ["PopQA", "TriviaQA", "HotpotQA", "NQ"]
SMALL = {"models": ["L-8B"], "datasets": ["PopQA"]}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A model of 6 layers on the paper's data sets, and one of 11 layers on PopQA with its control."""
    jobs = [make_job("L-8B", name, ["question"]) for name in DATASETS] + [make_job("L-70B")]
    sweep = register(tmp_path_factory.mktemp("paper"), jobs)
    for job in jobs:
        save_job(sweep, job, depth=6 if job.config.model.label == "L-8B" else 11)
    return ReportInputs.read([sweep.path])


@pytest.fixture(scope="module")
def results(sources):
    return Results(sources)


def drawn_names(sources, **options):
    view = View.of(sources.tables, PlotConfig(**options))
    return [chart.name for chart in registry.charts() if figures.is_drawn(chart, view)]


def test_delta_p_stands_alone_with_eight_colours_at_page_width(results):
    figure = results.figure("delta_p", style="paper")
    assert figure.get_figwidth() == 6.3
    assert [axes.get_title() for axes in figure.axes] == ["L-8B", "L-70B"]
    assert figure.axes[0].get_position().y0 == figure.axes[1].get_position().y0
    assert len({to_hex(line.get_color()) for line in figure.axes[0].lines}) == len(figure.axes[0].lines) == 8
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.texts] == [
        f"{p}-Anchored ({d})" for d in DATASETS for p in "QA"
    ]
    assert [line.get_color() for line in legend.get_lines()] == [
        line.get_color() for line in figure.axes[0].lines
    ]
    assert legend.get_window_extent().height < 0.3 * figure.dpi  # two lines
    assert "probes as fixed" in " ".join(figure.notes)


def test_the_papers_style_gives_the_control_a_figure_of_its_own(sources):
    plain = ["control", "delta_p", "accuracy", "share", "auc"]
    assert drawn_names(sources) == plain
    assert drawn_names(sources, style="paper") == [*plain[:2], "delta_p_control", *plain[2:]]
    assert drawn_names(sources, style="paper", anchors=("question", "random")) == plain
    assert drawn_names(sources, figures=("auc", "delta_p_control")) == ["delta_p_control", "auc"]


def test_options_overrule_the_style(results):
    options = {"bands": False, "chance_marks": True, "xlabel": "Block", "ylabel": "Drop", "legend": "none"}
    figure = results.figure("delta_p", style="paper", **SMALL, **options)
    (axes,) = figure.axes
    assert figure.get_figwidth() == 3.03
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Block", "Drop")
    assert not axes.collections
    assert not figure.legends
    assert [list(line.get_xdata()) for line in axes.lines if line.get_marker() == "x"] == [[0]]
    assert figure.notes == ["× marks a layer whose probe is no better than chance."]


@pytest.mark.parametrize("place", ["above", "right"])
def test_a_legend_covers_no_panel(results, place):
    figure = results.figure("accuracy", legend=place, **SMALL)
    box, panel = figure.legends[0].get_window_extent(), figure.axes[0].get_tightbbox()
    assert box.y0 >= panel.y1 if place == "above" else box.x0 >= panel.x1
    assert box.x1 <= figure.bbox.x1
    assert box.y1 <= figure.bbox.y1


def test_models_are_overlaid_by_relative_depth(results):
    figure = results.figure("accuracy", overlay=True, datasets=["PopQA"], chance_marks=False)
    (axes,) = figure.axes
    assert (axes.get_title(), axes.get_xlabel()) == ("PopQA", "Relative depth")
    legend = figure.legends[0]
    colour = {
        text.get_text(): line.get_color() for text, line in zip(legend.texts, legend.get_lines(), strict=True)
    }
    assert list(colour) == ["L-8B", "L-70B", "Q-Anchored", "A-Anchored"]
    for model, depth in (("L-8B", 6), ("L-70B", 11)):
        own = [list(line.get_xdata()) for line in axes.lines if line.get_color() == colour[model]]
        assert own == [pytest.approx(np.linspace(0, 1, depth))] * 2


def test_a_size_applies_to_the_figures_that_it_is_meant_for():
    plot = PlotConfig(width=3.3, height=2.6, ylabel="Drop")
    assert arrange(plot, 2, 2, [1], 1.1).height == 2.6
    assert arrange(plot, 2, 2, [1, 1, 1], 1.1).height > 6
    assert [arrange(one, 4, 4, [1], 1.1).columns for one in (plot, replace(plot, columns=4))] == [2, 4]
    assert [plot.for_figure(name).ylabel for name in ("delta_p", "accuracy")] == ["Drop", None]

    named = replace(plot, apply_to=("boundary",))
    assert arrange(named.for_figure("boundary"), 2, 2, [1, 1, 1], 1.1).height == 2.6
    assert named.for_figure("delta_p") == PlotConfig(apply_to=("boundary",))
    assert arrange(PlotConfig(style="paper"), 5, 5, [1], 1.1).columns == 3


def test_a_folder_of_the_first_release_is_plotted_for_print(tmp_path, capsys, caplog):
    options = ["style=paper", "figures=[delta_p,boundary]", "equal_cuts=true", "width=column", "height=2"]
    options += ["xlabel=''", "legend=none", "tex_intervals=true", "dpi=100", f"folder={tmp_path}"]
    assert main(["plot", str(FIRST / "sweep"), *(f"plot.{option}" for option in options)]) == 0
    sizes = {path.stem: Image.open(path).size for path in tmp_path.glob("figures/*.png")}
    assert sizes.keys() == {"delta_p", "boundary"}
    assert sizes["delta_p"] == pytest.approx((303, 200), abs=1)
    assert sizes["boundary"][1] > 400
    assert re.search(r"plot\.height.*boundary.*plot\.apply_to", caplog.text + capsys.readouterr().err)
    assert {path.stem for path in tmp_path.glob("tables/*.tex")} == {"detectors", "pathways", "claims"}
    assert "treat the probes as fixed" in (tmp_path / "tables/detectors.tex").read_text()
    assert "treat the probes as fixed" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"figures": ["deltap"]}, "figures.*deltap.*delta_p"),
        ({"apply_to": ["pie"]}, "apply_to.*pie.*delta_p"),
        ({"model_palette": ["nocolour"]}, "model_palette.*1 colour"),
        ({"equal_cuts": True}, "equal_cuts.*add random"),
        ({"width": "wide"}, "width.*wide.*column or page"),
    ],
)
def test_a_bad_option_is_refused_before_a_sweep(options, message):
    job = make_job(anchors=["question"])
    expected = {job.name: (job.settings, [cut.settings for cut in job.cuts])}
    with pytest.raises(UserError, match=message):
        check_options(parse(PlotConfig, options, "plot"), expected)
