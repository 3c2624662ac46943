"""A damaged file gives the same numbers or an error that names it, and a launch repairs what it can."""

import os
import random
import shutil
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

import anchoring
from anchoring.cli import main
from anchoring.errors import UserError
from anchoring.report import registry
from anchoring.report.export import export
from anchoring.store.io import checksum_path, write_checked
from anchoring.store.jobs import JobFolder

RELEASED = Path(__file__).parents[1] / "release/36ff9fc/sweep"


def flip(data, rng):
    place = rng.randrange(len(data))
    return data[:place] + bytes([data[place] ^ 1 << rng.randrange(8)]) + data[place + 1 :]


HARMS = {
    "flip": flip,
    "truncate": lambda data, rng: data[: rng.randrange(max(len(data) - 1, 1))],
    "empty": lambda data, rng: b"",
    "delete": lambda data, rng: None,
}
ROUNDS = int(os.environ.get("ANCHORING_DAMAGE_ROUNDS", "1"))


@contextmanager
def damaged(path, harm="flip", rng=None):
    data = path.read_bytes()
    harmed = HARMS[harm](data, rng or random.Random(0))
    path.unlink() if harmed is None else path.write_bytes(harmed)
    try:
        yield
    finally:
        path.write_bytes(data)


def files_of(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.stat().st_size)


@pytest.fixture(scope="module", autouse=True)
def no_figures():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "charts", list)
        yield


def launch(lab, sweep):
    options = [
        f"model.id={lab.root / 'model'}",
        "dataset=file",
        f"dataset.path={lab.root / 'questions.jsonl'}",
    ]
    options += [f"output_dir={sweep.parent}", f"name={sweep.name}", f"cache_dir={lab.root / 'damage-cache'}"]
    options += ["~local", "device=cpu", "wandb.mode=disabled", "probe.folds=3", "probe.refits=0"]
    return main([*options, "studies=[knockout,detectors]", "detectors=[probe]"])


@pytest.fixture(scope="module")
def original(lab, tmp_path_factory):
    sweep = tmp_path_factory.mktemp("damage") / "sweep"
    assert launch(lab, sweep) == 0
    return sweep


@pytest.fixture
def sweep(original, tmp_path):
    return shutil.copytree(original, tmp_path / "sweep")


@pytest.fixture
def job(sweep):
    return JobFolder(next(sweep.glob("jobs/*")))


@pytest.mark.parametrize("exported", [False, True])
def test_any_one_damaged_file_gives_the_same_tables_or_a_named_error(sweep, tmp_path, exported):
    """ANCHORING_DAMAGE_ROUNDS=20 makes a longer search, which takes in every checksum's own file too."""
    if exported:
        export(sweep, sweep := tmp_path / "export")
    expected, rng, named = anchoring.load_results(sweep).tables, random.Random(0), 0
    files = [path for path in files_of(sweep) if exported or path.parent.name != "tables"]
    files = [path for path in files if ROUNDS > 1 or path.suffix != ".sha256" or "examples" in path.name]
    for path in files * ROUNDS:
        harm = rng.choice(["flip", *HARMS])
        with damaged(path, harm, rng):
            assert exported or main(["status", str(sweep)]) in (0, 1)
            try:
                results = anchoring.load_results(sweep)
                errors = results.missing
            except UserError as error:
                errors = [str(error)]
        if errors:
            named += 1
            name = path.name.removesuffix(".sha256").lstrip(".").removesuffix(".json")
            assert name == "sweep" or name in " ".join(errors), (path, harm, errors)
        else:
            assert results.tables.keys() == expected.keys(), (path, harm)
            assert all(table.equals(expected[name]) for name, table in results.tables.items()), (path, harm)
    assert named >= 8


@pytest.mark.parametrize(
    "pattern", ["effects/q*.parquet", "effects/q*.json", "probes.safetensors", "job.json"]
)
def test_plot_names_the_damage_and_exits_1(sweep, job, pattern, capsys, tmp_path):
    with damaged(path := next(job.path.glob(pattern))):
        assert main(["plot", str(sweep)]) == 1
        assert str(path) in capsys.readouterr().out
        with pytest.raises(UserError, match=path.name):
            export(sweep, tmp_path / "out")


