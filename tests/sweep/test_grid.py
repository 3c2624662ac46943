import re
from dataclasses import asdict
from pathlib import Path

import hydra
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from anchoring.errors import UserError
from anchoring.plugins import config_from
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.compose.overrides import key_types, parse_axis
from anchoring.sweep.compose.presets import CONF, Presets, list_groups

OPTIONS = [(group, option) for group, options in list_groups().items() for option in options]


def points(*arguments, **options):
    (grid,) = expand(["~local", *arguments], **options)
    return grid.points


def point(*arguments, **options):
    (only,) = points(*arguments, **options)
    return only


@pytest.fixture
def own(tmp_path):
    def write(name, text):
        path = tmp_path / "my conf" / f"{name}.yaml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return tmp_path / "my conf"

    return write


@pytest.mark.parametrize(("group", "option"), OPTIONS)
def test_every_option_composes(group, option):
    written = yaml.safe_load((CONF / group / f"{option}.yaml").read_text())
    config = expand(["model=smollm2_135m", "dataset=cities", f"{group}={option}"])[0].points[0]
    if group == "experiment":
        assert config.name == written.get("name", option)
    elif group != "local":
        key = "id" if group == "model" else "name"
        assert asdict(config)[group][key] == written[key]


@pytest.mark.parametrize(
    "choices",
    [
        {},
        {"experiment": "paper", "model": "qwen3_32b", "dataset": "nq"},
        {"experiment": "llama", "prompt": "short", "launcher": "slurm"},
        {"experiment": "mine"},
        {"experiment": "mine", "model": "llama3_8b"},
    ],
)
def test_composition_equals_hydras(choices, own):
    own("model/big", "defaults: [llama3_70b, _self_]\ngpus: 8")
    folder = own("experiment/mine", "# @package _global_\ndefaults: [llama, override /model: big]\nseed: 3")
    ours = Presets(folder).compose(choices)
    ours.pop("hydra", None)
    overrides = [f"{group}={option}" for group, option in choices.items()]
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        theirs = hydra.compose("config", [*overrides, f"hydra.searchpath=['file://{folder}']"])
    assert config_from(ours) == config_from(OmegaConf.to_container(theirs))


def test_presets_define_their_grids():
    assert [(p.anchor.name, p.dataset.limit) for p in points("experiment=demo")] == [
        ("question", 1200),
        ("random", 1200),
    ]
    for name, models, datasets in (("llama", 4, 4), ("paper", 12, 4), ("reference", 1, 4)):
        grid = points(f"experiment={name}")
        labels = {p.model.name for p in grid}
        assert (len(labels), len(grid)) == (models, models * datasets * 2 * 2)
        assert {p.probe.kind for p in grid} == {"plain", "tuned"}
        assert {p.prompt.name for p in grid} == {"free"}
        assert {label for panel in grid[0].plot.panels for label in panel} in (labels, set())


def test_the_command_line_overrides_a_grid_key_by_key():
    (grid,) = expand(["experiment=llama", "model=smollm2_135m", "seed=1,2", "name=x"], multirun=True)
    assert {p.model.name for p in grid.points} == {"SmolLM2-135M-Instruct"}
    assert len(grid.points) == 4 * 2 * 2 * 2
    assert sorted(grid.swept) == ["anchor", "dataset", "probe.kind", "seed"]
    assert grid.points[0].name == "x"


def test_hydras_sweep_functions():
    grid = points(
        "model=glob(smollm2*,exclude=*1_7b*)", "seed=range(2)", "probe.site=mlp,residual", multirun=True
    )
    assert len({(p.model.id, p.seed, p.probe.site) for p in grid}) == len(grid) == 8
    lists = points("studies=[knockout],[knockout,audit]", multirun=True)
    assert [p.studies for p in lists] == [("knockout",), ("knockout", "audit")]
    texts = points("dataset.label='a,b',c d,e\\,f", multirun=True)
    assert [p.dataset.label for p in texts] == ["a,b", "c d", "e,f"]


def test_add_force_and_delete():
    config = point("+seed=3", "++probe.c=0.5", "+launcher.sbatch.mail-user=a@b.c", "+anchor=random")
    assert (config.seed, config.probe.c, config.anchor.name) == (3, 0.5, "random")
    assert config.launcher.sbatch == {"mail-user": "a@b.c"}
    assert point("+experiment=demo", "anchor=random", "~dataset.limit").dataset.limit == 4000
    assert point("dataset.limit=null").dataset.limit is None


@pytest.mark.parametrize(
    "text", ["12e4567", "0123", "1_000", "true", "nan", "1.10", "a b", "é [1,2] (x)", "it's", "a=b#c", "[x]"]
)
def test_text_is_taken_as_typed(text):
    config = point(f"model.revision={text}", f"name={text}", f"dataset.path=/data/{text}.csv")
    assert (config.model.revision, config.name, config.dataset.path) == (text, text, f"/data/{text}.csv")


@given(st.text(min_size=1).filter(lambda text: not re.search(r"""[,\\'"]|^null$|^\w+\(""", text)))
def test_any_text_without_hydras_punctuation_survives(text):
    assert parse_axis(f"dataset.label={text}", {}).values == (text,)


def test_a_key_that_takes_text_or_a_list():
    assert point("plot.palette=Set2").plot.palette == "Set2"
    assert point("plot.palette=[red,'#00ff00']").plot.palette == ("red", "#00ff00")


