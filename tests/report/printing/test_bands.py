"""The spread between seeds, and the control on the examples where both cuts took as many tokens."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from anchoring.errors import UserError
from anchoring.report.results import Results, load_results
from anchoring.report.tables import seeds
from tests.report.synthetic import make_job, make_sweep, planted

DROPS = (0.8, 0.5, 0.65)


def by_seed(job, cut, correct, depth):
    """From layer 1 on, the cut takes every right answer from 0.9 down by its seed's drop."""
    clean, _ = planted(job, cut, correct, depth)
    noise = 0.01 * np.where(np.arange(len(correct)) % 8 == 0, 1, -1)[:, None]
    return clean, np.where(clean == 0.9, clean - DROPS[job.config.seed] + noise, clean)


@pytest.fixture(scope="module")
def three_seeds(tmp_path_factory):
    jobs = [make_job(seed=seed, anchors=["question"]) for seed in range(3)]
    jobs.append(make_job(dataset="NQ", anchors=["question"]))
    return load_results(make_sweep(tmp_path_factory.mktemp("seeds"), jobs, ["seed"], values=by_seed).path)


def band_at(axes, layer):
    """The first band's ends."""
    points = axes.collections[0].get_paths()[0].vertices
    heights = points[points[:, 0] == layer, 1]
    return pytest.approx([heights.min(), heights.max()], abs=1e-4)


def test_seeds_have_a_table_whose_spread_is_the_figures_band(three_seeds):
    table = three_seeds.tables["curves_seeds"]
    assert set(table["dataset"]) == {"PopQA"}
    (row,) = table.query("layer == 3 and pathway == 'Q-Anchored' and measure == 'delta_p'").to_dict("records")
    assert [row[key] for key in ("seeds", "mean", "sd", "min", "max")] == pytest.approx(
        [3, -65, 15, -80, -50]
    )
    half = 2.009575 / 7  # t(49) times the standard error of 50 values of ±1
    assert [row["band_low"], row["band_high"]] == pytest.approx([-80 - half, -50 + half])
    best = three_seeds.tables["pathways_seeds"].query("pathway == 'Q-Anchored' and measure == 'delta_p'")
    assert list(best["mean"]) == [-65]

    assert "delta_p_seeds" in three_seeds.figures
    figure = three_seeds.figure("delta_p_seeds", datasets=["PopQA"], share=False)
    assert band_at(figure.axes[0], 3) == [row["band_low"], row["band_high"]]
    assert any("mean of 3 seeds" in note and "95% interval" in note for note in figure.notes)
    figure = three_seeds.figure("delta_p", style="paper", spread="range")
    assert band_at(figure.axes[0], 3) == [-80, -50]
    assert "mean of 1 to 3 seeds" in figure.notes[0]


def test_a_mean_needs_every_seed_and_a_spread_needs_two():
    rows = [("a", "1", 0, 1.0), ("a", "2", 0, 3.0), ("a", "1", 1, 5.0), ("b", "3", 0, 7.0)]
    frame = pd.DataFrame(rows, columns=["model", "job", "layer", "x"]).assign(
        result="", x_low=0.0, x_high=9.0
    )
    mean = seeds.mean(frame, ["model"], ["layer"], "sd")
    assert list(mean["x"]) == pytest.approx([2, np.nan, 7], nan_ok=True)
    assert list(mean["x_high"]) == pytest.approx([2 + 2**0.5, np.nan, np.nan], nan_ok=True)


def test_the_control_says_what_it_cut_and_can_keep_to_equal_cuts(tmp_path):
    job = make_job()
    folder = make_sweep(tmp_path, [job]).job(job.name)
    cut = next(cut for cut in job.cuts if cut.anchor == "random")
    rows = folder.cut(cut.name).read()
    short = rows["id"].str[1:].astype(int) >= 120  # these lose one token, and do not move
    rows.loc[short, "n_cut"], rows.loc[short, "p_cut"] = 1, rows.loc[short, "p_clean"]
    folder.cut(cut.name).save("knockout", cut.settings, {"": rows})
    results = load_results(tmp_path)

    for equal, change, words in (
        (False, -3, "1.6 random, 2.0 exact"),
        (True, -5, "2.0 each, 60% of examples"),
    ):
        _, control = results.figure(grouping="none", delta="correct", equal_cuts=equal).axes
        assert list(control.lines[0].get_ydata()) == pytest.approx([change] * 6)
        assert words in [text.get_text() for text in control.findobj(Text)]
    equal = results.tables["pathways_equal"].query("pathway == 'All'")
    assert equal[["anchor", "n", "left_out"]].to_numpy().tolist() == [
        ["question", 120, 80],
        ["random", 120, 80],
    ]
    assert not [name for name in results.tables if name.endswith("_seeds")]


def test_equal_cuts_are_never_drawn_from_all_examples(three_seeds):
    with pytest.raises(UserError, match=r"equal_cuts.*random control"):
        three_seeds.figure(equal_cuts=True)


def test_the_audits_gaps_are_drawn_only_where_there_are_some(reference):
    results, model = Results(reference), "SmolLM2-135M-Instruct"
    (axes,) = results.figure("audit_gaps", models=[model]).axes
    table = results.tables["audit_gaps"].query("model == @model").dropna(subset="gap")
    for verdict, is_open in (("all", False), ("within", True)):
        dots = [line for line in axes.lines if line.get_marker() == "o"]
        drawn = [line.get_xdata()[0] for line in dots if (line.get_markerfacecolor() == "white") == is_open]
        assert sorted(drawn) == sorted(table.loc[table["clean_verdict"] == verdict, "gap"])
    assert len(axes.get_yticks()) == (table["clean_verdict"] == "all").sum()
