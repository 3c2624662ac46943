"""A plug-in's section: writing one, breaking its contract, and plotting its folder without it."""

import shutil
import subprocess
import sys
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from anchoring import plugins
from anchoring.errors import NotApplicable, UserError
from anchoring.job import Cut
from anchoring.plugins import registry as known
from anchoring.report import contract, figures, registry
from anchoring.report.build import build_report
from anchoring.report.collect import collect
from anchoring.report.export import export
from anchoring.report.plots.view import View
from anchoring.report.results import load_results
from anchoring.report.section import (
    Chart,
    Check,
    Claim,
    Curve,
    Section,
    delta_p,
    layer_chart,
    mean_by_layer,
    read_rows,
)
from anchoring.report.tables import overview
from tests.report.offline import curve_keys
from tests.report.sections import planted
from tests.report.sections.planted import CLEAN, DEPTH, IDS, N, Q
from tests.report.synthetic import NO_WANDB, QUICK, make_job, make_sweep, save_cell

SHIFT = np.linspace(0, 0.04, N)


def tabulate(job, result):
    if result.read().empty:
        raise NotApplicable("it has no rows")
    rows = read_rows(job, result, "layer", "p_clean", "p_steered")
    change = delta_p(rows["p_clean"], rows["p_steered"])
    return {
        "steering": mean_by_layer(rows, delta_p=change, falls=change < 0),
        "steering_total": pd.DataFrame({"anchor": ["everything"], "change": change.mean()}),
    }


def rises(find):
    return [Check("The mean change", np.float64(find("steering_total")["change"]) > 0, "it falls")]


SECTION = Section(
    title="Steering <1>",
    text="A vector is added.",
    tables=("steering", "steering_total"),
    tabulate=tabulate,
    charts=(layer_chart("steering", "delta_p", label="ΔP (points)"),),
    shown={"steering_total": "The mean of all."},
    curves=(Curve("steering", "delta_p"),),
    claims=(Claim("Steering makes the probe surer", rises),),
)


@pytest.fixture(autouse=True)
def private_registry(monkeypatch):
    """What a test registers ends with it. No built-in figure is drawn, unless taken off the returned list."""
    monkeypatch.setattr(known, "_active", {key: one for key, one in known._active.items() if one.builtin})
    monkeypatch.setattr(known, "_by_module", {})
    every = registry.charts
    skipped = every()
    monkeypatch.setattr(registry, "charts", lambda: [chart for chart in every() if chart not in skipped])
    return skipped


def load(section=SECTION):
    plugins.register(plugins.Study("steering", print, section)).module = "my_lab.steering"


def unload():
    del known._active["study", "steering"]


def steered(path, model="Tiny", code="0123abcd", n=N, **config):
    job = make_job(model, anchors=["question"], **config)
    sweep = make_sweep(path, [job], n=N, depth=DEPTH, values=planted.cells())
    sweep.register([], [], plot=asdict(QUICK))
    rows = pd.concat(
        pd.DataFrame({"id": IDS, "layer": k, "p_clean": CLEAN, "p_steered": CLEAN - k * SHIFT})[:n]
        for k in range(DEPTH)
    )
    settings = {"knockout.mode": "zero", "steering.code": code}
    sweep.job(job.name).study(f"steering-{code}").save("steering", settings, {"": rows})
    return sweep


def build(*sweeps, **plot):
    return build_report([sweep.path for sweep in sweeps], replace(QUICK, **plot), NO_WANDB)


def files(folder):
    paths = [*folder.glob("tables/*"), *folder.glob("figures/*")]
    return {path.name: path.read_bytes() for path in paths}


def test_a_section_gives_a_table_a_figure_a_curve_and_a_claim(tmp_path):
    load()
    outcome = build(sweep := steered(tmp_path))
    assert outcome.missing == []
    row = planted.one(pd.read_csv(sweep.tables / "steering.csv"), layer=2, pathway="Q-Anchored")
    values = (200 * SHIFT * np.where(CLEAN > 0.5, -1, 1))[Q]
    interval = stats.ttest_1samp(values, 0).confidence_interval()
    found = [row[column] for column in ("n", "delta_p", "delta_p_low", "delta_p_high", "falls")]
    assert found == pytest.approx([Q.sum(), values.mean(), *interval, 100 * (values < 0).mean()], abs=1e-6)
    assert '<img alt="steering"' in sweep.report.read_text()
    assert "Steering &lt;1&gt;" in sweep.report.read_text()
    assert "steering_delta_p/Q_Anchored" in curve_keys(collect(sweep))
    assert "Steering makes the probe surer: supported" in outcome.summary