def test_paths_become_absolute(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Path("model").mkdir()
    Path("a,b.csv").touch()
    config = point("model.id=model", "dataset.path=a,b.csv", "cache_dir=~/c", "data_dir=model/../d")
    assert (config.model.id, config.dataset.path) == (str(tmp_path / "model"), str(tmp_path / "a,b.csv"))
    assert (config.cache_dir, config.data_dir) == (str(tmp_path / "home/c"), str(tmp_path / "d"))
    assert config.folder == tmp_path / "outputs/default"
    assert point("model.id=org/name").model.id == "org/name"


def test_a_swept_name_makes_several_sweeps(monkeypatch):
    monkeypatch.setenv("WHO", "ada")
    grids = expand(["seed=0,1", "anchor=question,random", "name=${oc.env:WHO}-${seed}"], multirun=True)
    assert [(g.points[0].name, g.swept) for g in grids] == [("ada-0", ["anchor"]), ("ada-1", ["anchor"])]


def test_label_and_revision_follow_the_id(own):
    folder = own("model/mine", "id: org/a\nlabel: Mine\nrevision: v1\ngpus: 2")
    assert point("model=mine", config_dir=folder).model.name == "Mine"
    model = point("model=mine", "model.id=org/b", config_dir=folder).model
    assert (model.name, model.revision, model.gpus) == ("b", None, 2)
    assert (
        point("model=mine", "model.revision=v2", "model.id=org/b", config_dir=folder).model.revision == "v2"
    )


@pytest.mark.skipif((CONF / "local/default.yaml").exists(), reason="this clone has a site file of its own")
def test_a_site_file_applies_unasked_and_yields_to_the_command_line(own):
    folder = own("local/default", "# @package _global_\nlauncher: {partition: gpu, account: lab}")
    launcher = expand(["launcher=slurm", "launcher.account=me"], config_dir=folder)[0].points[0].launcher
    assert (launcher.name, launcher.partition, launcher.account) == ("slurm", "gpu", "me")
    assert point(config_dir=folder).launcher.partition is None


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("anchor=nope", "choose from answer, context, property, question"),
        ("model=glob(gpt*)", "not an option"),
        ("probe.site=nope", "'mlp', 'attention' or 'residual'"),
        ("probe.fold=3", "did you mean probe.folds"),
        ("+zzz=1", "not a config key"),
        ("seed=0,1", "add -m"),
        ("seed=range(0)", "no values"),
        ("seed=interval(0,1)", "cannot be listed"),
        ("seed=-1", "seed=-1 is not valid"),
        ("studies=audit", "a list such as"),
        ("studies=[audit", "close every bracket"),
        ("probe=3", "probe=3 is not valid"),
        ("name=../up", "output_dir"),
        ("name=${nope}", "Cannot resolve name"),
        ("name=${", "name"),
        ("hydra/launcher=submitit_slurm", "launcher=slurm"),
        ("name=" + "x" * 300, "name too long"),
        ("staus", "neither a command nor key=value"),
        ("--frobnicate", "unrecognized arguments"),
        ("--config-dir=nowhere", "not a folder"),
    ],
)
def test_a_bad_argument_gets_one_line(cli, argument, message):
    result = cli("~local", "output_dir=.", argument)
    assert result.code == 1
    assert message in result.err
    assert len(result.err.splitlines()) == 1
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("experiment/x", "seed: 1", "@package _global_"),
        ("experiment/x", "# @package _global_\nseed: [", "Cannot compose"),
        ("experiment/x", "# @package _global_\nsede: 1", "sede is not a config key"),
        ("experiment/x", "# @package _global_\nmodel: llama3_8b", "override /model: llama3_8b"),
        ("experiment/x", "# @package _global_\ndefaults: [override /model: nope]", "model/nope"),
        ("model/x", "- 1", "model/x"),
        ("model/llama3_8b", "id: org/other", "rename it"),
    ],
)
def test_a_bad_file_is_explained(own, name, text, message):
    with pytest.raises(UserError, match=message):
        expand([name.replace("/", "=")], config_dir=own(name, text))


def test_cfg_job_prints_a_config_that_reads_back(cli):
    arguments = ["experiment=demo", "model.revision=12e4567", "launcher.setup=['echo \\${HOME%/}']"]
    printed, expected = cli("~local", *arguments, "--cfg", "job").out, points(*arguments)[0]
    assert expected.launcher.setup == ("echo ${HOME%/}",)
    assert config_from(OmegaConf.to_container(OmegaConf.create(printed), resolve=True)) == expected
    assert "# anchor=question,random" in printed


def test_help_lists_the_groups_and_the_users_own(cli, own):
    out = cli("--help", "--config-dir", own("model/mine", "id: org/a")).out
    assert "layers: all, early, late, middle, window" in out
    assert "mine" in out


def test_the_manuals_yaml_works(own):
    manual = "".join((CONF.parent / f"docs/{page}.md").read_text() for page in ("config", "cluster"))
    for text in re.findall("```yaml\n(.*?)```", manual, re.DOTALL):
        named = re.search(r"# mine/(.+)\.yaml", text)
        folder = own(named[1] if named else "local/site", text)
    sites = points("experiment=sites", config_dir=folder)
    assert [(p.model.mem_gb, p.probe.site) for p in sites] == [
        (48, "mlp"),
        (48, "attention"),
        (48, "residual"),
    ]
    (grid,) = expand(["local=site", "launcher=slurm"], config_dir=folder)
    assert grid.points[0].launcher.reducer.partition == "cpu"


def test_every_key_is_documented():
    text = (CONF.parent / "docs/config.md").read_text()
    keys = list(key_types())
    leaves = {key for key in keys if not any(other.startswith(f"{key}.") for other in keys)}
    rows = re.findall(r"^\| (`[^|]+) \|", text.partition("\n## Keys")[2], re.MULTILINE)
    assert {key for row in rows for key in re.findall("`(.+?)`", row)} == leaves
