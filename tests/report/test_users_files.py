"""A report replaces and removes only the files that an earlier report wrote."""

import json
import shutil

import pytest

from anchoring.errors import UserError
from anchoring.report.export import export
from anchoring.report.results import load_results
from anchoring.store import outputs
from anchoring.store.outputs import RECORD, replace_outputs
from tests.release.releases import FIRST
from tests.report.synthetic import small_sweep
from tests.report.test_build import build, contents


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def replace(folder, files, **options):
    replace_outputs(folder, files, remedy="choose another folder", **options)


@pytest.fixture
def sweep(tmp_path, no_charts):
    return small_sweep(tmp_path / "sweep")


@pytest.mark.parametrize("name", ["tables/a.csv", "report.html", "tables", "report.html/inside"])
@pytest.mark.parametrize("rebuildable", [False, True])
def test_a_file_in_the_way_is_named_and_nothing_is_written(tmp_path, name, rebuildable):
    put(tmp_path / name)
    with pytest.raises(UserError, match=f"{name.removesuffix('/inside')}.*another folder"):
        replace(tmp_path, {"first": b"1", "tables/a.csv": b"2", "report.html": b"3"}, rebuildable=rebuildable)
    assert contents(tmp_path) == {name: b"mine"}


def test_plot_folder_spares_the_users_tables(sweep, tmp_path):
    paper = tmp_path / "paper"
    results, detectors = put(paper / "tables/results.csv"), put(paper / "tables/detectors.csv")
    with pytest.raises(UserError, match=r"results\.csv.*plot\.folder="):
        build(sweep.path, folder=str(paper))
    assert len(contents(paper)) == 2
    results.rename(paper / "results.csv")
    build(sweep.path, folder=str(paper))
    build(paper)
    assert detectors.read_text() == "mine"
    assert "detectors" not in load_results(paper).tables


def test_a_sweeps_first_report_spares_them_too(sweep):
    results = put(sweep.tables / "results.csv")
    with pytest.raises(UserError, match=r"results\.csv"):
        build(sweep.path)
    assert results.read_text() == "mine"


def test_an_edited_file_is_the_users_outside_the_sweep(tmp_path):
    replace(tmp_path, {"a": b"1", "b": b"2", "c": b"3"})
    put(tmp_path / "a"), put(tmp_path / "b")
    with pytest.raises(UserError, match=r"changed.*another folder"):
        replace(tmp_path, {"a": b"4"})
    replace(tmp_path, {"d": b"5"})
    assert {path.name for path in tmp_path.iterdir()} == {RECORD, "a", "b", "d"}


def test_an_edited_export_is_not_exported_over(sweep, tmp_path):
    export(sweep.path, out := tmp_path / "out")
    put(out / "report.html")
    with pytest.raises(UserError, match=r"report\.html.*export to a new folder"):
        export(sweep.path, out)


def test_inside_the_sweep_a_changed_table_is_set_aside_and_repaired(sweep, caplog):
    build(sweep.path)
    before = contents(sweep.tables)
    put(sweep.tables / "curves.csv")
    build(sweep.path)
    assert contents(sweep.tables) == before
    (aside,) = sweep.path.glob("edited/tables/curves-*.csv")
    assert aside.read_text() == "mine"
    assert str(aside) in caplog.text


def test_folders_without_a_record_are_still_replaced(tmp_path, one_chart):
    """The first release listed only its figures."""
    sweep = small_sweep(tmp_path / "sweep")
    build(sweep.path, formats=("svg",))
    export(sweep.path, out := tmp_path / "out")
    for folder in (sweep.path, out):
        (folder / RECORD).unlink()
        put(folder / "figures/.drawn.json", json.dumps([path.name for path in folder.glob("figures/*")]))
    build(shutil.copytree(out, tmp_path / "copy"), grouping="none")
    put(sweep.tables / "detectors.csv"), put(out / "tables/detectors.csv")
    small_sweep(sweep.path, "Second")
    build(sweep.path), export(sweep.path, out), export(sweep.path, tmp_path / "copy")
    for folder in (sweep.path, out):
        assert "Second" in (folder / "tables/curves.csv").read_text()
        assert (folder / "tables/detectors.csv").read_text() == "mine"
    assert not list(sweep.figures.glob("*.svg"))
    assert not (sweep.path / "edited").exists()


def test_an_export_of_the_first_release_is_replaced_and_a_copy_of_its_table_is_spared(sweep, tmp_path):
    old = shutil.copytree(FIRST / "export", tmp_path / "old")
    mine = shutil.copy(old / "tables/audit.csv", old / "tables/audit_copy.csv")
    export(sweep.path, old), export(sweep.path, tmp_path / "new")
    assert contents(old) == contents(tmp_path / "new") | {"tables/audit_copy.csv": mine.read_bytes()}


def test_a_latex_table_in_a_folder_without_a_record_is_the_users(sweep):
    build(sweep.path)
    (sweep.path / RECORD).unlink()
    mine = put(sweep.tables / "pathways.tex")
    with pytest.raises(UserError, match=r"pathways\.tex.*plot\.folder"):
        build(sweep.path)
    assert mine.read_text() == "mine"


def test_a_page_of_the_users_is_not_taken_for_one_of_an_earlier_release(tmp_path):
    put(tmp_path / "sweep.json", "{}")
    pages = {f"{name}.html": f": anchoring {name}</title>".encode() for name in ("report", "examples")}
    for _ in range(2):
        replace(tmp_path, pages, rebuildable=True)
        (tmp_path / RECORD).unlink()
        pages["examples.html"] += b"more"
    put(tmp_path / "examples.html")
    with pytest.raises(UserError, match=r"examples\.html"):
        replace(tmp_path, pages, rebuildable=True)
    assert (tmp_path / "examples.html").read_text() == "mine"


def test_an_interrupted_write_can_be_repeated(tmp_path, monkeypatch):
    def until_b(path, data):
        if path.name == "b":
            raise KeyboardInterrupt
        path.write_bytes(data)

    replace(tmp_path, {"a": b"1", "b": b"1"})
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_bytes", until_b)
        with pytest.raises(KeyboardInterrupt):
            replace(tmp_path, {"a": b"2", "b": b"2"})
    replace(tmp_path, {"a": b"3", "b": b"3"})
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() == b"3"


def test_a_record_cannot_lead_out_of_its_folder(tmp_path):
    replace(tmp_path, {"thesis": b"mine"})
    put(tmp_path / "out" / RECORD, (tmp_path / RECORD).read_text().replace("thesis", "../thesis"))
    with pytest.raises(UserError, match=r"written\.json.*damaged.*restore"):
        replace(tmp_path / "out", {"a": b"1"})
    assert (tmp_path / "thesis").exists()