def test_the_built_in_sections_keep_the_contract():
    tables, charts = [*contract.with_seed_tables(overview.TABLES), "claims", "results"], []
    for study, section in registry.sections().items():
        contract.check_section(study, section, tables, charts)
        tables += contract.with_seed_tables(section.tables)
        charts += [chart.name for chart in section.charts]
    assert list(registry.sections()) == [study.name for study in plugins.studies()]


def test_a_section_may_show_the_summary_over_seeds_of_its_table():
    load(replace(SECTION, shown={"steering_total_seeds": "The spread."}))
    assert "steering" in registry.sections()


def test_a_failed_check_in_numpy_terms_is_not_support(tmp_path):
    load(replace(SECTION, claims=(Claim("It is so", lambda find: [Check("", np.False_, "it is not")]),)))
    assert planted.claim(load_results(steered(tmp_path).path).tables, "It is so")["verdict"] == "inconclusive"


def test_versions_of_a_study_are_told_apart(tmp_path):
    load()
    steered(tmp_path, code="aa"), steered(tmp_path, code="bb")
    outcome = build(sweep := steered(tmp_path, code="cc", n=0))
    assert pd.read_csv(sweep.tables / "steering_total.csv")["steering.code"].tolist() == ["aa", "bb"]
    assert "surer: 2 supported [probes fixed], 1 not applicable" in outcome.summary
    assert 'title="Tiny on PopQA, steering.code=cc, as stated: not applicable"' in sweep.report.read_text()
    keys = curve_keys(collect(sweep))
    assert all(f"steering_delta_p/steering_code_{code}/Q_Anchored" in keys for code in ("aa", "bb"))
    before = files(tmp_path)
    unload()
    assert "it has no rows" in build(sweep).summary
    assert files(tmp_path) == before


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return steered(tmp_path_factory.mktemp("steered"))


def returning(**tables):
    return replace(SECTION, tabulate=lambda job, result: tables)


def averaging(rows=lambda rows: rows, value=lambda rows: rows["p_clean"]):
    def wrongly(job, result):
        changed = rows(read_rows(job, result))
        return {"steering": mean_by_layer(changed, delta_p=value(changed))}

    return replace(SECTION, tabulate=wrongly)


def drawing(draw):
    return replace(SECTION, charts=(Chart("steering", "", "steering", draw),))


@pytest.mark.parametrize(
    ("section", "words"),
    [
        (returning(other=pd.DataFrame({"x": [1]})), ["other", "`tables`"]),
        (returning(steering_total=pd.DataFrame({"seed": [1]})), ["seed", "steering_total", "rename"]),
        (returning(steering=pd.DataFrame({"x": [1]})), ["Curve", "layer"]),
        (returning(steering=[1]), ["dict", "DataFrame"]),
        (replace(SECTION, tables=(*SECTION.tables, "curves")), ["curves", "rename"]),
        (replace(SECTION, tables=(*SECTION.tables, "Auc_seeds")), ["Auc_seeds", "rename"]),
        (replace(SECTION, tables=(*SECTION.tables, "steering_seeds")), ["steering_seeds", "rename"]),
        (replace(SECTION, shown={"other_seeds": ""}), ["other_seeds", "`tables`"]),
        (replace(SECTION, tables=("../steering",)), ["../steering", "letters"]),
        (replace(SECTION, tables="steering"), ["tuple", '("steering",)']),
        (replace(SECTION, charts=(layer_chart("steering", "n", name="auc"),)), ["auc", "rename"]),
        (averaging(rows=lambda rows: pd.concat([rows, rows])), ["one row", "example", "layer"]),
        (averaging(value=lambda rows: rows["p_clean"].sort_values()), ["delta_p", "order"]),
    ],
)
def test_a_section_that_breaks_the_contract_is_named_with_the_rule(saved, section, words):
    load(section)
    (line,) = load_results(saved.path).missing
    assert [word for word in ["study steering", *words] if word not in line] == []


@pytest.mark.parametrize(
    ("section", "words"),
    [
        (
            replace(SECTION, tabulate=lambda job, result: 1 / 0),
            ["ZeroDivisionError", "test_plugin_sections.py:"],
        ),
        (drawing(lambda view: {}["x"]), ["draw", "KeyError"]),
        (drawing(lambda view: None), ["return", "Figure"]),
        ("no_such_module:SECTION", ["ModuleNotFoundError", "no_such_module"]),
    ],
)
def test_a_broken_section_is_named_and_costs_only_itself(tmp_path, private_registry, section, words):
    private_registry[:] = [chart for chart in private_registry if chart.name != "accuracy"]
    load(section)
    (line,) = build(sweep := steered(tmp_path)).missing
    assert [word for word in ["study steering", *words] if word not in line] == []
    assert {"curves.csv", "accuracy.png"} <= set(files(tmp_path))
    assert "study steering" in sweep.report.read_text()