@pytest.mark.parametrize(
    "harms",
    [
        {"effects/q*.parquet": "truncate", "studies/d*.json": "empty", "timings.json": "truncate"},
        {"examples.parquet": "flip", "probes.safetensors": "delete", "detectors/*/d*.safetensors": "flip"},
        {"job.json": "truncate", ".probes.parquet.sha256": "empty"},
    ],
)
def test_a_launch_makes_damaged_files_again(lab, original, sweep, job, harms):
    stale = job.path / f".{'0' * 32}.partial"
    stale.write_text("half")
    os.utime(stale, (0, 0))
    paths = {next(job.path.glob(pattern)): harm for pattern, harm in harms.items()}
    for path, harm in paths.items():
        data = HARMS[harm](path.read_bytes(), random.Random(0))
        path.unlink() if data is None else path.write_bytes(data)
    assert launch(lab, sweep) == 0
    assert job.damage() == []
    assert not stale.exists()
    for path in [*job.foundations, *sweep.glob("tables/*")]:
        assert path.read_bytes() == (original / path.relative_to(sweep)).read_bytes()


@pytest.mark.parametrize("checksum", [True, False])
def test_probes_that_cannot_be_made_the_same_are_left_alone(lab, sweep, job, checksum, capsys):
    write_checked(job.probes, b"what another machine fitted")
    job.probes.write_bytes(b"what another")
    if not checksum:
        checksum_path(job.probes).unlink()
    results = [*job.foundations, *job.path.glob("effects/*")]
    before = [path.read_bytes() for path in results]
    assert launch(lab, sweep) == 1
    assert "restore it" in capsys.readouterr().err
    assert [path.read_bytes() for path in results] == before
    if checksum:  # the advice is the same for both
        job.path.rename(sweep.parent / "moved")
        assert launch(lab, sweep) == 0


@pytest.mark.parametrize("name", ["probes.safetensors", "job.json", "config.yaml"])
def test_a_tracer_refuses_a_damaged_file(sweep, job, name):
    with damaged(job.path / name), pytest.raises(UserError, match=f"{name}.*checksum"):
        anchoring.Tracer.load(sweep, device="cpu")


@pytest.mark.parametrize("name", ["detectors.json", "detectors.safetensors"])
def test_a_detector_refuses_a_damaged_file(sweep, name):
    with damaged(next(sweep.rglob(name))), pytest.raises(UserError, match=f"{name}.*checksum"):
        anchoring.Detector.load(sweep, device="cpu")


@pytest.fixture
def released(tmp_path):
    """The release's folder, which has no checksums, without its studies."""
    sweep = shutil.copytree(RELEASED, tmp_path / "old", ignore=shutil.ignore_patterns("studies"))
    return JobFolder(next(sweep.glob("jobs/*")))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("effects/random-all-zero.parquet", {"p_cut": 1.5}),
        ("effects/random-all-zero.parquet", {"layer": 2**40}),
        ("probes.parquet", {"best": True}),
        ("examples.parquet", {"id": "same"}),
    ],
)
def test_a_folder_without_checksums_is_checked_for_ranges(released, name, change):
    path = released.path / name
    pd.read_parquet(path).assign(**change).to_parquet(path)
    assert path.name in " ".join(anchoring.load_results(released.path.parents[1]).missing)


def test_without_checksums_a_cut_file_is_not_done_and_a_flip_gives_no_traceback(released):
    rng, cuts = random.Random(0), [cut.name for cut in released.cuts()]
    assert released.has(cuts, [])
    for path in [*released.foundations, *released.path.glob("effects/*")] * ROUNDS:
        with damaged(path, "truncate", rng):
            assert not released.has(cuts, [])
        with damaged(path, "flip", rng):
            anchoring.load_results(released.path.parents[1])


@pytest.mark.parametrize("harm", ["no index", "out of range"])
def test_an_export_without_checksums_is_checked_too(tmp_path, harm):
    folder = shutil.copytree(RELEASED, tmp_path / "old", ignore=shutil.ignore_patterns("jobs"))
    (folder / "sweep.json").write_text('{"format": 1, "swept": [], "jobs": {}, "copy": "export"}')
    if harm == "no index":
        (path := folder / "tables/results.csv").unlink()
    else:
        pd.read_csv(path := folder / "tables/auc.csv").assign(auc=180).to_csv(path, index=False)
    with pytest.raises(UserError, match=path.name):
        anchoring.load_results(folder)