def test_without_the_plugin_its_tables_and_figures_are_kept(tmp_path):
    load()
    build(sweep := steered(tmp_path / "a"))
    before, table = files(sweep.path), load_results(sweep.path).tables["steering"]
    unload()

    outcome = build(sweep)
    assert outcome.missing == []
    assert f"`anchoring plot {sweep.path} studies=[my_lab.steering]`" in outcome.summary
    assert files(sweep.path) == before
    results = load_results(sweep.path)
    pd.testing.assert_frame_equal(results.tables["steering"], table, check_dtype=False)
    with pytest.raises(UserError, match=r"steering.*import"):
        results.figure("steering")

    build(sweep, folder=str(tmp_path / "copy"))
    export(sweep.path, tmp_path / "shared")
    shutil.rmtree(sweep.jobs)
    build(sweep)
    assert files(sweep.path) == files(tmp_path / "copy") == before
    for name in ("a", "copy", "shared"):
        html = (tmp_path / name / "report.html").read_text()
        for text in ('<img alt="steering"', "The mean of all.", "not loaded", "makes the probe surer"):
            assert text in html
        assert files(tmp_path / name)["steering_total.csv"] == before["steering_total.csv"]

    load()
    assert load_results(tmp_path / "shared").figure("steering").axes


def test_a_merge_without_the_plugin_joins_its_tables_and_keeps_each_figure(tmp_path):
    load()
    sweeps = [steered(tmp_path / model, model) for model in ("A", "B")]
    build(sweeps[0]), build(sweeps[1])
    expected = load_results(tmp_path / "A", tmp_path / "B").tables
    unload()
    build(*sweeps)
    for name in ("steering", "claims"):
        merged = pd.read_csv(tmp_path / f"A+B/tables/{name}.csv", keep_default_na=False)
        pd.testing.assert_frame_equal(merged, expected[name], check_dtype=False)
    assert len(list(tmp_path.glob("A+B/figures/steering*.png"))) == 2
    assert "report of B" in (tmp_path / "A+B/report.html").read_text()


def test_a_saved_figure_that_shows_a_private_setting_is_not_exported(tmp_path, caplog):
    load()
    sweep, _ = (steered(tmp_path / "a", prompt={"system": text}) for text in ("s3cret", "other"))
    build(sweep, formats=("svg",), figures=("steering",))
    unload()
    export(sweep.path, tmp_path / "shared")
    exported = files(tmp_path / "shared")
    assert [name for name in exported if name.startswith("steering.")] == ["steering.csv"]
    assert [name for name, content in exported.items() if b"s3cret" in content] == []
    assert "prompt.system" in caplog.text


def test_results_that_the_saved_tables_lack_are_counted(tmp_path):
    sweep = steered(tmp_path)
    assert "no tables" in build(sweep).summary
    load()
    build(sweep)
    unload()
    assert "1 of its 2" in build(steered(tmp_path, "Later")).summary


def test_a_damaged_record_is_named(tmp_path):
    load()
    build(sweep := steered(tmp_path))
    unload()
    record = sweep.tables / "plugins.json"
    record.write_text(record.read_text().replace('"steering_total"', '"../elsewhere"'))
    with pytest.raises(UserError, match=r"plugins\.json.*damaged.*restore"):
        build(sweep)
    assert (sweep.tables / "steering.csv").exists()


def test_saved_detectors_and_anchors_that_are_not_registered_are_shown(tmp_path):
    scores = planted.studies()["detectors"][""]
    scores = pd.concat([scores, scores.query("detector == 'mop'").assign(detector="entropy")])
    sweep, job = planted.plant(tmp_path, asked=["knockout", "detectors"])
    (study,) = job.studies
    details = {"passes": {"probe": 0, "mop": 0, "entropy": 0}, "not_applicable": {}}
    sweep.job(job.name).study(study.name).save("detectors", study.settings, {"": scores}, details=details)
    plugins.register(plugins.Anchor("verbs", print, "verbs removed", version="0123abcd"))
    save_cell(sweep, job, Cut("verbs"), IDS, planted.layered(CLEAN), planted.layered(CLEAN))
    del known._active["anchor", "verbs"]
    results = load_results(tmp_path)
    table = results.tables["detectors"]
    assert table["detector"].tolist() == ["probe", "mop", "entropy"]
    assert table["auc"][1] == table["auc"][2]
    chart = next(chart for chart in registry.sections()["knockout"].charts if chart.name == "delta_p")
    figure = figures.draw(chart, View.of(collect(sweep), replace(QUICK, anchors=("verbs",))))
    assert figure.axes[0].get_ylabel().endswith("verbs-0123abcd cut")


def test_declaring_a_section_imports_neither_pandas_nor_matplotlib():
    script = "import sys, anchoring.report.section; assert not {'pandas', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
